"""Rough measures to compare images by: their usual size, and their pattern of light and dark."""

import statistics
from collections.abc import Sequence
from contextlib import suppress

import numpy as np
from numpy.typing import NDArray

from manyshot.core.errors import UnreadableImage
from manyshot.core.items import Item
from manyshot.images.decoding import Decoder, decode, opened
from manyshot.images.view import HEADER_ONLY

_IMAGES_TO_MEASURE = 25
_EDGE = 16


def usual_edge(items: Sequence[Item]) -> int:
    """The median of some images' longer edges, or 0 if there is no image."""
    edges = []
    for item in items[:: max(len(items) // _IMAGES_TO_MEASURE, 1)]:
        if not item.question:
            with suppress(UnreadableImage), opened(item, HEADER_ONLY) as image:
                edges.append(max(image.size))
    return statistics.median_low(edges or [0])


def pattern_of(item: Item, decoder: Decoder | None = None) -> NDArray[np.float64]:
    """Light and dark on a coarse grid, which resizing and recompressing leave as it is.

    Of length 1, or 0 for a plain image. Raises `UnreadableImage`.
    """
    small = decode(item, at_least=4 * _EDGE, decoder=decoder).convert("L").resize((_EDGE, _EDGE))
    grey = np.asarray(small, dtype=float).ravel()
    grey -= grey.mean()
    return np.asarray(grey / max(float(np.linalg.norm(grey)), 1e-12))
