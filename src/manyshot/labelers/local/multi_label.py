"""The head that says yes or no to each class."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np
from scipy.special import expit, logit

from manyshot.labelers.local.arrays import Array, Mask, Signals, View
from manyshot.labelers.local.calibration import COSINE_WEIGHT, NAME_WEIGHT, doubt, fit_curve
from manyshot.labelers.local.evidence import Evidence
from manyshot.labelers.local.head import Head

# For the cosine, the name, the class's frequency and a constant.
_PRIOR = np.array([2 * COSINE_WEIGHT, NAME_WEIGHT / 2, 1, 0])
_SPREAD = np.array([2 * COSINE_WEIGHT, NAME_WEIGHT / 2, 1, 1])
_LEAST = (1, 0, -np.inf, -np.inf)
_MOST_PAIRS_TO_POOL = 200_000


@dataclass
class MultiLabelHead(Head):
    """A logistic curve for each class on its cosine and name, drawn towards one shared curve.

    Arrays have a row for each class.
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
    def fit(cls, evidence: Evidence, views: Sequence[View]) -> Self:
        zeros = np.zeros(len(evidence.shown))
        weights = np.outer(zeros, _PRIOR)
        head = cls(tuple(views), np.zeros(0), evidence.shown, weights, zeros, zeros, zeros)
        if evidence.examples:
            head._fit(evidence.only(views))
        return head

    def probabilities(self, signals: Signals) -> Array:
        """The chance that each class is present."""
        margins = signals.margins
        # By name alone, a class must fit at least half as well as the one that fits best.
        bar = np.maximum(self.bar, margins.max(axis=1, keepdims=True) / 2)
        logits = NAME_WEIGHT * (margins - bar)
        if self.shown.any():
            inputs = self._inputs([self._cosines(signals)], margins)
            logits = np.where(self.shown, (inputs * self.weights).sum(axis=-1), logits)
        probabilities: Array = expit(logits)
        return probabilities

    def predict(self, signals: Signals) -> tuple[Mask, Array]:
        probabilities = self.probabilities(signals)
        all_right = np.maximum(probabilities, 1 - probabilities).prod(axis=1)
        return probabilities > 0.5, all_right * (1 - doubt(self.checks))

    def _fit(self, evidence: Evidence) -> None:
        signals, labels, margins = evidence.signals, evidence.labels, evidence.signals.margins
        self.usual_margin = margins.mean(axis=0)
        # A class that no example has must fit an image better than it fits nearly all of them.
        self.bar = np.quantile(margins, 0.95, axis=0).clip(0)
        self.frequency = logit((evidence.counts + 0.5) / (evidence.examples + 1))

        # A class with no held-out positive would only teach the curve to say no.
        valid = evidence.valid & (evidence.valid & labels).any(axis=0)
        self.checks = len(np.unique(evidence.groups[valid.any(axis=1)]))
        draws = np.random.default_rng(0).random(valid.shape)
        shared = self._fit_shared(evidence, valid & (draws * valid.sum() < _MOST_PAIRS_TO_POOL))
        # One class's frequency is a constant, so its weight stays as shared.
        spread = np.array([shared[0] / 3, 0.15, 1e-3, 1])
        inputs = self._inputs([self._cosines(signals)], margins)
        self.weights = np.array(
            [
                fit_curve(
                    inputs[rows, at], labels[rows, at], prior=shared, spread=spread, least=_LEAST
                )
                for at, rows in enumerate(valid.T)
            ]
        )

    def _fit_shared(self, evidence: Evidence, pairs: Mask) -> Array:
        """The curve of all the classes together, which also sets the mix of views."""
        signals, (prior, spread) = evidence.signals, self._view_priors(_PRIOR[0])
        weights = fit_curve(
            self._inputs([*signals.cosines.values()], signals.margins)[pairs],
            evidence.labels[pairs],
            prior=[*prior, *_PRIOR[1:]],
            spread=[*spread, *_SPREAD[1:]],
            least=[0] * len(prior) + [*_LEAST[1:]],
        )
        return np.array([self._set_mix(weights[: len(prior)]), *weights[len(prior) :]])

    def _inputs(self, cosines: Sequence[Array], margins: Array) -> Array:
        columns = np.broadcast_arrays(*cosines, margins - self.usual_margin, self.frequency, 1.0)
        return np.stack(columns, axis=-1)
