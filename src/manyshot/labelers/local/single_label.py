"""The head that picks one class."""

from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np
from scipy.special import expit, logit, logsumexp, softmax

from manyshot.labelers.local.arrays import Array, EncodedExamples, EncodedNames, Mask
from manyshot.labelers.local.calibration import (
    COSINE_WEIGHT,
    NAME_WEIGHT,
    doubt,
    fit_curve,
    fit_weights,
    held_out_cosines,
)
from manyshot.labelers.local.head import Head
from manyshot.labelers.local.prototypes import Prototypes

_LEAST_WEIGHT_OF_A_LONE_NAME = 0.1


@dataclass
class SingleLabelHead(Head):
    """A softmax over each class's cosine and name, weighted as held-out examples suggest.

    Without `names`, every class needs an example.
    """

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
    def fit(cls, examples: EncodedExamples, names: EncodedNames | None) -> Self:
        head = cls(names, examples.shown, None, np.array([COSINE_WEIGHT, NAME_WEIGHT]))
        if examples.shown.any():
            head._fit(examples)
        return head

    def probabilities(self, features: Array) -> Array:
        """(images, classes), each row adding up to 1."""
        margins = self._margins(features)
        logits = self.names_alone * margins
        if self.prototypes:
            # Names divide the odds between the classes with examples and those without...
            share = logsumexp(logits[:, self.shown], axis=1, keepdims=True)
            cosines = self.prototypes.cosines(features)
            if self.typical_cosine is not None:
                # ...and an image that resembles no prototype more likely has a class without.
                closest = cosines.max(axis=1, keepdims=True)
                share += self.weights[0] * (closest - self.typical_cosine)
            blend = np.stack([cosines, margins[:, self.shown]], axis=-1) @ self.weights
            logits[:, self.shown] = share + blend - logsumexp(blend, axis=1, keepdims=True)
        unsure = doubt(self.checks)
        probabilities: Array = softmax(logits, axis=1) * (1 - unsure) + unsure / len(self.shown)
        return probabilities

    def predict(self, features: Array) -> tuple[Mask, Array]:
        """The labels, as (images, classes), and the chance that each row is right."""
        probabilities = self.probabilities(features)
        labels = probabilities.argmax(axis=1)[:, None] == np.arange(len(self.shown))
        if self.prototypes is None or self.curve is None:
            return labels, probabilities.max(axis=1)
        confidence_features = self._confidence_features(
            self.prototypes.cosines(features), self._margins(features)
        )
        return labels, expit(confidence_features @ self.curve) * (1 - doubt(self.checks))

    def _fit(self, examples: EncodedExamples) -> None:
        # Names never saw the examples, so even one example per class tests them fairly.
        margins = self._margins(examples.features)
        (names_alone,) = fit_weights(
            margins[..., None],
            examples.labels,
            prior=[NAME_WEIGHT],
            spread=[NAME_WEIGHT],
            least=[0],
            importance=_balanced(examples.labels),
        )
        self.names_alone = max(float(names_alone), _LEAST_WEIGHT_OF_A_LONE_NAME)

        examples = replace(examples, labels=examples.labels[:, self.shown])
        self.prototypes = Prototypes.fit(examples.features, examples.labels, multi_label=False)
        cosines, valid = held_out_cosines(examples, multi_label=False)
        checked = (valid & examples.labels).any(axis=1)
        cosines, truth = cosines[checked], examples.labels[checked]
        self.checks = len(np.unique(examples.groups[checked]))
        self.weights = fit_weights(
            np.stack([cosines, margins[checked][:, self.shown]], axis=-1),
            truth,
            prior=[COSINE_WEIGHT, names_alone],
            spread=[COSINE_WEIGHT, names_alone / 2 + 0.01],
            least=[1, 0],
            importance=_balanced(truth),
        )
        if self.checks and self.shown.sum() > 1:
            # The best wrong class shows how close an image comes when its own class is absent.
            best_wrong = np.where(truth, -1, cosines).max(axis=1)
            self.typical_cosine = float(np.median(cosines[truth]) + np.median(best_wrong)) / 2
            if self.calibrated:
                self._fit_confidence(cosines, margins[checked], truth)

    def _fit_confidence(self, cosines: Array, margins: Array, truth: Mask) -> None:
        """The softmax also answers for how it ranks the wrong classes, which makes it timid."""
        self.usual_closest = float(cosines.max(axis=1).mean())
        blend = np.stack([cosines, margins], axis=-1) @ self.weights
        self.curve = fit_curve(
            self._confidence_features(cosines, margins),
            blend.argmax(axis=1) == truth.argmax(axis=1),
            prior=[1, 0, 0],
            spread=[0.25, 0.25, 0.5],
            least=[0.1, -np.inf, -np.inf],
            importance=_balanced(truth),
        )

    def _confidence_features(self, cosines: Array, margins: Array) -> Array:
        """Of a right label: the softmax's odds, how close the nearest class is, and a constant."""
        top = softmax(np.stack([cosines, margins], axis=-1) @ self.weights, axis=1).max(axis=1)
        closeness = self.weights[0] * (cosines.max(axis=1) - self.usual_closest)
        return np.stack([logit(top.clip(max=1 - 1e-9)), closeness, np.ones_like(top)], axis=1)


def _balanced(labels: Mask) -> Array:
    """Row weights that make every class count alike, adding up to the effective sample size."""
    weights = 1 / (labels @ labels.sum(axis=0))
    balanced: Array = weights * weights.sum() / (weights @ weights or 1)
    return balanced[:, None]
