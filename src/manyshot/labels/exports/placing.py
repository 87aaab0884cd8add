"""Putting images into an export's folder, with the manifest that says who labelled each."""

import os
import shutil
from functools import lru_cache
from pathlib import Path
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


class File(NamedTuple):
    name: str
    content: Path | bytes
    """Bytes where nothing can link to it."""
    original: str


class Placer:
    """Fills the draft of an export's folder. The manifest is written on leaving it."""

    def __init__(self, draft: Path, target: Target) -> None:
        self.files = 0
        self._draft, self._target = draft, target
        self._names, self._decoder = UniqueNames(), Decoder()
        self._placed = Scratch("CREATE TABLE placed (path TEXT, source TEXT)")
        self._resolve = lru_cache(1024)(os.path.realpath)
        self._make = lru_cache(1024)(lambda name: (draft / name).mkdir(parents=True, exist_ok=True))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        if not failure:
            rows = self._placed.read("SELECT path, source, ? FROM placed", MANIFEST_VERSION)
            write_table(self._draft / MANIFEST, MANIFEST_COLUMNS, rows)

    def file_for(self, item: Item, decoded: bool = False) -> File:
        """Its own file, or for a part or when `decoded`, what the model saw of it.

        Raises `UnreadableImage`.
        """
        path, part = item.path, item.part
        assert path
        if decoded or not (part.is_whole or part.kind is Kind.NO_BOX):
            picture = encode(decode(item, decoder=self._decoder))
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

    def add(self, folder: str, file: File, source: str) -> str:
        """Returns its path from the export's folder, under a name that is not yet taken."""
        place = f"{folder}/{self._names.take(folder, file.name)}".removeprefix("./")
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
