"""Between a table's cells and the files that they name, which may not be where it says."""

import os
import re
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property, lru_cache
from itertools import islice
from pathlib import Path, PurePosixPath
from shlex import quote
from urllib.parse import unquote, urlsplit

from manyshot.core.errors import InputError
from manyshot.core.items import ItemId, Member
from manyshot.core.options import ReadSettings
from manyshot.core.parts import is_clip
from manyshot.core.paths import AnyPath, as_os_errors, as_path, is_url
from manyshot.core.scratch import Scratch
from manyshot.images.signatures import has_image_suffix
from manyshot.inputs.listing import is_export
from manyshot.inputs.tables.doubts import Doubt, is_trial, logger, ways_with
from manyshot.inputs.tables.vocabulary import split_in
from manyshot.inputs.tree import content_at, entries, is_file, is_folder

# Bytes that are not UTF-8, or white space.
_LOST_IN_A_TABLE = re.compile(r"[\ud800-\udfff\r]|\s\Z")
# A dataset keeps its images beside such a folder. Any within it are likely to be masks.
_FOLDERS_OF_TABLES = (
    "anno", "annotation", "annotations", "labels", "lists", "meta", "metadata", "splits",
)  # fmt: skip

_DEEPEST = 6
_MOST_CANDIDATES = 50
_WINDOWS_ROOT = re.compile(r"[A-Za-z]:[\\/]|\\\\")
_LABEL_STUDIO = re.compile(r"(?:https?://[^/]+)?/data/(?:local-files/?\?d=|(upload)/)")
_UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}-")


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
    def _search(self) -> "ImageSearch":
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
    def way_to(written: str) -> str:
        parent = Path(written)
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
            parent = str(image).removesuffix(name := image.name)
            cell = name if (way := way_to(parent)) == "." else f"{way.removesuffix('/')}/{name}"
            if _LOST_IN_A_TABLE.search(cell):
                return Path(ItemId.of_file(image).origin).as_uri()
        # With ./ before it, no spreadsheet runs the name and no reader trims it.
        return cell if cell[0].isalnum() or cell[0] in "._/" else f"./{cell}"

    return cell_for


class AmbiguousPath(Doubt):
    """A cell fits two files, or two cells fit one."""


def is_foreign(cell: str) -> bool:
    """Whether it is a path on another machine, or an address within Label Studio."""
    if _LABEL_STUDIO.match(cell) or (_WINDOWS_ROOT.match(cell) and os.name != "nt"):
        return True
    if not (cell.startswith("/") or _WINDOWS_ROOT.match(cell)):
        return False
    # Where its folder is here, the file is just missing.
    return not os.path.isdir(Path(cell).parent) and content_at(Path(cell)) == Path(cell)  # noqa: PTH112


