"""The rows as the page lists them, filtered and counted in arrays so that size costs little."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Literal

import numpy as np

from manyshot.core.task import HUMAN, Labels
from manyshot.labels.row import DISPUTED, Answer, Row
from manyshot.labels.table import names_in_cell
from manyshot.stats.arrays import Indices, Mask

Show = Literal["open", "reviewed", "certified", "all", "examples"]


class RowIndex:
    """Selects and counts rows by their state and class, flagged, disputed and least sure first."""

    def __init__(
        self, rows: Sequence[Row], answers: Sequence[Answer], in_table: int, multi_label: bool
    ) -> None:
        """`answers` are from before any decision. The rows after `in_table` are the examples."""
        self._in_table = np.arange(len(rows)) < in_table
        self._multi_label = multi_label
        self._codes: dict[str, int] = {}
        self._predicted = np.array([self._code(answer.label) for answer in answers])
        self.classes, self.example_classes = (
            {name for label in {one.label for one in some} for name in self.names(label)}
            for some in (answers[:in_table], answers[in_table:])
        )
        self._human = np.array([answer.source == HUMAN for answer in answers])
        can_wait = [not (row.is_flagged or row.text(DISPUTED)) for row in rows]
        self._order = np.lexsort(([answer.confidence or 0.0 for answer in answers], can_wait))
        self.certified = np.zeros(len(rows), dtype=bool)
        self.show_decisions({})

    def show_decisions(self, labels: Mapping[int, str]) -> None:
        self._current, self._reviewed = self._predicted.copy(), self._human.copy()
        self._current[list(labels)] = [self._code(label) for label in labels.values()]
        self._reviewed[list(labels)] = True

    def select(self, show: Show, name: str | None, surest_first: bool) -> Indices:
        wanted = self._shown(show)
        if name is not None:
            codes = [code for label, code in self._codes.items() if name in self.names(label)]
            wanted = wanted & np.isin(self._current, codes)
        order = self._order[::-1] if surest_first else self._order
        return np.compress(wanted[order], order)

    def counts(self, show: Show) -> Counter[str]:
        totals = np.bincount(self._current[self._shown(show)], minlength=len(self._codes))
        counts = Counter[str]()
        for label, total in zip(self._codes, totals.tolist(), strict=True):
            counts.update(dict.fromkeys(self.names(label), total))
        return counts

    def total(self, show: Show) -> int:
        return int(self._shown(show).sum())

    def names(self, label: str) -> Labels:
        return names_in_cell(label, self._multi_label)

    def _shown(self, show: Show) -> Mask:
        if show == "examples":
            return ~self._in_table
        masks: dict[Show, Mask] = {
            "open": ~self._reviewed & ~self.certified,
            "reviewed": self._reviewed,
            "certified": self.certified & ~self._reviewed,
            "all": np.ones_like(self._reviewed),
        }
        return masks[show] & self._in_table

    def _code(self, label: str) -> int:
        return self._codes.setdefault(label, len(self._codes))
