"""TIFF files: which bands, slice, page and level they show, and how that becomes 8 bits.

Pillow misreads many TIFFs, and its libtiff writes to the terminal, so it decodes none.
"""

import io
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import accumulate
from operator import mul
from typing import Any, BinaryIO, cast

import numpy as np
from PIL import ExifTags, Image
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, TiffFile, TiffPage, TiffPageSeries

from manyshot.core.errors import UnreadableImage
from manyshot.images.depth import Samples, Shades, rescaled
from manyshot.images.raw import is_camera_raw, open_raw
from manyshot.images.view import MOST_PIXELS, TOO_LARGE, Bands, Say, Undecoded, View

_MOST_BYTES = 8 * MOST_PIXELS  # Those of 16-bit RGBA, however many bands there are.
_MOST_BANDS_AS_COLUMNS = 24

GREY = (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE)

_ALPHA = (EXTRASAMPLE.ASSOCALPHA, EXTRASAMPLE.UNASSALPHA)
_KNOWN_COLOURS = (*GREY, PHOTOMETRIC.RGB, PHOTOMETRIC.PALETTE, PHOTOMETRIC.SEPARATED)
_LEFT_TO_LIBTIFF = (
    COMPRESSION.CCITTRLE,
    COMPRESSION.CCITTFAX3,
    COMPRESSION.CCITTFAX4,
    COMPRESSION.CCIRLEW,
    COMPRESSION.OJPEG,
    COMPRESSION.THUNDERSCAN,
)
# libtiff flips an image as its orientation says, but never swaps the axes. This does what is left.
_AFTER_LIBTIFF = {5: 5, 6: 7, 7: 5, 8: 7}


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


def open_tiff(file: BinaryIO, view: View) -> Image.Image | Undecoded:
    tiff = read_tiff(file)
    if is_camera_raw(tiff):
        return open_raw(file, tiff, view)
    stack = _small_enough(_stack_in(tiff), view.say)
    page = tiff.pages.first if stack.series is None else stack.series.keyframe
    if stack.series is not None and stack.has_rows_as_pages:
        return _open_array(stack.series, view)
    _check_bytes(page.nbytes)
    undecoded = partial(
        Undecoded, (page.imagewidth, page.imagelength), is_deep=has_deep_samples(page)
    )
    if view.bands and page.samplesperpixel == len(stack.channels) == 1 and stack.length > 1:
        # Bands are often saved as pages, with nothing to say so.
        pages = [band - 1 for band in view.bands_to_show(stack.length, "pages")]
        return undecoded(partial(_pages_image, stack, page, pages, view, False), True)
    _say_what_is_left_out(stack, view.say)
    if len(stack.channels) > 1:
        bands = view.bands_to_show(len(stack.channels), "channels")
        pages = [stack.channels[band - 1] for band in bands]
        return undecoded(partial(_pages_image, stack, page, pages, view, True), True)
    read = partial(_samples, stack, page, stack.channels[0])
    if bands_of_page := _bands_of(page, view):
        columns, are_channels = [band - 1 for band in bands_of_page], count_bands(page) == 2
        return undecoded(lambda: bands_image(read()[..., columns], page, view, are_channels), True)
    return undecoded(partial(page_image, page, read, view))


def read_tiff(file: BinaryIO) -> TiffFile:
    file.seek(0)
    tiff = TiffFile(cast(BinaryIO, _Stream(file)), is_mmstack=False)
    if not tiff.pages:
        raise UnreadableImage("a damaged TIFF file")
    return tiff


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


def has_deep_samples(page: TiffPage) -> bool:
    return page.dtype not in (np.uint8, np.bool_)


def samples_of(page: TiffPage, stored: Samples | None = None) -> Samples:
    """As (rows, columns, bands). `stored` are those of another page with the same layout."""
    stored = page.asarray(maxworkers=1) if stored is None else stored
    planes = stored.reshape(page.shaped)[:, 0]
    return np.moveaxis(planes[..., 0], 0, -1) if len(planes) > 1 else planes[0]


def page_image(page: TiffPage, read: Callable[[], Samples], view: View) -> Image.Image:
    """An ordinary picture, with its transparency and colour profile."""
    if _needs_libtiff(page):
        image = _by_libtiff(page)
    else:
        image = _oriented(_with_alpha(_colours(samples := read(), page, view), samples, page), page)
    image.info["icc_profile"] = page.iccprofile if _fits_its_profile(page) else None
    return image


def bands_image(
    samples: Samples, page: TiffPage, view: View, are_channels: bool = False
) -> Image.Image:
    """One band in grey, or three in colour. Channels, unlike colours, share no scale."""
    return _oriented(Image.fromarray(_shades(samples, page, view, are_channels)), page)


def _open_array(series: TiffPageSeries, view: View) -> Undecoded:
    _check_bytes(series.nbytes)
    (height, width, count), page = series.shape, series.keyframe
    shown = [band - 1 for band in view.bands_to_show(count, "bands")]

    def render() -> Image.Image:
        return bands_image(series.asarray(maxworkers=1)[..., shown], page, view, count == 2)

    return Undecoded((width, height), render, True, has_deep_samples(page))


