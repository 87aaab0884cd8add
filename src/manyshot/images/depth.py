"""Bringing samples of more than 8 bits down to 8, where Pillow would clip or darken them."""

import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageFile

Samples = NDArray[Any]

DEEP_GREY_MODES = ("I", "F", "I;16", "I;16L", "I;16B", "I;16N")

_STRIP_SAMPLES = 4_000_000
_NO_DATA = 1e30  # Maps mark their gaps with the most extreme float.
_WHITE_IS_ZERO = 0
_HIGH_BYTE_OF_15_BITS = 64
_OTHER_BYTE_ORDER = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}


@dataclass(frozen=True)
class Undecoded:
    """An image that Pillow cannot decode by itself, of which only the header has been read."""

    size: tuple[int, int]
    render: Callable[[], Image.Image]


def in_strips(samples: Samples, shade: Callable[[Samples], Samples]) -> NDArray[np.uint8]:
    """`shade` maps floats to 0 for black and 1 for white. Strips keep its copies small."""
    shades = np.empty(samples.shape, np.uint8)
    for rows in _strips(samples):
        with np.errstate(all="ignore"):
            shades[rows] = (
                np.nan_to_num(shade(samples[rows].astype(float))).clip(0, 1) * 255
            ).round()
    return shades


def rescaled(samples: Samples, low: float, high: float) -> NDArray[np.uint8]:
    return in_strips(samples, lambda values: (values - low) / ((high - low) or 1))


def extremes(samples: Samples) -> tuple[float, float]:
    ends = []
    for rows in _strips(samples):
        values = samples[rows]
        if values.dtype.kind == "f":
            values = values[np.abs(values) < np.float32(_NO_DATA)]
        if values.size:
            ends += [float(values.min()), float(values.max())]
    return min(ends, default=0), max(ends, default=0)


def grey_to_8_bits(samples: Samples, white_is_zero: bool = False) -> NDArray[np.uint8]:
    """From the darkest sample to the brightest."""
    low, high = extremes(samples)
    return rescaled(samples, high, low) if white_is_zero else rescaled(samples, low, high)


def colour_to_8_bits(samples: Samples) -> NDArray[np.uint8]:
    """From zero to the top of the range in use, such as 12 bits, so that hues stay true."""
    low, high = extremes(samples)
    if samples.dtype.kind == "f":
        return rescaled(samples, 0, max(high, 1))
    bits = max(int(high).bit_length(), 8)
    return rescaled(samples, min(low, 0), 2 ** (bits + bits % 2) - 1)


def from_deep_grey(image: Image.Image) -> Image.Image:
    photometric = getattr(image, "tag_v2", {}).get(ExifTags.Base.PhotometricInterpretation)
    return Image.fromarray(grey_to_8_bits(np.asarray(image), photometric == _WHITE_IS_ZERO))


def has_deep_colour(image: ImageFile.ImageFile) -> bool:
    """Call this before the image is loaded."""
    if image.format not in ("PNG", "TIFF") or not image.tile:
        return False
    return _raw_mode(image.tile[0].args)[:-1] in ("RGB;16", "RGBA;16", "RGBX;16")


def load_deep_colour(image: ImageFile.ImageFile, file: BinaryIO) -> Image.Image:
    """Pillow keeps each sample's high byte, which leaves 12-bit data nearly black."""
    if np.asarray(image.getextrema())[:3].max() >= _HIGH_BYTE_OF_15_BITS:
        return image
    # Decoding again in the other byte order gives the low bytes.
    again = Image.open(file)
    again.tile = [tile._replace(args=_byte_swapped(tile.args)) for tile in again.tile]
    samples = np.asarray(image)[..., :3].astype(np.uint16)
    samples <<= 8
    samples |= np.asarray(again)[..., :3]
    brightened = Image.fromarray(colour_to_8_bits(samples))
    if image.mode == "RGBA":
        brightened.putalpha(image.getchannel("A"))
    brightened.info = image.info
    return brightened


def _byte_swapped(arguments: Any) -> Any:
    mode = _raw_mode(arguments)
    swapped = mode[:-1] + _OTHER_BYTE_ORDER[mode[-1]]
    return swapped if isinstance(arguments, str) else (swapped, *arguments[1:])


def _raw_mode(arguments: Any) -> str:
    return str(arguments if isinstance(arguments, str) else arguments[0])


def _strips(samples: Samples) -> Iterator[slice]:
    height = max(_STRIP_SAMPLES * len(samples) // max(samples.size, 1), 1)
    return (slice(top, top + height) for top in range(0, len(samples), height))
