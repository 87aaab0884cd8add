"""What a job returns."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from manyshot.items import Item
from manyshot.tables.predictions import PredictionTable

if TYPE_CHECKING:
    from pandas import DataFrame


class Result:
    """A job's outcome.

    `summary` is what `--json` prints, and `table` is the output as a DataFrame.
    """

    def __init__(self, summary: dict[str, Any], rows: PredictionTable) -> None:
        self.summary = summary
        self._rows = rows

    @cached_property
    def table(self) -> DataFrame:
        import pandas as pd

        rows, names = self._rows, self._rows.columns
        # Columns are finished first, since changing a frame takes longer than making one.
        cells = list(rows.rows())
        columns: dict[str, Any] = {name: [row[n] for row in cells] for n, name in enumerate(names)}
        # Images that were given in memory stay so, which lets the table serve as examples.
        columns[names[0]] = list(map(_as_given, rows.items))
        scores = names[-len(rows.task.classes) :] if rows.with_scores else ()
        for name in ("confidence", *scores):
            columns[name] = np.array(columns[name], dtype=float)
        return pd.DataFrame(columns)

    def __repr__(self) -> str:
        shown = ("model", "items", "labelled", "accuracy", "macro_f1", "cost_usd")
        facts = (f"{key}={self.summary[key]!r}" for key in shown if key in self.summary)
        return f"Result({', '.join(facts)})"


class Interrupted(KeyboardInterrupt):
    """Ctrl-C, passed on once the output is written."""

    def __init__(self, result: Result) -> None:
        super().__init__()
        self.result = result


def _as_given(item: Item) -> object:
    return item.content if item.is_in_memory else item.name
