"""Learning from unlabelled images: the surest join the examples, a few more in each round."""

import heapq
import os
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from manyshot.core.item_spool import names_and_parts
from manyshot.core.items import Item, fingerprint
from manyshot.labelers.local.balancing import evening_factors
from manyshot.labelers.local.evidence import Prototypes, fit_prototypes
from manyshot.labelers.local.heads import SingleLabelHead
from manyshot.labelers.local.views import (
    Array,
    EncodedExamples,
    Features,
    Indices,
    Mask,
    Signals,
    View,
)
from manyshot.stats.mix import reweighted

SAMPLE_SIZE = 1000
ROUNDS = 3
LAST_SHARE = 0.7
"""Of the images that are given a class, the most that join its examples.

Those that join look surer afterwards, so more would make the confidences too high.
"""
PULL = 0.5
"""How far the guesses are drawn towards an equal mix, so that no class swallows its neighbour."""
MOST_SKEW = 0.25
"""The share of the sample that would have to change class for the mix to be equal."""
LEAST_SURENESS = 0.45
"""Of the way from a blind guess to certainty, for the mean probability of the labels."""
_FEWEST_FOR_A_CLASS = 10
_FEWEST_FOR_AN_EXAMPLE = 3


def is_worth_sampling(examples: EncodedExamples, images: int) -> bool:
    """The sample must outnumber the examples, and be large enough to show its mix of classes."""
    counts, size = examples.labels.sum(axis=0), min(images, SAMPLE_SIZE)
    least = max(_FEWEST_FOR_A_CLASS * len(counts), _FEWEST_FOR_AN_EXAMPLE * int(counts.sum()))
    return len(counts) > 1 and counts.min() > 0 and size >= least


def sample_of(items: Sequence[Item], count: int, seed: int) -> list[Item]:
    """By the ends of their paths, so that adding images or moving their folder changes little.

    They stay in their order, in which a file's regions are the cheapest to decode.
    """

    ranks = (
        fingerprint(seed, name.rsplit(os.sep, 3)[-3:], *filter(None, [str(part)]))
        for name, part in names_and_parts(items)
    )
    chosen = heapq.nsmallest(count, zip(ranks, range(len(items)), strict=True))
    return [items[position] for position in sorted(position for _, position in chosen)]


def is_safe(probabilities: Array) -> bool:
    """Where a class is rare or absent, or the task is hard, wrong labels would feed themselves."""
    images, classes = probabilities.shape
    shares = np.bincount(probabilities.argmax(axis=1), minlength=classes) / images
    is_even = abs(shares - 1 / classes).sum() / 2 <= MOST_SKEW
    sureness = (classes * probabilities.max(axis=1).mean() - 1) / (classes - 1)
    return bool(is_even and sureness >= LEAST_SURENESS)


@dataclass(frozen=True)
class SelfTraining:
    """A `Learner` that fits prototypes to the examples and to the sample."""

    head: SingleLabelHead
    sample: Features
    """Projected."""
    margins: Array

    def __call__(self, features: Features, labels: Mask) -> dict[View, Prototypes]:
        prototypes = fit_prototypes(features, labels)
        for done in range(1, ROUNDS + 1):
            cosines = {view: one.cosines(self.sample[view]) for view, one in prototypes.items()}
            probabilities = self.head.probabilities(Signals(cosines, self.margins))
            factors = evening_factors(probabilities, np.ones(len(probabilities)), PULL)
            probabilities = reweighted(probabilities.astype(float), factors.astype(float))
            rows = _surest(probabilities, LAST_SHARE * done / ROUNDS)
            guesses = probabilities[rows].argmax(axis=1)[:, None] == np.arange(labels.shape[1])
            joined = {v: np.vstack([shown, self.sample[v][rows]]) for v, shown in features.items()}
            prototypes = fit_prototypes(joined, np.vstack([labels, guesses]))
        return prototypes


def _surest(probabilities: Array, share: float) -> Indices:
    guesses, best = probabilities.argmax(axis=1), probabilities.max(axis=1)
    order = np.argsort(-best, kind="stable")
    by_class = (order[guesses[order] == guess] for guess in np.unique(guesses))
    return np.concatenate([members[: int(share * len(members))] for members in by_class])
