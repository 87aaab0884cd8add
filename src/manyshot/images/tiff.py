"""Choosing what a TIFF shows: its bands, channels, slice, page and level of detail."""

from collections.abc import Sequence
from functools import partial
from typing import BinaryIO

import numpy as np
from PIL import Image
from tifffile import PHOTOMETRIC, TiffPage, TiffPageSeries

from manyshot.errors import UnreadableImage
from manyshot.headers.tiff import (
    GREY,
    Stack,
    alpha_band,
    count_bands,
    is_camera_raw,
    read_tiff,
    stack_in,
)
from manyshot.images.bands import Bands, bands_to_show
from manyshot.images.depth import Samples
from manyshot.images.limits import MOST_PIXELS, TOO_LARGE
from manyshot.images.notes import Say
from manyshot.images.raw import open_raw
from manyshot.images.tiff_pixels import bands_image, page_image, samples_of
from manyshot.images.undecoded import Undecoded

_MOST_BYTES = 8 * MOST_PIXELS  # Those of 16-bit RGBA, however many bands there are.


def open_tiff(file: BinaryIO, chosen: Bands | None, say: Say) -> Image.Image | Undecoded:
    tiff = read_tiff(file)
    if is_camera_raw(tiff):
        return open_raw(file, tiff, say)
    stack = _small_enough(stack_in(tiff), say)
    page = tiff.pages.first if stack.series is None else stack.series.keyframe
    if stack.series is not None and stack.has_rows_as_pages:
        return _open_array(stack.series, chosen, say)
    _check_bytes(page.nbytes)
    size = page.imagewidth, page.imagelength
    if chosen and page.samplesperpixel == len(stack.channels) == 1 and stack.length > 1:
        # Bands are often saved as pages, with nothing to say so.
        pages = [band - 1 for band in bands_to_show(stack.length, chosen, "pages", say)]
        return Undecoded(size, partial(_pages_image, stack, page, pages, False), True)
    _say_what_is_left_out(stack, say)
    if len(stack.channels) > 1:
        bands = bands_to_show(len(stack.channels), chosen, "channels", say)
        pages = [stack.channels[band - 1] for band in bands]
        return Undecoded(size, partial(_pages_image, stack, page, pages, True), True)
    read = partial(_samples, stack, page, stack.channels[0])
    if bands_of_page := _bands_of(page, chosen, say):
        columns, are_channels = [band - 1 for band in bands_of_page], count_bands(page) == 2
        return Undecoded(size, lambda: bands_image(read()[..., columns], page, are_channels), True)
    return Undecoded(size, partial(page_image, page, read))


def _open_array(series: TiffPageSeries, chosen: Bands | None, say: Say) -> Undecoded:
    _check_bytes(series.nbytes)
    height, width, count = series.shape
    shown = [band - 1 for band in bands_to_show(count, chosen, "bands", say)]

    def render() -> Image.Image:
        return bands_image(series.asarray(maxworkers=1)[..., shown], series.keyframe, count == 2)

    return Undecoded((width, height), render, True)


def _check_bytes(count: int) -> None:
    if count > _MOST_BYTES:
        raise UnreadableImage(f"with all its bands, {TOO_LARGE}")


def _bands_of(page: TiffPage, chosen: Bands | None, say: Say) -> Bands | None:
    """None for an ordinary picture."""
    count, has_alpha = count_bands(page), alpha_band(page) is not None
    if page.photometric not in (*GREY, PHOTOMETRIC.RGB):
        return None
    is_ordinary = count == 1 or (count == 3 and page.photometric == PHOTOMETRIC.RGB)
    if chosen:
        # Transparency counts as a band here, since infrared is often marked so.
        is_lacking = max(chosen) > page.samplesperpixel
        if is_ordinary and (is_lacking or count == 1):
            return None
        return bands_to_show(page.samplesperpixel, chosen, "bands", say)
    if has_alpha and count == 3 and page.is_geotiff:
        say("marks band 4 as transparency. If it is infrared in such files, use --bands 1,2,3.")
    if is_ordinary:
        return None
    bands = bands_to_show(count, None, "bands", say)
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


def _pages_image(
    stack: Stack, page: TiffPage, numbers: Sequence[int], are_channels: bool
) -> Image.Image:
    samples = np.concatenate([_samples(stack, page, number) for number in numbers], axis=-1)
    return bands_image(samples, page, are_channels)


def _samples(stack: Stack, first: TiffPage, number: int) -> Samples:
    series = stack.series
    if series is None or number == 0:
        return samples_of(first)
    if series.is_truncated and series.dataoffset is not None:  # ImageJ lists only the first page.
        kind, offset = first.parent.byteorder + series.dtype.char, series.dataoffset
        flat = first.parent.filehandle.read_array(kind, first.size, offset + number * first.nbytes)
        return samples_of(first, flat)
    if (page := series[number]) is None:
        raise UnreadableImage("a damaged TIFF file, which lacks some of its pages")
    return samples_of(first, page.asarray(maxworkers=1))
