"""The rows as the page lists them, filtered and counted in arrays so that size costs little."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Literal

import numpy as np

from manyshot.audit.prediction_file import TextRow, confidence_of, is_flagged
from manyshot.inputs.classes import split_label
from manyshot.stats.arrays import Indices, Mask
from manyshot.tables.predictions import DISPUTED
from manyshot.task import HUMAN, Labels

Show = Literal["open", "reviewed", "certified", "all", "examples"]


class RowIndex:
    """Selects and counts rows by their state and class, flagged, disputed and least sure first."""

    def __init__(self, rows: Sequence[TextRow], in_table: int, multi_label: bool) -> None:
        """The rows after the first `in_table` are the given examples."""
        self._in_table = np.arange(len(rows)) < in_table
        self._multi_label = multi_label
        self._codes: dict[str, int] = {}
        self._predicted = np.array([self._code(row["label"]) for row in rows])
        self.classes, self.example_classes = (
            {name for label in {row["label"] for row in some} for name in self.names(label)}
            for some in (rows[:in_table], rows[in_table:])
        )
        self._human = np.array([row["source"] == HUMAN for row in rows])
        can_wait = [not (is_flagged(row) or row.get(DISPUTED)) for row in rows]
        self._order = np.lexsort(([confidence_of(row) or 0.0 for row in rows], can_wait))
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
        if self._multi_label:
            return tuple(split_label(label))
        return (label.strip(),) if label.strip() else ()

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
