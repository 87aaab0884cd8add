"""What a job returns."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from html import escape
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from manyshot.core.errors import InputError
from manyshot.core.items import Item, key_or_fault
from manyshot.core.paths import AnyPath, as_path
from manyshot.core.task import HUMAN
from manyshot.labels.predictions import PredictedRows
from manyshot.labels.row import ODDNESS, SURE_LABEL
from manyshot.labels.table import Sheet
from manyshot.store import Store

if TYPE_CHECKING:
    from pandas import DataFrame

_SCORES = ("balanced_accuracy", "accuracy", "macro_f1")
_MOST_ROWS = 60


@dataclass(frozen=True)
class Maps:
    """Where a run left its images' oddness maps."""

    store: Path
    name: str | None
    by_row: Mapping[int, str | None]
    """In place of `name`, where each fold had a bank of its own."""


class Result:
    """A job's outcome.

    `summary` is what `--json` prints, and `table` is the output as a DataFrame.
    """

    def __init__(
        self,
        summary: dict[str, Any],
        rows: PredictedRows,
        written: Sheet | None = None,
        maps: Maps | None = None,
    ) -> None:
        self.summary, self._folder = summary, Path().absolute()
        self.rows, self._written, self._maps = rows, written, maps

    @property
    def sheet(self) -> Sheet:
        return self._written or self.rows.sheet()

    @cached_property
    def table(self) -> DataFrame:
        import pandas as pd

        sheet = self.sheet
        # Columns are finished first, since changing a frame takes longer than making one.
        cells, names = list(sheet.values()), sheet.columns
        columns: dict[str, Any] = {name: [row[n] for row in cells] for n, name in enumerate(names)}
        # Images that were given in memory stay so, which lets the table serve as examples.
        listed = zip(self.rows.items, columns[names[0]], strict=True)
        columns[names[0]] = [_as_given(item) if item.image else cell for item, cell in listed]
        for name in ("confidence", *{ODDNESS} & {*self.rows.marks}, *sheet.score_columns):
            columns[name] = np.array(columns[name], dtype=float)
        return pd.DataFrame(columns)

    @property
    def path(self) -> AnyPath | None:
        """Where the table was written, whatever the working folder is by now."""
        path = as_path(output) if (output := self.summary.get("output")) else None
        return self._folder / path if isinstance(path, Path) else path

    def heat_map(self, row: int) -> NDArray[np.float32]:
        """How unlike the ordinary examples each pixel's patch is, from 0 for the same.

        `row` is a position in `table`, and the array is the upright image's (height, width).
        """
        from manyshot.encoders.encoder import stored_map
        from manyshot.report.spots import spread_over

        count, maps = len(self.rows.items), self._maps
        if not isinstance(row, int | np.integer) or not -count <= row < count:
            raise InputError(f"heat_map takes a row's position, from 0 to {count - 1}.")
        item, answer = self.rows.items[row := int(row) % count], self.rows.predictions[row]
        if not answer.status.answered:
            raise InputError(f"{item.name} has no heat map, since it is {answer.status.value}.")
        name = maps and maps.by_row.get(row, maps.name)
        if not (maps and name) or (answer.where is None and answer.oddness is None):
            raise InputError("This run made no heat maps; pass where=True.")
        with Store(maps.store) as store:
            found = isinstance(key := key_or_fault(item), str) and stored_map(store, name, key)
        if not found:
            raise InputError(f"{item.name} or the store has changed since the run; label it again.")
        return spread_over(found, found.size)

    def __repr__(self) -> str:
        return _described("Result", self.summary)

    def _repr_html_(self) -> str:
        from manyshot.report.notebook import grid

        return grid(repr(self), self.rows.items, self._captions())

    def _captions(self) -> Iterator[list[str]]:
        for row in self.sheet.rows:
            label, confidence, _, status, source = row.answer
            sure = HUMAN if source == HUMAN else confidence is not None and f"{confidence:.0%}"
            said = label or ("no label" if row.answer.is_ok else status)
            above = row.text(SURE_LABEL) not in ("", label) and f"surely {row.text(SURE_LABEL)}"
            yield [f"{said} ({sure})" if sure else said, above or ""]


class Outcome:
    """What `count`, `score`, `certify` and `export` return. `summary` is what `--json` prints."""

    def __init__(self, summary: dict[str, Any], rows: Sequence[Mapping[str, Any]] = ()) -> None:
        self.summary, self._rows = summary, rows

    @cached_property
    def table(self) -> DataFrame:
        """The table that the command prints. It is empty where there is none."""
        import pandas as pd

        return pd.DataFrame(self._rows)

    def __repr__(self) -> str:
        return _described("Outcome", self.summary)

    def _repr_html_(self) -> str:
        table = self.table.to_html(index=False, max_rows=_MOST_ROWS) if self._rows else ""
        return (
            f'<div class="tex2jax_ignore mathjax_ignore"><p>{escape(repr(self))}</p>{table}</div>'
        )


class Interrupted(KeyboardInterrupt):
    """Ctrl-C, passed on once the output is written."""

    def __init__(self, result: Result) -> None:
        super().__init__()
        self.result = result


def _described(kind: str, summary: Mapping[str, Any]) -> str:
    shown = ("model", "stage", "items", "labelled", *_SCORES, "certified", "method", "cost_usd")
    return f"{kind}({', '.join(f'{key}={summary[key]!r}' for key in shown if key in summary)})"


def _as_given(item: Item) -> object:
    return item.content if item.is_in_memory else item.name
