"""How many images truly have a class: from the labels alone, or from a checked random sample."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from functools import lru_cache
from math import hypot
from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq
from scipy.stats import hypergeom

from manyshot.stats.arrays import Counts, Floats, Indices, Mask
from manyshot.stats.metrics import TAIL
from manyshot.trust.tally import (
    Chances,
    Expected,
    Tally,
    apportioned,
    expect,
    in_whole_numbers,
    likeliest,
    pull_of_the_whole,
)

_RISK_FOR_THE_WHOLE = 0.2
"""The share of a part's risk that goes to limits from all the checks, and not just its own."""


class Count(NamedTuple):
    estimate: float
    low: float
    high: float


class Cell(NamedTuple):
    """Rows that all had the same chance to be drawn for a check."""

    rows: int
    checked: int
    found: int
    """Of the checked ones, how many have the class."""
    guess: float = 0.0
    """The share to suppose where none was checked."""


def checked_count(cells: Iterable[Cell], tail: float = TAIL) -> Count:
    """Prediction-powered inference, stratified by the model's answer: it holds for any model.

    Each cell gets exact limits, since a normal curve fails for a class that few checks have.
    Among cells with one guess, their distances from the estimate add in squares (Zou and Donner,
    2008). Those of the hits and of the misses add in full, since both may be at their limits.
    """
    estimate, below, above = 0.0, defaultdict[float, float](float), defaultdict[float, float](float)
    for rows, checked, found, guess in cells:
        own = rows * (found / checked if checked else guess)
        low = rows - _most(rows, checked, checked - found, tail)
        below[guess] = hypot(below[guess], own - low)
        above[guess] = hypot(above[guess], _most(rows, checked, found, tail) - own)
        estimate += own
    return Count(estimate, estimate - sum(below.values()), estimate + sum(above.values()))


def miss_bound(missed: Count, caught: Count) -> float:
    """The highest share missed that the two counts' limits allow together."""

    def excess(share: float) -> float:
        reach = hypot(
            (1 - share) * (missed.high - missed.estimate), share * (caught.estimate - caught.low)
        )
        return (1 - share) * missed.estimate - share * caught.estimate + reach

    if caught.low <= 1e-9:
        return 1.0
    return float(brentq(excess, 0, 1)) if missed.high else 0.0


class Census:
    """The number of each class in a tally, where nothing is known of the model's mistakes.

    A subclass that knows more gives each row other `_chances`, and the counts closer `_limits`.
    """

    def __init__(self, tally: Tally) -> None:
        self._tally, self._whole = tally, tally.whole()
        self._estimated = tally.only(self._is_estimated())
        self._of_rows = self._chances(self._estimated)
        self._expected = self._expect_in_all(self._estimated.whole())
        self._in_all = self._estimates(self._estimated.whole(), self._expected)[0]
        self._totals = apportioned(self._in_all)

    def counts(self, lines: Indices | None = None) -> Counts:
        """(classes, 3): each one's estimate, low and high. `lines` numbers them, to merge some."""
        lines = np.arange(len(self._totals)) if lines is None else lines
        totals = _summed(self._totals[None], lines)
        return self._with_limits(self._whole, self._expected, totals, lines)[0, :]

    def total(self, wanted: Mask) -> Counts:
        """The same for some classes together."""
        totals = np.bincount(wanted, self._totals, 2)[None]
        return self._with_limits(self._whole, self._expected, totals, wanted.astype(int))[0, 1, :]

    def counts_by_part(self, are_the_models: bool = False, lines: Indices | None = None) -> Counts:
        """(parts, classes, 3). Parts that the model's own answers define say nothing of the mix."""
        tally, chances, factors = self._estimated, self._of_rows, self._expected.factors
        if are_the_models:
            expected = expect(tally, chances, factors.repeat(tally.shape[0], 0), ~tally.is_known)
        else:
            mix = factors * chances.mix
            imagined = pull_of_the_whole(tally) * mix / mix.sum()
            expected = likeliest(tally, chances, imagined, self._in_all)
        estimates = in_whole_numbers(
            self._estimates(tally, expected), tally.open().sum(axis=1), self._totals
        )
        lines = np.arange(tally.shape[1]) if lines is None else lines
        return self._with_limits(self._tally, expected, _summed(estimates, lines), lines)

    def _with_limits(
        self, tally: Tally, expected: Expected, estimates: Floats | Counts, lines: Indices
    ) -> Counts:
        """`lines` has, for each class, the column of `estimates` that it counts towards."""
        merged = tally.merged(lines, estimates.shape[1])
        least = merged.known()
        most = least + merged.open().sum(axis=1, keepdims=True)
        estimates = least + estimates
        low, high = np.clip(self._limits(tally, expected, lines, estimates), least, most)
        return _bounded(estimates, low, high)

    def _is_estimated(self) -> Mask:
        """Unfamiliar rows are left to a line of their own, until a person labels them."""
        return self._tally.is_known | ~self._tally.is_unfamiliar

    def _chances(self, tally: Tally) -> Chances:
        classes = tally.shape[1]
        return Chances(np.ones_like(tally.rows), np.zeros((1, classes, classes)), np.ones(classes))

    def _expect_in_all(self, whole: Tally) -> Expected:
        return expect(whole, self._of_rows, np.ones(whole.shape), ~whole.is_known)

    def _estimates(self, tally: Tally, expected: Expected) -> Floats:
        return expected.counts()

    def _limits(
        self, tally: Tally, expected: Expected, lines: Indices, estimates: Floats
    ) -> Floats:
        """(2, parts, lines): the low and the high."""
        return np.array([np.zeros_like(estimates), np.full_like(estimates, np.inf)])


