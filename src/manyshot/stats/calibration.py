"""How well confidence foretells being right. Both arrays are of shape (items,)."""

import numpy as np
from numpy.typing import NDArray

from manyshot.stats.metrics import Floats

_BINS = 10


def calibration_error(confidence: Floats, right: NDArray[np.bool_]) -> float:
    """The expected gap between confidence and accuracy, over bins of equal width."""
    bins = np.minimum(confidence * _BINS, _BINS - 1).astype(int)
    return float(np.abs(np.bincount(bins, confidence - right)).sum() / len(right))


def brier(confidence: Floats | float, right: NDArray[np.bool_]) -> float:
    """The mean squared error. The best constant confidence is `right.mean()`."""
    return float(np.mean((confidence - right.astype(float)) ** 2))
