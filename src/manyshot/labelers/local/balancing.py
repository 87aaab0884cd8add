"""Undoing a scorer's liking for some classes, by a bonus for each class."""

import numpy as np
from scipy.special import softmax

from manyshot.labelers.local.views import Array, Mask

NAME_PULL = 0.9
"""Less than 1, since a few examples may suit a name unusually well or badly."""
_STEPS = 30


def evening_factors(scores: Array, weights: Array, pull: float) -> Array:
    """(classes,): what to multiply scores by, to share some weighted images out more equally.

    A `pull` of 1 gives every class the same total, and 0 changes nothing. This is Sinkhorn's
    scaling, with a soft limit on the totals.
    """
    factors, due = np.ones(scores.shape[1]), weights.sum() / scores.shape[1]
    for _ in range(_STEPS):
        factors = (due / ((weights / (scores @ factors)) @ scores + 1e-12)) ** pull
    return factors


def name_offsets(margins: Array, labels: Mask) -> Array:
    """(classes,): what each name needs, to be given about its share of the examples.

    One name may fit all the images well, and another none, though each fits its own class best.
    A class without an example could only lose by this, so then nothing is added.
    """
    if not labels.any(axis=0).all():
        return np.zeros(labels.shape[1])
    weights = 1 / (labels @ labels.sum(axis=0))
    offsets = np.log(evening_factors(softmax(margins, axis=1), weights, NAME_PULL))
    return np.asarray(offsets - offsets.mean())
