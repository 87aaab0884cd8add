"""The heads that weigh the views' evidence into probabilities, for one label or for several."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import ClassVar, Self

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, log_softmax, logit, logsumexp, softmax

from manyshot.encoders.tower import Output, Stage
from manyshot.labelers.local.evidence import Evidence
from manyshot.labelers.local.views import Array, Indices, Mask, Signals, View
from manyshot.stats.scores import agreeing, as_independent

CHECKS_TO_CALIBRATE = 30
# The weights that hold until examples say otherwise.
COSINE_WEIGHT = 7.0
NAME_WEIGHT = 0.6
NAME_BESIDE_PROTOTYPES = 0.25
"""The most that a name is expected to add. It repeats much of what they say."""


# As shares of the weight of all the cosines.
INNER_PRIORS: dict[Output, float] = {Stage.EARLY: 0.2, Stage.MIDDLE: 0.5}
"""What an inner stage gets until examples bear it out, beside 1 for any other view."""
VIEW_SPREAD, INNER_SPREAD = 0.3, 0.1
"""How far from its prior the weight of a view, or of an inner stage, is expected to be."""


_LEAST_WEIGHT_OF_A_LONE_NAME = 0.1
_GAIN_FROM_GROWTH = 0.35
"""Log odds grow about as this power of the number of examples."""


# For the cosine, the name, the class's frequency and a constant.
_PRIOR = np.array([2 * COSINE_WEIGHT, NAME_WEIGHT / 2, 1, 0])
_SPREAD = np.array([2 * COSINE_WEIGHT, NAME_WEIGHT / 2, 1, 1])
_LEAST = (1, 0, -np.inf, -np.inf)
_MOST_PAIRS_TO_POOL = 200_000


@dataclass
class Head(ABC):
    """Weighs the signals of some views, and of the names, into each class's probability."""

    views: tuple[View, ...]
    mix: Array
    """(views,): the share of each one's cosine. Empty without examples."""
    shown: Mask
    """(classes,): which have an example."""
    checks: int = field(default=0, kw_only=True)
    """How many independent, human-labelled examples were held out."""
    calibrated: bool = field(default=False, kw_only=True)
    """Whether every class has an example, and enough were held out, in however few groups."""

    @property
    def encoders(self) -> int:
        """How many must see an image."""
        return len({view.encoder for view in self.views})

    @abstractmethod
    def probabilities(self, signals: Signals) -> Array:
        """(images, classes)."""

    @abstractmethod
    def predict(self, signals: Signals) -> tuple[Mask, Array]:
        """The labels, as (images, classes), and the chance that each whole row is right."""

    def answer(self, signals: Signals) -> tuple[Mask, Array, Array]:
        """What `predict` gives, and then each class's score."""
        return *self.predict(signals), self.probabilities(signals)

    def _count_checks(self, groups: Indices) -> None:
        self.checks = len(np.unique(groups))
        self.calibrated = len(groups) >= CHECKS_TO_CALIBRATE and bool(self.shown.all())

    def _cosines(self, signals: Signals) -> Array:
        shares = zip(self.views, self.mix, strict=True)
        return np.asarray(sum(share * signals.cosines[view] for view, share in shares))

    def _view_priors(self, total: float) -> tuple[Array, Array]:
        """The centre and spread of each view's weight."""
        shares = _prior_shares(self.views)
        spreads = [INNER_SPREAD if view.is_inner else VIEW_SPREAD for view in self.views]
        return total * shares, total * np.maximum(shares, spreads)

    def _set_mix(self, weights: Array) -> float:
        """Returns their total. Where they come to less than 1, the prior makes up the rest."""
        weights = weights + max(0, 1 - weights.sum()) * _prior_shares(self.views)
        self.mix = weights / weights.sum()
        return float(weights.sum())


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
    sharpening: float = 1.0
    """Of the logits that the curve reads. It was fitted on prototypes that had fewer examples."""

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
            own = agreeing(own.astype(float), labels, confidence.astype(float))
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
            importance=_balanced(evidence.labels, evidence.groups),
        )
        self.names_alone = max(float(names_alone), _LEAST_WEIGHT_OF_A_LONE_NAME)

        checked = evidence.checked
        signals, truth = evidence.signals[checked], evidence.labels[checked][:, self.shown]
        self._count_checks(evidence.groups[checked])
        prior, spread = self._view_priors(COSINE_WEIGHT)
        name = min(names_alone, NAME_BESIDE_PROTOTYPES) if self.checks else names_alone
        weights = fit_weights(
            np.stack([*signals.cosines.values(), signals.margins], axis=-1)[:, self.shown],
            truth,
            prior=[*prior, name],
            spread=[*spread, name / 2 + 0.01],
            least=[0] * (len(prior) + 1),
            importance=(importance := _balanced(truth, evidence.groups[checked])),
        )
        self.weights = np.array([self._set_mix(weights[:-1]), weights[-1]])
        if self.checks and self.shown.sum() > 1:
            cosines, blend = self._blend(signals)
            # The best wrong class shows how close an image comes when its own class is absent.
            best_wrong = np.where(truth, -1, cosines).max(axis=1)
            self.typical_cosine = float(np.median(cosines[truth]) + np.median(best_wrong)) / 2
            if self.calibrated:
                self._fit_confidence(cosines, blend, truth, importance)
                self.sharpening = evidence.growth**_GAIN_FROM_GROWTH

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
        top = softmax(self.sharpening * blend, axis=1).max(axis=1)
        closeness = self.weights[0] * (cosines.max(axis=1) - self.usual_closest)
        return np.stack([logit(top.clip(max=1 - 1e-9)), closeness, np.ones_like(top)], axis=1)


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
        self._count_checks(evidence.groups[valid.any(axis=1)])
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


