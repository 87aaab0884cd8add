"""The kinds of array that statistics are made of, and the distances between their rows."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]
Counts = NDArray[np.intp]
Indices = NDArray[np.intp]


def distances(some: Floats, others: Floats) -> Floats:
    """(some, others). By a matrix product, which is many times quicker than SciPy's `cdist`."""
    lengths = np.einsum("ij,ij->i", others, others)
    squares = np.einsum("ij,ij->i", some, some)[:, None] + lengths - 2 * some @ others.T
    return np.asarray(np.sqrt(squares.clip(0)))
