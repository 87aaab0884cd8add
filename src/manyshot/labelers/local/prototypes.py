"""Class means, compared by cosine after damping the directions in which examples vary anyway."""

import numpy as np
from scipy.linalg import cholesky, eigh, solve_triangular

from manyshot.labelers.local.arrays import Array, Mask, unit

# Added to the scatter matrix, in units of one example's variance: it fades as examples grow.
_SHRINKAGE = 0.3
# How much of one example's variance is noise, relative to what its class accounts for.
_NOISE = 1.5


class Prototypes:
    """Linear discriminant analysis with cosines, which spares classes that have few examples.

    With several labels, each class is set against all the examples instead of the other classes.
    """

    def __init__(self, features: Array, labels: Mask, *, multi_label: bool) -> None:
        counts = labels.sum(axis=0)
        means = labels.T @ features / np.maximum(counts, 1)[:, None]
        if multi_label:
            self._centre = features.mean(axis=0)
            residuals = features - self._centre
        else:
            self._centre = means[counts > 0].mean(axis=0)
            residuals = features - labels @ means
        variance = np.square(features - self._centre).sum(axis=1).mean()
        self._whitening = _Whitening(residuals, _SHRINKAGE * variance + 1e-9)
        # The noise in a mean of few examples lowers all its cosines: make up for that.
        boost = np.sqrt(1 + _NOISE / np.maximum(counts, 1)) * (counts > 0)
        boost /= boost[counts > 0].mean() if counts.any() else 1
        self._means = unit(self._whitening(means - self._centre)) * boost[:, None]

    def cosines(self, features: Array) -> Array:
        """(images, classes); 0 for a class with no example."""
        cosines: Array = unit(self._whitening(features - self._centre)) @ self._means.T
        return cosines


class _Whitening:
    """Multiplies by the inverse root of `residuals.T @ residuals + ridge`, up to a constant."""

    def __init__(self, residuals: Array, ridge: float) -> None:
        count, dimensions = residuals.shape
        if count < dimensions / 2:  # Few examples span few directions: work within those.
            spreads, mixes = eigh(residuals @ residuals.T)
            self._axes = unit(mixes.T @ residuals)
            self._damping = 1 - np.sqrt(ridge / (ridge + spreads.clip(0)))
            self._root = None
        else:
            self._root = cholesky(residuals.T @ residuals + ridge * np.eye(dimensions), lower=True)

    def __call__(self, rows: Array) -> Array:
        if self._root is None:
            damped: Array = rows - (rows @ self._axes.T * self._damping) @ self._axes
            return damped
        solved: Array = solve_triangular(self._root, rows.T, lower=True, check_finite=False)
        return solved.T
