"""How many images truly have a class, from the rows' confidences and the held-out mistakes."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import ndtri

from manyshot.stats.arrays import Floats, Indices, Mask
from manyshot.stats.metrics import TAIL
from manyshot.stats.mix import Basis
from manyshot.trust.collection_record import CollectionRecord
from manyshot.trust.counting import Census
from manyshot.trust.tally import NOBODY, Chances, Expected, Tally, expect, likeliest

_IMAGINED = 0.5
"""Images of each class that an estimate starts from, so that none is ever ruled out."""
_USUAL_RECALL, _LEAST_RECALL = 0.6, 0.2
_PULL = 4
"""How firmly noise in the held-out rates keeps the mix near the one that the run found."""
_EVEN, _UNEVEN = 0.25, 0.65
"""A class's size is usual within a factor of 1.7 of the mean, and wholly unusual beyond 4.7."""
_EVEN_IN_A_PART = 0.7
"""A part's labels may be off by its looks, so half of any correction must stand out clearly."""
_CLEAR = 1.5
"""How many times its noise a squared correction must be, to be made for that reason."""
LOOKS, LOOKS_IN_A_PART = 0.2, 0.4
"""The standard deviation of a number of mistakes, as a share of it, for images' different looks."""
_OUTSIDE_THE_GROUP = 0.6
"""For each image in an unfamiliar group, the most of its class that the group may lack."""
_IN_DOUBT = 3
"""A label may hold this many times as large a share of those images as of the model's doubt."""


@dataclass(frozen=True)
class Mistakes:
    """What a run recorded of its model's mistakes, for the classes of a tally."""

    confusions: Floats
    """(truth, answer), of the held-out images."""
    group_size: float
    runners_up: Floats
    """(label, class): each class's share of a label's mistakes."""
    mix: Floats
    """What the confidences are for. It is 0 for a class that the model lacks."""
    is_mix_given: bool = False
    to_catch: Mask | None = None
    likely_missed: float = 0
    is_mix_measured: bool = False
    """Whether the run estimated it from these very rows."""

    @classmethod
    def of_classes(cls, record: CollectionRecord, classes: Sequence[str], rows: int) -> Self:
        """With one label an image, for a table that now has so many rows with a label."""
        numbers = {name: number for number, name in enumerate(classes)}
        columns = [numbers[name] for name in record.classes]
        confusions, others = np.zeros((2, len(classes), len(classes)))
        cells, mix = np.ix_(columns, columns), np.zeros(len(classes))
        confusions[cells], others[cells] = record.confusion_tables()[0], record.runner_up_shares()
        mix[columns] = np.divide(record.mix, sum(record.mix))
        is_given = record.basis is Basis.GIVEN
        return cls(
            confusions,
            record.group_size,
            others,
            mix,
            is_mix_given=is_given,
            is_mix_measured=not is_given and len({*record.mix}) > 1 and rows >= record.labelled,
            to_catch=np.isin(classes, record.settings.catch) if record.settings.catch else None,
            likely_missed=record.likely_missed,
        )

    @classmethod
    def of_any(cls, record: CollectionRecord, names: Collection[str]) -> Self:
        """With several labels an image, for having none of the classes and having any."""
        tables = record.confusion_tables()
        confusions = tables[np.isin(record.classes, [*names])].sum(axis=0)
        confusions[0, 0] = max(tables[0].sum() - confusions.ravel()[1:].sum(), 0)
        sizes = confusions.sum(axis=1) + _IMAGINED
        mix = sizes / sizes.sum() if {*names} & {*record.classes} else np.array([1.0, 0.0])
        return cls(confusions, record.group_size, 1 - np.eye(2), mix)


