"""How well confidences match accuracy."""

import numpy as np

_BINS = 10


def calibration_error(confidence, right):
    """The expected gap between confidence and accuracy, over bins of equal width."""
    bins = np.minimum(confidence * _BINS, _BINS - 1).astype(int)
    return float(np.abs(np.bincount(bins, confidence - right)).sum() / len(right))


def brier(confidence, right):
    """The mean squared error. The best constant confidence is `right.mean()`."""
    return float(np.mean((confidence - right.astype(float)) ** 2))
