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
_MOST_STEPS, _CLOSE_ENOUGH = 500, 1e-3
_BY_CHANCE = 0.001

FAR_FROM_EQUAL = 0.25
"""As `skew_of` measures it."""
_FEWEST_IMAGES = 30
# In standard deviations. It takes less to believe in a skew that the examples have too.
_EVIDENCE, _EVIDENCE_IF_EXPECTED = 2.5, 1.5


class Basis(StrEnum):
    """Where a mix comes from."""

    GIVEN = "given"
    ESTIMATED = "estimated"
    HELD_OUT = "estimated with the held-out images"
    EQUAL = "no sign of skew"
    ASSUMED = "assumed"
    """Nothing could be estimated."""
    DOUBTFUL = "doubtful"
    """The images look skewed, but the model is too weak to be sure."""


@dataclass(frozen=True)
class Mix:
    shares: Floats
    basis: Basis
    factors: Floats
    """What the scores are reweighted by: the shares, or nearly."""

    @classmethod
    def equal(cls, classes: int, basis: Basis) -> "Mix":
        return cls(equal_mix(classes), basis, equal_mix(classes))

    @property
    def is_equal_by_default(self) -> bool:
        return self.basis in (Basis.EQUAL, Basis.ASSUMED, Basis.DOUBTFUL)


def estimate_mix(scores: Floats, checks: HeldOutScores) -> Mix:
    """From a sample of the collection's scores. It stays equal unless the checks bear it out."""
    classes, known = checks.actual.shape[1], checks.actual.sum(axis=0)
    error, groups = (checks.said != checks.actual).any(axis=1).mean(), len({*checks.groups})
    imagined = imagined_images(len(scores), float(error), groups)
    if checks.are_held_out and _are_from_the_collection(checks, scores):
        mix = likeliest_mix(scores, known=known + imagined)
        return Mix(mix, Basis.HELD_OUT, factors_for(mix, scores, imagined - IMAGINED))
    if len(scores) < _FEWEST_IMAGES:
        return Mix.equal(classes, Basis.ASSUMED)
    mix, of_examples = likeliest_mix(scores, known=imagined), known / known.sum()
    is_expected = skew_of(of_examples) > FAR_FROM_EQUAL and of_examples.argmax() == mix.argmax()
    if evidence_for(mix, scores, checks) > (_EVIDENCE_IF_EXPECTED if is_expected else _EVIDENCE):
        return Mix(mix, Basis.ESTIMATED, factors_for(mix, scores, imagined - IMAGINED))
    # Chance alone makes a few images of many classes look skewed.
    by_chance = 0.4 * np.sqrt(classes * checks.group_size / len(scores))
    is_doubtful = skew_of(mix) > FAR_FROM_EQUAL + by_chance
    return Mix.equal(classes, Basis.DOUBTFUL if is_doubtful else Basis.EQUAL)


def equal_mix(classes: int) -> Floats:
    return np.full(classes, 1 / classes)


def skew_of(mix: Floats) -> float:
    """The share of the images that would have to change class for the mix to be equal."""
    return float(np.abs(mix - 1 / len(mix)).sum() / 2)


def reweighted(scores: Floats, factors: Floats) -> Floats:
    """Bayes' rule, for classes that are commoner by these factors than the scores assume."""
    products = scores * factors
    return np.asarray(products / products.sum(axis=-1, keepdims=True))


def likeliest_mix(
    scores: Floats, weights: Floats | None = None, known: Floats | float = IMAGINED
) -> Floats:
    """By expectation maximisation (Saerens et al., 2002), from calibrated scores for an equal mix.

    `weights` is how many images each row stands for. `known` adds images of each class.
    """
    weights = np.ones(len(scores)) if weights is None else weights
    mix = equal_mix(scores.shape[1])
    for _ in range(_MOST_STEPS):
        counts = mix * ((weights / (scores @ mix)) @ scores) + known
        mix, last = counts / counts.sum(), mix
        if np.abs(mix / last - 1).max() < _CLOSE_ENOUGH:
            break
    return mix


def imagined_images(images: float, error: float, checks: float) -> float:
    """For each class. Few checks of a weak model cannot show a class to be nearly absent."""
    return IMAGINED * (1 + 2 * error * images / checks)


def factors_for(
    mix: Floats, scores: Floats, doubt: Floats | float, weights: Floats | None = None
) -> Floats:
    """What to reweight by, so that each class's probabilities also add up to its `doubt`.

    A weak model's flat scores would otherwise give a rare class next to no image at all.
    """
    weights = np.ones(len(scores)) if weights is None else weights
    wanted, factors = weights @ reweighted(scores, mix) + doubt, mix
    wanted *= weights.sum() / wanted.sum()
    for _ in range(_MOST_STEPS):
        last, factors = factors, wanted / ((weights / (scores @ factors)) @ scores)
        factors /= factors.sum()
        if np.abs(factors / last - 1).max() < _CLOSE_ENOUGH:
            break
    return factors


def evidence_for(mix: Floats, scores: Floats, checks: HeldOutScores) -> float:
    """In standard deviations, how much more the images favour the mix than an equal mix would.

    On a hard task, small faults of calibration can carry an estimate far off. The checks show
    what an equal mix really looks like to this model.
    """
    sizes = checks.actual.sum(axis=0)
    weights = 1 / (checks.actual @ sizes) / np.count_nonzero(sizes)
    favour, of_checks = np.log(scores @ mix), np.log(checks.scores @ mix)
    within = of_checks - checks.actual @ (of_checks @ checks.actual / sizes.clip(1))
    expected = weights @ of_checks
    of_images = weights @ (of_checks - expected) ** 2 * checks.group_size / len(scores)
    variance = checks.variance_of_sum(weights * within) + of_images
    return float((favour.mean() - expected) / np.sqrt(variance + 1e-12))


def could_be_alike(one: Counts, other: Counts) -> bool:
    """Whether two tallies of labels could be samples of one collection."""
    from scipy.stats import chi2_contingency

    table = np.array([one, other])[:, one + other > 0]
    return bool(chi2_contingency(table).pvalue > _BY_CHANCE)


def _are_from_the_collection(checks: HeldOutScores, scores: Floats) -> bool:
    """A held-out set that was balanced on purpose says nothing of the mix."""
    if not len(scores):
        return False
    tallies = (np.bincount(s.argmax(axis=1), minlength=s.shape[1]) for s in (checks.scores, scores))
    if not (are_alike := could_be_alike(*tallies)):
        logger.info("The held-out images have another mix of classes than the collection.")
    return are_alike