class CheckedCensus(Census):
    """By a random sample of checks. Its limits hold whatever the model."""

    def _is_estimated(self) -> Mask:
        return np.ones(len(self._tally.rows), bool)

    def _chances(self, tally: Tally) -> Chances:
        """The mistakes that the checks imply, less those that people have already corrected."""
        classes = tally.shape[1]
        by_label = replace(tally, shape=(classes, classes), part=tally.said.clip(0))
        has_label = tally.said >= 0
        checked = by_label.table(tally.truth, tally.is_checked) + np.eye(classes)
        corrected = by_label.table(tally.truth, has_label & ~tally.is_checked)
        unchecked = by_label.table(tally.said, ~tally.is_checked).diagonal()[:, None]
        left = (unchecked * checked / checked.sum(axis=1, keepdims=True) - corrected).clip(0)
        left += 1e-9 * checked
        left /= left.sum(axis=1, keepdims=True)
        sure = left.diagonal().copy()
        others = (left - np.diag(sure)) / (1 - sure[:, None]).clip(1e-12)
        counts = (tally.known() + tally.open() @ left).sum(axis=0)
        return Chances(sure[tally.said], others[None], counts + 0.5)

    def _limits(
        self, tally: Tally, expected: Expected, lines: Indices, estimates: Floats
    ) -> Floats:
        """People's other labels are no fair sample, so they only rule out what cannot be."""
        merged, limits = tally.merged(lines, estimates.shape[1]), np.zeros((2, *estimates.shape))
        for line in range(merged.shape[1]):
            limits[..., line] = _limits_of_sides(merged, merged.truth == line, merged.said == line)
        return limits

    def total(self, wanted: Mask) -> Counts:
        """Misses are bounded among the unflagged rows alone, since the others get reviewed."""
        whole = self._whole.merged(wanted.astype(int), 2)
        has, is_likely = whole.truth == 1, whole.is_flagged | (whole.said == 1)
        (low,), (high,) = _limits_of_sides(whole, has, is_likely)
        return _bounded(whole.known()[0, 1] + self._totals @ wanted, low, high)


def _summed(table: Floats | Counts, lines: Indices) -> Floats:
    found = np.zeros((len(table), lines.max() + 1))
    np.add.at(found.T, lines, table.T)
    return found


def _bounded(estimates: Floats, low: Floats, high: Floats) -> Counts:
    """Along a last axis, each estimate with limits that are whole numbers and include it."""
    low, high = np.floor(low + 1e-6), np.ceil(high - 1e-6)
    found = estimates, np.minimum(low, estimates), np.maximum(high, estimates)
    return np.stack(found, axis=-1).astype(np.intp)


def _limits_of_sides(tally: Tally, has: Mask, is_likely: Mask) -> Floats:
    """Those of the hits and of the misses add in full, since both may be at their limits."""
    hits, misses = (_limits_by_part(tally.only(s), has[s]) for s in (is_likely, ~is_likely))
    return hits + misses


def _limits_by_part(tally: Tally, has: Mask) -> Floats:
    """(2, parts). No part can hide more than the checks allow in all of them together."""
    least, lacking, rows = (
        np.bincount(tally.part, tally.rows * kinds, tally.shape[0])
        for kinds in (has, tally.is_known & ~has, 1)
    )
    limits, tail = np.array([least, rows - lacking], float), TAIL
    if tally.shape[0] > 1:
        tail *= 1 - _RISK_FOR_THE_WHOLE
        for _, cells in _cells_by_part(tally.whole(), has):
            _, low, high = checked_count(cells, TAIL - tail)
            room = np.array([low - limits[1].sum(), high - limits[0].sum()])[:, None]
            limits = (limits[::-1] + room).clip(*limits)
    for part, cells in _cells_by_part(tally, has):
        limits[:, part] = np.clip(checked_count(cells, tail)[1:], *limits[:, part])
    return limits


def _cells_by_part(tally: Tally, has: Mask) -> Iterable[tuple[int, list[Cell]]]:
    """Of the parts that have a check. Their strata that have none make one cell."""
    strata = int(tally.stratum.max(initial=0)) + 1
    keys = tally.part * strata + tally.stratum
    sampled = np.unique(keys[tally.is_checked])
    is_sampled = np.isin(keys, sampled)
    places = np.searchsorted(sampled, keys[is_sampled])
    rows, checked, found = (
        np.bincount(places, (tally.rows * kinds)[is_sampled]).astype(int).tolist()
        for kinds in (1, tally.is_checked, tally.is_checked & has)
    )
    cells = defaultdict[int, list[Cell]](list)
    for part, *numbers in zip((sampled // strata).tolist(), rows, checked, found, strict=True):
        cells[part].append(Cell(*numbers))
    rest = np.bincount(tally.part, tally.rows * ~is_sampled).astype(int).tolist()
    # With a guess of its own, its limits add in full.
    return [(part, [*some, Cell(rest[part], 0, 0, 0.5)]) for part, some in cells.items()]


@lru_cache(2**14)
def _most(rows: int, checked: int, found: int, tail: float) -> int:
    """The most that can have the class, for so few of them to be found."""
    low, high = found, rows - (checked - found)
    while checked and low < high:
        middle = (low + high + 1) // 2
        is_possible = hypergeom.cdf(found, rows, middle, checked) > tail
        low, high = (middle, high) if is_possible else (low, middle - 1)
    return high
