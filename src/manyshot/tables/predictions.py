"""The table of predictions."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import repeat
from typing import Any

from manyshot.items import Item
from manyshot.paths import AnyPath
from manyshot.stats.scores import class_scores
from manyshot.tables.cells import write_table
from manyshot.tables.headers import OUTPUT_COLUMNS
from manyshot.tables.locating import paths_from
from manyshot.task import Prediction, Task

COLUMNS = OUTPUT_COLUMNS
SCORE = "score:"
"""What a class's name follows in the heading of its scores."""

FLAGGED, DISPUTED = "flagged", "disputed"

_DIGITS, _SCORE_DIGITS = 4, 6


@dataclass(frozen=True)
class PredictionTable:
    """One row for every item, in input order."""

    items: Sequence[Item]
    predictions: Sequence[Prediction]
    source: str
    task: Task = field(default_factory=lambda: Task(()))
    with_scores: bool = False
    marks: Sequence[str] = ()
    """Of `FLAGGED` and `DISPUTED`, the columns that it has."""
    added: Mapping[str, Any] = field(default_factory=dict)
    """The columns that a person added to an earlier table, each with its Parquet type or None."""
    kept: Sequence[Mapping[str, Any]] = ()
    """For each item, the cells of that table that take the place of this run's."""

    @property
    def columns(self) -> list[str]:
        own = [self._first_column, *COLUMNS, *self.marks]
        return [*own, *self.passed, *self.added, *self.score_columns]

    @property
    def score_columns(self) -> list[str]:
        return [SCORE + name for name in self.task.classes] if self.with_scores else []

    @cached_property
    def passed(self) -> dict[str, str]:
        """The input's other columns, by their names in the output."""
        given = dict.fromkeys(name for item in self.items for name in item.columns)
        # A certificate is about the labels that it came with, so it never passes through.
        names = [name for name in given if name not in (self._first_column, "certified")]
        # Even without our own, an input's scores are renamed: they are about its labels.
        taken = {self._first_column, *COLUMNS, *(SCORE + name for name in self.task.classes)}
        taken.update((FLAGGED, DISPUTED) if "calibrated" in given else self.marks)
        passed: dict[str, str] = {}
        for name in names:
            renamed = name
            while renamed in taken or renamed in passed or (renamed != name and renamed in names):
                renamed = f"input_{renamed}"
            passed[renamed] = name
        return passed

    def kept_cells(self) -> Iterable[Mapping[str, Any]]:
        return self.kept or repeat({}, len(self.items))

    def rows(self, folder: AnyPath | None = None) -> Iterator[list[Any]]:
        """With a folder, paths are written to be found from there."""
        columns, cell_for = self.columns, folder and paths_from(folder)
        rows = zip(self.items, self.predictions, self.kept_cells(), strict=True)
        for item, prediction, kept in rows:
            confidence = prediction.confidence
            cells = [
                cell_for(item.path) if cell_for and item.path else item.name,
                ";".join(prediction.labels),
                None if confidence is None else round(confidence, _DIGITS),
                prediction.calibrated,
                prediction.status.value,
                prediction.source or self.source,
                *(_mark(prediction, name) for name in self.marks),
                *(item.columns.get(name, "") for name in self.passed.values()),
                *(None for _ in self.added),
                *(score_cells(self.task, item, prediction) if self.with_scores else ()),
            ]
            yield list(map(kept.get, columns, cells)) if kept else cells

    def write(self, path: AnyPath) -> None:
        write_table(path, self.columns, self.rows(path.parent))

    @property
    def _first_column(self) -> str:
        is_text = any(item.question for item in self.items[:1])
        return "question" if is_text else "image"


def _mark(prediction: Prediction, column: str) -> bool | str | None:
    if column == FLAGGED:
        return prediction.flagged
    return "" if prediction.disputed is None else ";".join(prediction.disputed) or "(none)"


def score_cells(task: Task, item: Item, prediction: Prediction) -> list[float | None]:
    """One for each class, in agreement with the confidence as a table has it."""
    if prediction.confidence is not None:
        prediction = replace(prediction, confidence=round(prediction.confidence, _DIGITS))
    classes = item.question.letters if item.question else task.classes
    if (scores := class_scores(prediction, classes, task.multi_label)) is None:
        return [None] * len(task.classes)
    return [*scores.round(_SCORE_DIGITS).tolist(), *[0.0] * (len(task.classes) - len(classes))]
