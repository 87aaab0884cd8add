"""The table of predictions."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from manyshot.items import Item
from manyshot.paths import AnyPath
from manyshot.tables.cells import write_table
from manyshot.tables.locating import paths_from
from manyshot.task import Prediction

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

    def rows(self, folder: AnyPath | None = None) -> Iterator[list[Any]]:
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
