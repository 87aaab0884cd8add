"""Bringing samples of more than 8 bits down to 8, where Pillow would clip or darken them.

A `gap` is the value that marks missing data. It is left out of every range, and shown black.
"""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

Samples = NDArray[Any]
Shades = NDArray[np.uint8]
Range = tuple[float, float]
"""The values that are shown as black and as white."""

DEEP_GREY_MODES = ("I", "F", "I;16", "I;16L", "I;16B", "I;16N")

_STRIP_SAMPLES = 2**17
"""Each reading thread holds several copies of a strip, in floats of 8 bytes."""
_SAMPLES_TO_RANK = 4_000_000
_STRAY_SHARE = 1e-4
_FEW_SAMPLES = 100
_NO_DATA = np.float32(1e30)  # Maps mark their gaps with the most extreme float.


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


def extremes(samples: Samples, gap: float | None = None) -> Range:
    ends = []
    for values in _measured(samples, gap):
        if values.size:
            ends += [float(values.min()), float(values.max())]
    return min(ends, default=0), max(ends, default=0)


def usual_extremes(samples: Samples, gap: float | None = None) -> Range:
    """Without the few furthest samples, such as dead pixels, or those at a type's very ends."""
    step = math.ceil(math.sqrt(samples.size / _SAMPLES_TO_RANK))
    values = np.concatenate([some.ravel() for some in _measured(samples[::step, ::step], gap)])
    if samples.dtype.kind in "iu":
        ends = np.iinfo(samples.dtype)
        inner = values[(values > ends.min) & (values < ends.max)]
        values = inner if inner.size else values
    if not values.size:
        return extremes(samples, gap)
    stray = math.ceil(values.size * _STRAY_SHARE) if values.size > _FEW_SAMPLES else 0
    values = np.partition(values, [stray, -1 - stray])
    return float(values[stray]), float(values[-1 - stray])


def colour_range(samples: Samples, ends: Range, gap: float | None = None) -> Range:
    """From zero to the top of the depth in use, such as 12 bits, so that hues stay true."""
    low, high = ends
    if samples.dtype.kind != "f":
        bits = max(int(high).bit_length(), 8)
        return min(low, 0), 2 ** (bits + bits % 2) - 1
    return ends if low < 0 and _are_decibels(samples, low, gap) else (0, max(high, 1))


def is_missing(samples: Samples, gap: float | None) -> NDArray[np.bool_]:
    missing = np.zeros(samples.shape, bool) if gap is None else samples == gap
    return missing | ~(np.abs(samples) < _NO_DATA) if samples.dtype.kind == "f" else missing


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
            values = values[np.abs(values) < _NO_DATA]
        yield values if gap is None else values[values != gap]


def _strips(samples: Samples) -> Iterator[slice]:
    height = max(_STRIP_SAMPLES * len(samples) // max(samples.size, 1), 1)
    return (slice(top, top + height) for top in range(0, len(samples), height))
