"""Cutting a view down to the directions in which these images differ, so that fits stay quick."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.linalg import qr

from manyshot.encoders.tower import STATISTICS, Stage
from manyshot.labelers.local.arrays import Array

DIMENSIONS = 384
_MOST_ROWS = 5000


@dataclass(frozen=True)
class Projection:
    """Its last column is the length of all that the other columns leave out."""

    centre: Array
    scale: Array
    axes: Array
    """(the view's dimensions, fewer), orthonormal."""

    @classmethod
    def fit(cls, rows: Array, stage: Stage, classes: int) -> Self:
        """Each statistic of an inner stage gets the same variance, or the means would drown all."""
        rows = rows[:: -(-len(rows) // _MOST_ROWS)].astype(np.float32)
        variances = rows.var(axis=0).reshape(1 if stage is Stage.LAST else STATISTICS, -1)
        totals = len(variances) * variances.sum(axis=1) + 1e-12
        centre, scale = rows.mean(axis=0), np.repeat(totals**-0.5, variances.shape[1])
        rows, count = (rows - centre) * scale, min(max(DIMENSIONS, classes), rows.shape[1])
        if len(rows) <= count:
            return cls(centre, scale, _orthonormal(rows.T))
        # Two steps of subspace iteration come close enough to the principal axes.
        mixes = np.random.default_rng(0).standard_normal((len(rows), count), np.float32)
        axes = _orthonormal(rows.T @ (rows @ _orthonormal(rows.T @ mixes)))
        return cls(centre, scale, axes)

    def __call__(self, rows: Array) -> Array:
        scaled = (rows - self.centre) * self.scale
        kept = (scaled @ self.axes).astype(float)
        rest = np.einsum("ij,ij->i", scaled, scaled) - np.square(kept).sum(axis=1)
        return np.column_stack([kept, np.sqrt(rest.clip(0))])


def _orthonormal(columns: Array) -> Array:
    return np.asarray(qr(columns, mode="economic", check_finite=False)[0])
