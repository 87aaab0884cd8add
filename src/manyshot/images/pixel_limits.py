"""How many pixels an image may have, and how many may be decoded at once."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from manyshot.core.errors import UnreadableImage

MOST_PIXELS = 300_000_000
"""Above a 200-megapixel photo, and an A3 page scanned at 1200 dpi."""

LONGEST_EDGE = 1_000_000
"""Each row takes memory of its own, so a thin strip costs far more than its pixels."""

TOO_LARGE = f"larger than the limit of {MOST_PIXELS // 10**6} megapixels"

_FEW_PIXELS = 2_000_000


def check_size(size: tuple[int, int]) -> None:
    if size[0] * size[1] > MOST_PIXELS:
        raise UnreadableImage(TOO_LARGE)
    if max(size) > LONGEST_EDGE:
        raise UnreadableImage(f"longer than the limit of {LONGEST_EDGE:,} pixels on an edge")
    if min(size) < 1:
        raise UnreadableImage("an image with no pixels")


class PixelBudget:
    """Makes threads wait, so that the large images in hand stay within one total."""

    def __init__(self, total: int = MOST_PIXELS) -> None:
        self._free = self._total = total
        self._freed = threading.Condition()
        self._queue = threading.Lock()  # Lest a stream of smaller images starve a huge one.

    @contextmanager
    def holding(self, pixels: int) -> Iterator[None]:
        if pixels <= _FEW_PIXELS:
            yield
            return
        pixels = min(pixels, self._total)
        with self._queue, self._freed:
            self._freed.wait_for(lambda: self._free >= pixels)
            self._free -= pixels
        try:
            yield
        finally:
            with self._freed:
                self._free += pixels
                self._freed.notify()