class ImageSearch:
    """Matches cells to the files in a folder by the ends of their paths.

    `deeply`, it also looks through the folders below. It never chooses between two files, unless
    one is in the folder itself, in `images`, or in a folder that is named as the table is.
    """

    def __init__(self, table: str, root: AnyPath, deeply: bool = True, quiet: bool = False) -> None:
        self._table, self._root, self._deeply = table, root, deeply
        self._claims = Scratch("CREATE TABLE claims (file BLOB PRIMARY KEY, cell BLOB)")
        self._has_said = {True: quiet, False: quiet}
        split = split_in([PurePosixPath(table).stem])
        self._places: list[Callable[[AnyPath], bool]] = [
            lambda path: path.parent == root,
            lambda path: path.parent == root / "images",
            lambda path: split_in(path.parts[len(root.parts) : -1]) == split != "",
        ]

    def find(self, cell: str) -> AnyPath | None:
        """Raises `AmbiguousPath`."""
        found: list[AnyPath] = []
        for parts in (spellings := path_spellings(cell)):
            found = found or self._by_tail(parts)
            if _LABEL_STUDIO.match(cell) and (whole := self._root.joinpath(*parts)) in found:
                found = [whole]  # Its local files count from a root, which this must be.
        for parts in spellings if self._deeply else ():
            found = found or self._preferred(self._below.ending_in(parts))
        if len(found := list({_real(path): path for path in reversed(found)}.values())) > 1:
            raise self._ambiguous(f"{cell} could be {found[-1]} or {found[-2]}", found[::-1])
        if found:
            self._claim(found[0], cell)
        self._say_once(cell, found)
        return found[0] if found else None

    @cached_property
    def _below(self) -> "_FileIndex":
        return _FileIndex(self._root)

    def _by_tail(self, parts: Sequence[str]) -> list[AnyPath]:
        """Files at an end of the path from here, or at the whole of it from a folder above."""
        root = self._root
        paths = [root.joinpath(*parts[start:]) for start in range(len(parts))]
        if found := list(filter(is_file, [*paths, root / "images" / parts[-1]])):
            return found
        if len(parts) < 2 or not self._deeply or not isinstance(root, Path):
            return []
        above = (folder.joinpath(*parts) for folder in root.resolve().parents[:3])
        return list(filter(is_file, above))

    def _preferred(self, found: list[AnyPath]) -> list[AnyPath]:
        """Once one place has won, a namesake elsewhere never stands in for a file that it lacks."""
        for is_likely in self._places if len(found) > 1 or len(self._places) == 1 else ():
            if (likely := list(filter(is_likely, found))) or len(self._places) == 1:
                self._places = [is_likely]
                return likely
        return found

    def _claim(self, path: AnyPath, cell: str) -> None:
        """Else `cat/1.jpg` and `dog/1.jpg` could both be taken for `1.jpg`."""
        file, written = _stored(str(path)), _stored(cell)
        self._claims.write("INSERT OR IGNORE INTO claims VALUES (?, ?)", [(file, written)])
        ((first,),) = self._claims.read("SELECT cell FROM claims WHERE file = ?", file)
        if path_spellings(earlier := first.decode(errors="surrogatepass")) != path_spellings(cell):
            raise self._ambiguous(f"{path} could stand for {earlier} or {cell}")

    def _ambiguous(self, doubt: str, files: Sequence[AnyPath] = ()) -> AmbiguousPath:
        """The folders in which the files' paths part are tried as roots."""
        steps = enumerate(zip(*(file.parts for file in files), strict=False))
        fork = next((depth for depth, names in steps if len({*names}) > 1), 0)
        roots = [up for file in files for up in file.parents if len(up.parts) == fork + 1]
        return AmbiguousPath(
            f"The images are not where {self._table} says, and {doubt}.",
            ways_with("image_root", dict.fromkeys(map(str, roots))),
            otherwise="Write their paths from the table's folder.",
        )

    def _say_once(self, cell: str, found: list[AnyPath]) -> None:
        if self._has_said[bool(found)] or found == [Path(cell)]:
            return
        self._has_said[bool(found)] = True
        if found:
            logger.info("Found the images of %s by name: %s is %s.", self._table, cell, found[0])
        elif not is_trial.get():
            holders = {_real(folder): folder for folder in self._holders_nearby(cell)}.values()
            logger.warning(
                "%s lists images that match no file in %s, such as %s. %s.",
                *(self._table, self._root if self._root != Path() else "this folder", cell),
                f"Pass --image-root {quote(str(*holders))}, which has that one"
                if len(holders) == 1
                else "If they are in another folder, give it to --image-root",
            )

    def _holders_nearby(self, cell: str) -> Iterator[Path]:
        """The folders in the working one, or beside the root, that hold a cell's image."""
        if not (self._deeply and isinstance(self._root, Path)):
            return
        for above in dict.fromkeys([Path(), Path(os.path.normpath(self._root / os.pardir))]):
            with suppress(OSError):
                inner = (above / name for name, is_inner in entries(above) if is_inner)
                for folder in (above, *islice(inner, _MOST_CANDIDATES)):
                    search = ImageSearch(self._table, folder, deeply=False, quiet=True)
                    if any(map(search._by_tail, path_spellings(cell))) and not is_export(folder):
                        yield folder


