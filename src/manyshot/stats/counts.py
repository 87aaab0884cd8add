"""How many images truly have a class, from a model's labels and what is known of its mistakes."""

from collections import defaultdict
from collections.abc import Iterable
from functools import lru_cache
from math import hypot
from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq
from scipy.special import ndtri
from scipy.stats import hypergeom

from manyshot.stats.arrays import Floats
from manyshot.stats.intervals import TAIL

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
