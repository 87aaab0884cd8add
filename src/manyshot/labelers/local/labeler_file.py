"""A saved labeler's file: a zip of `labeler.json` and the NumPy arrays that it cites."""

import io
import json
import zipfile
from functools import cache
from importlib.metadata import version
from typing import Any, BinaryIO

import numpy as np

from manyshot.core.errors import InputError, ManyshotError
from manyshot.core.paths import AnyPath
from manyshot.core.replacing import replacing
from manyshot.encoders.encoder import PREPROCESSING_VERSION
from manyshot.inputs.containers.tree import open_file
from manyshot.inputs.tables.cells import reading
from manyshot.labelers.local.arrays import NAMED
from manyshot.labelers.local.saved import LocalFit
from manyshot.labelers.local.schema import FORMAT_VERSION, as_stored, from_stored

MOST_BYTES = 1_000_000_000
"""Unpacked. Some 200,000 examples would fill it, and only with `--allow-unknown`."""

_MOST_DOCUMENT_BYTES = 20_000_000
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
    for head in filter(None, (classifier.route.first, classifier.route.second)):
        if max(view.encoder for view in head.views) >= len(fit.encoders):
            raise LookupError("an encoder is missing")
        vectors = [np.ones(widths[view], np.float32) for view in head.views]
        next(classifier.predict(head, [vectors], len(classifier.task.classes)))
