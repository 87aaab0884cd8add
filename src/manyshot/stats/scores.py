"""Every class's probability for one row, made to agree with that row's confidence.

A labeler's own scores rank the classes, but its confidence is calibrated apart from them.
"""

from collections.abc import Sequence

import numpy as np

from manyshot.stats.arrays import Floats, Mask
from manyshot.task import Prediction, Status

_LEAD = 1e-5  # Keeps the label ahead of the next class after rounding.
_FLATTEST, _SHARPEST, _STEPS = 1e-2, 1e3, 32


def class_scores(
    prediction: Prediction, classes: Sequence[str], multi_label: bool
) -> Floats | None:
    """(classes,), or None for a row without a confidence.

    With one label, it gets the confidence and the others share the rest. With several, the chances
    that each yes or no is right multiply to the confidence. An `unknown` row's confidence is the
    chance that no class fits, and the classes get what that leaves.
    """
    if (confidence := prediction.confidence) is None or not prediction.status.answered:
        return None
    own = np.array([(prediction.scores or {}).get(name, np.nan) for name in classes])
    if np.isnan(own).any():  # A prompted model says nothing of the classes that it did not name.
        own = np.full(len(classes), 0.25)
    if prediction.status is Status.UNKNOWN:
        return np.asarray((1 - confidence) * (own if multi_label else own / own.sum()))
    chosen = np.isin(classes, prediction.labels)
    if multi_label:
        return _tempered(own, chosen, confidence)
    scores = np.full(len(classes), confidence)
    scores[~chosen] = _shared_out(1 - confidence, own[~chosen], confidence - _LEAD)
    return scores


def _shared_out(total: float, weights: Floats, most: float) -> Floats:
    """In proportion to the weights, but none above `most`; evenly where that cannot be."""
    if total >= most * len(weights):
        return np.full(len(weights), total / max(len(weights), 1))
    capped = np.zeros(len(weights), dtype=bool)
    while True:
        left = total - most * capped.sum()
        shares: Floats = np.where(capped, most, weights * left / weights[~capped].sum())
        if not (over := shares > most).any():
            return shares
        capped |= over


def _tempered(own: Floats, chosen: Mask, confidence: float) -> Floats:
    """All the log odds times one factor, which bisection finds."""
    own = own.clip(1e-12, 1 - 1e-12)
    margins = np.abs(np.log(own / (1 - own))).clip(1e-2)
    low, high = _FLATTEST, _SHARPEST
    for _ in range(_STEPS):
        factor = (low * high) ** 0.5
        right = 1 / (1 + np.exp(-factor * margins))
        low, high = (factor, high) if right.prod() < confidence else (low, factor)
    return np.asarray(np.where(chosen, right, 1 - right))