def doubt(checks: int) -> float:
    """The error rate that this many checks cannot rule out, even if all were right."""
    return 1 / (checks + 10)


def fit_weights(
    signals: Array,
    truth: Mask,
    *,
    prior: Sequence[float] | Array,
    spread: Sequence[float] | Array,
    least: Sequence[float],
    importance: Array | float = 1.0,
) -> Array:
    """The likeliest weights for `softmax(signals @ weights)`, under independent normal priors.

    `signals` is (rows, choices, weights), `truth` is (rows, choices) and `importance` is
    (rows, 1). With no rows, the result is the prior.
    """
    centre, scale = np.array(prior, dtype=float), np.array(spread, dtype=float)
    rows, choices = truth.shape
    if rows == 0:
        return centre
    # Softened targets keep the weights finite when every row is right.
    targets = truth * (1 - doubt(rows)) + doubt(rows) / choices

    def loss_and_slope(steps: Array) -> tuple[float, Array]:
        log_probabilities = log_softmax(signals @ (centre + scale * steps), axis=1)
        errors = importance * (np.exp(log_probabilities) - targets)
        loss = steps @ steps / 2 - (importance * targets * log_probabilities).sum()
        return loss, steps + scale * np.tensordot(errors, signals, axes=2)

    bounds = [(bound, np.inf) for bound in (np.array(least) - centre) / scale]
    best = minimize(loss_and_slope, np.zeros_like(centre), jac=True, bounds=bounds)
    weights: Array = centre + scale * best.x
    return weights


def fit_curve(
    signals: Array,
    yes: Mask,
    *,
    prior: Sequence[float] | Array,
    spread: Sequence[float] | Array,
    least: Sequence[float],
    importance: Array | float = 1.0,
) -> Array:
    """Logistic regression, as a softmax between yes and a no that scores 0."""
    return fit_weights(
        np.stack([signals, np.zeros_like(signals)], axis=1),
        np.stack([yes, ~yes], axis=1),
        prior=prior,
        spread=spread,
        least=least,
        importance=importance,
    )


def _prior_shares(views: Sequence[View]) -> Array:
    shares = np.array([INNER_PRIORS.get(view.stage, 1) for view in views])
    return np.asarray(shares / shares.sum())


def _balanced(labels: Mask, groups: Indices) -> Array:
    """Row weights that make every class count alike, adding up to the effective sample size."""
    return as_independent(1 / (labels @ labels.sum(axis=0)), groups)[:, None]
