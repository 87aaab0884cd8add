"""How unlike the ordinary examples each patch of an image is, and where the oddest spot lies."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from manyshot.core.parts import Box
from manyshot.store.features import Vector

HEADER = 5
"""The numbers in a map's vector before its distances."""
_EDGE_OF_A_SPOT = 0.7
"""How far from the median patch's oddness up to the highest a patch must be, to be in the spot."""
_MARGIN = 0.5  # In patches. Each also sees its neighbours, so the oddest may lie beside its cause.


@dataclass(frozen=True)
class OddnessMap:
    distances: NDArray[np.float32]
    """(rows, columns): from each patch to the nearest ordinary one, as 1 less their cosine.

    A bank with guides raises those of patches that look like the spots of its other classes.
    """
    size: tuple[int, int]
    """The width and height of the upright image, all of which the patches cover."""
    peak: float = 0
    """How far the oddest few patches stand out, as a logarithm. No guide changes it."""

    @classmethod
    def from_vector(cls, vector: Vector) -> Self:
        rows, columns, width, height = vector[:4].astype(int).tolist()
        distances = vector[HEADER : HEADER + rows * columns].reshape(rows, columns)
        return cls(distances, (width, height), float(vector[4]))

    def as_vector(self, most_patches: int) -> Vector:
        """Of one length, whatever the image's shape."""
        unused = np.zeros(most_patches - self.distances.size)
        parts = self.distances.shape, self.size, [self.peak], self.distances.ravel(), unused
        return np.concatenate(parts, dtype=np.float32)

    @property
    def box(self) -> Box:
        """Around the oddest patch, and those nearly as odd that join it."""
        from scipy import ndimage

        distances, median = self.distances, np.median(self.distances)
        is_odd = distances - median >= _EDGE_OF_A_SPOT * (distances.max() - median)
        spots, _ = ndimage.label(is_odd, np.ones((3, 3)))
        cells = np.argwhere(spots == spots.flat[distances.argmax()])
        edges = np.array([cells.min(axis=0) - _MARGIN, cells.max(axis=0) + 1 + _MARGIN])
        first, last = (edges / distances.shape).clip(0, 1)[:, ::-1] * self.size
        corner = np.floor(first).astype(int)
        return Box(*corner.tolist(), *(np.ceil(last).astype(int) - corner).tolist())
