"""Choosing what a TIFF shows: its bands, channels, slice, page and level of detail."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import accumulate
from operator import mul
from typing import BinaryIO

import numpy as np
from PIL import Image
from tifffile import PHOTOMETRIC, TiffFile, TiffFrame, TiffPage, TiffPageSeries

from manyshot.core.errors import UnreadableImage
from manyshot.images.depth import Samples
from manyshot.images.raw import is_camera_raw, open_raw
from manyshot.images.tiff_pages import (
    GREY,
    alpha_band,
    bands_image,
    count_bands,
    has_deep_samples,
    orientation_of,
    page_image,
    read_tiff,
    samples_of,
)
from manyshot.images.view import MOST_PIXELS, TOO_LARGE, Bands, Say, Undecoded, View

MOST_BYTES = 8 * MOST_PIXELS  # Those of 16-bit RGBA, however many bands there are.
_MOST_BANDS_AS_COLUMNS = 24


@dataclass(frozen=True)
class Stack:
    """The pages of a TIFF's first picture, by their numbers in its series."""

    series: TiffPageSeries | None = None
    channels: tuple[int, ...] = (0,)
    """A page for each channel of the slice that is shown."""
    slices: int = 1
    """In depth and time together. The middle one is shown, since the first is often empty."""
    length: int = 1
    pages_in_file: int = 1
    """Without masks and smaller copies."""

    @property
    def has_rows_as_pages(self) -> bool:
        """tifffile and scikit-image save an array of (rows, columns, many bands) so."""
        if self.series is None or (self.series.kind, self.series.axes) != ("shaped", "QYX"):
            return False
        rows, columns, bands = self.series.shape
        return bands > 1 and 2 * bands < min(rows, columns) and bands <= _MOST_BANDS_AS_COLUMNS

    def page_in(self, tiff: TiffFile) -> TiffPage:
        """One with the layout and the tags of them all."""
        return tiff.pages.first if self.series is None else self.series.keyframe

    def page_at(self, number: int, first: TiffPage) -> tuple[TiffPage | TiffFrame, int]:
        """With how many bytes further on its samples lie, since ImageJ may list only the first."""
        series = self.series
        if series is None or number == 0:
            return first, 0
        if series.is_truncated and series.dataoffset is not None:
            return first, number * first.nbytes
        if (page := series[number]) is None:
            raise UnreadableImage("a damaged TIFF file, which lacks some of its pages")
        return page, 0


@dataclass(frozen=True)
class Shown:
    """Which of a stack's samples make the picture."""

    pages: Sequence[int]
    bands: Sequence[int] | None = None
    """Of each page, counted from 0. None for an ordinary picture."""
    are_channels: bool = False

    def image(self, read: Callable[[], Samples], page: TiffPage, view: View) -> Image.Image:
        if self.bands is None:
            return page_image(page, read, view)
        return bands_image(read(), page, view, self.are_channels)


def open_tiff(file: BinaryIO, view: View) -> Image.Image | Undecoded:
    tiff = read_tiff(file)
    if is_camera_raw(tiff):
        return open_raw(file, tiff, view)
    stack = _small_enough(stack_in(tiff), view.say)
    page = stack.page_in(tiff)
    if stack.series is not None and stack.has_rows_as_pages:
        return _open_array(stack.series, view)
    _require_bytes_within_limit(page.nbytes)
    shown = shown_of(stack, page, view)
    return Undecoded(
        (page.imagewidth, page.imagelength),
        partial(shown.image, partial(_all_samples, stack, page, shown), page, view),
        *(shown.bands is not None, has_deep_samples(page), orientation_of(page) > 4),
    )


def shown_of(stack: Stack, page: TiffPage, view: View) -> Shown:
    if view.bands and page.samplesperpixel == len(stack.channels) == 1 and stack.length > 1:
        # Bands are often saved as pages, with nothing to say so.
        return Shown([band - 1 for band in view.bands_to_show(stack.length, "pages")], [0])
    _say_what_is_left_out(stack, view.say)
    if len(stack.channels) > 1:
        bands = view.bands_to_show(len(stack.channels), "channels")
        return Shown([stack.channels[band - 1] for band in bands], [0], True)
    if bands_of_page := _bands_of(page, view):
        return Shown(stack.channels, [band - 1 for band in bands_of_page], count_bands(page) == 2)
    return Shown(stack.channels)


