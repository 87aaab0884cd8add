"""How large a collection's images are."""

import statistics
from collections.abc import Sequence
from contextlib import suppress

from manyshot.errors import UnreadableImage
from manyshot.images.decoding import opened
from manyshot.items import Item

_IMAGES_TO_MEASURE = 25


def usual_edge(items: Sequence[Item]) -> int:
    """The median of some images' longer edges, or 0 if there is no image."""
    edges = []
    for item in items[:: max(len(items) // _IMAGES_TO_MEASURE, 1)]:
        if not item.question:
            with suppress(UnreadableImage), opened(item) as image:
                edges.append(max(image.size))
    return statistics.median_low(edges or [0])
