"""Telling when an image belongs to none of the classes."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import expit, stdtrit

from manyshot.encoders.tower import Stage
from manyshot.labelers.local.views import Array, EncodedExamples, EncodedNames, Features, Mask

_FALSE_REJECTIONS = 0.01
_FEWEST_GROUPS = 4
_MOST_DISTANCES_MEASURED = 1000
# In logits: the best name may fit this much worse than a caption that says nothing.
_LEAST_MARGIN = -3.5
# These rules were never checked against the user's own strangers.
_MOST_CONFIDENCE = 0.9


@dataclass(frozen=True)
class Novelty:
    """An image is a stranger if it is further from all examples than they are from each other.

    Classes with no example, or all classes when examples are too few, claim images by name.
    """

    names: EncodedNames | None
    by_name: Mask
    """(classes,): which claim images by name."""
    examples: Array | None = None
    """(examples, dimensions), unless they are too few to measure distances by."""
    limit: float = 0.0
    spread: float = 1.0

    @classmethod
    def fit(cls, examples: EncodedExamples, names: EncodedNames | None) -> Self:
        if len(np.unique(examples.groups)) < _FEWEST_GROUPS:
            return cls(names, np.ones_like(examples.shown))
        features = _last_stages(examples.features)
        sample = slice(None, None, math.ceil(len(features) / _MOST_DISTANCES_MEASURED))
        related = examples.groups[sample, None] == examples.groups
        usual = np.where(related, np.inf, _distances(features[sample], features)).min(axis=1)
        # A one-sided prediction limit for the next image's distance.
        spread = usual.std(ddof=1) * np.sqrt(1 + 1 / len(usual)) + 1e-6
        limit = usual.mean() + stdtrit(len(usual) - 1, 1 - _FALSE_REJECTIONS) * spread
        return cls(names, ~examples.shown, features, float(limit), float(spread))

    @property
    def can_tell(self) -> bool:
        return self.examples is not None or self.names is not None

    def probabilities(self, features: Features) -> Array:
        """(images,): a rough chance that each is a stranger, above 0.5 past the limit."""
        rows = _last_stages(features)
        if not self.can_tell:
            return np.zeros(len(rows))
        logits = np.full(len(rows), np.inf)
        if self.examples is not None:
            logits = (_distances(rows, self.examples).min(axis=1) - self.limit) / self.spread
        if self.names and self.by_name.any():
            best_margin = self.names.margins(features)[:, self.by_name].max(axis=1)
            logits = np.minimum(logits, _LEAST_MARGIN - best_margin)
        probabilities: Array = np.minimum(expit(logits), _MOST_CONFIDENCE)
        return probabilities


def _last_stages(features: Features) -> Array:
    """They say what an image shows, where the inner ones say how it looks."""
    return np.hstack([rows for v, rows in features.items() if v.stage is Stage.LAST], dtype=float)


def _distances(features: Array, examples: Array) -> Array:
    lengths = np.einsum("ij,ij->i", examples, examples)
    squares = np.square(features).sum(axis=1)[:, None] + lengths - 2 * features @ examples.T
    distances: Array = np.sqrt(squares.clip(0))
    return distances
