"""The geometry of a grid. An order lists images cell by cell, row by row, collage by collage."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

Indices = NDArray[np.intp]
Features = NDArray[np.float32]
Scores = NDArray[np.float32]

Scorer = Callable[[Indices, Indices], Scores]
"""From some collages' numbers (G,) and candidate orders for them (G, P, cells), fitness (G, P)."""


def adjacency(side: int) -> NDArray[np.bool_]:
    """(cells, cells): which share an edge."""
    rows, columns = np.divmod(np.arange(side**2), side)
    return np.asarray(abs(rows[:, None] - rows) + abs(columns[:, None] - columns) == 1)


def whole_collages(order: Indices, cells: int) -> Indices:
    """(collages, cells), without the part-filled last one."""
    return order[: len(order) - len(order) % cells].reshape(-1, cells)


def with_collages(order: Indices, collages: Indices) -> Indices:
    """The order with its whole collages replaced."""
    return np.concatenate([collages.ravel(), order[collages.size :]])
