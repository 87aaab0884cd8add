"""A collection's mix of classes, and probabilities that are true under it.

Scores are (images, classes), and each row adds up to 1.
"""

import logging
from dataclasses import dataclass
from enum import StrEnum

import numpy as np

from manyshot.stats.arrays import Counts, Floats
from manyshot.stats.scores import HeldOutScores

logger = logging.getLogger(__name__)

IMAGINED = 0.5
"""Images of each class that an estimate starts from, so that none is ever ruled out."""
_CHECKS_FOR_A_CLASS = 10
"""Fewer raise the doubt no further, or with many classes it would outweigh the images."""
_MOST_STEPS, _CLOSE_ENOUGH = 500, 1e-3
_BY_CHANCE, _MOST_BY_CHANCE = 0.001, 10

_IMAGINED_IF_CHANCE = 30
"""More of them, where the collection differs from the checks by no more than chance would."""


class Basis(StrEnum):
    """Where a mix comes from."""

    GIVEN = "given"
    ESTIMATED = "estimated"
    HELD_OUT = "estimated with the held-out images"
    ASSUMED = "assumed"
    """Nothing could be estimated."""


@dataclass(frozen=True)
class Mix:
    shares: Floats
    basis: Basis
    factors: Floats
    """What the scores are reweighted by: the shares, or nearly."""

    @classmethod
    def assumed(cls, classes: int) -> "Mix":
        return cls(equal_mix(classes), Basis.ASSUMED, equal_mix(classes))


def estimate_mix(scores: Floats, checks: HeldOutScores) -> Mix:
    """From a sample of the collection's scores. It leans on the checks' own mix."""
    classes = checks.actual.shape[1]
    if not len(scores):
        return Mix.assumed(classes)
    error, groups = (checks.said != checks.actual).any(axis=1).mean(), len({*checks.groups})
    # Few checks of a weak model cannot show a class to be nearly absent.
    doubt = float(error * len(scores) / max(groups, _CHECKS_FOR_A_CLASS * classes))
    sizes = checks.actual.sum(axis=0)
    if checks.are_held_out and _are_from_the_collection(checks, scores):
        basis, known = Basis.HELD_OUT, sizes
    else:
        basis, shares = Basis.ESTIMATED, (sizes + IMAGINED) / (sizes + IMAGINED).sum()
        most = len(scores) + _IMAGINED_IF_CHANCE * classes
        known = most * _by_chance(scores, checks) ** 2 * shares
    mix = likeliest_mix(scores, known=known + IMAGINED + doubt)
    return Mix(mix, basis, _factors_for(mix, scores, doubt))


def equal_mix(classes: int) -> Floats:
    return np.full(classes, 1 / classes)


def reweighted(scores: Floats, factors: Floats) -> Floats:
    """Bayes' rule, for classes that are commoner by these factors than the scores assume."""
    products = scores * factors
    return np.asarray(products / products.sum(axis=-1, keepdims=True))


def likeliest_mix(scores: Floats, known: Floats | float = IMAGINED) -> Floats:
    """By expectation maximisation (Saerens et al., 2002), from calibrated scores for an equal mix.

    `known` adds images of each class.
    """
    mix = equal_mix(scores.shape[1])
    for _ in range(_MOST_STEPS):
        counts = mix * ((1 / (scores @ mix)) @ scores) + known
        mix, last = counts / counts.sum(), mix
        if np.abs(mix / last - 1).max() < _CLOSE_ENOUGH:
            break
    return mix


def _factors_for(mix: Floats, scores: Floats, doubt: float) -> Floats:
    """What to reweight by, so that each class's probabilities also add up to its `doubt`.

    A weak model's flat scores would otherwise give a rare class next to no image at all.
    """
    wanted, factors = reweighted(scores, mix).sum(axis=0) + doubt, mix
    wanted *= len(scores) / wanted.sum()
    for _ in range(_MOST_STEPS):
        last, factors = factors, wanted / ((1 / (scores @ factors)) @ scores)
        factors /= factors.sum()
        if np.abs(factors / last - 1).max() < _CLOSE_ENOUGH:
            break
    return factors


def _by_chance(scores: Floats, checks: HeldOutScores) -> float:
    """How much chance explains of the squared distance between their mean scores.

    On a hard task, small faults of calibration can carry an estimate far off. The checks show
    what their own mix really looks like to this model.
    """
    means = checks.actual.T @ checks.scores / checks.actual.sum(axis=0).clip(1)[:, None]
    within = (checks.scores - checks.actual @ means) / len(checks.scores)
    of_checks = sum(map(checks.variance_of_sum, within.T))
    of_images = checks.scores.var(axis=0).sum() * checks.group_size / len(scores)
    distance = np.square(scores.mean(axis=0) - checks.scores.mean(axis=0)).sum()
    return float(min((of_checks + of_images) / (distance + 1e-12), _MOST_BY_CHANCE))


def could_be_alike(one: Counts, other: Counts) -> bool:
    """Whether two tallies of labels could be samples of one collection."""
    from scipy.stats import chi2_contingency

    table = np.array([one, other])[:, one + other > 0]
    return bool(chi2_contingency(table).pvalue > _BY_CHANCE)


def _are_from_the_collection(checks: HeldOutScores, scores: Floats) -> bool:
    """A held-out set that was balanced on purpose says nothing of the mix."""
    tallies = (np.bincount(s.argmax(axis=1), minlength=s.shape[1]) for s in (checks.scores, scores))
    if not (are_alike := could_be_alike(*tallies)):
        logger.info("The held-out images have another mix of classes than the collection.")
    return are_alike
