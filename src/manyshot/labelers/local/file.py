"""A saved labeler's file: a zip of `labeler.json` and the NumPy arrays that it cites."""

import io
import json
import zipfile
import zlib
from dataclasses import asdict
from importlib.metadata import version
from typing import Any

import numpy as np
from pydantic import BaseModel, ConfigDict

from manyshot.encoders.encoder import PREPROCESSING_VERSION
from manyshot.errors import InputError
from manyshot.labelers.local.saved import LocalFit
from manyshot.paths import AnyPath
from manyshot.replacing import replacing
from manyshot.tables.cells import reading

FORMAT_VERSION = 1
_DOCUMENT = "labeler.json"
_ARRAY = "$array"
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, LookupError, TypeError, ValueError)


class _Document(BaseModel):
    model_config = ConfigDict(arbitrary_types_allowed=True, extra="forbid", defer_build=True)

    version: int
    manyshot: str
    labeler: LocalFit


def write_fit(path: AnyPath, fit: LocalFit) -> None:
    with replacing(path) as file:
        file.buffer.write(to_bytes(fit))


def read_fit(path: AnyPath) -> LocalFit:
    with reading(path):
        data = path.read_bytes()
    return from_bytes(data, str(path))


def to_bytes(fit: LocalFit) -> bytes:
    """The same fit always gives the same bytes."""
    arrays: list[Any] = []

    def cite(array: Any) -> dict[str, int]:
        arrays.append(array)
        return {_ARRAY: len(arrays) - 1}

    document = {"version": FORMAT_VERSION, "manyshot": version("manyshot"), "labeler": asdict(fit)}
    members = {_DOCUMENT: json.dumps(document, indent=1, default=cite).encode()}
    for number, array in enumerate(arrays):
        np.save(member := io.BytesIO(), array, allow_pickle=False)
        members[f"{number}.npy"] = member.getvalue()
    with zipfile.ZipFile(whole := io.BytesIO(), "w") as archive:
        for name, data in members.items():
            archive.writestr(zipfile.ZipInfo(name), data, zipfile.ZIP_DEFLATED)
    return whole.getvalue()


def from_bytes(data: bytes, name: str) -> LocalFit:
    """Raises `InputError`. Nothing in the file is ever run."""

    def with_arrays(value: dict[str, Any]) -> Any:
        if not isinstance(number := value.get(_ARRAY), int):
            return value
        return np.load(io.BytesIO(archive.read(f"{number}.npy")), allow_pickle=False)

    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            text = archive.read(_DOCUMENT)
            if json.loads(text)["version"] <= FORMAT_VERSION:
                fit = _Document(**json.loads(text, object_hook=with_arrays)).labeler
                if fit.preprocessing == PREPROCESSING_VERSION:
                    return fit
    except _DAMAGE as error:
        raise InputError(f"{name} is damaged, or is not a labeler from manyshot fit.") from error
    raise InputError(f"{name} comes from a newer manyshot; upgrade to use it.")
