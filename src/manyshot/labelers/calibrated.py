"""Any labeler, with its confidence fitted to how it does on held-out images."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace

from manyshot.core.items import Item
from manyshot.core.progress import Progress
from manyshot.core.summary import Estimate, Spending
from manyshot.core.task import Example, Status, Task
from manyshot.inputs.sampling import apart_from, split_off, take_shots
from manyshot.labelers.base import Drift, Labeler, Plan, PlanWrapper, Predictions
from manyshot.labelers.checks import (
    CheckSettings,
    can_calibrate,
    checks_among,
    read_checks,
)
from manyshot.labelers.curve import ConfidenceCurve
from manyshot.labelers.local.heads import CHECKS_TO_CALIBRATE
from manyshot.labelers.running import collect
from manyshot.stats.checks import CheckScores

logger = logging.getLogger(__name__)

_FEWEST_TO_HOLD_OUT, _MOST_TO_HOLD_OUT = 50, 200


@dataclass(frozen=True)
class Calibrated(Labeler):
    """Holds labelled images out of a labeler's examples, and asks it about them too."""

    labeler: Labeler
    settings: CheckSettings
    scores: int = 0
    """How many classes' probabilities each prediction keeps."""

    @property
    def name(self) -> str:
        return self.labeler.name

    def was_fitted_on(self, item: Item) -> bool:
        return self.labeler.was_fitted_on(item)

    def plan(self, task: Task, examples: Sequence[Example], items: Sequence[Item]) -> Plan:
        shown = take_shots(task, examples, self.settings.shots, self.settings.seed)
        fewer, checks = self._hold_out(task, examples, shown)
        if can_calibrate(checks):
            shown = fewer
        else:
            logger.warning(
                "Too few human-labelled images can be held out to calibrate on: it takes %d, "
                "in different groups. Give more, with --held-out.",
                CHECKS_TO_CALIBRATE,
            )
            checks = []
        # One plan, so that checks are asked as the items are: same prompt, cache and budget.
        everything = [*items, *(check.item for check in checks)]
        plan = self.labeler.plan(task, shown, everything)
        return _CalibratedPlan(plan, self, task, len(items), checks)

    def _hold_out(
        self, task: Task, examples: Sequence[Example], shown: list[Example]
    ) -> tuple[list[Example], list[Example]]:
        """The examples to show, and the checks."""
        settings = self.settings
        if settings.held_out is not None:
            return shown, read_checks(task, settings, shown, self.labeler)
        if settings.shots is not None:
            spare = checks_among(examples, shown)
            if len(spare) > 1.5 * _MOST_TO_HOLD_OUT:
                spare, _ = split_off(spare, _MOST_TO_HOLD_OUT, settings.seed)
            return shown, spare
        one_of_each = take_shots(task, examples, 1, settings.seed) if shown else []
        spare = checks_among(examples, one_of_each)
        count = min(max(len(examples) // 5, _FEWEST_TO_HOLD_OUT), _MOST_TO_HOLD_OUT)
        checks, _ = split_off(spare, count, settings.seed)
        return apart_from(examples, checks), checks


class _CalibratedPlan(PlanWrapper):
    """In the wrapped plan, the checks follow the `count` items."""

    def __init__(
        self, wrapped: Plan, labeler: Calibrated, task: Task, count: int, checks: Sequence[Example]
    ) -> None:
        super().__init__(wrapped)
        self._labeler, self._task, self._count, self._checks = labeler, task, count, checks
        self._curve = ConfidenceCurve(task, [], [])
        self._drift: Drift | None = None

    def estimate(self) -> Estimate:
        return replace(self.wrapped.estimate(), checks=len(self._checks))

    def spent(self) -> Spending:
        return replace(self.wrapped.spent(), checks=self._curve.checks * self._curve.is_fitted)

    def checks(self) -> CheckScores | None:
        are_held_out = self._labeler.settings.held_out is not None
        return self._curve.check_scores(are_held_out) or self.wrapped.checks()

    def drift(self) -> Drift | None:
        """The items need only be like the images that the curve was fitted on."""
        return self._drift if self._checks else self.wrapped.drift()

    def run(self, progress: Progress) -> Predictions:
        stream, total = self.wrapped.run(progress), self._count + len(self._checks)
        predictions, stopper = collect(stream, total, progress, "Labelling and checking")
        self._curve = curve = ConfidenceCurve(self._task, self._checks, predictions[self._count :])
        self._drift = curve.drift(predictions[: self._count])
        for position, prediction in enumerate(predictions[: self._count]):
            if prediction.status is not Status.PENDING:
                yield position, curve.apply(prediction, self._labeler.scores)
        if stopper:
            raise stopper