def _open_array(series: TiffPageSeries, view: View) -> Undecoded:
    _require_bytes_within_limit(series.nbytes)
    (height, width, count), page = series.shape, series.keyframe
    shown = [band - 1 for band in view.bands_to_show(count, "bands")]

    def render() -> Image.Image:
        return bands_image(series.asarray(maxworkers=1)[..., shown], page, view, count == 2)

    return Undecoded(
        (width, height), render, True, has_deep_samples(page), orientation_of(page) > 4
    )


def stack_in(tiff: TiffFile) -> Stack:
    try:
        series, *others = tiff.series
        pictures = [s for s in others if not (s.keyframe.is_reduced or s.keyframe.is_mask)]
        length = _length(series)
        in_file = length + sum(map(_length, pictures))
        if series.kind == "ome" and any(page is None for page in series):  # In other files.
            return Stack(pages_in_file=len(tiff.pages))
        # The leading axes run over pages, and the others lie within a page.
        leading = [*accumulate(series.shape, mul, initial=1)].index(length)
    except Exception:  # Damage further on is no reason to refuse a sound first page.
        return Stack()
    shape, axes = series.shape[:leading], series.axes[:leading]
    is_grey = series.keyframe.samplesperpixel == 1
    place = tuple(
        slice(None) if axis == "C" and is_grey else size // 2 if axis in "ZT" else 0
        for axis, size in zip(axes, shape, strict=True)
    )
    channels = np.arange(length).reshape(shape)[place].ravel().tolist()
    slices = math.prod(size for axis, size in zip(axes, shape, strict=True) if axis in "ZT")
    return Stack(series, tuple(channels), slices, length, in_file)


def _length(series: TiffPageSeries) -> int:
    return series.size // series.keyframe.size


def _require_bytes_within_limit(count: int) -> None:
    if count > MOST_BYTES:
        raise UnreadableImage(f"with all its bands, {TOO_LARGE}")


def _bands_of(page: TiffPage, view: View) -> Bands | None:
    """None for an ordinary picture."""
    count, has_alpha = count_bands(page), alpha_band(page) is not None
    if page.photometric not in (*GREY, PHOTOMETRIC.RGB):
        return None
    is_ordinary = count == 1 or (count == 3 and page.photometric == PHOTOMETRIC.RGB)
    if chosen := view.bands:
        # Transparency counts as a band here, since infrared is often marked so.
        is_lacking = max(chosen) > page.samplesperpixel
        if is_ordinary and (is_lacking or count == 1):
            return None
        return view.bands_to_show(page.samplesperpixel, "bands")
    if has_alpha and count == 3 and page.is_geotiff:
        view.say(
            "marks band 4 as transparency. If it is infrared in such files, use --bands 1,2,3."
        )
    if is_ordinary:
        return None
    bands = view.bands_to_show(count, "bands")
    return bands if count == 2 else None


def _say_what_is_left_out(stack: Stack, say: Say) -> None:
    if stack.slices > 1:
        say("has %d slices in depth or time. Such stacks show the middle slice.", stack.slices)
    if stack.pages_in_file > stack.slices * len(stack.channels):
        say("has %d pages. Such files show only their first picture.", stack.pages_in_file)


def _small_enough(stack: Stack, say: Say) -> Stack:
    """A slide or a map may hold smaller copies of a picture that is past the limit."""
    for level in [] if stack.series is None else stack.series.levels:
        width, height = level.keyframe.imagewidth, level.keyframe.imagelength
        if width * height <= MOST_PIXELS:
            if level is not stack.series:
                say(
                    "is %s. Such files show the largest copy in them that is not, here %d by %d.",
                    *(TOO_LARGE, width, height),
                )
            return Stack(level, stack.channels, stack.slices, stack.length, stack.pages_in_file)
    return stack


def _all_samples(stack: Stack, first: TiffPage, shown: Shown) -> Samples:
    each = (_samples(first, *stack.page_at(number, first)) for number in shown.pages)
    if shown.bands is None:
        return next(each)
    return np.concatenate([samples[..., shown.bands] for samples in each], axis=-1)


def _samples(first: TiffPage, page: TiffPage | TiffFrame, shift: int) -> Samples:
    if not shift:
        return samples_of(first, page.asarray(maxworkers=1))
    kind, offset = first.parent.byteorder + np.dtype(first.dtype).char, first.dataoffsets[0] + shift
    return samples_of(first, first.parent.filehandle.read_array(kind, first.size, offset))
