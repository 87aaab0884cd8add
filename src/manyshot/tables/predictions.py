"""The table of predictions."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from manyshot.items import Item
from manyshot.paths import AnyPath
from manyshot.stats.scores import class_scores
from manyshot.tables.cells import write_table
from manyshot.tables.locating import paths_from
from manyshot.task import Prediction, Task

COLUMNS = ("label", "confidence", "calibrated", "status", "source")
SCORE = "score:"
"""What a class's name follows in the heading of its scores."""

_DIGITS, _SCORE_DIGITS = 4, 6


@dataclass(frozen=True)
class PredictionTable:
    """One row for every item, in input order."""

    items: Sequence[Item]
    predictions: Sequence[Prediction]
    source: str
    task: Task = field(default_factory=lambda: Task(()))
    with_scores: bool = False

    @property
    def columns(self) -> list[str]:
        names, passed = [self._first_column, *COLUMNS], self._passed_columns
        # Even without our own, an input's scores are renamed: they are about its labels.
        scores = [SCORE + name for name in self.task.classes]
        for name in passed:
            renamed = name
            while renamed in (*names, *scores) or (renamed != name and renamed in passed):
                renamed = f"input_{renamed}"
            names.append(renamed)
        return [*names, *scores] if self.with_scores else names

    def rows(self, folder: AnyPath | None = None) -> Iterator[list[Any]]:
        """With a folder, paths are written to be found from there."""
        passed, cell_for = self._passed_columns, folder and paths_from(folder)
        for item, prediction in zip(self.items, self.predictions, strict=True):
            confidence = prediction.confidence
            yield [
                cell_for(item.path) if cell_for and item.path else item.name,
                ";".join(prediction.labels),
                None if confidence is None else round(confidence, _DIGITS),
                prediction.calibrated,
                prediction.status.value,
                prediction.source or self.source,
                *(item.columns.get(name, "") for name in passed),
                *(score_cells(self.task, item, prediction) if self.with_scores else ()),
            ]

    def write(self, path: AnyPath) -> None:
        write_table(path, self.columns, self.rows(path.parent))

    @property
    def _first_column(self) -> str:
        is_text = any(item.question for item in self.items[:1])
        return "question" if is_text else "image"

    @cached_property
    def _passed_columns(self) -> list[str]:
        names = dict.fromkeys(name for item in self.items for name in item.columns)
        # A certificate is about the labels that it came with, so it never passes through.
        return [name for name in names if name not in (self._first_column, "certified")]


def score_cells(task: Task, item: Item, prediction: Prediction) -> list[float | None]:
    """One for each class, in agreement with the confidence as a table has it."""
    if prediction.confidence is not None:
        prediction = replace(prediction, confidence=round(prediction.confidence, _DIGITS))
    classes = item.question.letters if item.question else task.classes
    if (scores := class_scores(prediction, classes, task.multi_label)) is None:
        return [None] * len(task.classes)
    return [*scores.round(_SCORE_DIGITS).tolist(), *[0.0] * (len(task.classes) - len(classes))]
