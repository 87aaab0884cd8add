"""What a job returns."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from manyshot.core.items import Item
from manyshot.labels.predictions import PredictedRows
from manyshot.labels.table import Sheet

if TYPE_CHECKING:
    from pandas import DataFrame

_SCORES = ("balanced_accuracy", "accuracy", "macro_f1")


class Result:
    """A job's outcome.

    `summary` is what `--json` prints, and `table` is the output as a DataFrame.
    """

    def __init__(
        self, summary: dict[str, Any], rows: PredictedRows, written: Sheet | None = None
    ) -> None:
        self.summary = summary
        self._rows, self._written = rows, written

    @cached_property
    def table(self) -> DataFrame:
        import pandas as pd

        sheet = self._written or self._rows.sheet()
        # Columns are finished first, since changing a frame takes longer than making one.
        cells, names = list(sheet.values()), sheet.columns
        columns: dict[str, Any] = {name: [row[n] for row in cells] for n, name in enumerate(names)}
        # Images that were given in memory stay so, which lets the table serve as examples.
        columns[names[0]] = list(map(_as_given, self._rows.items))
        for name in ("confidence", *sheet.score_columns):
            columns[name] = np.array(columns[name], dtype=float)
        return pd.DataFrame(columns)

    def __repr__(self) -> str:
        shown = ("model", "items", "labelled", *_SCORES, "cost_usd")
        facts = (f"{key}={self.summary[key]!r}" for key in shown if key in self.summary)
        return f"Result({', '.join(facts)})"


class Interrupted(KeyboardInterrupt):
    """Ctrl-C, passed on once the output is written."""

    def __init__(self, result: Result) -> None:
        super().__init__()
        self.result = result


def _as_given(item: Item) -> object:
    return item.content if item.is_in_memory else item.name