class CorrectedCensus(Census):
    """By the model's own chances. A count is its labels, less false alarms and plus misses."""

    def __init__(self, tally: Tally, mistakes: Mistakes) -> None:
        self._mistakes, self._has_class = mistakes, mistakes.mix > 0
        usual = _USUAL_RECALL * np.eye(tally.shape[1]) + (1 - _USUAL_RECALL) * mistakes.mix
        confusions = mistakes.confusions / mistakes.group_size + usual
        self._held_out = confusions.sum(axis=1)
        """Of each class, how many independent images, with one imagined."""
        self._rates = confusions / self._held_out[:, None]
        super().__init__(tally)

    def _chances(self, tally: Tally) -> Chances:
        """A row that is not calibrated is at most as sure as its label was when held out."""
        mistakes = self._mistakes
        shares = mistakes.mix[:, None] * self._rates
        precision = (shares.diagonal() / shares.sum(axis=0).clip(1e-12))[tally.said]
        sure = np.where(tally.is_calibrated, tally.sure, np.fmin(tally.sure, precision))
        chances = Chances(sure, _by_flag(tally, sure, mistakes), mistakes.mix + ~self._has_class)
        if not mistakes.is_mix_measured:
            return chances
        # The run's confidences stand, and only what people have found since moves the mix.
        whole, has_label = tally.whole(), tally.said != NOBODY
        counts = expect(whole, chances, np.ones(whole.shape), has_label).counts()
        images = (counts + whole.table(whole.truth, ~has_label) + self._imagined(whole))[0]
        return replace(chances, mix=np.where(self._has_class, images / images.sum(), 1))

    def _imagined(self, whole: Tally) -> Floats:
        """The fewer the held-out images and the weaker the model, the less the mix may move."""
        has_class = self._has_class
        noise = ((1 - self._rates.diagonal()) / self._held_out)[has_class].mean()
        start = has_class / has_class.sum() if self._mistakes.is_mix_given else self._mistakes.mix
        return np.asarray(_IMAGINED * has_class + _PULL * noise * whole.rows.sum() * start)

    def _expect_in_all(self, whole: Tally) -> Expected:
        return likeliest(whole, self._of_rows, self._imagined(whole))

    def _estimates(self, tally: Tally, expected: Expected) -> Floats:
        """Between classes of usual size, mistakes nearly cancel and a correction is mostly noise.

        So it is made only as far as one of the two is rare or common, or it stands out clearly.
        """
        known, labels, counts = tally.known(), tally.open(), expected.counts()
        is_whole = len(known) == 1
        sizes = known + (counts if is_whole and self._mistakes.is_mix_measured else labels)
        usual = sizes.sum(axis=1, keepdims=True) / self._has_class.sum()
        unevenness = np.abs(sizes - usual) / (sizes + usual).clip(1e-9)
        least = 0 if is_whole else _EVEN_IN_A_PART
        even = ((_UNEVEN - unevenness) / (_UNEVEN - _EVEN)).clip(least, 1)
        among = expected._replace(doubts=expected.doubts * even, factors=expected.factors * even)
        correction, spread = among.misses() - among.false_alarms(), self._spread(known + counts)
        noise = (among.false_alarms(spread) + among.misses() * spread).sum(axis=1)
        left_out = (_CLEAR * noise / np.square(correction).sum(axis=1).clip(1e-9)).clip(max=1)
        return np.asarray(counts - left_out[:, None] * correction).clip(0)

    def _limits(
        self, tally: Tally, expected: Expected, lines: Indices, estimates: Floats
    ) -> Floats:
        def summed(table: Floats) -> Floats:
            found = np.zeros_like(estimates)
            np.add.at(found.T, lines, table.T)
            return found

        counts = tally.known() + expected.counts()
        spread, looks = self._spread(counts), LOOKS if len(counts) == 1 else LOOKS_IN_A_PART
        crossing = expected._replace(others=expected.others * (lines[:, None] != lines))
        alarms, misses = summed(crossing.false_alarms()), summed(crossing.misses())
        fewer_alarms, more_alarms = reach(alarms, summed(crossing.false_alarms(spread)), looks)
        fewer_misses, more_misses = reach(misses, summed(crossing.misses() * spread), looks)
        surprise = summed(self._surprise(tally, expected.factors))
        below = np.hypot(more_alarms, np.minimum(fewer_misses + surprise.clip(0), misses))
        above = np.hypot(more_misses, np.minimum(fewer_alarms - surprise.clip(max=0), alarms))

        # With only the held-out rates to go by, each doubtful hit also stands for some misses.
        hits = summed(counts) - misses + 1
        recall = (hits / (hits + misses + more_misses)).clip(_LEAST_RECALL)
        rows = self._estimated.rows * ~self._estimated.is_known
        uncalibrated = rows[~self._estimated.is_calibrated].sum() / rows.sum().clip(1)
        not_corrected = summed(counts) - estimates
        below = np.hypot(below / recall**uncalibrated, not_corrected.clip(max=0))
        above = np.hypot(above / recall**uncalibrated, not_corrected.clip(0))

        astray = strays(tally, ~self._has_class)
        in_groups = tally.table(tally.said, tally.is_unfamiliar & ~tally.is_known)
        below += summed(astray)
        above += summed(in_groups + ~self._has_class * astray.sum(axis=1, keepdims=True))
        # Nothing shows how many are missed of a class that no held-out image has.
        above[:, lines[self._has_class & ~self._mistakes.confusions.any(axis=1)]] = np.inf
        return np.round([estimates - below, estimates + above])

    def _spread(self, counts: Floats) -> Floats:
        """The variance that one mistake on each class adds: by luck, and by few being held out."""
        return np.asarray(self._mistakes.group_size + counts / self._held_out)

    def _surprise(self, tally: Tally, factors: Floats) -> Floats:
        """How many more of each class people found than the model expected in those rows.

        If they picked out the mistakes, the other rows have so many fewer.
        """
        tally = tally.only(self._is_estimated())
        are_judged = tally.is_known & (tally.said != NOBODY) & ~tally.is_unfamiliar
        expected = expect(tally, self._of_rows, factors, are_judged)
        return tally.table(tally.truth, are_judged) - expected.counts()


