"""Any labeler, with its confidence fitted to how it does on held-out images."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy.special import expit, logit

from manyshot.core.items import Item, fingerprint
from manyshot.core.options import HeldOutOptions
from manyshot.core.progress import Progress
from manyshot.core.summary import Estimate, Spending
from manyshot.core.task import Example, Labels, Prediction, Status, Task, contents_of
from manyshot.inputs.sampling import apart_from, group_numbers, split_off, take_shots
from manyshot.labelers.held_out import (
    can_calibrate,
    held_out_among,
    is_right,
    read_held_out,
    recorded_split,
)
from manyshot.labelers.interface import (
    STRANGEST,
    Drift,
    Observations,
    PaidWork,
    Plan,
    Predictions,
    Wrapper,
)
from manyshot.labelers.local.heads import CHECKS_TO_CALIBRATE, fit_curve
from manyshot.labelers.running import collect
from manyshot.stats.arrays import Floats, Mask
from manyshot.stats.mix import likeliest_mix
from manyshot.stats.scores import HeldOutScores, agreeing, as_independent, best_first, own_scores
from manyshot.store import Store
from manyshot.store.job_records import Job

logger = logging.getLogger(__name__)

_FEWEST_TO_HOLD_OUT, _MOST_TO_HOLD_OUT = 50, 200


_HALF_A_PERCENT = 0.005
"""Keeps a stated 0 or 100, which models use freely, from counting as certainty."""
_IMAGINED_IMAGES = 2  # Of each class, so that a lone image cannot weigh as much as a hundred.
_FEWEST_IMAGES = 10
# Doubt beyond that of held-out images shows drift, if this large and this many deviations.
_LEAST_DOUBT, _DEVIATIONS = 0.05, 3


@dataclass(frozen=True)
class Calibrated(Wrapper):
    """Holds labelled images out of a labeler's examples, and asks it about them too."""

    settings: HeldOutOptions
    scores: int = 0
    """How many classes' probabilities each prediction keeps."""
    store: Store | None = None
    """For a labeler that pays, whose held-out images must be the same on every run."""

    def plan(self, task: Task, examples: Sequence[Example], items: Sequence[Item]) -> Plan:
        shown = take_shots(task, examples, self.settings.shots, self.settings.seed)
        fewer, held_out = self._hold_out(task, examples, shown)
        if can_calibrate(held_out):
            shown = fewer
        else:
            logger.warning(
                "Too few human-labelled images can be held out to calibrate on: it takes %d. "
                "Give more, with --held-out.",
                CHECKS_TO_CALIBRATE,
            )
            held_out = []
        # One plan, so that they are asked as the items are: the same prompt, cache and budget.
        everything = [*items, *(example.item for example in held_out)]
        plan = self.labeler.plan(task, shown, everything)
        return _CalibratedPlan(plan, self, task, len(items), held_out)

    def _hold_out(
        self, task: Task, examples: Sequence[Example], shown: list[Example]
    ) -> tuple[list[Example], list[Example]]:
        """The examples to show, and those to hold out."""
        settings = self.settings
        if settings.held_out is not None:
            return shown, read_held_out(task, settings, shown, self.labeler)
        choose = partial(self._choose, task, examples, shown)
        if self.store is None:
            return choose()
        key = fingerprint("calibrated", self.name, task.classes, contents_of(examples))
        basis = (settings.seed, settings.shots)
        return recorded_split(Job(self.store, key), basis, examples, examples, choose)

    def _choose(
        self, task: Task, examples: Sequence[Example], shown: list[Example]
    ) -> tuple[list[Example], list[Example]]:
        settings = self.settings
        if settings.shots is not None:
            spare = held_out_among(examples, shown)
            if len(spare) > 1.5 * _MOST_TO_HOLD_OUT:
                spare, _ = split_off(spare, _MOST_TO_HOLD_OUT, settings.seed)
            return shown, spare
        one_of_each = take_shots(task, examples, 1, settings.seed) if shown else []
        spare = held_out_among(examples, one_of_each)
        count = min(max(len(examples) // 5, _FEWEST_TO_HOLD_OUT), _MOST_TO_HOLD_OUT)
        held_out, _ = split_off(spare, count, settings.seed)
        return apart_from(examples, held_out), held_out


class _CalibratedPlan(Plan):
    """In the wrapped plan, the held-out images follow the `count` items."""

    def __init__(
        self,
        wrapped: Plan,
        labeler: Calibrated,
        task: Task,
        count: int,
        held_out: Sequence[Example],
    ) -> None:
        self._wrapped = wrapped
        self._labeler, self._task, self._count, self._held_out = labeler, task, count, held_out
        self._curve = ConfidenceCurve(task, [], [])
        self._drift: Drift | None = None

    def estimate(self) -> Estimate:
        return replace(self._wrapped.estimate(), checks=len(self._held_out))

    def spent(self) -> Spending:
        return replace(self._wrapped.spent(), checks=self._curve.answered * self._curve.is_fitted)

    def observed(self) -> Observations:
        """The items need only be like the images that the curve was fitted on."""
        seen, are_given = self._wrapped.observed(), self._labeler.settings.held_out is not None
        scores = self._curve.held_out_scores(are_given) or seen.held_out
        looks = seen.looks and seen.looks.of_first(self._count)
        return replace(seen, held_out=scores, drift=self._drift, looks=looks)

    @property
    def paid(self) -> PaidWork:
        return self._wrapped.paid

    def run(self, progress: Progress) -> Predictions:
        stream, total = self._wrapped.run(progress), self._count + len(self._held_out)
        predictions, stopper = collect(stream, total, progress, "Labelling and checking")
        self._curve = curve = ConfidenceCurve(
            self._task, self._held_out, predictions[self._count :]
        )
        self._drift = curve.drift(predictions[: self._count])
        for position, prediction in enumerate(predictions[: self._count]):
            if prediction.status is not Status.PENDING:
                yield position, curve.apply(prediction, self._labeler.scores)
        if stopper:
            raise stopper


class ConfidenceCurve:
    """Platt scaling: a rising logistic curve from stated confidence to the chance of being right.

    With one label an image, every class counts alike, whatever the held-out mix. With too few
    answers, it leaves predictions as they are.
    """

    def __init__(
        self, task: Task, held_out: Sequence[Example], answers: Sequence[Prediction]
    ) -> None:
        pairs = [(c, a) for c, a in zip(held_out, answers, strict=True) if a.status is Status.OK]
        self._task, self.answered = task, len(pairs)
        self.is_fitted = can_calibrate([example for example, _ in pairs])
        if not self.is_fitted:
            return
        held_out, self._answers = zip(*pairs, strict=True)
        self._actual = self._table([example.labels for example in held_out])
        self._said = self._table([answer.labels for answer in self._answers])
        self._groups = group_numbers(held_out)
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

    def held_out_scores(self, are_held_out: bool) -> HeldOutScores | None:
        if not self.is_fitted:
            return None
        scores = self._scores(self._answers)
        return HeldOutScores(self._actual, self._said, scores, self._groups, are_held_out)

    def drift(self, answers: Sequence[Prediction]) -> Drift | None:
        """Whether the model states more doubt of these than of held-out images in the same mix."""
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
        """It adds up to the number of independent images that would be as good.

        Images from very few groups still show how the model does there, so that has a floor.
        """
        weights = np.ones(len(self._actual))
        if not self._task.multi_label:
            weights /= self._actual @ self._sizes + _IMAGINED_IMAGES
        weights = as_independent(weights, self._groups)
        return np.asarray(weights * max(1, CHECKS_TO_CALIBRATE / weights.sum()))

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
