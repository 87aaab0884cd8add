"""A table's rows as a tally, and the likeliest number of each class in all of it and in each part.

A part is the rows that share a value of a column. Tables here are (parts, classes).
"""

from dataclasses import dataclass, fields, replace
from typing import NamedTuple, Self

import numpy as np

from manyshot.stats.arrays import Counts, Floats, Indices, Mask

NOBODY = -1
"""In place of a class, where the model or a person gave no label."""
UNFAMILIAR_LINE = "(unfamiliar)"

_MOST_STEPS, _CLOSE_ENOUGH, _TINY = 100, 0.01, 1e-9


@dataclass(frozen=True)
class Tally:
    """Rows that are alike in all that counting asks of them. Each array has an entry a kind."""

    shape: tuple[int, int]
    """The numbers of parts and of classes."""
    rows: Floats
    part: Indices
    said: Indices
    """The model's label."""
    truth: Indices
    """A person's label."""
    sure: Floats
    """The model's confidence, or NaN."""
    is_calibrated: Mask
    is_flagged: Mask
    is_unfamiliar: Mask
    stratum: Indices
    """The rows of one had the same chance to be drawn for a check."""
    is_checked: Mask

    @property
    def is_known(self) -> Mask:
        return np.asarray(self.truth != NOBODY)

    def only(self, kinds: Mask | Indices) -> Self:
        arrays = {one.name: getattr(self, one.name)[kinds] for one in fields(self)[1:]}
        return replace(self, **arrays)

    def whole(self) -> Self:
        """As one part."""
        return replace(self, shape=(1, self.shape[1]), part=np.zeros_like(self.part))

    def merged(self, into: Indices, classes: int) -> Self:
        """With each class replaced by the one that `into` has for it."""
        codes, shape = np.append(into, NOBODY), (self.shape[0], classes)
        return replace(self, shape=shape, said=codes[self.said], truth=codes[self.truth])

    def compacted(self) -> Self:
        """With one entry for kinds that merging has made the same."""
        keys = np.zeros(len(self.rows), np.int64)
        for column in (getattr(self, one.name) for one in fields(self)[2:]):
            codes = (
                np.unique(column, return_inverse=True)[1] if column.dtype == float else column + 1
            )
            keys = keys * (codes.max(initial=0) + 1) + codes
        _, firsts, places = np.unique(keys, return_index=True, return_inverse=True)
        return replace(self.only(firsts), rows=np.bincount(places, self.rows).astype(float))

    def table(self, column: Indices, each: Floats | Mask | float = 1.0) -> Floats:
        """The rows of each part and class of `column`, where a row counts as `each`."""
        weights = self.rows * each * (column != NOBODY)
        cells = self.part * self.shape[1] + column.clip(0)
        return np.bincount(cells, weights, np.prod(self.shape)).reshape(self.shape).astype(float)

    def known(self) -> Floats:
        return self.table(self.truth)

    def open(self) -> Floats:
        """The model's labels for the rows that no person labelled."""
        return self.table(self.said, ~self.is_known)


@dataclass(frozen=True)
class Chances:
    """The chance of each true class for every kind of row in a tally, at some mix of classes."""

    sure: Floats
    """That the label is right."""
    others: Floats
    """(sides, label, class): each class's share of the rest. A second side is for flagged rows."""
    mix: Floats


class Expected(NamedTuple):
    """The true classes of some rows, on average."""

    kept: Floats
    """The labels that are right."""
    doubts: Floats
    """(sides, parts, label). Times `others` and `factors`, they are the mistakes of each kind."""
    others: Floats
    factors: Floats
    """How much commoner each class is than the chances assume."""

    def misses(self) -> Floats:
        return np.asarray(self.factors * (self.doubts @ self.others).sum(axis=0))

    def false_alarms(self, each: Floats | float = 1.0) -> Floats:
        """Under each label, where an image of a class counts as `each`."""
        return np.asarray((self.doubts * ((self.factors * each) @ self.others.mT)).sum(axis=0))

    def counts(self) -> Floats:
        return self.kept + self.misses()


