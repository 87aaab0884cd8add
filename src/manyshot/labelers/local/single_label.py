"""The head that picks one class."""

from dataclasses import replace

import numpy as np
from scipy.special import expit, logit, logsumexp, softmax

from manyshot.labelers.local.arrays import Array, EncodedExamples, EncodedNames, Mask
from manyshot.labelers.local.calibration import (
    CHECKS_TO_CALIBRATE,
    COSINE_WEIGHT,
    NAME_WEIGHT,
    doubt,
    fit_curve,
    fit_weights,
    held_out_cosines,
)
from manyshot.labelers.local.prototypes import Prototypes

_LEAST_WEIGHT_OF_A_LONE_NAME = 0.1


class SingleLabelHead:
    """A softmax over each class's cosine and name, weighted as held-out examples suggest.

    Without `names`, every class needs an example.
    """

    class_prior = "equal"

    def __init__(self, examples: EncodedExamples, names: EncodedNames | None) -> None:
        self._names = names
        self._shown = examples.shown
        self._prototypes: Prototypes | None = None
        self._weights = np.array([COSINE_WEIGHT, NAME_WEIGHT])
        self._names_alone = NAME_WEIGHT
        self._typical_cosine: float | None = None
        self._curve: Array | None = None
        self._checks = 0
        if self._shown.any():
            self._fit(examples)

    @property
    def calibrated(self) -> bool:
        return self._checks >= CHECKS_TO_CALIBRATE and bool(self._shown.all())

    def probabilities(self, features: Array) -> Array:
        """(images, classes), each row adding up to 1."""
        margins = self._margins(features)
        logits = self._names_alone * margins
        if self._prototypes:
            # Names divide the odds between the classes with examples and those without...
            share = logsumexp(logits[:, self._shown], axis=1, keepdims=True)
            cosines = self._prototypes.cosines(features)
            if self._typical_cosine is not None:
                # ...and an image that resembles no prototype more likely has a class without.
                closest = cosines.max(axis=1, keepdims=True)
                share += self._weights[0] * (closest - self._typical_cosine)
            blend = np.stack([cosines, margins[:, self._shown]], axis=-1) @ self._weights
            logits[:, self._shown] = share + blend - logsumexp(blend, axis=1, keepdims=True)
        unsure = doubt(self._checks)
        probabilities: Array = softmax(logits, axis=1) * (1 - unsure) + unsure / len(self._shown)
        return probabilities

    def predict(self, features: Array) -> tuple[Mask, Array]:
        """The labels, as (images, classes), and the chance that each row is right."""
        probabilities = self.probabilities(features)
        labels = probabilities.argmax(axis=1)[:, None] == np.arange(len(self._shown))
        if self._prototypes is None or self._curve is None:
            return labels, probabilities.max(axis=1)
        confidence_features = self._confidence_features(
            self._prototypes.cosines(features), self._margins(features)
        )
        return labels, expit(confidence_features @ self._curve) * (1 - doubt(self._checks))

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
        self._names_alone = max(names_alone, _LEAST_WEIGHT_OF_A_LONE_NAME)

        examples = replace(examples, labels=examples.labels[:, self._shown])
        self._prototypes = Prototypes(examples.features, examples.labels, multi_label=False)
        cosines, valid = held_out_cosines(examples, multi_label=False)
        checked = (valid & examples.labels).any(axis=1)
        cosines, truth = cosines[checked], examples.labels[checked]
        self._checks = len(np.unique(examples.groups[checked]))
        self._weights = fit_weights(
            np.stack([cosines, margins[checked][:, self._shown]], axis=-1),
            truth,
            prior=[COSINE_WEIGHT, names_alone],
            spread=[COSINE_WEIGHT, names_alone / 2 + 0.01],
            least=[1, 0],
            importance=_balanced(truth),
        )
        if self._checks and self._shown.sum() > 1:
            # The best wrong class shows how close an image comes when its own class is absent.
            best_wrong = np.where(truth, -1, cosines).max(axis=1)
            self._typical_cosine = float(np.median(cosines[truth]) + np.median(best_wrong)) / 2
            if self.calibrated:
                self._fit_confidence(cosines, margins[checked], truth)

    def _fit_confidence(self, cosines: Array, margins: Array, truth: Mask) -> None:
        """The softmax also answers for how it ranks the wrong classes, which makes it timid."""
        self._usual_closest = cosines.max(axis=1).mean()
        blend = np.stack([cosines, margins], axis=-1) @ self._weights
        self._curve = fit_curve(
            self._confidence_features(cosines, margins),
            blend.argmax(axis=1) == truth.argmax(axis=1),
            prior=[1, 0, 0],
            spread=[0.25, 0.25, 0.5],
            least=[0.1, -np.inf, -np.inf],
            importance=_balanced(truth),
        )

    def _confidence_features(self, cosines: Array, margins: Array) -> Array:
        """Of a right label: the softmax's odds, how close the nearest class is, and a constant."""
        top = softmax(np.stack([cosines, margins], axis=-1) @ self._weights, axis=1).max(axis=1)
        closeness = self._weights[0] * (cosines.max(axis=1) - self._usual_closest)
        return np.stack([logit(top.clip(max=1 - 1e-9)), closeness, np.ones_like(top)], axis=1)

    def _margins(self, features: Array) -> Array:
        if self._names is None:
            return np.zeros((len(features), len(self._shown)))
        return self._names.margins(features)


def _balanced(labels: Mask) -> Array:
    """Row weights that make every class count alike, adding up to the effective sample size."""
    weights = 1 / (labels @ labels.sum(axis=0))
    balanced: Array = weights * weights.sum() / (weights @ weights or 1)
    return balanced[:, None]
