"""Finding one's way around a download."""

import json
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

from manyshot.core.errors import InputError
from manyshot.inputs.listing import find_images, natural_order
from manyshot.inputs.tables.cells import read_text, split_rows

_DEEPEST = 5


class WrongLayout(Exception):
    """The source is not what this reader reads. The catalogue says what was expected."""


def entries(folder: Path) -> list[os.DirEntry[str]]:
    """A folder that cannot be read is no reason to stop looking in the others."""
    try:
        found = list(os.scandir(folder))
    except OSError:
        return []
    return [entry for entry in found if not entry.name.startswith((".", "__MACOSX"))]


def subfolders(folder: Path) -> list[Path]:
    names = [entry.name for entry in entries(folder) if entry.is_dir()]
    return [folder / name for name in sorted(names, key=natural_order)]


def levels(top: Path, depth: int = _DEEPEST) -> Iterator[list[Path]]:
    """The folder, then its subfolders, then theirs."""
    level = [top]
    for _ in range(depth + 1):
        yield level
        level = [below for folder in level for below in subfolders(folder)]


def find_folder(source: Path, fits: Callable[[Path], bool]) -> Path:
    """The nearest folder that fits."""
    for level in levels(source):
        if found := list(filter(fits, level)):
            return _only(found)
    raise WrongLayout


def find_file(source: Path, *patterns: str) -> Path:
    """The source if it is a file, else the nearest file that has the first pattern found."""
    if source.is_file():
        return source
    for pattern in patterns:
        for level in levels(source):
            if found := [path for folder in level for path in files_in(folder, pattern)]:
                return _only(found)
    raise WrongLayout


def files_in(folder: Path, pattern: str) -> list[Path]:
    """The pattern is in lower case, and matches in any."""
    found = (entry for entry in entries(folder) if fnmatch(entry.name.lower(), pattern))
    return sorted(folder / entry.name for entry in found if entry.is_file())


def images_in(folder: Path) -> list[Path]:
    return list(find_images(folder)) if entries(folder) else []


def image_root(label_file: Path, listed: Iterable[str]) -> Path:
    """The folder that a label file's paths start from: near it, or `images` one level up."""
    heads = {path.split("/")[0] for path in listed}
    home = label_file.parent
    for level in (*levels(home, 2), [Path(os.path.normpath(home / "../images"))]):
        hits = {folder: sum(entry.name in heads for entry in entries(folder)) for folder in level}
        if any(hits.values()):
            return max(hits, key=hits.__getitem__)
    return home / "images"


def read_list(path: Path) -> list[str]:
    """One entry a line, without blank lines or comments."""
    lines = map(str.strip, read_text(path).splitlines())
    return [line for line in lines if line and not line.startswith("#")]


def read_json(path: Path) -> Any:
    text = read_text(path)
    try:
        return json.loads(text)
    except ValueError as error:
        raise WrongLayout from error


def read_columns(path: Path, needed: Sequence[str]) -> Iterator[dict[str, str]]:
    """The rows of a comma- or tab-separated file that must have these columns."""
    text = read_text(path)
    rows = split_rows(text, "\t" if "\t" in text.partition("\n")[0] else ",", path)
    if not rows or not set(needed) <= set(header := rows[0][1]):
        raise WrongLayout
    for line, cells in rows[1:]:
        if len(cells) != len(header):
            raise InputError(f"{path}, line {line}: {len(cells)} cells, not {len(header)}.")
        yield dict(zip(header, cells, strict=True))


def _only(found: Sequence[Path]) -> Path:
    if len(found) > 1:
        raise InputError(f"Both {found[0]} and {found[1]} fit; give one of them as SOURCE.")
    return found[0]
