"""From what a model states to calibrated scores, by how it did on the checks."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.special import expit, logit

from manyshot.core.task import Example, Labels, Prediction, Status, Task
from manyshot.inputs.sampling import group_numbers
from manyshot.labelers.base import STRANGEST, Drift
from manyshot.labelers.checks import can_calibrate, is_right
from manyshot.labelers.local.heads import fit_curve
from manyshot.stats.arrays import Floats, Mask
from manyshot.stats.checks import CheckScores, as_independent
from manyshot.stats.mix import likeliest_mix
from manyshot.stats.scores import agreeing, best_first, own_scores

_HALF_A_PERCENT = 0.005
"""Keeps a stated 0 or 100, which models use freely, from counting as certainty."""
_IMAGINED_CHECKS = 2  # Of each class, so that a lone check cannot weigh as much as a hundred.
_FEWEST_IMAGES = 10
# Doubt beyond that of the checks shows drift, if it is this large and this many deviations.
_LEAST_DOUBT, _DEVIATIONS = 0.05, 3


class ConfidenceCurve:
    """Platt scaling: a rising logistic curve from stated confidence to the chance of being right.

    With one label an image, every class counts alike, whatever the checks' own mix. With too few
    answered checks, it leaves predictions as they are.
    """

    def __init__(
        self, task: Task, checks: Sequence[Example], answers: Sequence[Prediction]
    ) -> None:
        pairs = [(c, a) for c, a in zip(checks, answers, strict=True) if a.status is Status.OK]
        self._task, self.checks = task, len(pairs)
        self.is_fitted = can_calibrate([check for check, _ in pairs])
        if not self.is_fitted:
            return
        checks, self._answers = zip(*pairs, strict=True)
        self._actual = self._table([check.labels for check in checks])
        self._said = self._table([answer.labels for answer in self._answers])
        self._groups = group_numbers(checks)
        stated = [answer.confidence for answer in self._answers if answer.confidence is not None]
        self._usual = float(np.median(stated or [0.5]))
        importance, right = self._importance(), np.array([is_right(a, c) for c, a in pairs])
        # A model that is calibrated already needs evidence to be moved.
        is_known = all(answer.calibrated for answer in self._answers)
        self._weights = fit_curve(
            np.array([self._signals(answer.confidence) for answer in self._answers]),
            right,
            prior=[1, _log_odds(self._usual)] if is_known else [0.5, 0],
            spread=[0.5, 1.5] if is_known else [1, 5],
            least=[0.01, -np.inf],
            importance=importance[:, None],
        )
        self._mistaken_for = (self._said.T * importance) @ self._actual + 1 / len(task.classes)

    def apply(self, prediction: Prediction, scores: int) -> Prediction:
        """It keeps the probabilities of its `scores` likeliest classes."""
        if not self.is_fitted or prediction.status is not Status.OK:
            return prediction
        chance = float(expit(self._signals(prediction.confidence) @ self._weights))
        prediction = replace(prediction, confidence=chance, calibrated=True)
        if self._task.multi_label or len(self._task.classes) < 2:
            return prediction
        (chosen,) = self._table([prediction.labels])
        has_its_own = prediction.scores is not None
        own = own_scores(prediction, self._task) if has_its_own else chosen @ self._mistaken_for
        top = best_first(self._task.classes, agreeing(own, chosen, chance), scores)
        return replace(prediction, scores=top)

    def check_scores(self, are_held_out: bool) -> CheckScores | None:
        if not self.is_fitted:
            return None
        scores = self._scores(self._answers)
        return CheckScores(self._actual, self._said, scores, self._groups, are_held_out)

    def drift(self, answers: Sequence[Prediction]) -> Drift | None:
        """Whether the model states more doubt of these than of checks in the same mix."""
        rated = {
            position: answer
            for position, answer in enumerate(answers)
            if answer.status is Status.OK and answer.confidence is not None
        }
        if not self.is_fitted or len(rated) < _FEWEST_IMAGES:
            return None
        doubts = np.array([self._doubt(answer) for answer in rated.values()])
        usual = np.array([self._doubt(answer) for answer in self._answers])
        weights = np.ones(len(usual))
        if not self._task.multi_label:
            sample = [*rated.values()][:: len(rated) // 2000 + 1]
            weights = self._actual @ (likeliest_mix(self._scores(sample)) / self._sizes.clip(1))
        weights /= weights.sum()
        together = np.bincount(self._groups, weights)
        variance = max(usual.var(), doubts.var()) * (together @ together + 1 / len(doubts))
        excess = doubts.mean() - weights @ usual
        strangest = np.array([*rated])[np.argsort(-doubts, kind="stable")[:STRANGEST]]
        is_found = excess > max(_LEAST_DOUBT, _DEVIATIONS * np.sqrt(variance))
        return Drift(bool(is_found), strangest.tolist())

    @property
    def _sizes(self) -> Floats:
        return np.asarray(self._actual.sum(axis=0), dtype=float)

    def _importance(self) -> Floats:
        """It adds up to the number of independent checks that would be as good."""
        weights = np.ones(len(self._actual))
        if not self._task.multi_label:
            weights /= self._actual @ self._sizes + _IMAGINED_CHECKS
        return as_independent(weights, self._groups)

    def _scores(self, answers: Sequence[Prediction]) -> Floats:
        every = len(self._task.classes)
        return np.array([own_scores(self.apply(one, every), self._task) for one in answers])

    def _table(self, rows: Sequence[Labels]) -> Mask:
        return np.array([[name in labels for name in self._task.classes] for labels in rows])

    def _doubt(self, answer: Prediction) -> float:
        return 1 - (self._usual if answer.confidence is None else answer.confidence)

    def _signals(self, confidence: float | None) -> Floats:
        stated = self._usual if confidence is None else confidence
        return np.array([_log_odds(stated) - _log_odds(self._usual), 1])


def _log_odds(confidence: float) -> float:
    return float(logit(_HALF_A_PERCENT + (1 - 2 * _HALF_A_PERCENT) * confidence))
