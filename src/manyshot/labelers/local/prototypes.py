"""Class means, compared by cosine after damping the directions in which examples vary anyway."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.linalg import cholesky, eigh, solve_triangular

from manyshot.labelers.local.arrays import Array, Mask, unit

# Added to the scatter matrix, in units of one example's variance: it fades as examples grow.
_SHRINKAGE = 0.3
# How much of one example's variance is noise, relative to what its class accounts for.
_NOISE = 1.5


@dataclass(frozen=True)
class LowRankWhitening:
    """Whitening for few examples, which span few directions: it works within those."""

    axes: Array
    """(examples, dimensions)."""
    damping: Array
    """(examples,): how much of each axis is taken out."""

    def __call__(self, rows: Array) -> Array:
        damped: Array = rows - (rows @ self.axes.T * self.damping) @ self.axes
        return damped


@dataclass(frozen=True)
class FullWhitening:
    """Whitening by the Cholesky factor of the whole scatter matrix."""

    root: Array
    """(dimensions, dimensions), lower triangular."""

    def __call__(self, rows: Array) -> Array:
        solved: Array = solve_triangular(self.root, rows.T, lower=True, check_finite=False)
        return solved.T


@dataclass(frozen=True)
class Prototypes:
    """Linear discriminant analysis with cosines, which spares classes that have few examples.

    With several labels, each class is set against all the examples instead of the other classes.
    """

    centre: Array
    """(dimensions,)."""
    whitening: LowRankWhitening | FullWhitening
    means: Array
    """(classes, dimensions): centred, whitened and of about unit length."""

    @classmethod
    def fit(cls, features: Array, labels: Mask, *, multi_label: bool) -> Self:
        counts = labels.sum(axis=0)
        means = labels.T @ features / np.maximum(counts, 1)[:, None]
        if multi_label:
            centre = features.mean(axis=0)
            residuals = features - centre
        else:
            centre = means[counts > 0].mean(axis=0)
            residuals = features - labels @ means
        variance = np.square(features - centre).sum(axis=1).mean()
        whitening = _whitening(residuals, _SHRINKAGE * variance + 1e-9)
        # The noise in a mean of few examples lowers all its cosines: make up for that.
        boost = np.sqrt(1 + _NOISE / np.maximum(counts, 1)) * (counts > 0)
        boost /= boost[counts > 0].mean() if counts.any() else 1
        return cls(centre, whitening, unit(whitening(means - centre)) * boost[:, None])

    def cosines(self, features: Array) -> Array:
        """(images, classes); 0 for a class with no example."""
        cosines: Array = unit(self.whitening(features - self.centre)) @ self.means.T
        return cosines


def _whitening(residuals: Array, ridge: float) -> LowRankWhitening | FullWhitening:
    """It multiplies by the inverse root of `residuals.T @ residuals + ridge`, up to a factor."""
    count, dimensions = residuals.shape
    if count < dimensions / 2:
        spreads, mixes = eigh(residuals @ residuals.T)
        damping = 1 - np.sqrt(ridge / (ridge + spreads.clip(0)))
        return LowRankWhitening(unit(mixes.T @ residuals), damping)
    return FullWhitening(cholesky(residuals.T @ residuals + ridge * np.eye(dimensions), lower=True))
