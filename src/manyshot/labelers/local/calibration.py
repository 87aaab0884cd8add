"""Scoring examples as if they were new, and learning from that how far to trust each signal."""

from collections.abc import Sequence

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax

from manyshot.labelers.local.arrays import Array, EncodedExamples, Indices, Mask
from manyshot.labelers.local.prototypes import Prototypes
from manyshot.stats.folds import stratified_folds

FOLDS = 5
CHECKS_TO_CALIBRATE = 30
# The weights that hold until examples say otherwise.
COSINE_WEIGHT = 7.0
NAME_WEIGHT = 0.6


def deal_folds(examples: EncodedExamples) -> Indices:
    """Each example's fold: groups stay whole, and each class is spread evenly."""
    counts = examples.labels.sum(axis=0)
    rarest_label = np.where(examples.labels, counts, np.inf).argmin(axis=1)
    _, first_member, group = np.unique(examples.groups, return_index=True, return_inverse=True)
    strata = rarest_label[first_member]  # A group counts once, as it does among the checks.
    order, folds = np.argsort(strata, kind="stable"), np.empty_like(strata)
    units = ([[stratum]] for stratum in strata[order].tolist())
    folds[order] = stratified_folds(units, int(np.clip(counts.max(), 2, FOLDS)))
    return np.asarray(folds[group])


def held_out_cosines(examples: EncodedExamples, *, multi_label: bool) -> tuple[Array, Mask]:
    """Cosines from prototypes that never saw the example's fold, and which of them count.

    Both are (examples, classes). One counts if the example's label is human, and the other folds
    had an example of the class.
    """
    cosines = np.zeros(examples.labels.shape)
    valid = np.zeros_like(examples.labels)
    folds = deal_folds(examples)
    for fold in np.unique(folds[examples.human]):
        held = folds == fold
        if held.all():
            break
        labels = examples.labels[~held]
        prototypes = Prototypes.fit(examples.features[~held], labels, multi_label=multi_label)
        cosines[held] = prototypes.cosines(examples.features[held])
        valid[held] = labels.any(axis=0)
    return cosines, valid & examples.human[:, None]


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
