"""Bringing samples of more than 8 bits down to 8, where Pillow would clip or darken them.

A `gap` is the value that marks missing data. It is left out of every range, and shown black.
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image

Samples = NDArray[Any]
Shades = NDArray[np.uint8]

DEEP_GREY_MODES = ("I", "F", "I;16", "I;16L", "I;16B", "I;16N")

_STRIP_SAMPLES = 4_000_000
_NO_DATA = 1e30  # Maps mark their gaps with the most extreme float.
_WHITE_IS_ZERO = 0


def in_strips(
    samples: Samples, shade: Callable[[Samples], Samples], gap: float | None = None
) -> Shades:
    """`shade` maps floats to 0 for black and 1 for white. Strips keep its copies small."""
    shades = np.empty(samples.shape, np.uint8)
    for rows in _strips(samples):
        with np.errstate(all="ignore"):
            values = shade(samples[rows].astype(float))
            shades[rows] = (np.nan_to_num(values).clip(0, 1) * 255).round()
            if gap is not None:
                shades[rows][samples[rows] == gap] = 0
    return shades


def rescaled(samples: Samples, low: float, high: float, gap: float | None = None) -> Shades:
    return in_strips(samples, lambda values: (values - low) / ((high - low) or 1), gap)


def extremes(samples: Samples, gap: float | None = None) -> tuple[float, float]:
    ends = []
    for values in _measured(samples, gap):
        if values.size:
            ends += [float(values.min()), float(values.max())]
    return min(ends, default=0), max(ends, default=0)


def grey_to_8_bits(
    samples: Samples, white_is_zero: bool = False, gap: float | None = None
) -> Shades:
    """From the darkest sample to the brightest."""
    low, high = extremes(samples, gap)
    return rescaled(samples, *((high, low) if white_is_zero else (low, high)), gap)


def colour_to_8_bits(samples: Samples, gap: float | None = None) -> Shades:
    """From zero to the top of the range in use, such as 12 bits, so that hues stay true."""
    low, high = extremes(samples, gap)
    if samples.dtype.kind != "f":
        bits = max(int(high).bit_length(), 8)
        return rescaled(samples, min(low, 0), 2 ** (bits + bits % 2) - 1, gap)
    if low < 0 and _are_decibels(samples, low, gap):
        return rescaled(samples, low, high, gap)
    return rescaled(samples, 0, max(high, 1), gap)


def channels_to_8_bits(samples: Samples, gap: float | None = None) -> Shades:
    """Each by its own range, since one stain may be a hundred times as bright as the next."""
    shades = colour_to_8_bits(samples, gap)
    for channel in range(samples.shape[-1]):
        low, high = extremes(samples[..., channel], gap)
        if low < high:
            shades[..., channel] = rescaled(samples[..., channel], low, high, gap)
    return shades


def from_deep_grey(image: Image.Image) -> Image.Image:
    photometric = getattr(image, "tag_v2", {}).get(ExifTags.Base.PhotometricInterpretation)
    return Image.fromarray(grey_to_8_bits(np.asarray(image), photometric == _WHITE_IS_ZERO))


def _are_decibels(samples: Samples, low: float, gap: float | None) -> bool:
    """Whether most values are negative, apart from the lowest, which may be an undeclared gap."""
    below = above = 0
    for values in _measured(samples, gap):
        below += int(np.count_nonzero((values < 0) & (values > low)))
        above += int(np.count_nonzero(values >= 0))
    return below > 3 * above


def _measured(samples: Samples, gap: float | None) -> Iterator[Samples]:
    for rows in _strips(samples):
        values = samples[rows]
        if values.dtype.kind == "f":
            values = values[np.abs(values) < np.float32(_NO_DATA)]
        yield values if gap is None else values[values != gap]


def _strips(samples: Samples) -> Iterator[slice]:
    height = max(_STRIP_SAMPLES * len(samples) // max(samples.size, 1), 1)
    return (slice(top, top + height) for top in range(0, len(samples), height))
