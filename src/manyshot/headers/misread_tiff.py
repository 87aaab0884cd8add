"""The kinds of TIFF that release 0.1.0 showed wrongly. Stored keys depend on this list."""

from typing import BinaryIO

import numpy as np
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, TiffPage

from manyshot.headers.tiff import (
    GREY,
    alpha_band,
    count_bands,
    is_camera_raw,
    no_data_value,
    read_tiff,
    stack_in,
)

_ALWAYS_A_GAP = -1e30


def was_misread_tiff(file: BinaryIO) -> bool:
    tiff = read_tiff(file)
    page, stack = tiff.pages.first, stack_in(tiff)
    return (
        is_camera_raw(tiff)
        or stack.channels != (0,)
        or stack.has_rows_as_pages
        or (stack.series is not None and stack.series.keyframe.offset != page.offset)
        or _lost_bands(page)
        or _took_gaps_for_values(page)
        or _had_wrong_transparency(page)
        or (page.dtype == np.int8 and page.samplesperpixel == 1)
        or _took_inks_for_light(page)
    )


def _lost_bands(page: TiffPage) -> bool:
    is_by_band = page.photometric in GREY and page.shaped[0] > 1
    went_to_pillow = (
        page.compression not in (COMPRESSION.NONE, COMPRESSION.LERC)
        and page.bitspersample <= 32
        and (not any(page.extrasamples) or (page.samplesperpixel, page.bitspersample) == (2, 8))
    )
    return count_bands(page) == 2 or (is_by_band and went_to_pillow)


def _took_gaps_for_values(page: TiffPage) -> bool:
    gap = no_data_value(page)
    if gap is None or gap < _ALWAYS_A_GAP:
        return False
    was_black_in_colour = gap == 0 or (gap < 0 and np.dtype(page.dtype).kind == "f")
    return count_bands(page) == 1 or not was_black_in_colour


def _took_inks_for_light(page: TiffPage) -> bool:
    if page.photometric != PHOTOMETRIC.SEPARATED:
        return False
    return page.samplesperpixel > 4 or (page.shaped[0] > 1 and page.bitspersample > 8)


def _had_wrong_transparency(page: TiffPage) -> bool:
    if alpha_band(page) is None:
        return False
    if page.dtype == np.uint8:
        return page.photometric == PHOTOMETRIC.MINISWHITE or page.samplesperpixel > 6
    return page.samplesperpixel > 4 or EXTRASAMPLE.ASSOCALPHA in page.extrasamples
