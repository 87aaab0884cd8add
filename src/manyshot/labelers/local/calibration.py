"""Learning from held-out examples how far to trust each signal."""

from collections.abc import Sequence

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax

from manyshot.labelers.local.arrays import Array, Mask

CHECKS_TO_CALIBRATE = 30
# The weights that hold until examples say otherwise.
COSINE_WEIGHT = 7.0
NAME_WEIGHT = 0.6


def doubt(checks: int) -> float:
    """The error rate that this many checks cannot rule out, even if all were right."""
    return 1 / (checks + 10)


def fit_weights(
    signals: Array,
    truth: Mask,
    *,
    prior: Sequence[float] | Array,
    spread: Sequence[float] | Array,
    least: Sequence[float],
    importance: Array | float = 1.0,
) -> Array:
    """The likeliest weights for `softmax(signals @ weights)`, under independent normal priors.

    `signals` is (rows, choices, weights), `truth` is (rows, choices) and `importance` is
    (rows, 1). With no rows, the result is the prior.
    """
    centre, scale = np.array(prior, dtype=float), np.array(spread, dtype=float)
    rows, choices = truth.shape
    if rows == 0:
        return centre
    # Softened targets keep the weights finite when every row is right.
    targets = truth * (1 - doubt(rows)) + doubt(rows) / choices

    def loss_and_slope(steps: Array) -> tuple[float, Array]:
        log_probabilities = log_softmax(signals @ (centre + scale * steps), axis=1)
        errors = importance * (np.exp(log_probabilities) - targets)
        loss = steps @ steps / 2 - (importance * targets * log_probabilities).sum()
        return loss, steps + scale * np.tensordot(errors, signals, axes=2)

    bounds = [(bound, np.inf) for bound in (np.array(least) - centre) / scale]
    best = minimize(loss_and_slope, np.zeros_like(centre), jac=True, bounds=bounds)
    weights: Array = centre + scale * best.x
    return weights


def fit_curve(
    signals: Array,
    yes: Mask,
    *,
    prior: Sequence[float] | Array,
    spread: Sequence[float] | Array,
    least: Sequence[float],
    importance: Array | float = 1.0,
) -> Array:
    """Logistic regression, as a softmax between yes and a no that scores 0."""
    return fit_weights(
        np.stack([signals, np.zeros_like(signals)], axis=1),
        np.stack([yes, ~yes], axis=1),
        prior=prior,
        spread=spread,
        least=least,
        importance=importance,
    )
