"""A saved labeler's file: a zip of `labeler.json` and the NumPy arrays that it cites.

Each model below lists what is stored of one part of a fit. To change one, raise `FORMAT_VERSION`
and add a migration.
"""

import io
import json
import zipfile
from collections.abc import Callable
from functools import cache
from importlib.metadata import version
from typing import Annotated, Any, BinaryIO, ClassVar, Self

import numpy as np
from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    FiniteFloat,
    InstanceOf,
    model_validator,
)

from manyshot.core.errors import InputError, ManyshotError
from manyshot.core.paths import AnyPath
from manyshot.core.replacing import replacing
from manyshot.core.task import Task
from manyshot.encoders.encoder import PREPROCESSING_VERSION
from manyshot.encoders.lenses import Bank, Recipe
from manyshot.encoders.oddness_map import OddnessMap
from manyshot.encoders.presets import PinnedEncoder
from manyshot.encoders.tower import PATCH_LAYERS, Detail, Stage
from manyshot.inputs.tables.cells import reading
from manyshot.inputs.tree import open_file
from manyshot.labelers.finding.finder import Finder
from manyshot.labelers.local.classifier import Classifier
from manyshot.labelers.local.evidence import Projection, Prototypes, Scorer
from manyshot.labelers.local.heads import MultiLabelHead, SingleLabelHead
from manyshot.labelers.local.looks import ClassMeans
from manyshot.labelers.local.novelty import Novelty, upper_tail
from manyshot.labelers.local.routing import Route
from manyshot.labelers.local.saved import LocalFit
from manyshot.labelers.local.views import NAMED, EncodedNames, View
from manyshot.stats.scores import HeldOutScores

MOST_BYTES = 1_000_000_000
"""Unpacked. Some 200,000 examples would fill it, and only with `--allow-unknown`."""

_MOST_DOCUMENT_BYTES = 20_000_000
_MOST_PATCHES = 4096
_DOCUMENT = "labeler.json"
_ARRAY = "$array"


def write_fit(path: AnyPath, fit: LocalFit) -> None:
    data = to_bytes(fit)
    with replacing(path) as file:
        file.buffer.write(data)


def read_fit(path: AnyPath) -> LocalFit:
    with reading(path), open_file(path) as file:
        return _read(file, str(path))


def to_bytes(fit: LocalFit) -> bytes:
    """The same fit always gives the same bytes."""
    arrays: list[Any] = []

    def cite(array: Any) -> dict[str, int]:
        arrays.append(array)
        return {_ARRAY: len(arrays) - 1}

    document = {
        "version": FORMAT_VERSION,
        "manyshot": version("manyshot"),
        "labeler": as_stored(fit),
    }
    members = {_DOCUMENT: json.dumps(document, indent=1, default=cite).encode()}
    for number, array in enumerate(arrays):
        np.save(member := io.BytesIO(), array, allow_pickle=False)
        members[f"{number}.npy"] = member.getvalue()
    with zipfile.ZipFile(whole := io.BytesIO(), "w") as archive:
        for name, data in members.items():
            archive.writestr(zipfile.ZipInfo(name), data, zipfile.ZIP_DEFLATED)
        _check_size(archive, "The labeler")
    return whole.getvalue()


def from_bytes(data: bytes, name: str) -> LocalFit:
    return _read(io.BytesIO(data), name)


def _read(file: BinaryIO, name: str) -> LocalFit:
    """Raises `InputError`. Nothing in the file is ever run."""

    def unpacked(member: str) -> bytes:
        with archive.open(member) as stream:  # No more than it states, which is within the limit.
            return stream.read(archive.getinfo(member).file_size + 1)

    @cache
    def array(number: int) -> Any:
        return np.load(io.BytesIO(unpacked(f"{number}.npy")), allow_pickle=False)

    def with_arrays(value: dict[str, Any]) -> Any:
        return array(number) if isinstance(number := value.get(_ARRAY), int) else value

    try:
        with zipfile.ZipFile(file) as archive:
            _check_size(archive, name)
            text = unpacked(_DOCUMENT)
            if (found := json.loads(text)["version"]) <= FORMAT_VERSION:
                fit = from_stored(json.loads(text, object_hook=with_arrays)["labeler"], found)
                if fit.preprocessing == PREPROCESSING_VERSION:
                    _try_out(fit)
                    return fit
    except ManyshotError:
        raise
    except Exception as error:  # Given wrong bits, the readers raise nearly every built-in type.
        raise InputError(f"{name} is damaged, or is not a labeler from manyshot fit.") from error
    raise InputError(f"{name} comes from a newer manyshot; upgrade to use it.")


