"""What an audit's checks say of the images that a label or a flag misses."""

from collections import Counter
from collections.abc import Collection, Sequence
from functools import cached_property

import numpy as np

from manyshot.core.summary import Json
from manyshot.inputs.listing import natural_order
from manyshot.labels.audit import Audit, risk_of_round
from manyshot.labels.row import Answer
from manyshot.stats.arrays import Indices, Mask
from manyshot.trust.counting import Cell, Count, checked_count, miss_bound

_GROWTH = 1.2


class CheckedSample:
    """The finished rounds of an audit. Arrays are in the order of the audit's rows."""

    def __init__(self, audit: Audit, sample: Sequence[int]) -> None:
        assert audit.terms
        self._audit, answers = audit, audit.answers()
        self._people = audit.table.people()
        self._risk = risk_of_round(audit.terms.rounds)
        self._truth = self._true_names({index: answers[index] for index in sample})
        self._checked = self._mask(self._truth)
        self._strata = np.zeros(len(audit.rows), np.intp)
        for number, rows in enumerate(audit.strata(audit.terms.per_class)):
            self._strata[rows] = number

    def names(self, label: str) -> set[str]:
        return {*self._audit.names(label)}

    def _true_names(self, checks: dict[int, Answer]) -> dict[int, set[str]]:
        """As checked, unless that class is gone, as by renaming it. Then the correction counts."""
        people = self._people
        labels = {*self._labels[0], *(one.answer.label for one in people.decisions.values())}
        classes = set().union(*map(self.names, labels))
        return {
            index: names
            if (names := self.names(check.label)) <= classes
            else self.names((people.label_of(self._audit.table_row(index)) or check).label)
            for index, check in checks.items()
        }

    def said(self, classes: Collection[str]) -> Mask:
        labels, codes = self._labels
        return np.array([not self.names(label).isdisjoint(classes) for label in labels])[codes]

    def misses(self, classes: Collection[str], flagged: Mask) -> Json:
        """Of the images that truly have any of the classes, the share that is not flagged."""
        found = self._found(classes)
        missed, caught = (
            self._as_reviewed(rows, classes)
            or checked_count(self._cells(rows, found, guess), self._risk)
            for rows, guess in ((np.flatnonzero(~flagged), 0), (np.flatnonzero(flagged), 1))
        )
        total = missed.estimate + caught.estimate
        return {
            "in_checks": int(found.sum()),
            "missed": int((found & ~flagged).sum()),
            "miss_rate": missed.estimate / total if found.any() else None,
            "miss_bound": miss_bound(missed, caught),
            "most_missed": round(missed.high),
            "estimated_missed": missed.estimate,
            "estimated_caught": caught.estimate,
        }

    def misses_by_class(self) -> Json:
        """For each class that some check has, where only its own label finds it."""
        names = sorted(set[str]().union(*self._truth.values()), key=natural_order)
        return {name: self.misses([name], self.said([name])) for name in names}

    def _as_reviewed(self, rows: Indices, classes: Collection[str]) -> Count | None:
        """The exact count, if a person has labelled all these rows. A part is no fair sample."""
        count = 0
        for index in rows:
            if not (answer := self._people.label_of(self._audit.table_row(index))):
                return None
            count += not self.names(answer.label).isdisjoint(classes)
        return Count(count, count, count)

    def _cells(self, rows: Indices, found: Mask, guess: float) -> list[Cell]:
        strata = self._strata[rows]
        tallies = (np.bincount(strata, w) for w in (None, self._checked[rows], found[rows]))
        return [Cell(n, int(c), int(f), guess) for n, c, f in zip(*tallies, strict=True) if n]

    def _found(self, classes: Collection[str]) -> Mask:
        return self._mask([i for i, names in self._truth.items() if not names.isdisjoint(classes)])

    def _mask(self, indices: Collection[int]) -> Mask:
        mask = np.zeros(len(self._audit.rows), bool)
        mask[list(indices)] = True
        return mask

    @cached_property
    def _labels(self) -> tuple[list[str], Indices]:
        codes = {label: n for n, label in enumerate(Counter(row.label for row in self._audit.rows))}
        return list(codes), np.array([codes[row.label] for row in self._audit.rows])


def likely_miss_bound(flagged: Mask, missed: float, caught: float, checks: int) -> float:
    """What a typical uniform sample would show, if so many images were missed and caught."""

    def count(rows: int, found: float) -> Count:
        checked = round(rows * checks / len(flagged))
        return checked_count([Cell(rows, checked, min(round(found), checked))], risk_of_round(1))

    share, flags = checks / len(flagged), int(flagged.sum())
    # One miss more or less moves the bound far, so rounding their number would make it jump.
    misses, part = divmod(missed * share, 1)
    fewer, more = (
        miss_bound(count(len(flagged) - flags, found), count(flags, caught * share))
        for found in (misses, misses + 1)
    )
    return fewer + part * (more - fewer)


def checks_to_show(flagged: Mask, missed: float, caught: float, most: float) -> int | None:
    """The first round that would likely bound the miss rate by `most`. None if no round would."""
    size = 10.0
    while likely_miss_bound(flagged, missed, caught, checks := min(int(size), len(flagged))) > most:
        if checks == len(flagged):
            return None
        size *= _GROWTH
    return checks
