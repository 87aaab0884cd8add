"""Finding the images in a folder or an archive."""

import os
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import TypeVar

from manyshot.core.errors import InputError
from manyshot.core.paths import AnyPath, as_os_errors
from manyshot.core.scratch import Scratch
from manyshot.images.signatures import has_image_suffix, looks_like_an_image
from manyshot.inputs.containers.tree import entries, open_file
from manyshot.inputs.tables.doubts import logger
from manyshot.inputs.tables.exported import is_export
from manyshot.inputs.tables.reading import TABLE_SUFFIXES
from manyshot.inputs.tables.vocabulary import kind_of

Folder = TypeVar("Folder", Path, AnyPath)

LABEL_SUFFIXES = (*TABLE_SUFFIXES, ".xml")

_DIGITS = re.compile(rb"[0-9]{1,18}")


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
        if _is_image(path):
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


def _walk(
    folder: Folder, exports: list[Folder], above: frozenset[str] = frozenset()
) -> Iterator[Folder]:
    """Every file below a folder, in natural order. Links are followed, but not in circles."""
    real = os.path.realpath(folder) if isinstance(folder, Path) else str(folder)
    if real in above:
        return
    for entry, is_folder in visible_entries(folder):
        if is_folder and is_export(entry) and not kind_of(entry.name):
            exports.append(entry)
        elif is_folder:
            yield from _walk(entry, exports, above | {real})
        else:
            yield entry


def _is_image(path: AnyPath) -> bool:
    """By its extension, or else by its first bytes."""
    if has_image_suffix(path.name):
        return True
    try:
        with as_os_errors(path), open_file(path) as file:
            return looks_like_an_image(file)
    except OSError:
        return False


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
    for name, is_folder in scratch.read("SELECT name, is_folder FROM entries ORDER BY rank"):
        yield folder / os.fsdecode(name), bool(is_folder)


def natural_order(name: str) -> bytes:
    """A sort key under which 2 comes before 10."""
    folded, exact = (text.encode(errors="surrogatepass") for text in (name.casefold(), name))
    return _DIGITS.sub(lambda digits: b"\1" + int(digits[0]).to_bytes(8), folded) + b"\0" + exact
