"""Intervals for shares and their differences, where the rows of a group may err together."""

import numpy as np
from scipy.special import bdtr, betaincinv, ndtri

from manyshot.stats.arrays import Floats, Indices, Mask

TAIL = 0.025


def effective_size(values: Floats | Mask, groups: Indices) -> float:
    """How many independent rows would give as sure a mean: from one a group, to all of them."""
    members = np.unique(groups, return_inverse=True)[1]
    sizes, residuals = np.bincount(members), values - np.mean(values)
    if len(sizes) == len(values):
        return len(values)
    fewest = len(values) ** 2 / (sizes @ sizes)
    together = np.square(np.bincount(members, residuals)).sum()
    # A clean sheet does not show how mistakes would cluster, so it gets the worst case.
    size = len(values) * (residuals @ residuals) / together if together > 1e-9 else fewest
    return float(np.clip(size, fewest, len(values)))


def share_interval(share: float, size: float, tail: float = TAIL) -> tuple[float, float]:
    """Clopper and Pearson's, which is exact for a whole `size`."""
    yes, no = share * size, (1 - share) * size
    low = betaincinv(yes, no + 1, tail) if yes > 0 else 0
    high = betaincinv(yes + 1, no, 1 - tail) if no > 0 else 1
    return float(low), float(high)


def gain_interval(gains: Floats, groups: Indices, tail: float = TAIL) -> tuple[float, float]:
    """For the mean of paired gains of 1, 0 and -1 (Bonett and Price, 2012)."""
    size = effective_size(gains, groups)
    won, lost = ((np.mean(gains == side) * size + 1) / (size + 2) for side in (1, -1))
    reach = -ndtri(tail) * np.sqrt((won + lost - (won - lost) ** 2) / (size + 2))
    return max(float(won - lost - reach), -1), min(float(won - lost + reach), 1)


def chance_of_gains(gains: Floats, groups: Indices) -> float:
    """A sign test, in which each group counts once: the chance of so many wins by luck."""
    totals = np.bincount(np.unique(groups, return_inverse=True)[1], gains)
    won, lost = int((totals > 0).sum()), int((totals < 0).sum())
    return float(bdtr(lost, won + lost, 0.5))
