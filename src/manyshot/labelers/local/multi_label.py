"""The head that says yes or no to each class."""

from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np
from scipy.special import expit, logit

from manyshot.labelers.local.arrays import Array, EncodedExamples, EncodedNames, Mask
from manyshot.labelers.local.calibration import (
    COSINE_WEIGHT,
    NAME_WEIGHT,
    doubt,
    fit_curve,
    held_out_cosines,
)
from manyshot.labelers.local.head import Head
from manyshot.labelers.local.prototypes import Prototypes

# For the cosine, the name, the class's frequency and a constant.
_PRIOR = np.array([2 * COSINE_WEIGHT, NAME_WEIGHT / 2, 1, 0])
_SPREAD = np.array([2 * COSINE_WEIGHT, NAME_WEIGHT / 2, 1, 1])
_LEAST = (1, 0, -np.inf, -np.inf)
_MOST_PAIRS_TO_POOL = 200_000


@dataclass
class MultiLabelHead(Head):
    """A logistic curve for each class on its cosine and name, drawn towards one shared curve.

    Without `names`, every class needs an example that has it. Arrays have a row for each class.
    """

    class_prior: ClassVar = "as in the examples"

    weights: Array
    """(classes, 4): of the cosine, the name, the frequency and a constant."""
    frequency: Array
    """Among the examples, in log odds."""
    usual_margin: Array
    bar: Array
    """The margin that a class with no example must beat."""

    @classmethod
    def fit(cls, examples: EncodedExamples, names: EncodedNames | None) -> Self:
        zeros = np.zeros(len(examples.shown))
        head = cls(names, examples.shown, None, np.outer(zeros, _PRIOR), zeros, zeros, zeros)
        if len(examples.labels):
            head._fit(examples)
        return head

    def probabilities(self, features: Array) -> Array:
        """(images, classes): the chance that each class is present."""
        margins = self._margins(features)
        # By name alone, a class must fit at least half as well as the one that fits best.
        bar = np.maximum(self.bar, margins.max(axis=1, keepdims=True) / 2)
        logits = NAME_WEIGHT * (margins - bar)
        if self.prototypes:
            signals = self._signals(self.prototypes.cosines(features), margins)
            logits = np.where(self.shown, (signals * self.weights).sum(axis=-1), logits)
        probabilities: Array = expit(logits)
        return probabilities

    def predict(self, features: Array) -> tuple[Mask, Array]:
        """The labels, as (images, classes), and the chance that each whole row is right."""
        probabilities = self.probabilities(features)
        all_right = np.maximum(probabilities, 1 - probabilities).prod(axis=1)
        return probabilities > 0.5, all_right * (1 - doubt(self.checks))

    def _fit(self, examples: EncodedExamples) -> None:
        labels, margins = examples.labels, self._margins(examples.features)
        self.usual_margin = margins.mean(axis=0)
        # A class that no example has must fit an image better than it fits nearly all of them.
        self.bar = np.quantile(margins, 0.95, axis=0).clip(0)
        self.frequency = logit((labels.sum(axis=0) + 0.5) / (len(labels) + 1))
        self.prototypes = Prototypes.fit(examples.features, labels, multi_label=True)

        cosines, valid = held_out_cosines(examples, multi_label=True)
        # A class with no held-out positive would only teach the curve to say no.
        valid &= (valid & labels).any(axis=0)
        self.checks = len(np.unique(examples.groups[valid.any(axis=1)]))
        signals = self._signals(cosines, margins)
        draws = np.random.default_rng(0).random(valid.shape)
        pooled = valid & (draws * valid.sum() < _MOST_PAIRS_TO_POOL)
        shared = _fit_curve(signals[pooled], labels[pooled], _PRIOR, _SPREAD)
        # One class's frequency is a constant, so its weight stays as shared.
        spread = np.array([shared[0] / 3, 0.15, 1e-3, 1])
        self.weights = np.array(
            [
                _fit_curve(signals[rows, column], labels[rows, column], shared, spread)
                for column, rows in enumerate(valid.T)
            ]
        )

    def _signals(self, cosines: Array, margins: Array) -> Array:
        columns = np.broadcast_arrays(cosines, margins - self.usual_margin, self.frequency, 1.0)
        return np.stack(columns, axis=-1)


def _fit_curve(signals: Array, present: Mask, prior: Array, spread: Array) -> Array:
    return fit_curve(signals, present, prior=prior, spread=spread, least=_LEAST)
