"""The CollagePrompt paper's metrics and observations, with intervals that respect collage-mates."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse, stats

from manyshot.stats.arrays import Floats, Indices, Mask
from manyshot.stats.metrics import REPLICATES

SIGNIFICANCE = 0.01
"""Three effects are looked for at once, so 0.05 would often find one that is not there."""


def cer(accuracy: float, usd_per_1000: float | None) -> float | None:
    """The cost-effective ratio, Equation 2, with gamma 2 and the accuracy in percent."""
    if not usd_per_1000:
        return None
    return math.log(100 * accuracy + 1) ** 2 / math.log(usd_per_1000 + math.e)


def pce(
    accuracy: float, usd_per_1000: float | None, single: float, single_usd: float | None
) -> float | None:
    """Precision-cost efficiency, Equation 3, against single images. None where it is infinite."""
    if not usd_per_1000 or not single_usd:
        return None
    try:
        return math.exp(abs(usd_per_1000 - single_usd) / (100 * abs(accuracy - single)))
    except (ZeroDivisionError, OverflowError):
        return None


@dataclass(frozen=True)
class Effect:
    """A measured effect, with its 95% interval and p-value."""

    value: float
    low: float
    high: float
    """With `low`, a 95% interval."""
    p: float
    """The two-sided chance of a value this far from zero, if there were no effect."""


def mean_among_mates(values: Floats, groupings: Sequence[Indices]) -> Effect | None:
    """The mean, where values that share a group in any of the groupings may be correlated.

    This is multi-way cluster-robust variance. It is never taken to be below the independent one.
    """
    count = len(values)
    freedom = min(len(np.unique(groups)) for groups in groupings) - 1
    if freedom < 1:
        return None
    members = sparse.hstack(
        [sparse.csr_array((np.ones(count), (np.arange(count), groups))) for groups in groupings]
    )
    mates = (members @ members.T) > 0
    mean = float(values.mean())
    errors, strangers = values - mean, count**2 - mates.nnz
    if not strangers:
        return None
    spread = math.sqrt(max(errors @ (mates @ errors) / strangers, values.var(ddof=1) / count))
    reach = float(stats.t.ppf(0.975, freedom)) * spread
    p = 2 * float(stats.t.sf(abs(mean) / max(spread, 1e-12), freedom))
    return Effect(mean, mean - reach, mean + reach, p)


@dataclass(frozen=True)
class Shuffles:
    """Whole collages whose cells were assigned at random. The tables are (collages, cells)."""

    truth: Indices
    predicted: Indices
    """A number for each label, as in `truth`; -1 for no answer."""
    groups: Indices
    """(collages,): shuffles of the same images share a number."""
    adjacent: Mask
    """(cells, cells)."""

    @property
    def right(self) -> Mask:
        return np.asarray(self.truth == self.predicted)

    def by_arrangement(self) -> tuple[float, float, float]:
        """The accuracy of each group's worst, mean and best shuffle, averaged over groups."""
        scores = self.right.mean(axis=1)
        each = [scores[self.groups == group] for group in np.unique(self.groups)]
        worst, mean, best = np.mean([(s.min(), s.mean(), s.max()) for s in each], axis=0).tolist()
        return worst, mean, best

    def position_p(self) -> float:
        """A permutation test of whether the cells' accuracies differ."""
        random, right = np.random.default_rng(0), self.right
        spreads = [random.permuted(right, axis=1).sum(axis=0).var() for _ in range(REPLICATES)]
        as_large = np.array(spreads) >= right.sum(axis=0).var() - 1e-9
        return float((1 + as_large.sum()) / (1 + REPLICATES))

    def adjacency_gain(self) -> Effect | None:
        """What one more neighbour of its own class adds to a cell's accuracy.

        It counts only the part of the neighbours that the shuffle decided, so neither the cell
        nor having mates of the class, which both bring such neighbours, can pass for it.
        """
        mates, neighbours = self._holding(self.truth)
        luck = neighbours - mates * self.adjacent.sum(axis=1) / (len(self.adjacent) - 1)
        if not (counted := luck != 0).any():
            return None
        surprise = self.right - self.right.mean(axis=0)
        return self._mean((surprise * luck)[counted] / np.square(luck[counted]).mean(), counted)

    def neighbour_errors(self) -> tuple[float, float, Effect | None] | None:
        """The share of errors that are a neighbour's label, its chance level, and the excess.

        Chance is that share if the collage's images of other classes had lain anywhere.
        """
        if not (wrong := ~self.right & (self.predicted >= 0)).any():
            return None
        own_mates, own_neighbours = self._holding(self.truth)
        mates, neighbours = self._holding(self.predicted)
        others = len(self.adjacent) - 1 - own_mates
        places = self.adjacent.sum(axis=1) - own_neighbours
        chance = 1 - stats.hypergeom.pmf(0, others[wrong].clip(1), mates[wrong], places[wrong])
        found = neighbours[wrong] > 0
        return float(found.mean()), float(chance.mean()), self._mean(found - chance, wrong)

    def _holding(self, labels: Indices) -> tuple[Indices, Indices]:
        """For each cell, how many other cells, and how many neighbours, truly have its label."""
        same = labels[:, :, None] == self.truth[:, None, :]
        others = ~np.eye(len(self.adjacent), dtype=bool)
        return (same & others).sum(axis=2), (same & self.adjacent).sum(axis=2)

    def _mean(self, values: Floats, where: Mask) -> Effect | None:
        return mean_among_mates(values, [self.groups[np.nonzero(where)[0]]])
