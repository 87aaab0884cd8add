"""How well confidence foretells being right. Both arrays are of shape (items,)."""

import numpy as np

from manyshot.stats.arrays import Floats, Mask

_BINS = 10


def calibration_error(confidence: Floats, right: Mask) -> float:
    """The expected gap between confidence and accuracy, over bins of equal width."""
    bins = np.minimum(confidence * _BINS, _BINS - 1).astype(int)
    return float(np.abs(np.bincount(bins, confidence - right)).sum() / len(right))


def brier(confidence: Floats | float, right: Mask) -> float:
    """The mean squared error. The best constant confidence is `right.mean()`."""
    return float(np.mean((confidence - right.astype(float)) ** 2))
