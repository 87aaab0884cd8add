"""Class means, compared by cosine after damping the directions in which examples vary anyway."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.linalg import cholesky, solve_triangular
from scipy.sparse import csr_array

from manyshot.labelers.local.arrays import Array, Mask, unit

SHRINKAGE = 0.3
"""Added to the scatter matrix, in units of one example's variance: it fades as examples grow."""
# How much of one example's variance is noise, relative to what its class accounts for.
_NOISE = 1.5


@dataclass(frozen=True)
class Prototypes:
    """Linear discriminant analysis with cosines, which spares classes that have few examples.

    With several labels, each class is set against all the examples instead of the other classes.
    It takes rows from a `Projection`.
    """

    centre: Array
    """(dimensions,)."""
    root: Array
    """(dimensions, dimensions): the Cholesky factor of the scatter, in units of the shrinkage."""
    means: Array
    """(classes, dimensions): centred, whitened and of about unit length."""

    @classmethod
    def fit(cls, projected: Array, labels: Mask, *, multi_label: bool) -> Self:
        rows, rest = projected[:, :-1], projected[:, -1]
        counts, members = labels.sum(axis=0), csr_array(labels)
        means = members.T @ rows / np.maximum(counts, 1)[:, None]
        centre = rows.mean(axis=0) if multi_label else means[counts > 0].mean(axis=0)
        residuals = rows - (centre if multi_label else members @ means)
        variance = (np.square(rows - centre).sum() + rest @ rest) / len(rows)
        scatter = residuals.T @ residuals / (SHRINKAGE * variance + 1e-9)
        root = cholesky(scatter + np.eye(len(scatter)), lower=True, check_finite=False)
        # The noise in a mean of few examples lowers all its cosines: make up for that.
        boost = np.sqrt(1 + _NOISE / np.maximum(counts, 1)) * (counts > 0)
        boost /= boost[counts > 0].mean() if counts.any() else 1
        return cls(centre, root, unit(_whitened(means - centre, root)) * boost[:, None])

    def cosines(self, projected: Array) -> Array:
        """(images, classes); 0 for a class with no example."""
        rows = _whitened(projected[:, :-1] - self.centre, self.root)
        cosines: Array = unit(np.column_stack([rows, projected[:, -1]]))[:, :-1] @ self.means.T
        return cosines


def _whitened(rows: Array, root: Array) -> Array:
    return np.asarray(solve_triangular(root, rows.T, lower=True, check_finite=False).T)
