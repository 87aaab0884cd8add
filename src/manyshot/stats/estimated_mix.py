"""Settling on the mix of classes that a collection's confidences are worked out for."""

import logging
from dataclasses import dataclass
from enum import StrEnum

import numpy as np

from manyshot.stats.arrays import Floats
from manyshot.stats.checks import CheckScores
from manyshot.stats.mix import (
    IMAGINED,
    could_be_alike,
    equal_mix,
    evidence_for,
    factors_for,
    imagined_images,
    likeliest_mix,
    skew_of,
)

logger = logging.getLogger(__name__)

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


def estimate_mix(scores: Floats, checks: CheckScores) -> Mix:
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


def _are_from_the_collection(checks: CheckScores, scores: Floats) -> bool:
    """A held-out set that was balanced on purpose says nothing of the mix."""
    if not len(scores):
        return False
    tallies = (np.bincount(s.argmax(axis=1), minlength=s.shape[1]) for s in (checks.scores, scores))
    if not (are_alike := could_be_alike(*tallies)):
        logger.info("The held-out images have another mix of classes than the collection.")
    return are_alike
