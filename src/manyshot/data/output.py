"""The table of predictions, and the care taken before replacing one."""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from manyshot.data.cells import WRITTEN_SUFFIXES, write_table
from manyshot.data.problem import whereabouts
from manyshot.data.sources import read_items
from manyshot.errors import InputError
from manyshot.task import HUMAN, Item, Prediction, Question

COLUMNS = ("label", "confidence", "calibrated", "status", "source")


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

    def rows(self, folder: Path | None = None) -> Iterator[list[Any]]:
        """With a folder, paths are written to be found from there."""
        passed = self._passed_columns
        for item, prediction in zip(self.items, self.predictions, strict=True):
            content, confidence = item.content, prediction.confidence
            yield [
                path_from(folder, content) if folder and isinstance(content, Path) else item.name,
                ";".join(prediction.labels),
                None if confidence is None else round(confidence, 4),
                prediction.calibrated,
                prediction.status.value,
                prediction.source or self.source,
                *(item.columns.get(name, "") for name in passed),
            ]

    def write(self, path: Path) -> None:
        write_table(path, self.columns, self.rows(path.parent))

    @property
    def _first_column(self) -> str:
        is_text = any(isinstance(item.content, Question) for item in self.items[:1])
        return "question" if is_text else "image"

    @property
    def _passed_columns(self) -> list[str]:
        names = dict.fromkeys(name for item in self.items for name in item.columns)
        # A certificate is about the labels that it came with, so it never passes through.
        return [name for name in names if name not in (self._first_column, "certified")]


def path_from(folder: Path, image: Path) -> str:
    """A path for a table in `folder`: absolute only if it was given so and lies elsewhere."""
    base, target = folder.resolve(), image.parent.resolve() / image.name
    if target.anchor != base.anchor or (image.is_absolute() and not target.is_relative_to(base)):
        return target.as_posix()
    relative = Path(os.path.relpath(target, base)).as_posix()
    # With ./ before it, no spreadsheet runs the name and no reader trims it.
    return relative if relative[0].isalnum() or relative[0] in "._" else f"./{relative}"


def check_output(
    path: Path, items: Sequence[Item], inputs: Sequence[Path], overwrite: bool
) -> None:
    """Refuse, before anything is spent, a path that cannot or should not be written."""
    if path.is_dir():
        raise InputError(f"{path} is a folder; name a file, such as {path / 'labels.csv'}.")
    if path.suffix.lower() not in WRITTEN_SUFFIXES:
        raise InputError(f"The output {path} must end in one of {', '.join(WRITTEN_SUFFIXES)}.")
    check_writable(path.parent)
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


def check_writable(folder: Path) -> None:
    resolved = folder.resolve()
    nearest = next(parent for parent in (resolved, *resolved.parents) if parent.exists())
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise InputError(f"{nearest} is not a folder that can be written to.")


def _loss_by_replacing(path: Path, items: Sequence[Item], inputs: Sequence[Path]) -> str | None:
    if any(path.samefile(given) for given in inputs):
        return "is an input of this run"
    if path.stat().st_size == 0:
        return None
    try:
        listed = read_items(path)
    except InputError:
        return "exists and is not an earlier output"
    if any(item.columns.get("source", "").lower() in ("", HUMAN) for item in listed):
        return "holds human labels"
    if not all(item.columns.keys() >= {*COLUMNS} for item in listed):
        return "exists and is not an earlier output"
    covered = {whereabouts(item) for item in items}
    in_memory = {item.name for item in items if not isinstance(item.content, Path)}
    lost = [
        i for i in listed if whereabouts(i) not in covered and Path(i.name).name not in in_memory
    ]
    if lost:
        return f"lists {len(lost)} images that this run does not cover, such as {lost[0].name}"
    return None
