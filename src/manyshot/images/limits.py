"""How many pixels an image may have, and how many may be decoded at once."""

import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from PIL import Image

from manyshot.errors import UnreadableImage

MOST_PIXELS = 300_000_000
"""Above a 200-megapixel photo, and an A3 page scanned at 1200 dpi."""

LONGEST_EDGE = 1_000_000
"""Each row takes memory of its own, so a thin strip costs far more than its pixels."""

TOO_LARGE = f"larger than the limit of {MOST_PIXELS // 10**6} megapixels"

_FEW_PIXELS = 2_000_000

# Pillow only warns until twice its limit. This matches no limit but manyshot's own.
warnings.filterwarnings("error", f".* limit of {MOST_PIXELS} ", Image.DecompressionBombWarning)


def check_size(size: tuple[int, int]) -> None:
    if size[0] * size[1] > MOST_PIXELS:
        raise UnreadableImage(TOO_LARGE)
    if max(size) > LONGEST_EDGE:
        raise UnreadableImage(f"longer than the limit of {LONGEST_EDGE:,} pixels on an edge")
    if min(size) < 1:
        raise UnreadableImage("an image with no pixels")


class _RaisedPillowLimit:
    """Lifts Pillow's limit on pixels to manyshot's own.

    Pillow's limit is a global, so it is raised only while some thread has an image open.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._users = 0
        self._usual: int | None = None

    def __enter__(self) -> None:
        with self._lock:
            if not self._users:
                self._usual = Image.MAX_IMAGE_PIXELS
                Image.MAX_IMAGE_PIXELS = self._usual and max(self._usual, MOST_PIXELS)
            self._users += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                Image.MAX_IMAGE_PIXELS = self._usual


class PixelBudget:
    """Makes threads wait, so that the large images in hand stay within one total."""

    def __init__(self, total: int) -> None:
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


raised_pillow_limit = _RaisedPillowLimit()
decoding_budget = PixelBudget(MOST_PIXELS)
