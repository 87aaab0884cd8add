"""How many images truly have a class, from a checked sample or from the model's known mistakes."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from functools import lru_cache
from math import hypot
from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq
from scipy.special import ndtri
from scipy.stats import hypergeom

from manyshot.core.task import Labels
from manyshot.stats.arrays import Floats
from manyshot.stats.metrics import TAIL
from manyshot.stats.mix import (
    IMAGINED,
    Basis,
    factors_for,
    imagined_images,
    likeliest_mix,
    reweighted,
)
from manyshot.trust.collection_record import CollectionRecord

Answers = Counter[tuple[Labels, float]]
"""How many rows have each set of labels and each `rounded` confidence."""


_LEAST_CONTRAST = 0.02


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


class Correction:
    """It assumes that, within each class, the images are like the checks."""

    def __init__(self, record: CollectionRecord) -> None:
        self._record, self._confusions = record, record.confusion_tables()
        self._mix, self._runners_up = np.array(record.mix), record.runner_up_shares()
        self._columns = {name: column for column, name in enumerate(record.classes)}

    def counts(self, answers: Answers) -> dict[str, Count]:
        if not (total := answers.total()):
            return dict.fromkeys(self._columns, Count(0, 0, 0))
        estimates, reaches = (self._each if self._record.multi_label else self._one)(answers)
        lows, highs = (estimates - reaches).clip(0), (estimates + reaches).clip(max=total)
        counts = map(Count, estimates.tolist(), lows.tolist(), highs.tolist())
        return dict(zip(self._columns, counts, strict=True))

    def _one(self, answers: Answers) -> tuple[Floats, Floats]:
        """The sum of the rows' probabilities, under these rows' own mix."""
        said = np.array([self._columns[labels[0]] for labels, _ in answers])
        sure, rows = np.array([c for _, c in answers]), np.array([*answers.values()], float)
        scores = (1 - sure)[:, None] * self._runners_up[said]
        scores[np.arange(len(said)), said] = sure
        # A part leans on the whole only while it is small. A mix that was given is no measurement.
        is_given = self._record.basis is Basis.GIVEN
        if is_given or rows.sum() != self._record.labelled:
            scores = reweighted(scores, 1 / self._mix)
            checks, right = self._confusions[0].sum(), self._confusions[0].trace()
            each = imagined_images(rows.sum(), 1 - right / checks, checks / self._record.group_size)
            known = each if is_given else each * len(self._mix) * self._mix
            mix = likeliest_mix(scores, rows, known)
            scores = reweighted(
                scores, factors_for(mix, scores, known * (1 - IMAGINED / each), rows)
            )
        estimates = rows @ scores
        return estimates, self._reach(estimates, self._confusions[0])

    def _each(self, answers: Answers) -> tuple[Floats, Floats]:
        """Each class by itself, from its rates of hits and false alarms."""
        total, said = answers.total(), Counter[str]()
        for (labels, _), rows in answers.items():
            said.update(dict.fromkeys(labels, rows))
        found = []
        for name, confusions in zip(self._columns, self._confusions, strict=True):
            rows_by_answer = np.array([total - said[name], said[name]], float)
            counts = total * likeliest_mix(rates_of(confusions).T, rows_by_answer, 1e-6)
            found.append((counts[1], self._reach(counts, confusions)[1]))
        estimates, reaches = np.array(found).T
        return estimates, reaches

    def _reach(self, counts: Floats, confusions: Floats) -> Floats:
        return reach_of_correction(counts, confusions, self._record.group_size)


def rounded(confidence: float) -> float:
    """To two digits of what it lacks from 0 or 1, so that few distinct values remain."""
    nearer = max(float(f"{min(confidence, 1 - confidence):.2g}"), 1e-5)
    return nearer if confidence < 0.5 else 1 - nearer


def rates_of(confusions: Floats) -> Floats:
    """For each true class, the chance of each label, as if one more check had been doubtful."""
    classes = len(confusions)
    smoothed = confusions + np.where(np.eye(classes), 0.5, 0.5 / max(classes - 1, 1) ** 0.5)
    return np.asarray(smoothed / smoothed.sum(axis=1, keepdims=True))


def reach_of_correction(counts: Floats, confusions: Floats, group_size: float) -> Floats:
    """How far counts that were corrected by these confusions may be off, at 95%.

    That comes from the checks being few, and from the luck of which images the model gets wrong.
    """
    rates, checks = rates_of(confusions), confusions.sum(axis=1) / group_size + 1
    variance = (counts**2 / checks + counts * group_size) @ (rates * (1 - rates))
    others = counts + 1e-9
    false_alarms = (others @ rates - others * rates.diagonal()) / (others.sum() - others + 1e-12)
    contrast = (rates.diagonal() - false_alarms).clip(_LEAST_CONTRAST)
    return np.asarray(-ndtri(TAIL) * np.sqrt(variance) / contrast)


@lru_cache(2**14)
def _most(rows: int, checked: int, found: int, tail: float) -> int:
    """The most that can have the class, for so few of them to be found."""
    low, high = found, rows - (checked - found)
    while checked and low < high:
        middle = (low + high + 1) // 2
        is_possible = hypergeom.cdf(found, rows, middle, checked) > tail
        low, high = (middle, high) if is_possible else (low, middle - 1)
    return high
