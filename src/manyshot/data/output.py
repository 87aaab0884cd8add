"""The table of predictions, and the care taken before replacing one."""

import os
import posixpath
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

from manyshot.data.cells import WRITTEN_SUFFIXES, write_table
from manyshot.data.replacing import check_writable
from manyshot.data.scratch import Scratch
from manyshot.data.sources import stream_items
from manyshot.errors import InputError
from manyshot.places import Place, canonical
from manyshot.task import HUMAN, Item, Prediction, Question

COLUMNS = ("label", "confidence", "calibrated", "status", "source")

_NOT_AN_OUTPUT = "exists and is not an earlier output"
_LOST_IN_A_TABLE = re.compile(
    r"[\ud800-\udfff\r]|\s\Z"
)  # Bytes that are not UTF-8, or white space.


@dataclass(frozen=True)
class PredictionTable:
    """One row for every item, in input order."""

    items: Sequence[Item]
    predictions: Sequence[Prediction]
    source: str

    @property
    def columns(self) -> list[str]:
        names = [self._first_column, *COLUMNS]
        passed = self._passed_columns
        for name in passed:
            renamed = name
            while renamed in names or (renamed != name and renamed in passed):
                renamed = f"input_{renamed}"
            names.append(renamed)
        return names

    def rows(self, folder: Place | None = None) -> Iterator[list[Any]]:
        """With a folder, paths are written to be found from there."""
        passed, cell_for = self._passed_columns, folder and paths_from(folder)
        for item, prediction in zip(self.items, self.predictions, strict=True):
            confidence = prediction.confidence
            yield [
                cell_for(item.file) if cell_for and item.file else item.name,
                ";".join(prediction.labels),
                None if confidence is None else round(confidence, 4),
                prediction.calibrated,
                prediction.status.value,
                prediction.source or self.source,
                *(item.columns.get(name, "") for name in passed),
            ]

    def write(self, path: Place) -> None:
        write_table(path, self.columns, self.rows(path.parent))

    @property
    def _first_column(self) -> str:
        is_text = any(isinstance(item.content, Question) for item in self.items[:1])
        return "question" if is_text else "image"

    @cached_property
    def _passed_columns(self) -> list[str]:
        names = dict.fromkeys(name for item in self.items for name in item.columns)
        # A certificate is about the labels that it came with, so it never passes through.
        return [name for name in names if name not in (self._first_column, "certified")]


def path_from(folder: Place, image: Place) -> str:
    return paths_from(folder)(image)


def paths_from(folder: Place) -> Callable[[Place], str]:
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

    def cell_for(image: Place) -> str:
        if not isinstance(image, Path):
            inside = "" if isinstance(folder, Path) else f"{folder}".rstrip("/") + "/"
            cell = str(image).removeprefix(inside)
        else:
            way = way_to(image.parent)
            cell = image.name if way == "." else posixpath.join(way, image.name)
            if _LOST_IN_A_TABLE.search(cell):
                return canonical(image).as_uri()
        # With ./ before it, no spreadsheet runs the name and no reader trims it.
        return cell if cell[0].isalnum() or cell[0] in "._/" else f"./{cell}"

    return cell_for


def check_output(
    path: Place, items: Sequence[Item], inputs: Sequence[Place], overwrite: bool
) -> None:
    """Refuse, before anything is spent, a path that cannot or should not be written."""
    check_writable(path.parent)
    if path.is_dir():
        raise InputError(f"{path} is a folder; name a file, such as {path / 'labels.csv'}.")
    if path.suffix.lower() not in WRITTEN_SUFFIXES:
        raise InputError(f"The output {path} must end in one of {', '.join(WRITTEN_SUFFIXES)}.")
    if path.exists() and not overwrite and (loss := _loss_by_replacing(path, items, inputs)):
        raise InputError(f"{path} {loss}; choose another output, or pass --overwrite.")


def check_replaceable(path: Path, read: Callable[[Path], object], overwrite: bool) -> None:
    """A file may replace one of its own kind, which is one that `read` accepts."""
    check_writable(path.parent)
    try:
        if path.exists() and not overwrite:
            read(path)
    except InputError as error:
        raise InputError(
            f"{path} holds something else; choose another output, or pass --overwrite."
        ) from error


def _loss_by_replacing(path: Place, items: Sequence[Item], inputs: Sequence[Place]) -> str | None:
    if any(_is_same_file(path, given) for given in inputs):
        return "is an input of this run"
    if path.stat().st_size == 0:
        return None
    identify, covered = _identifier(), Scratch("CREATE TABLE places (place BLOB)")
    covered.write("INSERT INTO places VALUES (?)", zip(map(identify, items)))
    covered.write("CREATE INDEX by_place ON places (place)")
    lost, first_lost = 0, ""
    try:
        for row in stream_items(path):
            if row.columns.get("source", "").lower() in ("", HUMAN):
                return "holds human labels"
            if not row.columns.keys() >= {*COLUMNS}:
                return _NOT_AN_OUTPUT
            # An image that was given in memory is listed by a name that is no path.
            either = identify(row), _encoded(row.file.name if row.file else "")
            if not any(covered.read("SELECT 1 FROM places WHERE place IN (?, ?)", *either)):
                lost, first_lost = lost + 1, first_lost or row.name
    except InputError:
        return _NOT_AN_OUTPUT
    if lost:
        return f"lists {lost} images that this run does not cover, such as {first_lost}"
    return None


def _is_same_file(one: Place, other: Place) -> bool:
    if isinstance(one, Path) and isinstance(other, Path):
        return one.samefile(other)
    return str(one) == str(other)


def _identifier() -> Callable[[Item], bytes]:
    """Gives two items the same bytes when they are one file, question or image in memory."""
    resolved = lru_cache(1024)(lambda folder: str(folder.resolve()))

    def identify(item: Item) -> bytes:
        if isinstance(file := item.file, Path):
            return _encoded(f"{resolved(file.parent)}/{file.name}")
        return _encoded(item.key if isinstance(item.content, Question) else item.name)

    return identify


def _encoded(text: str) -> bytes:
    return text.encode(errors="surrogatepass")
