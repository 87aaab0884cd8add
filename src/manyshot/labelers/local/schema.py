"""The format of a saved labeler's `labeler.json`, and its migration from earlier versions.

Each model lists what is stored of one part of a fit. To change one, raise `FORMAT_VERSION` and add
a migration.
"""

from collections.abc import Callable
from typing import Annotated, Any, ClassVar

import numpy as np
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, FiniteFloat, InstanceOf

from manyshot.core.task import Task
from manyshot.encoders.presets import PinnedEncoder
from manyshot.labelers.local.arrays import EncodedNames, View
from manyshot.labelers.local.classifier import Classifier
from manyshot.labelers.local.drift import ClassMeans
from manyshot.labelers.local.evidence import Scorer
from manyshot.labelers.local.multi_label import MultiLabelHead
from manyshot.labelers.local.novelty import Novelty
from manyshot.labelers.local.projection import Projection
from manyshot.labelers.local.prototypes import Prototypes
from manyshot.labelers.local.routing import Route
from manyshot.labelers.local.saved import LocalFit
from manyshot.labelers.local.single_label import SingleLabelHead
from manyshot.stats.checks import CheckScores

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


class _Head(_Stored):
    views: tuple[View, ...]
    mix: _Array
    shown: _Array
    checks: int
    weights: _Array


class _SingleLabelHead(_Head):
    stands_for = SingleLabelHead

    names_alone: float
    typical_cosine: float | None
    curve: _Array | None
    usual_closest: float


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
    examples: _Array | None
    limit: float
    spread: float


class _Checks(_Stored):
    stands_for = CheckScores

    actual: _Array
    said: _Array
    scores: _Array
    groups: _Array
    are_held_out: bool


class _ClassMeans(_Stored):
    stands_for = ClassMeans

    views: tuple[View, ...]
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
    return labeler | {"classifier": classifier, "ranges": {}}


_MIGRATIONS = {1: _from_version_1}
