"""How one image is shown: its bands, its range of values, and the limits on its pixels."""

import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
from PIL import ExifTags, Image

from manyshot.core.errors import UnreadableImage
from manyshot.images.depth import (
    Range,
    Samples,
    Shades,
    colour_range,
    extremes,
    rescaled,
    usual_extremes,
)

Bands = tuple[int, ...]
"""Counted from 1: one for grey, or three for red, green and blue."""

EVERY_KIND = "all"
"""Among a task's ranges, one that the user gave."""

_ORDINARY_BANDS = 3

MOST_PIXELS = 300_000_000
"""Above a 200-megapixel photo, and an A3 page scanned at 1200 dpi."""

LONGEST_EDGE = 1_000_000
"""Each row takes memory of its own, so a thin strip costs far more than its pixels."""

TOO_LARGE = f"larger than the limit of {MOST_PIXELS // 10**6} megapixels"

_FEW_PIXELS = 2_000_000


class Say(Protocol):
    """Takes what follows a file's name in a sentence, as a template and its values."""

    def __call__(self, template: str, *values: object) -> None: ...


@dataclass(frozen=True)
class Undecoded:
    """An image of which only the header has been read, where Pillow cannot decode it by itself."""

    size: tuple[int, int]
    render: Callable[[], Image.Image]
    picks_bands: bool = False
    """Whether `render` itself gives the bands that were chosen."""
    is_deep: bool = False
    """Whether `render` needs a range, to bring more than 8 bits down to 8."""
    is_turned: bool = False
    """Whether its width is the height of the upright picture."""
    render_reduced: Callable[[int], Image.Image] | None = None
    """A cheaper way, for when the shorter side need only be so long."""


@dataclass(frozen=True)
class View:
    """What the reader of a format is told, and its way to tell the user what it left out."""

    bands: Bands | None = None
    ranges: Mapping[str, Range] = field(default_factory=dict)
    """The task's, for each kind of sample, such as `whole grey` or `float colour`."""
    say: Say = lambda template, *values: None
    verifies_data: bool = True
    """Whether to look for missing pixels on opening, which takes reading the whole file."""
    time: float | None = None
    """Of a clip, the seconds to the frame that is shown."""
    own_ranges: Callable[[], Mapping[str, Range]] | None = None
    """The whole picture's, where the samples are only a window of it."""
    skips_damage: bool = False
    """Whether a window shows damaged tiles and strips as gaps, and is not refused for them."""

    def bands_to_show(self, count: int, noun: str) -> Bands:
        """For a file of measurements, with `count` of what it calls `noun`."""
        if chosen := self.bands:
            if max(chosen) > count:
                raise UnreadableImage(f"it has {count} {noun}, and --bands asks for {max(chosen)}")
            return chosen
        if count == 2:
            self.say(
                f"has 2 {noun}. Such files show 1 in magenta and 2 in green; "
                "--bands chooses others."
            )
            return (1, 2, 1)
        self.say(
            f"has %d {noun}. Such files show {noun} 1, 2 and 3 as red, green and blue; "
            "--bands chooses others.",
            count,
        )
        return (1, 2, 3)

    def say_if_lacking(self) -> None:
        """An ordinary picture needs no choice of bands, so it may be among files that do."""
        if self.bands and (highest := max(self.bands)) > _ORDINARY_BANDS:
            self.say("has no band %d. Such grey or colour pictures are shown as they are.", highest)

    def with_bands(self, rgb: Image.Image) -> Image.Image:
        if not self.bands or max(self.bands) > _ORDINARY_BANDS:
            return rgb
        return Image.merge("RGB", [rgb.getchannel(band - 1) for band in (self.bands * 3)[:3]])

    def grey(self, samples: Samples, gap: float | None = None, inverted: bool = False) -> Shades:
        low, high = self.range_of(samples, "grey", gap)
        return rescaled(samples, *((high, low) if inverted else (low, high)), gap)

    def colour(self, samples: Samples, gap: float | None = None) -> Shades:
        return rescaled(samples, *self.range_of(samples, "colour", gap), gap)

    def channels(self, samples: Samples, gap: float | None = None) -> Shades:
        """Each has its range, since one stain may be a hundred times as bright as the next."""
        shades = np.empty(samples.shape, np.uint8)
        for number, channel in enumerate(np.moveaxis(samples, -1, 0)):
            low, high = self.range_of(channel, f"channel {number + 1}", gap)
            if low == high:
                low, high = colour_range(samples, extremes(samples, gap), gap)
            shades[..., number] = rescaled(channel, low, high, gap)
        return shades

    def range_of(self, samples: Samples, layout: str, gap: float | None = None) -> Range:
        """The task's range for samples of this kind, or else their own."""
        if shared := self.ranges.get(kind_of(samples, layout)) or self.ranges.get(EVERY_KIND):
            return shared
        if self.own_ranges:
            own = self.own_ranges()[kind_of(samples, layout)]
        else:
            own = own_range(samples, layout, extremes(samples, gap), gap)
        # Whole numbers and floats are taken for one unit, unless just one of them is fractions.
        for kind, other in self.ranges.items():
            if kind.endswith(layout) and (other[1] <= 1) == (own[1] <= 1):
                return other
        return own


@dataclass(frozen=True)
class Measuring(View):
    """A view that notes the range which each kind of sample calls for."""

    keeps_strays: bool = False
    found: dict[str, Range] = field(default_factory=dict)

    def range_of(self, samples: Samples, layout: str, gap: float | None = None) -> Range:
        ends = (extremes if self.keeps_strays else usual_extremes)(samples, gap)
        own = self.found[kind_of(samples, layout)] = own_range(samples, layout, ends, gap)
        return own


HEADER_ONLY = View(verifies_data=False)


def orientation_in(source: Image.Image | dict[Any, Any]) -> int:
    """As EXIF numbers them, of an image or of its `info`. From 5 up, the sides are swapped."""
    image = source if isinstance(source, Image.Image) else Image.Image()
    if isinstance(source, dict):
        image.info = source
    try:
        orientation = int(image.getexif().get(ExifTags.Base.Orientation, 1))
    except Exception:  # Damaged EXIF is no reason to refuse sound pixels.
        return 1
    return orientation if 1 <= orientation <= 8 else 1


def kind_of(samples: Samples, layout: str) -> str:
    return f"{'float' if samples.dtype.kind == 'f' else 'whole'} {layout}"


def own_range(samples: Samples, layout: str, ends: Range, gap: float | None) -> Range:
    return colour_range(samples, ends, gap) if layout == "colour" else ends


def require_size_within_limits(size: tuple[int, int], by_window: bool = False) -> None:
    if size[0] * size[1] > MOST_PIXELS and not by_window:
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
