"""Finding the images in a folder."""

import logging
import os
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import TypeVar

from manyshot.errors import InputError
from manyshot.images.signatures import has_image_suffix, looks_like_an_image
from manyshot.paths import AnyPath, as_os_errors
from manyshot.scratch import Scratch

logger = logging.getLogger(__name__)

Folder = TypeVar("Folder", Path, AnyPath)

_CLUTTER = frozenset({"__macosx", "@eadir", "$recycle.bin", "thumbs.db", "desktop.ini"})
_DIGITS = re.compile(rb"[0-9]{1,18}")


def find_images(folder: Folder) -> Iterator[Folder]:
    """Every image below a folder, in natural order. Links are followed, but not in circles."""
    found, others = False, Counter[str]()
    for path in _walk(folder, ancestors=frozenset()):
        if has_image_suffix(path.name) or _starts_like_an_image(path):
            found = True
            yield path
        else:
            others[path.suffix.lower() or "no extension"] += 1
    if not found:
        raise InputError(f"There are no images in {folder}.")
    if others:
        kinds = ", ".join(f"{count} {suffix}" for suffix, count in others.most_common(5))
        logger.info("Passed over files in %s that are not images: %s.", folder, kinds)


def visible_entries(folder: Folder) -> Iterator[tuple[Folder, bool]]:
    """In natural order, without what operating systems leave, each with whether it is a folder."""
    # Sorted on disk, since one folder may hold millions.
    scratch = Scratch("CREATE TABLE entries (rank BLOB, name BLOB, is_folder INTEGER)")
    rows = (
        (natural_order(name), os.fsencode(name), is_folder)
        for name, is_folder in _entries(folder)
        if name[0] != "." and name.lower() not in _CLUTTER
    )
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


def _entries(folder: AnyPath) -> Iterator[tuple[str, bool]]:
    if isinstance(folder, Path):
        with os.scandir(folder) as entries:
            for entry in entries:
                target = Path(entry) if entry.is_symlink() else entry
                is_folder = target.is_dir()
                # A broken link gets its row, but a pipe is never opened.
                if is_folder or target.is_file() or not Path(entry).exists():
                    yield entry.name, is_folder
        return
    folder.fs.invalidate_cache(folder.path)
    for listed in folder.fs.ls(folder.path, detail=True):
        name = listed["name"].removeprefix(folder.path.rstrip("/")).strip("/")
        is_folder = listed["type"] == "directory"
        if "::" in name or (is_folder and not name):
            logger.warning("Left out %s, since fsspec cannot name // or ::.", listed["name"])
        elif name:  # Consoles make a folder by storing an empty object under its own name.
            yield name, is_folder
    folder.fs.invalidate_cache(folder.path)


def _walk(folder: Folder, ancestors: frozenset[str]) -> Iterator[Folder]:
    real = os.path.realpath(folder) if isinstance(folder, Path) else str(folder)
    if real in ancestors:
        return
    for entry, is_folder in visible_entries(folder):
        if is_folder:
            yield from _walk(entry, ancestors | {real})
        else:
            yield entry


def _starts_like_an_image(path: AnyPath) -> bool:
    try:
        with as_os_errors(path), path.open("rb") as file:
            return looks_like_an_image(file)
    except OSError:
        return False
