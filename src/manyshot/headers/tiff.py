"""Where in a TIFF the picture is: its pages, channels and slices, and what its samples mean."""

import io
import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate
from operator import mul
from typing import Any, BinaryIO, cast

import numpy as np
from tifffile import EXTRASAMPLE, PHOTOMETRIC, TiffFile, TiffPage, TiffPageSeries

from manyshot.errors import UnreadableImage

GREY = (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE)
SENSOR = (PHOTOMETRIC.CFA, PHOTOMETRIC.LINEAR_RAW)

_ALPHA = (EXTRASAMPLE.ASSOCALPHA, EXTRASAMPLE.UNASSALPHA)
_PAGES_OF_A_RAW_FILE = 8
_MOST_BANDS_AS_COLUMNS = 24


class _Stream(io.RawIOBase):
    """A file without its descriptor, lest tifffile open the other files that a header names."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = cast(io.BytesIO, file)

    def readinto(self, buffer: Any) -> int:
        return self._file.readinto(buffer)

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        return self._file.seek(offset, whence)


def read_tiff(file: BinaryIO) -> TiffFile:
    file.seek(0)
    tiff = TiffFile(cast(BinaryIO, _Stream(file)), is_mmstack=False)
    if not tiff.pages:
        raise UnreadableImage("a damaged TIFF file")
    return tiff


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


def alpha_band(page: TiffPage) -> int | None:
    """Counted from 0."""
    colours = 1 if page.photometric in (*GREY, PHOTOMETRIC.PALETTE) else 3
    if page.photometric == PHOTOMETRIC.SEPARATED or page.samplesperpixel <= colours:
        return None
    if not page.extrasamples:  # Old writers leave the tag out.
        return 3 if page.photometric == PHOTOMETRIC.RGB and page.samplesperpixel == 4 else None
    if page.extrasamples[0] in _ALPHA and (colours == 3 or page.samplesperpixel == 2):
        return colours
    return 3 if page.samplesperpixel == 4 and page.extrasamples[-1] in _ALPHA else None


def count_bands(page: TiffPage) -> int:
    """Without transparency. Inks and other models of colour count as red, green and blue."""
    if page.photometric not in (*GREY, PHOTOMETRIC.RGB):
        return 3
    return page.samplesperpixel - (alpha_band(page) is not None)


def no_data_value(page: TiffPage) -> float | None:
    """What marks a GeoTIFF's gaps. It means nothing for 8 bits, which are shown as they are."""
    try:
        value = float(page.tags.valueof("GDAL_NODATA", "nan").replace(",", "."))
    except (AttributeError, ValueError):
        return None
    if (kind := page.dtype) is None or kind == np.uint8 or math.isnan(value):
        return None
    can_occur = kind.kind not in "iu" or np.iinfo(kind).min <= value <= np.iinfo(kind).max
    return value if can_occur else None


def is_camera_raw(tiff: TiffFile) -> bool:
    """Or any other TIFF that begins with a thumbnail."""
    first = tiff.pages.first
    tiff.filehandle.seek(8)
    if first.is_dng or tiff.filehandle.read(3) == b"CR\x02" or "ImageWidth" not in first.tags:
        return True
    if first.photometric in SENSOR:
        return True
    if not (first.is_reduced or (first.subifds and "Make" in first.tags)):
        return False
    return any(page.imagewidth > first.imagewidth for page in early_pages(tiff))


def early_pages(tiff: TiffFile) -> Iterator[TiffPage]:
    """The first few pages, and those that hang below them."""
    for page in tiff.pages[:_PAGES_OF_A_RAW_FILE]:
        yield (page := page.aspage())
        yield from (below.aspage() for below in page.pages or ())
