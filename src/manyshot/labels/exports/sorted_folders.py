"""A folder for each class, of links to its images or copies of them."""

import json
import logging
import os
import shutil
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from urllib.parse import quote

from manyshot.core.errors import InputError, UnreadableImage
from manyshot.core.items import Item, ItemId
from manyshot.core.replacing import filling
from manyshot.core.scratch import Scratch
from manyshot.core.task import NO_CLASS
from manyshot.inputs.listing import MANIFEST, MANIFEST_COLUMNS, MANIFEST_VERSION
from manyshot.inputs.tables.writing import write_table
from manyshot.labels.exports.exported_rows import ExportedRows
from manyshot.labels.exports.file_names import UniqueNames, class_folders, safe_name
from manyshot.labels.row import Row

logger = logging.getLogger(__name__)


def write_class_folders(rows: ExportedRows, output: Path, copy: bool) -> int:
    """Returns the number of files. The folder appears whole, or not at all."""
    rows.table.require_images()
    folders = class_folders([*rows.classes, NO_CLASS])
    unlabelled, missing, first_missing = 0, 0, ""
    with filling(output) as draft:
        placer = _Placer(draft, output, copy)
        for row in rows:
            if not (labels := (NO_CLASS,) if rows.is_of_no_class(row) else rows.labels_of(row)):
                unlabelled += 1
            elif found := _original(Item(rows.table.locate(row))):
                for label in labels:
                    placer.add(folders[label], row, *found)
            else:
                missing, first_missing = missing + 1, first_missing or row.name
        write_table(draft / MANIFEST, MANIFEST_COLUMNS, placer.placed())
    if missing:
        logger.warning("Left out %d images that are missing, such as %s.", missing, first_missing)
    if unlabelled:
        logger.warning("Left out %d images that have no label.", unlabelled)
    if moved := [name for name, folder in folders.items() if folder != safe_name(name)]:
        logger.warning(
            "%d classes have names too long, or too alike, for some file systems; "
            "the folder of %r is %s.",
            *(len(moved), moved[0], folders[moved[0]]),
        )
    return placer.files


class _Placer:
    """Puts an image into a folder once, however often the table lists it."""

    def __init__(self, draft: Path, output: Path, copy: bool) -> None:
        self.files = 0
        self._draft, self._output, self._copy = draft, output, copy
        self._names, self._made = UniqueNames(), set[str]()
        self._placed = Scratch("CREATE TABLE placed (pair TEXT PRIMARY KEY, cells TEXT)")
        self._resolve = lru_cache(1024)(os.path.realpath)

    def placed(self) -> Iterator[list[str]]:
        """The manifest's rows."""
        return (json.loads(cells) for (cells,) in self._placed.read("SELECT cells FROM placed"))

    def add(self, folder: str, row: Row, name: str, original: Path | bytes) -> None:
        pair = json.dumps([image := row.name, folder])
        if list(self._placed.read("SELECT 1 FROM placed WHERE pair = ?", pair)):
            return
        name = self._names.take(folder, name)
        cells = json.dumps(
            [quote(os.fsencode(f"{folder}/{name}")), row.written.source, MANIFEST_VERSION]
        )
        self._placed.write("INSERT INTO placed VALUES (?, ?)", [(pair, cells)])
        try:
            if folder not in self._made:
                (self._draft / folder).mkdir()
                self._made.add(folder)
            self._write(original, self._draft.joinpath(folder, name))
        except OSError as error:
            target = self._output / folder / name
            raise InputError(f"{target} cannot be made from {image}: {error.strerror}.") from error
        self.files += 1

    def _write(self, original: Path | bytes, target: Path) -> None:
        if isinstance(original, bytes):
            target.write_bytes(original)
        elif self._copy:
            shutil.copy2(original, target)
        elif original.is_symlink():
            target.symlink_to(original.resolve())
        else:
            target.symlink_to(ItemId.of_file(original, self._resolve).origin)


def _original(item: Item) -> tuple[str, Path | bytes] | None:
    """Its name with its file, or with its bytes where nothing can link to it. None if missing."""
    assert item.path
    if isinstance(file := item.file, Path):
        return (file.name, file) if os.path.isfile(file) else None  # noqa: PTH113 (too long a name)
    try:
        with item.open() as opened:
            return safe_name(item.path.name), opened.read()
    except UnreadableImage:
        return None
