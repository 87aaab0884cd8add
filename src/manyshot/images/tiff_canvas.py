"""Cutting regions from a TIFF of any size, at the smallest level of detail that will do."""

import math
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import BinaryIO

import numpy as np
from PIL import Image
from tifffile import COMPRESSION, PHOTOMETRIC, TiffFile, TiffPage

from manyshot.core.errors import UnreadableImage
from manyshot.core.items import Ranges
from manyshot.core.parts import Box
from manyshot.core.recent import Recent
from manyshot.images.canvas import Canvas, is_flat, is_glass
from manyshot.images.depth import Samples
from manyshot.images.raw import is_camera_raw
from manyshot.images.tiff import MOST_BYTES, Shown, Stack, shown_of, stack_in
from manyshot.images.tiff_pages import (
    alpha_band,
    has_deep_samples,
    needs_libtiff,
    no_data_value,
    orientation_of,
    oriented,
    read_tiff,
)
from manyshot.images.tiff_windows import Level
from manyshot.images.view import MOST_PIXELS, TOO_LARGE, Measuring, View, require_size_within_limits

_PIXELS_AT_ONCE = 4_000_000
_EDGE_TO_TELL_GLASS = 128
_COLOUR = {PHOTOMETRIC.RGB, PHOTOMETRIC.YCBCR}
_LOSSY = {kind for kind in COMPRESSION if re.search("JPEG|JP2|WEBP|LERC", kind.name)}


