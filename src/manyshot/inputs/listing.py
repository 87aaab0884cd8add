"""Finding the images in a folder or an archive, and telling the folders that `export` wrote."""

import csv
import os
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import TypeVar
from urllib.parse import unquote_to_bytes

from manyshot.core.class_tree import lineage
from manyshot.core.errors import InputError
from manyshot.core.paths import AnyPath, as_os_errors
from manyshot.core.scratch import Scratch
from manyshot.core.task import HUMAN
from manyshot.images.signatures import has_image_suffix, looks_like_an_image
from manyshot.inputs.tables.cells import TABLE_SUFFIXES, read_lines
from manyshot.inputs.tables.doubts import logger
from manyshot.inputs.tables.vocabulary import kind_of
from manyshot.inputs.tree import entries, is_file, is_folder, open_file

Folder = TypeVar("Folder", Path, AnyPath)

LABEL_SUFFIXES = (*TABLE_SUFFIXES, ".xml")

_SIDE_FILES = (".thm", ".scr", ".ovr", ".msk")
"""A camera's thumbnails of its clips, and GDAL's overviews and masks. They begin as images do."""
_DIGITS = re.compile(rb"[0-9]{1,18}")

MANIFEST = ".manyshot-export.csv"
MANIFEST_COLUMNS = ("image", "source", "version")
"""Each file's path from the folder, percent-encoded, and who gave it that class."""
MANIFEST_VERSION = 1
MAPS_RECORD = ".manyshot-maps"
"""In a folder of the maps that `--tile` drew, which are no images to label."""


def find_images(folder: Folder, tables: list[Folder] | None = None) -> Iterator[Folder]:
    """Every image below a folder, in natural order. Files that may hold labels go to `tables`.

    Folders that `export` made in it only repeat images, so they count if it has no others.
    """
    found, others, exports = False, Counter[str](), list[Folder]()

    def files() -> Iterator[Folder]:
        yield from _walk(folder, exports)
        if found and exports:
            logger.info("Passed over %s, which manyshot export made.", exports[0])
        for export in () if found else exports:
            yield from _walk(export, [])

    for path in files():
        if is_image(path):
            found = True
            yield path
        else:
            others[path.suffix.lower() or "no extension"] += 1
            if tables is not None and path.suffix.lower() in LABEL_SUFFIXES:
                tables.append(path)
    kinds = ", ".join(f"{count} {suffix}" for suffix, count in others.most_common(5))
    if not found:
        raise InputError(f"There are no images in {folder}{kinds and f'; it holds {kinds}'}.")
    if others.total() > len(tables or ()):
        logger.info("Passed over files in %s that are not images: %s.", folder, kinds)


def find_files(folder: Folder) -> Iterator[Folder]:
    """Every file below a folder, in natural order, but for those that `export` made in it."""
    return _walk(folder, [])


def visible_entries(folder: Folder) -> Iterator[tuple[Folder, bool]]:
    """In natural order, without what operating systems leave, each with whether it is a folder."""
    # Sorted on disk, since one folder may hold millions.
    scratch = Scratch("CREATE TABLE entries (rank BLOB, name BLOB, is_folder INTEGER)")
    rows = ((natural_order(name), os.fsencode(name), inner) for name, inner in entries(folder))
    try:
        with as_os_errors(folder):
            scratch.write("INSERT INTO entries VALUES (?, ?, ?)", rows)
    except OSError as error:
        raise InputError(f"The folder {folder} cannot be read: {error.strerror}.") from error
    for name, is_inner in scratch.read("SELECT name, is_folder FROM entries ORDER BY rank"):
        path = folder / os.fsdecode(name)
        if not (is_inner and path.suffix == ".maps" and is_file(path / MAPS_RECORD)):
            yield path, bool(is_inner)


def natural_order(name: str) -> bytes:
    """A sort key under which 2 comes before 10."""
    folded, exact = (text.encode(errors="surrogatepass") for text in (name.casefold(), name))
    return _DIGITS.sub(lambda digits: b"\1" + int(digits[0]).to_bytes(8), folded) + b"\0" + exact


def is_export(folder: AnyPath) -> bool:
    """Only of a folder on this machine, since a server would be asked once for each."""
    return isinstance(folder, Path) and is_file(folder / MANIFEST)


class Manifest:
    """Who put each file into its class's folder. Any other folder's files are a person's."""

    def __init__(self, folder: AnyPath) -> None:
        self._sources: dict[tuple[str, str], str] = {}
        for row in csv.DictReader(
            read_lines(folder / MANIFEST) if is_file(folder / MANIFEST) else ()
        ):
            holder, _, name = os.fsdecode(unquote_to_bytes(row.get("image") or "")).rpartition("/")
            self._sources[holder, name] = row.get("source") or HUMAN
        self._renamed = [f for f in {f for f, _ in self._sources} if not is_folder(folder / f)]

    def __bool__(self) -> bool:
        return bool(self._sources)

    def source_of(self, holder: str, name: str) -> str:
        """Moving a file to another class is a person's label, but renaming a class is not."""
        holder, _, name = f"{holder}/{name}".rpartition("/")
        holders = (*lineage(holder)[::-1], *self._renamed)
        found = (self._sources.get((folder, name)) for folder in holders)
        return next(filter(None, found), HUMAN)


def _walk(
    folder: Folder, exports: list[Folder], above: frozenset[str] = frozenset()
) -> Iterator[Folder]:
    """Every file below a folder, in natural order. Links are followed, but not in circles."""
    real = os.path.realpath(folder) if isinstance(folder, Path) else str(folder)
    if real in above:
        return
    for entry, is_inner in visible_entries(folder):
        if is_inner and is_export(entry) and not kind_of(entry.name):
            exports.append(entry)
        elif is_inner:
            yield from _walk(entry, exports, above | {real})
        else:
            yield entry


def is_image(path: AnyPath) -> bool:
    """By its extension, or else by its first bytes."""
    if has_image_suffix(path.name):
        return True
    if path.suffix.lower() in _SIDE_FILES:
        return False
    try:
        with as_os_errors(path), open_file(path) as file:
            return looks_like_an_image(file)
    except OSError:
        return False