def strays(tally: Tally, are_new: Mask) -> Floats:
    """Under each label, the most open rows outside the unfamiliar groups that have a new class.

    A group lacks some of its class. And an image of a new class that a person found among other
    rows stands for as many more as there are rows that nobody has seen, for each that was seen.
    """
    is_new = tally.is_known & are_new[tally.truth]
    in_group = tally.is_unfamiliar & (is_new | ~tally.is_known)
    is_seen, is_unseen = (~tally.is_unfamiliar & k for k in (tally.is_known, ~tally.is_known))
    for_each_seen = tally.rows[is_unseen].sum() / tally.rows[is_seen].sum().clip(1)
    each = in_group * _OUTSIDE_THE_GROUP + (is_new & is_seen) * for_each_seen
    labels, in_all = tally.table(tally.said), tally.table(tally.said, each).sum(axis=0)
    # Where the group's rows are `unknown`, the model's doubts must show where the rest lie.
    doubts = tally.table(tally.said, is_unseen * np.fmax(1 - tally.sure, 1e-5)).sum(axis=0)
    shares = (_IN_DOUBT * doubts / doubts.sum().clip(1e-9)).clip(max=1)
    in_all += shares * _OUTSIDE_THE_GROUP * tally.rows[in_group & (tally.said == NOBODY)].sum()
    in_parts = in_all * labels / labels.sum(axis=0).clip(1)
    return np.asarray(np.minimum(in_parts, tally.table(tally.said, is_unseen)))


def _by_flag(tally: Tally, sure: Floats, mistakes: Mistakes) -> Floats:
    """The runners-up of unflagged and of flagged rows. The first are seldom a class to catch."""
    others, wanted = mistakes.runners_up, mistakes.to_catch
    if wanted is None:
        return others[None]
    whole, share = tally.whole(), (others @ wanted).clip(1e-9, 1 - 1e-9)
    unflagged, flagged = (
        whole.table(whole.said, (1 - sure) * (whole.is_flagged == side))[0] for side in (0, 1)
    )
    low = share * np.clip(mistakes.likely_missed / max(unflagged @ share, 1e-9), 1e-3, 1)
    high = share + (share - low) * unflagged / flagged.clip(1e-9)
    sides = np.array([low, high.clip(max=1 - 1e-9)])[..., None]
    factors = np.where(wanted, sides / share[:, None], (1 - sides) / (1 - share[:, None]))
    return np.asarray(others * factors)


def reach(mistakes: Floats, variance: Floats, looks: float) -> Floats:
    """How many fewer and more mistakes there may be. Their square root is nearly normal."""
    root = np.sqrt(mistakes)
    step = -ndtri(TAIL) * np.sqrt(variance / mistakes.clip(1e-30) + looks**2 * mistakes) / 2
    return np.array([mistakes - (root - step).clip(0) ** 2, (root + step) ** 2 - mistakes])
