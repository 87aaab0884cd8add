"""The head that picks one class."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np
from scipy.special import expit, logit, logsumexp, softmax

from manyshot.labelers.local.arrays import Array, Indices, Mask, Signals, View
from manyshot.labelers.local.calibration import (
    COSINE_WEIGHT,
    NAME_WEIGHT,
    doubt,
    fit_curve,
    fit_weights,
)
from manyshot.labelers.local.evidence import Evidence
from manyshot.labelers.local.head import Head
from manyshot.stats.checks import as_independent
from manyshot.stats.scores import agreeing

_LEAST_WEIGHT_OF_A_LONE_NAME = 0.1


@dataclass
class SingleLabelHead(Head):
    """A softmax over each class's cosine and name, weighted as held-out examples suggest."""

    class_prior: ClassVar = "equal"

    weights: Array
    """Of a class's cosine and of its name."""
    names_alone: float = NAME_WEIGHT
    """The weight of a name where there is no prototype beside it."""
    typical_cosine: float | None = None
    """Between an image's cosine with its own class and with the best wrong one."""
    curve: Array | None = None
    """The weights of the confidence features."""
    usual_closest: float = 0.0

    @classmethod
    def fit(cls, evidence: Evidence, views: Sequence[View]) -> Self:
        head = cls(
            tuple(views), np.zeros(0), evidence.shown, np.array([COSINE_WEIGHT, NAME_WEIGHT])
        )
        if head.shown.any():
            head._fit(evidence.only(views))
        return head

    def probabilities(self, signals: Signals) -> Array:
        """Each row adds up to 1."""
        logits = self.names_alone * signals.margins
        if self.shown.any():
            # Names divide the odds between the classes with examples and those without...
            share = logsumexp(logits[:, self.shown], axis=1, keepdims=True)
            cosines, blend = self._blend(signals)
            if self.typical_cosine is not None:
                # ...and an image that resembles no prototype more likely has a class without.
                closest = cosines.max(axis=1, keepdims=True)
                share += self.weights[0] * (closest - self.typical_cosine)
            logits[:, self.shown] = share + blend - logsumexp(blend, axis=1, keepdims=True)
        unsure = doubt(self.checks)
        probabilities: Array = softmax(logits, axis=1) * (1 - unsure) + unsure / len(self.shown)
        return probabilities

    def predict(self, signals: Signals) -> tuple[Mask, Array]:
        return self._decide(self.probabilities(signals), signals)

    def _decide(self, probabilities: Array, signals: Signals) -> tuple[Mask, Array]:
        labels = probabilities.argmax(axis=1)[:, None] == np.arange(len(self.shown))
        if self.curve is None:
            return labels, probabilities.max(axis=1)
        odds = self._confidence_features(*self._blend(signals)) @ self.curve
        return labels, expit(odds) * (1 - doubt(self.checks))

    def answer(self, signals: Signals) -> tuple[Mask, Array, Array]:
        """The label's score is its confidence, which is better calibrated than the softmax."""
        labels, confidence = self._decide(own := self.probabilities(signals), signals)
        if own.shape[1] > 1:
            own = np.array(list(map(agreeing, own, labels, confidence))).reshape(own.shape)
        return labels, confidence, own

    def _blend(self, signals: Signals) -> tuple[Array, Array]:
        """The cosines and the logits of the classes that have examples."""
        cosines, margins = self._cosines(signals)[:, self.shown], signals.margins[:, self.shown]
        return cosines, self.weights[0] * cosines + self.weights[1] * margins

    def _fit(self, evidence: Evidence) -> None:
        (names_alone,) = fit_weights(
            evidence.signals.margins[..., None],
            evidence.labels,
            prior=[NAME_WEIGHT],
            spread=[NAME_WEIGHT],
            least=[0],
            importance=_balanced(evidence.labels, evidence.units),
        )
        self.names_alone = max(float(names_alone), _LEAST_WEIGHT_OF_A_LONE_NAME)

        checked = np.asarray((evidence.valid & evidence.labels).any(axis=1))
        signals, truth = evidence.signals[checked], evidence.labels[checked][:, self.shown]
        self.checks = len(np.unique(evidence.groups[checked]))
        prior, spread = self._view_priors(COSINE_WEIGHT)
        weights = fit_weights(
            np.stack([*signals.cosines.values(), signals.margins], axis=-1)[:, self.shown],
            truth,
            prior=[*prior, names_alone],
            spread=[*spread, names_alone / 2 + 0.01],
            least=[0] * (len(prior) + 1),
            importance=(importance := _balanced(truth, evidence.units[checked])),
        )
        self.weights = np.array([self._set_mix(weights[:-1]), weights[-1]])
        if self.checks and self.shown.sum() > 1:
            cosines, blend = self._blend(signals)
            # The best wrong class shows how close an image comes when its own class is absent.
            best_wrong = np.where(truth, -1, cosines).max(axis=1)
            self.typical_cosine = float(np.median(cosines[truth]) + np.median(best_wrong)) / 2
            if self.calibrated:
                self._fit_confidence(cosines, blend, truth, importance)

    def _fit_confidence(self, cosines: Array, blend: Array, truth: Mask, importance: Array) -> None:
        """The softmax also answers for how it ranks the wrong classes, which makes it timid."""
        self.usual_closest = float(cosines.max(axis=1).mean())
        self.curve = fit_curve(
            self._confidence_features(cosines, blend),
            blend.argmax(axis=1) == truth.argmax(axis=1),
            prior=[1, 0, 0],
            spread=[0.25, 0.25, 0.5],
            least=[0.1, -np.inf, -np.inf],
            importance=importance,
        )

    def _confidence_features(self, cosines: Array, blend: Array) -> Array:
        """Of a right label: the softmax's odds, how close the nearest class is, and a constant."""
        top = softmax(blend, axis=1).max(axis=1)
        closeness = self.weights[0] * (cosines.max(axis=1) - self.usual_closest)
        return np.stack([logit(top.clip(max=1 - 1e-9)), closeness, np.ones_like(top)], axis=1)


def _balanced(labels: Mask, groups: Indices) -> Array:
    """Row weights that make every class count alike, adding up to the effective sample size."""
    return as_independent(1 / (labels @ labels.sum(axis=0)), groups)[:, None]
