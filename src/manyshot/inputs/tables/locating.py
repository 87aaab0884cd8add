"""Between a table's cells and the files that they name."""

import os
import posixpath
import re
import unicodedata
from collections.abc import Callable, Sequence
from functools import cached_property, lru_cache
from pathlib import Path

from manyshot.core.errors import InputError
from manyshot.core.items import ItemId, Member
from manyshot.core.options import ReadSettings
from manyshot.core.paths import AnyPath, as_path, is_url
from manyshot.images.signatures import has_image_suffix
from manyshot.inputs.containers.tree import content_at, is_file, is_folder
from manyshot.inputs.tables.searching import ImageSearch, is_foreign

# Bytes that are not UTF-8, or white space.
_LOST_IN_A_TABLE = re.compile(r"[\ud800-\udfff\r]|\s\Z")
# A dataset keeps its images beside such a folder. Any within it are likely to be masks.
_FOLDERS_OF_TABLES = (
    "anno", "annotation", "annotations", "labels", "lists", "meta", "metadata", "splits",
)  # fmt: skip


class Locator:
    """Finds the files that one table's cells name.

    A cell is a path from the table's folder. Only if none of the `sample` is, or the cell comes
    from another machine, is the image searched for, lest a namesake stand in for a missing file.
    Without `settings` the table is manyshot's own, whose relative paths are never searched for.
    """

    def __init__(
        self, table: str, folder: AnyPath, sample: Sequence[str], settings: ReadSettings | None
    ) -> None:
        self._table, self._folder, self._sample, self._settings = table, folder, sample, settings

    def locate(self, cell: str, within: str = "") -> AnyPath | Member:
        """The file may not exist. The disk is asked only where a cell can be read several ways.

        `within` is the row's folder, if the table has a column for that.
        """
        # To parse a URL takes its scheme's package, which a local copy does not need.
        written = None if is_url(cell) else self._as_written(cell, self._root)
        if self._may_be_elsewhere(cell) and not (written and is_file(written)):
            is_bare = not {"/", "\\"} & {*cell}
            written = (
                self._search.find(f"{within}/{cell}" if within and is_bare else cell) or written
            )
        return content_at(written or as_path(cell))

    def finds_any(self) -> bool:
        """Whether any cell of the sample names a file."""
        found = (self.locate(cell) for cell in self._sample if not is_url(cell))
        return any(isinstance(one, Member) or is_file(one) for one in found)

    @cached_property
    def _root(self) -> AnyPath:
        """`--image-root`, unless this table's images are beside it and not there."""
        if not (given := self._settings and self._settings.image_root):
            return self._folder
        if not is_folder(root := as_path(given)):
            raise InputError(f"There is no folder or archive at {given}, for --image-root.")
        if self._finds_any(root) or not self._finds_any(self._folder):
            return root
        is_below = any(map(ImageSearch(self._table, root, quiet=True).find, self._sample))
        return root if is_below else self._folder

    @cached_property
    def _is_direct(self) -> bool:
        return self._finds_any(self._root)

    @cached_property
    def _search(self) -> ImageSearch:
        root = self._root
        if self._settings and root is self._folder:
            place = root.absolute() if isinstance(root, Path) else root
            if place.name.lower() in _FOLDERS_OF_TABLES:
                root = root.parent if root.name else place.parent
        return ImageSearch(self._table, root, deeply=self._settings is not None)

    def _finds_any(self, root: AnyPath) -> bool:
        paths = (self._as_written(cell, root) for cell in self._sample if not is_url(cell))
        return any(map(is_file, paths))

    def _may_be_elsewhere(self, cell: str) -> bool:
        settings = self._settings
        if settings and not settings.search:
            return False
        if is_foreign(cell):
            return True
        if is_url(cell):  # The user may have a copy of what is on a server.
            return self._root is not self._folder
        if settings is None or Path(cell).is_absolute():
            return False
        return not self._is_direct or not has_image_suffix(cell)

    def _as_written(self, cell: str, root: AnyPath) -> AnyPath:
        if not isinstance(root, Path) and Path(cell).is_absolute():
            return Path(cell)
        slashed = cell.replace("\\", "/")
        # macOS stores an accent apart from its letter, and keyboards type the two as one.
        spellings = [cell, slashed]
        if not cell.isascii():
            spellings += [unicodedata.normalize(form, slashed) for form in ("NFC", "NFD")]
        if "/" not in slashed:
            spellings += [f"images/{name}" for name in spellings]
        candidates = [self._below(root, name) for name in dict.fromkeys(spellings)]
        if len(candidates) == 1:
            return candidates[0]
        return next(filter(is_file, candidates), candidates[0])

    def _below(self, root: AnyPath, name: str) -> AnyPath:
        try:
            path = root / name
        except ValueError as error:  # fsspec reads :: as a chain of URLs.
            raise InputError(
                f"{self._table} lists {name}, which cannot be part of a URL."
            ) from error
        if ".." not in name:
            return path
        # An object store or an archive takes .. for a name like any other.
        if isinstance(path, Path):
            return Path(os.path.normpath(path)) if isinstance(content_at(path), Member) else path
        return path.resolve()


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