def _check_size(archive: zipfile.ZipFile, name: str) -> None:
    size = sum(member.file_size for member in archive.infolist())
    if archive.getinfo(_DOCUMENT).file_size > _MOST_DOCUMENT_BYTES or size > MOST_BYTES:
        raise InputError(
            f"{name} is past the limit for a saved labeler: {MOST_BYTES // 10**6:,} MB unpacked, "
            f"and {_MOST_DOCUMENT_BYTES // 10**6} MB for its {_DOCUMENT}."
        )


def _try_out(fit: LocalFit) -> None:
    """Label one made-up image, so that parts which do not fit together fail now."""
    classifier = fit.classifier
    widths = {NAMED: len(classifier.names.anything)} if classifier.names else {}
    widths |= {scorer.view: len(scorer.projection.centre) for scorer in classifier.scorers}
    if (novelty := classifier.novelty) and novelty.views:
        widths.setdefault(novelty.views[0], novelty.examples.shape[1])
    a_map = OddnessMap(np.ones((1, 1), np.float32), (1, 1)).as_vector(1)
    for head in filter(None, (classifier.route.first, classifier.route.second)):
        views = classifier.views_for(head)
        if max(view.encoder for view in views) >= len(fit.encoders):
            raise LookupError("an encoder is missing")
        if any(view.is_close for view in views) and not classifier.bank:
            raise LookupError("the bank is missing")
        vectors = [a_map if v.stage is Detail.MAP else np.ones(widths[v], "f4") for v in views]
        next(classifier.predict(head, [vectors], len(classifier.task.classes)))


FORMAT_VERSION = 2

Json = dict[str, Any]


def _of_numbers(array: Any) -> Any:
    if array.dtype.kind not in "biuf":
        raise ValueError("an array must hold numbers")
    return array


_Array = Annotated[InstanceOf[np.ndarray], AfterValidator(_of_numbers)]


class _Stored(BaseModel):
    model_config = ConfigDict(extra="forbid", from_attributes=True, defer_build=True)

    stands_for: ClassVar[Callable[..., Any]]
    """What is made of the fields, and has attributes of their names."""


class _Encoder(_Stored):
    stands_for = PinnedEncoder

    name: str
    revision: str
    is_folder: bool
    size: int | None
    built_in: bool


class _Task(_Stored):
    stands_for = Task

    classes: tuple[str, ...]
    descriptions: dict[str, str]
    instruction: str
    multi_label: bool
    allow_unknown: bool
    is_tree: bool = False


class _Projection(_Stored):
    stands_for = Projection

    centre: _Array
    scale: _Array
    axes: _Array


class _Prototypes(_Stored):
    stands_for = Prototypes

    centre: _Array
    root: _Array
    means: _Array


class _Scorer(_Stored):
    stands_for = Scorer

    view: View
    projection: _Projection
    prototypes: _Prototypes


class _Names(_Stored):
    stands_for = EncodedNames

    classes: _Array
    anything: _Array
    offsets: _Array | FiniteFloat = 0.0


class _Head(_Stored):
    views: tuple[View, ...]
    mix: _Array
    shown: _Array
    checks: int
    calibrated: bool
    weights: _Array


class _SingleLabelHead(_Head):
    stands_for = SingleLabelHead

    names_alone: float
    typical_cosine: float | None
    curve: _Array | None
    usual_closest: float
    sharpening: float


class _MultiLabelHead(_Head):
    stands_for = MultiLabelHead

    frequency: _Array
    usual_margin: _Array
    bar: _Array


class _Route(_Stored):
    stands_for = Route

    first: _SingleLabelHead | _MultiLabelHead
    second: _SingleLabelHead | _MultiLabelHead | None
    threshold: float
    share: float


class _Novelty(_Stored):
    stands_for = Novelty

    names: _Names | None
    by_name: _Array
    false_alarms: float
    views: tuple[View, ...]
    examples: _Array
    scales: _Array
    held_out: _Array
    groups: int
    allowances: _Array


