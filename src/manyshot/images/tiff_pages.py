"""A TIFF's pages: what their samples mean, and how they become an 8-bit image.

Pillow misreads many TIFFs, and its libtiff writes to the terminal, so it decodes none.
"""

import io
import math
from collections.abc import Callable
from typing import Any, BinaryIO, cast

import numpy as np
from PIL import ExifTags, Image
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, TiffFile, TiffPage

from manyshot.core.errors import UnreadableImage
from manyshot.images.depth import Samples, Shades, rescaled
from manyshot.images.view import View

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


class _Stream(io.RawIOBase):
    """A file without its descriptor, lest tifffile open the other files that a header names."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = cast(io.BytesIO, file)

    def readinto(self, buffer: Any) -> int:
        return self._file.readinto(buffer)

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        return self._file.seek(offset, whence)


def read_tiff(file: BinaryIO) -> TiffFile:
    # Only its name tells that a slide has offsets of 64 bits, behind the header of a plain TIFF.
    is_long = file.seek(0, io.SEEK_END) >= 2**32
    is_ndpi = is_long and str(getattr(file, "name", "")).lower().endswith(".ndpi")
    file.seek(0)
    flags: dict[str, Any] = {"is_ndpi": True} if is_ndpi else {}
    tiff = TiffFile(cast(BinaryIO, _Stream(file)), is_mmstack=False, **flags)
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
    """What marks a GeoTIFF's gaps."""
    try:
        value = float(page.tags.valueof("GDAL_NODATA", "nan").replace(",", "."))
    except (AttributeError, ValueError):
        return None
    if (kind := page.dtype) is None or math.isnan(value):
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
    if needs_libtiff(page):
        image = _by_libtiff(page)
    else:
        image = oriented(_with_alpha(_colours(samples := read(), page, view), samples, page), page)
    image.info["icc_profile"] = page.iccprofile if _fits_its_profile(page) else None
    return image


def bands_image(
    samples: Samples, page: TiffPage, view: View, are_channels: bool = False
) -> Image.Image:
    """One band in grey, or three in colour. Channels, unlike colours, share no scale."""
    return oriented(Image.fromarray(_shades(samples, page, view, are_channels)), page)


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
    size = samples.shape[1], samples.shape[0]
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


def needs_libtiff(page: TiffPage) -> bool:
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
    image.getexif()[ExifTags.Base.Orientation] = _AFTER_LIBTIFF.get(orientation_of(page), 1)
    return image


def oriented(image: Image.Image, page: TiffPage) -> Image.Image:
    image.getexif()[ExifTags.Base.Orientation] = orientation_of(page)
    return image


def orientation_of(page: TiffPage) -> int:
    found = page.tags.valueof("Orientation") or page.parent.pages.first.tags.valueof("Orientation")
    return int(found) if isinstance(found, int) and found <= 8 else 1
