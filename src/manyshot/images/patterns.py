"""An image's light and dark on a coarse grid, which resizing and recompressing leave as it is."""

import numpy as np
from numpy.typing import NDArray

from manyshot.images.decoding import decode
from manyshot.items import Item

_EDGE = 16


def pattern_of(item: Item) -> NDArray[np.float64]:
    """Of length 1, or 0 for a plain image. Raises `UnreadableImage`."""
    small = decode(item, at_least=4 * _EDGE).convert("L").resize((_EDGE, _EDGE))
    grey = np.asarray(small, dtype=float).ravel()
    grey -= grey.mean()
    return np.asarray(grey / max(float(np.linalg.norm(grey)), 1e-12))
