"""How many things there truly are, where the rows are finds: some false, and some things missed."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.stats import nbinom

from manyshot.core.task import NO_CLASS
from manyshot.stats.arrays import Counts, Floats, Indices
from manyshot.stats.metrics import TAIL
from manyshot.trust.collection_record import CollectionRecord, Finding
from manyshot.trust.correction import LOOKS, LOOKS_IN_A_PART, CorrectedCensus, Mistakes
from manyshot.trust.tally import Chances, Expected, Tally, expect

_ALIKE = 0.2
"""The correlation between the mistakes on things that are in one image."""


def among_boxes(record: CollectionRecord, per_image: float) -> CollectionRecord:
    """A split keeps an image's boxes together, but they are less alike than a burst's frames."""
    size = max(record.group_size / per_image, 1) * _repeats(per_image)
    return record.model_copy(update={"group_size": min(size, record.group_size)})


def mistakes_of_finds(record: CollectionRecord, classes: Sequence[str]) -> Mistakes:
    """A false find is one whose true class is `NO_CLASS`, which must be the last of `classes`."""
    assert record.finding
    assert classes[-1] == NO_CLASS
    naming, false = Mistakes.of_classes(record, classes, 0), record.finding.false
    rates = naming.confusions + 1e-9 * np.eye(len(classes))
    found = np.array([[record.finding.found.get(name, 0)] for name in classes])
    confusions = found * rates / rates.sum(axis=1, keepdims=True)
    misnamed = confusions.sum() - confusions.trace()
    confusions[-1] = false * naming.mix
    others, mix = naming.runners_up * (misnamed + 0.5), naming.mix.copy()
    others[:-1, -1], mix[-1] = false + 0.5, 1
    others /= others.sum(axis=1, keepdims=True).clip(1e-9)
    return replace(naming, confusions=confusions, runners_up=others, mix=mix)


class FoundCensus(CorrectedCensus):
    """The finds that are real. Their confidences stand as they are, whatever the mix."""

    def counts_by_part(self, are_the_models: bool = False, lines: Indices | None = None) -> Counts:
        return super().counts_by_part(True, lines)

    def _chances(self, tally: Tally) -> Chances:
        confusions = self._mistakes.confusions
        precision = (confusions.trace() + 0.5) / (confusions.sum() + 1)
        sure = np.where(tally.is_calibrated, tally.sure, np.fmin(tally.sure, precision))
        return Chances(sure, self._mistakes.runners_up[None], np.ones(tally.shape[1]))

    def _expect_in_all(self, whole: Tally) -> Expected:
        return expect(whole, self._of_rows, np.ones(whole.shape), ~whole.is_known)

    def _estimates(self, tally: Tally, expected: Expected) -> Floats:
        return expected.counts()


def with_misses(found: Counts, drawn: Counts, finding: Finding, name: str) -> Counts:
    """From the things of a class that were found, all of them. Both are (1 + parts, 3).

    The first of each is the whole, and its numbers are an estimate, a low and a high. The misses
    that a person has `drawn` are among those that the held-out images lead one to expect.
    """
    estimate, low, high = found.T
    boxes, hits = finding.boxes.get(name, 0), finding.found.get(name, 0)
    repeats = _repeats(boxes / max(finding.images, 1))
    usual = (sum(finding.found.values()) + 0.5) / (sum(finding.boxes.values()) + 1)
    # Two imagined boxes, which are found as often as those of all the classes.
    caught, lost = hits + 2 * usual, max(boxes - hits, 0) + 2 * (1 - usual)
    odds, noise = lost / caught, repeats * (1 / caught + 1 / (lost + 0.5))
    missed = odds * estimate
    fewest, most = np.hstack(
        [
            _limits(estimate[:1], odds, (lost + 0.5) / caught, noise + LOOKS**2),
            _limits(estimate[1:], odds, (lost + 0.5) / caught, noise + LOOKS_IN_A_PART**2),
        ]
    )
    below = np.hypot((estimate - low) * (1 + odds), (missed - fewest).clip(0))
    above = np.hypot((high - estimate) * (1 + odds), (most - missed).clip(0))
    total = estimate + np.maximum(missed, drawn)
    lows = np.maximum(estimate + missed - below, low + drawn)
    return np.column_stack([total, lows, total + above]).round().astype(np.intp)


def _repeats(per_image: float) -> float:
    """How many boxes tell as much as one that is alone in its image."""
    return 1 + _ALIKE * max(per_image - 1, 0)


def _limits(found: Counts, odds: float, higher_odds: float, noise: float) -> Floats:
    """(2, counts): the fewest and most missed, by luck and by `noise` in the odds of a miss.

    The most allows for half a thing more, both found here and missed among the held-out.
    """
    distinct, places = np.unique(found, return_inverse=True)
    means = np.array([odds * distinct, higher_odds * (distinct + 0.5)]).clip(1e-9)
    share = 1 / (1 + odds + noise * means)
    limits = nbinom.ppf([[TAIL], [1 - TAIL]], means * share / (1 - share), share)
    return np.asarray(limits[:, places])
