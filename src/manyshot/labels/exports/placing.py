"""Putting images into an export's folder, with the manifest that says who labelled each."""

import os
import shutil
from functools import lru_cache
from pathlib import Path, PurePosixPath
from typing import NamedTuple, Self
from urllib.parse import quote

from manyshot.core.errors import InputError, UnreadableImage
from manyshot.core.items import Item, ItemId
from manyshot.core.parts import Kind, as_seconds
from manyshot.core.scratch import Scratch
from manyshot.images.decoding import Decoder, decode
from manyshot.images.pictures import encode
from manyshot.inputs.listing import MANIFEST, MANIFEST_COLUMNS, MANIFEST_VERSION
from manyshot.inputs.tables.writing import write_table
from manyshot.labels.exports.exported_rows import Target
from manyshot.labels.exports.file_names import UniqueNames, safe_name

_COMMON_SUFFIXES = (".avif", ".bmp", ".jp2", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp")
"""Of the files that tools for training open."""


class File(NamedTuple):
    name: str
    content: Path | bytes
    """Bytes where nothing can link to it."""
    original: str

    def read(self) -> bytes:
        try:
            return self.content if isinstance(self.content, bytes) else self.content.read_bytes()
        except OSError as error:
            raise InputError(f"{self.original} cannot be read: {error.strerror}.") from error


def file_for(item: Item, decoder: Decoder | None = None, common: bool = False) -> File:
    """Its own file, or what the model saw of a part, or with `common`, of an unusual file.

    Raises `UnreadableImage`.
    """
    path, part = item.path, item.part
    assert path
    is_unusual = common and path.suffix.lower() not in _COMMON_SUFFIXES
    if is_unusual or not (part.is_whole or part.kind is Kind.NO_BOX):
        picture = encode(decode(item, decoder=decoder))
        time = [] if part.time is None else [f"{as_seconds(part.time)}s"]
        stem = "_".join([path.stem, *time, *map(str, part.region or ())])
        suffix = picture.media_type.replace("image/", ".")
        return File(safe_name(stem + suffix), picture.data, item.name)
    if not isinstance(item.file, Path):
        with item.open() as opened:
            return File(safe_name(path.name), opened.read(), item.name)
    if not os.path.isfile(item.file):  # noqa: PTH113 (too long a name)
        raise UnreadableImage("there is no such file")
    return File(path.name, item.file, item.name)


class Placer:
    """Fills the draft of an export, or a folder `within` it. Leaving it writes the manifest."""

    def __init__(self, draft: Path, target: Target, within: str = "") -> None:
        self.files, self._names, draft = 0, UniqueNames(), draft / within
        self._draft, self._target = draft, target._replace(path=target.path / within)
        self._placed = Scratch("CREATE TABLE placed (path TEXT, source TEXT)")
        self._resolve = lru_cache(1024)(os.path.realpath)
        self._make = lru_cache(1024)(lambda name: (draft / name).mkdir(parents=True, exist_ok=True))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        if not failure:
            rows = self._placed.read("SELECT path, source, ? FROM placed", MANIFEST_VERSION)
            write_table(self._draft / MANIFEST, MANIFEST_COLUMNS, rows)

    def add(self, folder: str, file: File, source: str, by_stem: bool = False) -> str:
        """Returns its path from the export's folder, under a name that is not yet taken.

        Where labels are found `by_stem`, a.jpg and a.png cannot both keep theirs.
        """
        name = file.name
        if by_stem:
            whole = PurePosixPath(name)
            name = self._names.take(f"{folder}/stems", whole.stem, has_suffix=False) + whole.suffix
        place = f"{folder}/{self._names.take(folder, name)}".removeprefix("./")
        self._placed.write(
            "INSERT INTO placed VALUES (?, ?)", [(quote(os.fsencode(place)), source)]
        )
        try:
            self._make(folder)
            self._write(file.content, self._draft / place)
        except OSError as error:
            raise InputError(
                f"{self._target.path / place} cannot be made from {file.original}: "
                f"{error.strerror}."
            ) from error
        self.files += 1
        return place

    def _write(self, content: Path | bytes, target: Path) -> None:
        if isinstance(content, bytes):
            target.write_bytes(content)
        elif self._target.copy:
            shutil.copy2(content, target)
        elif content.is_symlink():
            target.symlink_to(content.resolve())
        else:
            target.symlink_to(ItemId.of_file(content, self._resolve).origin)