class _Recipe(_Stored):
    stands_for = Recipe

    patches: Annotated[int, Field(gt=0, le=_MOST_PATCHES)]
    members: tuple[str, ...]
    of_each: int
    guides: tuple[str, ...]


class _Bank(_Stored):
    stands_for = Bank

    recipe: _Recipe
    samples: _Array
    spots: _Array
    are_ordinary: _Array

    @model_validator(mode="after")
    def _check_shapes(self) -> Self:
        members, layers, _, width = self.samples.shape
        self.spots.reshape(len(self.recipe.guides), layers, width)
        found = members, layers, self.are_ordinary.shape
        if found != (len(self.recipe.members), PATCH_LAYERS, (len(self.recipe.guides),)):
            raise ValueError("the bank's parts do not fit together")
        return self


class _Checks(_Stored):
    stands_for = HeldOutScores

    actual: _Array
    said: _Array
    scores: _Array
    groups: _Array
    are_held_out: bool
    sketches: _Array | None


class _ClassMeans(_Stored):
    stands_for = ClassMeans

    scale: _Array
    means: _Array
    variances: _Array
    groups: _Array
    group_size: float


class _Classifier(_Stored):
    stands_for = Classifier

    task: _Task
    scorers: tuple[_Scorer, ...]
    names: _Names | None
    route: _Route
    novelty: _Novelty | None
    examples: int
    unlabelled: int
    near_copies: int
    checks: _Checks | None
    usual: _ClassMeans | None
    bank: _Bank | None


class _Labeler(_Stored):
    stands_for = LocalFit

    model: str
    encoders: Annotated[tuple[_Encoder, ...], Field(min_length=1)]
    preprocessing: int
    classifier: _Classifier
    example_hashes: _Array
    group_hashes: _Array
    bands: tuple[int, ...] | None
    ranges: dict[str, tuple[FiniteFloat, FiniteFloat]] | None
    finder: Finder | None = None


def as_stored(fit: LocalFit) -> Json:
    """Plain values and arrays."""
    return _Labeler.model_validate(fit).model_dump()


def from_stored(labeler: Json, version: int) -> LocalFit:
    """Raises `ValueError`, `LookupError` or `TypeError` if it is no labeler of that version."""
    for earlier in range(version, FORMAT_VERSION):
        labeler = _MIGRATIONS[earlier](labeler)
    fit: LocalFit = _made(_Labeler.model_validate(labeler))
    return fit


def _made(value: Any) -> Any:
    if isinstance(value, _Stored):
        return type(value).stands_for(**{name: _made(part) for name, part in value})
    return tuple(map(_made, value)) if type(value) is tuple else value


def _from_version_1(labeler: Json) -> Json:
    """Each image was shown on its own range, and the first files lack three parts."""
    classifier = {"near_copies": 0, "checks": None, "usual": None} | labeler["classifier"]
    for head in filter(None, map(classifier["route"].get, ("first", "second"))):
        head["calibrated"] = head["checks"] >= 30 and bool(head["shown"].all())
        head |= {"sharpening": 1} if "curve" in head else {}
    if classifier["checks"]:
        classifier["checks"]["sketches"] = None
    if classifier["usual"]:
        del classifier["usual"]["views"]  # They were always those of the first head.
    if novelty := classifier["novelty"]:
        classifier["novelty"] = _novelty_of_version_1(len(labeler["encoders"]), **novelty)
    return labeler | {"classifier": classifier | {"bank": None}, "ranges": {}}


def _novelty_of_version_1(
    encoders: int, names: Json | None, by_name: Any, examples: Any, limit: float, spread: float
) -> Json:
    """It read every encoder's last stage, and kept only its limit for 1% of false alarms."""
    none, groups = np.zeros(0), 0 if examples is None else len(examples)
    return {
        "names": names,
        "by_name": by_name,
        "false_alarms": 0.01,
        "views": [(number, Stage.LAST) for number in range(encoders) if groups],
        "examples": examples if groups else none,
        "scales": np.array([[limit - spread * upper_tail(groups, 0.01), spread]]),
        "held_out": none,
        "groups": groups,
        "allowances": np.tile([0.0, 1.0], (len(by_name), 1)),
    }


_MIGRATIONS = {1: _from_version_1}