def path_spellings(cell: str) -> list[tuple[str, ...]]:
    """The cell's path in parts. An upload also goes by the name that it had before."""
    path, is_upload = cell, False
    if address := _LABEL_STUDIO.match(cell):
        path, is_upload = unquote(cell[address.end() :], errors="surrogateescape"), bool(address[1])
    elif is_url(cell):
        path = unquote(urlsplit(cell).path)
    parts = tuple(p for p in re.split(r"[\\/]", path) if p.strip(".") and not p.endswith(":"))
    if parts and is_upload:
        return [parts[-1:], (_UPLOAD_PREFIX.sub("", parts[-1]) or parts[-1],)]
    return [parts] if parts else []


class _FileIndex:
    """The images below a folder, on disk, by their paths read backwards."""

    def __init__(self, root: AnyPath) -> None:
        self._root, self._visited, self._folder_names = root, set[str](), set[str]()
        self._scratch = Scratch("CREATE TABLE files (backwards BLOB, suffix BLOB, path BLOB)")
        rows = (
            (*_backwards(parts), _stored("/".join(parts))) for parts in self._walk(root, above=())
        )
        self._scratch.write("INSERT INTO files VALUES (?, ?, ?)", rows)
        self._scratch.write("CREATE INDEX by_end ON files (backwards)")

    def ending_in(self, parts: Sequence[str]) -> list[AnyPath]:
        """The files that share most of the path's end. A name may lack its extension."""
        # Where its folder is here, a namesake in another folder is another image.
        least = 2 if len(parts) > 1 and _folded(parts[-2]) in self._folder_names else 1
        query = "SELECT path FROM files WHERE backwards BETWEEN ? AND ? AND ? IN (suffix, x'')"
        for length in range(min(len(parts), _DEEPEST), least - 1, -1):
            start, suffix = _backwards(parts[-length:])
            rows = self._scratch.read(
                f"{query} LIMIT {_MOST_CANDIDATES}", start, start + b"\xff", suffix
            )
            if found := [self._root / path.decode(errors="surrogatepass") for (path,) in rows]:
                found = [path for path in found if not is_clip(path.name)] or found  # Live photos.
                return [path for path in found if parts[-1] in (path.name, path.stem)] or found
        return []

    def _walk(self, folder: AnyPath, above: tuple[str, ...]) -> Iterator[tuple[str, ...]]:
        if len(above) == _DEEPEST or (real := _real(folder)) in self._visited:
            return
        self._visited.add(real)
        with suppress(OSError), as_os_errors(folder):
            for name, is_inner in entries(folder):
                if is_inner and not is_export(folder / name):
                    self._folder_names.add(_folded(name))
                    yield from self._walk(folder / name, (*above, name))
                elif not is_inner and has_image_suffix(name):
                    yield (*above, name)


def _backwards(parts: Sequence[str]) -> tuple[bytes, bytes]:
    *folders, name = map(_folded, parts)
    stem, suffix = name.rsplit(".", 1) if has_image_suffix(name) else (name, "")
    stem = stem.lstrip("0") if stem.isdecimal() else stem  # A spreadsheet drops leading zeros.
    return _stored("".join(f"{part}/" for part in (stem, *folders[::-1]))), _stored(suffix)


def _folded(name: str) -> str:
    """Other systems ignore letter case, and an upload's spaces become underscores."""
    return unicodedata.normalize("NFC", name).casefold().replace(" ", "_")


def _real(path: AnyPath) -> str:
    return os.path.realpath(path) if isinstance(path, Path) else str(path)


def _stored(text: str) -> bytes:
    return text.encode(errors="surrogatepass")
