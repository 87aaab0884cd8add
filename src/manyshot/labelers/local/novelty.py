"""Telling when an image belongs to none of the classes."""

import math

import numpy as np
from scipy.special import expit, stdtrit

from manyshot.labelers.local.arrays import Array, EncodedExamples, EncodedNames

_FALSE_REJECTIONS = 0.01
_FEWEST_GROUPS = 4
_MOST_DISTANCES_MEASURED = 1000
# In logits: the best name may fit this much worse than a caption that says nothing.
_LEAST_MARGIN = -3.5
# These rules were never checked against the user's own strangers.
_MOST_CONFIDENCE = 0.9


class Novelty:
    """An image is a stranger if it is further from all examples than they are from each other.

    Classes with no example, or all classes when examples are too few, claim images by name.
    """

    def __init__(self, examples: EncodedExamples, names: EncodedNames | None) -> None:
        self._names = names
        self._features = examples.features
        self._by_distance = len(np.unique(examples.groups)) >= _FEWEST_GROUPS
        self._by_name = ~(examples.shown & self._by_distance)
        self.can_tell = self._by_distance or names is not None
        if self._by_distance:
            sample = slice(None, None, math.ceil(len(self._features) / _MOST_DISTANCES_MEASURED))
            related = examples.groups[sample, None] == examples.groups
            usual = np.where(related, np.inf, self._distances(self._features[sample])).min(axis=1)
            # A one-sided prediction limit for the next image's distance.
            self._spread = usual.std(ddof=1) * np.sqrt(1 + 1 / len(usual)) + 1e-6
            deviations = stdtrit(len(usual) - 1, 1 - _FALSE_REJECTIONS)
            self._limit = usual.mean() + deviations * self._spread

    def probabilities(self, features: Array) -> Array:
        """(images,): a rough chance that each is a stranger, above 0.5 past the limit."""
        if not self.can_tell:
            return np.zeros(len(features))
        logits = np.full(len(features), np.inf)
        if self._by_distance:
            logits = (self._distances(features).min(axis=1) - self._limit) / self._spread
        if self._names and self._by_name.any():
            best_margin = self._names.margins(features)[:, self._by_name].max(axis=1)
            logits = np.minimum(logits, _LEAST_MARGIN - best_margin)
        probabilities: Array = np.minimum(expit(logits), _MOST_CONFIDENCE)
        return probabilities

    def _distances(self, features: Array) -> Array:
        lengths = np.einsum("ij,ij->i", self._features, self._features)
        squares = (
            np.square(features).sum(axis=1)[:, None] + lengths - 2 * features @ self._features.T
        )
        distances: Array = np.sqrt(squares.clip(0))
        return distances
