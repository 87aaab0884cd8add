"""Between a table's cells and the files that they name, wherever the table was written."""

import logging
import os
import posixpath
import re
import unicodedata
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path, PureWindowsPath

from manyshot.errors import InputError
from manyshot.items import ItemId
from manyshot.paths import AnyPath, as_path, is_url

logger = logging.getLogger(__name__)

# Bytes that are not UTF-8, or white space.
_LOST_IN_A_TABLE = re.compile(r"[\ud800-\udfff\r]|\s\Z")
_WINDOWS_ROOT = re.compile(r"[A-Za-z]:[\\/]|\\\\")


class Locator:
    """Finds the files that one table's cells name."""

    def __init__(self, table: str, folder: AnyPath) -> None:
        self._table = table
        self._folder = folder
        self._stands_for: dict[AnyPath, PureWindowsPath] = {}
        self._has_warned = False

    def locate(self, cell: str) -> AnyPath:
        """The file may not exist. The disk is asked only where a cell can be read several ways."""
        if is_url(cell):
            return as_path(cell)
        if not isinstance(self._folder, Path) and Path(cell).is_absolute():
            return Path(cell)
        if _WINDOWS_ROOT.match(cell) and os.name != "nt":
            return self._by_tail(cell)
        slashed = cell.replace("\\", "/")
        # macOS stores an accent apart from its letter, and keyboards type the two as one.
        spellings = [cell, slashed]
        if not cell.isascii():
            spellings += [unicodedata.normalize(form, slashed) for form in ("NFC", "NFD")]
        if "/" not in slashed:
            spellings += [f"images/{name}" for name in spellings]
        candidates = [self._below(name) for name in dict.fromkeys(spellings)]
        if len(candidates) == 1:
            return candidates[0]
        return next(filter(_exists, candidates), candidates[0])

    def _below(self, name: str) -> AnyPath:
        try:
            path = self._folder / name
        except ValueError as error:  # fsspec reads :: as a chain of URLs.
            raise InputError(
                f"{self._table} lists {name}, which cannot be part of a URL."
            ) from error
        # An object store takes .. for a name like any other.
        return path.resolve() if ".." in name and not isinstance(path, Path) else path

    def _by_tail(self, cell: str) -> AnyPath:
        """A path on another machine, of which the last parts may be a path from here."""
        parts = PureWindowsPath(cell).parts
        starts = [(self._folder, start) for start in range(1, len(parts))]
        starts.append((self._folder / "images", len(parts) - 1))
        found: dict[AnyPath, tuple[AnyPath, PureWindowsPath]] = {}
        for here, start in starts:
            if _exists(path := here.joinpath(*parts[start:])):
                found.setdefault(path, (here, PureWindowsPath(*parts[:start])))
        if not found:
            self._warn_once(cell)
            return self._folder / cell
        (path, (here, there)), *others = found.items()
        if others:
            raise self._ambiguous(f"{cell} could be {path} or {others[0][0]}")
        # Else cat\1.jpg and dog\1.jpg would both be taken for 1.jpg.
        if (earlier := self._stands_for.setdefault(here, there)) != there:
            raise self._ambiguous(f"{here} could stand for {earlier} or {there}")
        return path

    def _ambiguous(self, doubt: str) -> InputError:
        return InputError(
            f"{self._table} has paths from another machine, and {doubt}; "
            "write them from the table's folder."
        )

    def _warn_once(self, cell: str) -> None:
        if not self._has_warned:
            logger.warning(
                "%s has paths from another machine that match no file in its folder, such as %s; "
                "put the table beside the images.",
                *(self._table, cell),
            )
        self._has_warned = True


def paths_from(folder: AnyPath) -> Callable[[AnyPath], str]:
    """For a table in `folder`: a path is absolute only if it was given so and lies elsewhere."""

    @lru_cache(1024)
    def way_to(parent: Path) -> str:
        if not isinstance(folder, Path):
            return parent.resolve().as_posix()
        base, target = folder.resolve(), parent.resolve()
        lies_elsewhere = parent.is_absolute() and not target.is_relative_to(base)
        if target.anchor != base.anchor or lies_elsewhere:
            return target.as_posix()
        return Path(os.path.relpath(target, base)).as_posix()

    def cell_for(image: AnyPath) -> str:
        if not isinstance(image, Path):
            inside = "" if isinstance(folder, Path) else f"{folder}".rstrip("/") + "/"
            cell = str(image).removeprefix(inside)
        else:
            way = way_to(image.parent)
            cell = image.name if way == "." else posixpath.join(way, image.name)
            if _LOST_IN_A_TABLE.search(cell):
                return Path(ItemId.of_file(image).origin).as_uri()
        # With ./ before it, no spreadsheet runs the name and no reader trims it.
        return cell if cell[0].isalnum() or cell[0] in "._/" else f"./{cell}"

    return cell_for


def _exists(path: AnyPath) -> bool:
    try:
        return path.exists()
    except OSError:  # Such as too long a name.
        return False