def _stack_in(tiff: TiffFile) -> Stack:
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


def _check_bytes(count: int) -> None:
    if count > _MOST_BYTES:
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


def _pages_image(
    stack: Stack, page: TiffPage, numbers: Sequence[int], view: View, are_channels: bool
) -> Image.Image:
    samples = np.concatenate([_samples(stack, page, number) for number in numbers], axis=-1)
    return bands_image(samples, page, view, are_channels)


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


class _Stream(io.RawIOBase):
    """A file without its descriptor, lest tifffile open the other files that a header names."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = cast(io.BytesIO, file)

    def readinto(self, buffer: Any) -> int:
        return self._file.readinto(buffer)

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        return self._file.seek(offset, whence)


def _shades(samples: Samples, page: TiffPage, view: View, are_channels: bool = False) -> Shades:
    gap, is_grey = no_data_value(page), samples.shape[-1] == 1
    white_is_zero = is_grey and page.photometric == PHOTOMETRIC.MINISWHITE
    if is_grey:
        samples = samples[..., 0]
    if samples.dtype in (np.uint8, np.bool_):
        shades = samples.astype(np.uint8, copy=False)
        if isinstance(bits := page.bitspersample, int) and bits < 8:
            shades = shades * np.uint8(255 // (2**bits - 1))
        return ~shades if white_is_zero else shades
    if is_grey:
        # Writers of measurements may leave the tag out, which tifffile then takes for white.
        return view.grey(samples, gap, white_is_zero and "PhotometricInterpretation" in page.tags)
    return (view.channels if are_channels else view.colour)(samples, gap)


def _colours(samples: Samples, page: TiffPage, view: View) -> Image.Image:
    size = page.imagewidth, page.imagelength
    if page.photometric == PHOTOMETRIC.PALETTE and page.colormap is not None:
        palette = (page.colormap.T >> 8).astype(np.uint8)
        indices = samples[..., 0]
        return Image.fromarray(
            palette[indices.view(np.uint8) if indices.dtype == bool else indices]
        )
    if page.photometric == PHOTOMETRIC.SEPARATED:
        return Image.frombytes("CMYK", size, _over_full_range(samples[..., :4]).tobytes())
    if page.photometric == PHOTOMETRIC.CIELAB:
        return Image.frombytes("LAB", size, samples[..., :3].tobytes())
    return Image.fromarray(_shades(samples[..., : min(count_bands(page), 3)], page, view))


def _with_alpha(image: Image.Image, samples: Samples, page: TiffPage) -> Image.Image:
    if (band := alpha_band(page)) is None or image.mode not in ("L", "RGB"):
        return image
    alpha = Image.fromarray(_over_full_range(samples[..., band]))
    layers = [*image.convert("RGB").split(), alpha]
    is_multiplied = EXTRASAMPLE.ASSOCALPHA in page.extrasamples
    return Image.merge("RGBa" if is_multiplied else "RGBA", layers).convert("RGBA")


def _over_full_range(samples: Samples) -> Shades:
    if samples.dtype == np.uint8:
        return samples
    return rescaled(samples, 0, np.iinfo(samples.dtype).max if samples.dtype.kind in "iu" else 1)


def _fits_its_profile(page: TiffPage) -> bool:
    """Deep grey is stretched, and is then no longer what the profile describes."""
    return count_bands(page) > 1 or page.dtype == np.uint8


def _needs_libtiff(page: TiffPage) -> bool:
    if page.compression in _LEFT_TO_LIBTIFF:
        return True
    if page.photometric == PHOTOMETRIC.YCBCR:  # A JPEG's decoder gives red, green and blue.
        is_jpeg = page.compression in (COMPRESSION.JPEG, COMPRESSION.JPEG_LOSSY)
        return page.samplesperpixel > 1 and not (is_jpeg and page.shaped[0] == 1)
    if page.photometric == PHOTOMETRIC.CIELAB:
        return page.bitspersample != 8
    return page.photometric not in _KNOWN_COLOURS


def _by_libtiff(page: TiffPage) -> Image.Image:
    """Faxes, and other old kinds. The libtiff in imagecodecs raises its errors."""
    from imagecodecs import tiff_decode

    page.parent.filehandle.seek(0)
    rgba = tiff_decode(page.parent.filehandle.read(), index=page.index, asrgb=True)
    image = Image.fromarray(rgba).convert("RGB")
    image.getexif()[ExifTags.Base.Orientation] = _AFTER_LIBTIFF.get(_orientation(page), 1)
    return image


def _oriented(image: Image.Image, page: TiffPage) -> Image.Image:
    image.getexif()[ExifTags.Base.Orientation] = _orientation(page)
    return image


def _orientation(page: TiffPage) -> int:
    found = page.tags.valueof("Orientation") or page.parent.pages.first.tags.valueof("Orientation")
    return int(found) if isinstance(found, int) else 1
