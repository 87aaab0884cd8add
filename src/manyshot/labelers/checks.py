"""Checks: labelled images that a model was not shown, and what its answers to them teach."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit, logit

from manyshot.errors import InputError
from manyshot.inputs.sampling import apart_from, bound_together
from manyshot.inputs.sources import Source, read_truth
from manyshot.inputs.task_setup import examples_for
from manyshot.labelers.base import Labeler
from manyshot.labelers.local.arrays import Array
from manyshot.labelers.local.calibration import CHECKS_TO_CALIBRATE, fit_curve
from manyshot.tables.settings import ReadSettings
from manyshot.task import HUMAN, Example, Prediction, Status, Task

logger = logging.getLogger(__name__)

_HALF_A_PERCENT = 0.005
"""Keeps a stated 0 or 100, which models use freely, from counting as certainty."""


@dataclass(frozen=True)
class CheckSettings:
    """Where checks come from: `held_out` if given, else the examples that `shots` leaves over."""

    held_out: Source
    shots: int | None
    seed: int
    reading: ReadSettings


def checks_among(candidates: Sequence[Example], shown: Sequence[Example]) -> list[Example]:
    """Those with a human label, and neither a copy nor a group-mate among the shown."""
    return apart_from([example for example in candidates if example.source == HUMAN], shown)


def read_checks(
    task: Task, settings: CheckSettings, shown: Sequence[Example], labeler: Labeler | None = None
) -> list[Example]:
    given = examples_for(task, read_truth(settings.held_out, settings.reading))
    new = [e for e in given if not (labeler and labeler.was_fitted_on(e.item))]
    checks = checks_among(new, shown)
    unfit = "model-labelled, or share their content or group with an example"
    if not checks:
        raise InputError(f"All the --held-out images are {unfit}.")
    if len(checks) < len(given):
        logger.warning("Left out %d held-out images that are %s.", len(given) - len(checks), unfit)
    return checks


def can_calibrate(checks: Sequence[Example]) -> bool:
    return len(bound_together(checks)) >= CHECKS_TO_CALIBRATE


def is_right(prediction: Prediction, check: Example) -> bool:
    return prediction.status is Status.OK and set(prediction.labels) == set(check.labels)


class ConfidenceCurve:
    """Platt scaling: a rising logistic curve from stated confidence to the chance of being right.

    With too few answered checks, it leaves predictions as they are.
    """

    def __init__(self, checks: Sequence[Example], answers: Sequence[Prediction]) -> None:
        pairs = [(c, a) for c, a in zip(checks, answers, strict=True) if a.status is Status.OK]
        self.checks = len(pairs)
        self.is_fitted = can_calibrate([check for check, _ in pairs])
        if not self.is_fitted:
            return
        stated = [answer.confidence for _, answer in pairs if answer.confidence is not None]
        self._usual = float(np.median(stated or [0.5]))
        signals = np.array([self._signals(answer.confidence) for _, answer in pairs])
        right = np.array([is_right(answer, check) for check, answer in pairs])
        self._weights = fit_curve(
            signals, right, prior=[0.5, 0], spread=[1, 5], least=[0.01, -np.inf]
        )

    def apply(self, prediction: Prediction) -> Prediction:
        if not self.is_fitted or prediction.status is not Status.OK:
            return prediction
        chance = float(expit(self._signals(prediction.confidence) @ self._weights))
        return replace(prediction, confidence=chance, calibrated=True)

    def _signals(self, confidence: float | None) -> Array:
        both = np.array([self._usual if confidence is None else confidence, self._usual])
        stated, usual = logit(_HALF_A_PERCENT + (1 - 2 * _HALF_A_PERCENT) * both)
        return np.array([stated - usual, 1])