@dataclass(frozen=True, eq=False)
class TiffCanvas(Canvas):
    page: TiffPage
    """The full-size one, whose tags say what the samples of every level mean."""
    shown: Shown
    levels: Sequence[Level]
    """From the full size down."""
    orientation: int
    is_slide: bool
    _own_ranges: Recent[Ranges] = field(default_factory=lambda: Recent(1, 1, lambda _: 0))

    def cut(self, file: BinaryIO, box: Box, view: View, at_least: int | None) -> Image.Image:
        level, box = self._placed(box, at_least)
        factor = max(min(box.width, box.height) // at_least, 1) if at_least else 1
        require_size_within_limits(size := _reduced((box.width, box.height), factor))
        view = replace(view, own_ranges=partial(self._ranges, file, view))
        image = None
        for corner, samples in _blocks(file, level, box, factor, view.skips_damage):
            block = self.shown.image(lambda: samples, self.page, view)  # noqa: B023
            if block.size == (box.width, box.height):
                return block
            if image is None:
                image = Image.new(block.mode, size)
                image.info = block.info
            image.paste(block.reduce(factor), corner)
        assert image
        return oriented(image, self.page)

    def is_blank(self, file: BinaryIO, box: Box) -> bool:
        level, box = self._placed(box, _EDGE_TO_TELL_GLASS if self.is_slide else None)
        return all(self._is_blank(samples) for _, samples in _blocks(file, level, box, 1, False))

    def shade_all(self, file: BinaryIO, view: View) -> None:
        """By samples at even steps, as many as one block has."""
        level, box = self._placed(Box(0, 0, *self.size), math.isqrt(_PIXELS_AT_ONCE))
        step, rows = math.ceil(math.sqrt(box.area / _PIXELS_AT_ONCE)), dict[int, list[Samples]]()
        for (_, top), samples in _blocks(file, level, box, step, True):
            rows.setdefault(top, []).append(samples[::step, ::step].copy())
        self.shown.image(lambda: np.vstack([*map(np.hstack, rows.values())]), self.page, view)

    def _ranges(self, file: BinaryIO, view: View) -> Ranges:
        def measured() -> Ranges:
            self.shade_all(file, measuring := Measuring(view.bands, keeps_strays=True))
            return measuring.found

        return self._own_ranges.get(None, measured)

    def _is_blank(self, samples: Samples) -> bool:
        page = self.page
        if not self.picks_bands and (alpha := alpha_band(page)) and not samples[..., alpha].any():
            return True
        return is_flat(samples, no_data_value(page), self.is_lossy) or (
            self.is_slide and is_glass(samples[..., :3])
        )

    def _placed(self, box: Box, at_least: int | None) -> tuple[Level, Box]:
        """The level to read, and the box as that stores it."""
        (x, y, width, height), (across, down) = box, self.levels[0].size
        if self.orientation > 4:
            x, y, width, height = y, x, height, width
        if self.orientation in (2, 3, 7, 8):
            x = across - x - width
        if self.orientation in (3, 4, 6, 7):
            y = down - y - height
        for level in self.levels[:0:-1] if at_least else ():
            sx, sy = level.size[0] / across, level.size[1] / down
            box = Box.between(x * sx, y * sy, (x + width) * sx, (y + height) * sy)
            if at_least and min(box.width, box.height) >= at_least:
                return level, box
        return self.levels[0], Box(x, y, width, height)


def tiff_canvas(file: BinaryIO, view: View) -> TiffCanvas | None:
    """None for a kind of TIFF that can only be decoded whole."""
    tiff = read_tiff(file)
    if is_camera_raw(tiff) or (stack := stack_in(tiff)).has_rows_as_pages:
        return None
    page = stack.page_in(tiff)
    size, orientation = (page.imagewidth, page.imagelength), orientation_of(page)
    require_size_within_limits(size, by_window=True)
    shown = shown_of(stack, page, view)
    if not (full := _level(stack, page, shown)):
        if math.prod(size) > MOST_PIXELS:
            raise UnreadableImage(f"{TOO_LARGE}, and not readable by window; save it in tiles")
        return None
    canvas = TiffCanvas(
        size=size[::-1] if orientation > 4 else size,
        is_deep=has_deep_samples(page),
        picks_bands=shown.bands is not None,
        is_lossy=page.compression in _LOSSY,
        page=page,
        shown=shown,
        levels=[full, *_smaller_levels(stack, page, shown)],
        orientation=orientation,
        is_slide=shown.bands is None and _is_slide(tiff, page),
    )
    # tifffile reads a tag when it is first asked for, and later the file will be closed.
    shown.image(lambda: np.zeros((1, 1, full.depth), page.dtype), page, View())
    return canvas


def _level(stack: Stack, page: TiffPage, shown: Shown) -> Level | None:
    if needs_libtiff(page) or page.dtype is None:
        return None
    has_a_fourth = alpha_band(page) or page.photometric == PHOTOMETRIC.SEPARATED
    bands = shown.bands or range(min(page.samplesperpixel, 4 if has_a_fourth else 3))
    level = Level(page, [stack.page_at(number, page) for number in shown.pages], bands)
    pixels = math.prod(level.segment)
    is_within = (
        pixels <= MOST_PIXELS and pixels * page.shaped[-1] * page.dtype.itemsize <= MOST_BYTES
    )
    return level if is_within else None


def _smaller_levels(stack: Stack, full: TiffPage, shown: Shown) -> Iterator[Level]:
    for series in stack.series.levels[1:] if stack.series is not None else ():
        page = series.keyframe
        colours = {page.photometric, full.photometric}
        is_alike = (page.dtype, page.samplesperpixel) == (full.dtype, full.samplesperpixel)
        with suppress(Exception):  # The full size can stand in for a damaged level.
            if is_alike and (len(colours) == 1 or colours == _COLOUR):
                yield from filter(None, [_level(replace(stack, series=series), page, shown)])


def _is_slide(tiff: TiffFile, page: TiffPage) -> bool:
    """Elsewhere, an even white may be snow or cloud."""
    is_colour = page.photometric in _COLOUR and page.samplesperpixel > 2 and page.dtype == np.uint8
    return bool(is_colour and not page.is_geotiff and (page.is_tiled or tiff.is_ome))


def _blocks(
    file: BinaryIO, level: Level, box: Box, factor: int, skips_damage: bool
) -> Iterator[tuple[tuple[int, int], Samples]]:
    """A box's samples, a few at a time, each with its corner in the box as reduced by `factor`."""
    height = factor * max(_PIXELS_AT_ONCE // (box.width * factor), 1)
    width = factor * max(_PIXELS_AT_ONCE // (height * factor), 1)
    # No other window will want the rows of one that spans the picture.
    rows_in_use = box.height if box.width < level.size[0] else min(height, box.height)
    for y in range(0, box.height, height):
        for x in range(0, box.width, width):
            block = Box(box.x + x, box.y + y, width, height).within(box)
            yield (x // factor, y // factor), level.read(file, block, rows_in_use, skips_damage)


def _reduced(size: tuple[int, int], factor: int) -> tuple[int, int]:
    return math.ceil(size[0] / factor), math.ceil(size[1] / factor)
