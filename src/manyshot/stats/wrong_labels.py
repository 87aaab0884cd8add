"""Telling which held-out images were probably given a wrong label."""

import numpy as np
from scipy.special import log_expit, log_softmax, logit, softmax

from manyshot.stats.arrays import Floats, Indices, Mask
from manyshot.stats.near_copies import group_sizes, rarest_labels

_WRONG_SHARES = np.array([0, 0.02, 0.04, 0.07, 0.1, 0.15, 0.2, 0.3])
_NONE_WRONG = 0.97
"""The chance of that before the evidence. It is high, since a hard image is worth keeping."""
_POWERS = np.geomspace(0.5, 4, 12)
"""Of the scores, which wrong labels have made too flat."""


def likely_wrong(scores: Floats, labels: Mask, groups: Indices, multi_label: bool) -> Mask:
    """(images,), supposing that some share of the labels were given at random.

    Each class is judged by the share that the other classes show. Slips of the hand turn up in all
    of them, while a class that is hard to see has mistakes of its own, which must go on counting.
    """
    scores = scores.clip(1e-12, 1 - 1e-12)
    weights = 1 / group_sizes(groups)
    frequency = (weights @ labels + 0.5) / (weights.sum() + 1)
    if multi_label:
        leaning = np.where(labels, 1, -1) * logit(scores)
        if_right = [log_expit(power * leaning).sum(axis=1) for power in _POWERS]
        if_wrong = np.where(labels, frequency, 1 - frequency).prod(axis=1)
    else:
        logs = (power * np.log(scores) + np.log(frequency) for power in _POWERS)
        if_right = [log_softmax(one, axis=1)[labels] for one in logs]
        if_wrong = np.full(len(labels), 1 / labels.shape[1])
    # From here, arrays are (powers, shares, images).
    wrong = _WRONG_SHARES[:, None] * if_wrong
    either = wrong + (1 - _WRONG_SHARES[:, None]) * np.exp(if_right)[:, None] + 1e-300
    fits, strata = weights * np.log(either), rarest_labels(labels)
    of_others = fits.sum(axis=-1, keepdims=True) - fits @ (strata[:, None] == np.unique(strata))
    prior = np.where(_WRONG_SHARES, (1 - _NONE_WRONG) / (len(_WRONG_SHARES) - 1), _NONE_WRONG)
    belief = softmax(of_others + np.log(prior)[:, None], axis=(0, 1))
    chances = belief[..., np.unique(strata, return_inverse=True)[1]] * wrong / either
    return np.asarray(chances.sum(axis=(0, 1)) > 0.5)