def expect(tally: Tally, chances: Chances, factors: Floats, kinds: Mask) -> Expected:
    """Bayes' rule for some kinds of row, which must have a label from the model."""
    others = chances.others
    side = tally.is_flagged * (len(others) - 1)
    right = chances.sure * factors[tally.part, tally.said]
    wrong = (1 - chances.sure) * (factors @ others.mT)[side, tally.part, tally.said]
    each = kinds / (right + wrong).clip(_TINY**2)
    doubts = [
        tally.table(tally.said, each * (1 - chances.sure) * (side == s)) for s in range(len(others))
    ]
    return Expected(tally.table(tally.said, each * right), np.array(doubts), others, factors)


def likeliest(
    tally: Tally, chances: Chances, imagined: Floats, totals: Floats | None = None
) -> Expected:
    """Of the rows that no person labelled, when each part has a mix of classes of its own.

    It is expectation maximisation (Saerens et al., 2002). People's labels count towards a mix, and
    so do the `imagined` images. With `totals`, the parts are made to add up to them.
    """
    known, is_open, tilt = tally.known(), ~tally.is_known, np.ones(tally.shape[1])
    counts = tally.open()
    sizes = (known + counts).sum(axis=1, keepdims=True)
    of_others = (1 - 1 / sizes.clip(1)).clip(0)  # A row is no witness for its own label.
    for _ in range(_MOST_STEPS):
        images = of_others * (known + counts) + imagined + _TINY
        factors = tilt * images / images.sum(axis=1, keepdims=True) / chances.mix
        expected = expect(tally, chances, factors, is_open)
        counts, last = expected.counts(), counts
        gap = 0.0
        if totals is not None:
            step = ((totals + _CLOSE_ENOUGH) / (counts.sum(axis=0) + _CLOSE_ENOUGH)).clip(0.5, 2)
            tilt, gap = (tilt * step).clip(1e-3, 1e3), np.abs(totals - counts.sum(axis=0)).max()
        if max(gap, np.abs(counts - last).max(initial=0)) < _CLOSE_ENOUGH * np.sqrt(
            sizes.max(initial=1)
        ):
            break
    return expected


def pull_of_the_whole(tally: Tally) -> float:
    """How many images of the whole's mix each part's own mix starts from.

    The more the parts' labels differ beyond chance, the fewer. It is the concentration of a
    Dirichlet-multinomial distribution, by the method of moments.
    """
    labels = tally.known() + tally.open()
    labels = labels[:, labels.any(axis=0)]
    sizes = labels.sum(axis=1, keepdims=True)
    (parts, classes), rows = (np.count_nonzero(sizes), labels.shape[1]), sizes.sum()
    alike = (sizes * labels.sum(axis=0) / max(rows, 1)).clip(_TINY)
    excess = (np.square(labels - alike) / alike).sum() / max(classes - 1, 1) - (parts - 1)
    if_pure = rows - np.square(sizes).sum() / max(rows, 1) - (parts - 1)
    difference = np.clip(excess / if_pure, _TINY, 0.5) if if_pure > _TINY else _TINY
    return float(1 / difference - 1)


def in_whole_numbers(table: Floats, sizes: Floats, totals: Floats) -> Counts:
    """Nearly the same table, whose parts add up to `sizes` and whose classes to `totals`."""
    table = table + _TINY
    for _ in range(20):
        table *= totals / table.sum(axis=0).clip(_TINY**2)
        table *= (sizes / table.sum(axis=1).clip(_TINY**2))[:, None]
    table *= (totals / table.sum(axis=0).clip(_TINY**2)).clip(max=1)
    whole = table.astype(np.intp)
    of_part = (sizes.round() - whole.sum(axis=1)).tolist()
    of_class = (totals.round() - whole.sum(axis=0)).tolist()
    while any(of_part):  # The largest remainders are rounded up, while there is room.
        has_room = np.flatnonzero(np.outer(of_part, of_class))
        for cell in has_room[np.argsort((whole - table).flat[has_room], kind="stable")]:
            part, column = divmod(int(cell), len(of_class))
            if of_part[part] and of_class[column]:
                whole[part, column] += 1
                of_part[part] -= 1
                of_class[column] -= 1
    return whole


def apportioned(counts: Floats) -> Floats:
    """Whole numbers with the same sum, by largest remainders."""
    whole = np.floor(counts)
    whole[np.argsort(whole - counts, kind="stable")[: round(counts.sum() - whole.sum())]] += 1
    return whole
