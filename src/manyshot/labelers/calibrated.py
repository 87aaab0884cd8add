"""Any labeler, with its confidence fitted to how it does on held-out images."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from manyshot.inputs.sampling import apart_from, split_off, take_shots
from manyshot.items import Item
from manyshot.labelers.base import Labeler, Plan, Predictions, Progress, collect
from manyshot.labelers.checks import ConfidenceCurve, can_calibrate, checks_among, read_checks
from manyshot.labelers.local.calibration import CHECKS_TO_CALIBRATE
from manyshot.options import Options
from manyshot.task import Example, Status, Task

logger = logging.getLogger(__name__)

_FEWEST_TO_HOLD_OUT, _MOST_TO_HOLD_OUT = 50, 200


@dataclass(frozen=True)
class Calibrated:
    labeler: Labeler
    options: Options

    @property
    def name(self) -> str:
        return self.labeler.name

    def plan(self, task: Task, examples: Sequence[Example], items: Sequence[Item]) -> Plan:
        shown = take_shots(task, examples, self.options.shots, self.options.seed)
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
        return _CalibratedPlan(self.labeler.plan(task, shown, everything), len(items), checks)

    def _hold_out(
        self, task: Task, examples: Sequence[Example], shown: list[Example]
    ) -> tuple[list[Example], list[Example]]:
        """The examples to show, and the checks."""
        options = self.options
        if options.held_out is not None:
            return shown, read_checks(task, options.held_out, shown)
        if options.shots is not None:
            spare = checks_among(examples, shown)
            if len(spare) > 1.5 * _MOST_TO_HOLD_OUT:
                spare, _ = split_off(spare, _MOST_TO_HOLD_OUT, options.seed)
            return shown, spare
        one_of_each = take_shots(task, examples, 1, options.seed) if shown else []
        spare = checks_among(examples, one_of_each)
        count = min(max(len(examples) // 5, _FEWEST_TO_HOLD_OUT), _MOST_TO_HOLD_OUT)
        checks, _ = split_off(spare, count, options.seed)
        return apart_from(examples, checks), checks


@dataclass
class _CalibratedPlan:
    plan: Plan
    count: int
    checks: Sequence[Example]
    """They follow the `count` items in the plan."""
    fitted_on: int = 0

    def estimate(self) -> dict[str, Any]:
        estimate = self.plan.estimate()
        notes = list(estimate.get("notes", ()))
        if self.checks:
            notes.insert(0, f"This includes {len(self.checks):,} held-out images, to calibrate on.")
        return estimate | {"checks": len(self.checks), "notes": notes}

    def spent(self) -> dict[str, Any]:
        return self.plan.spent() | {"checks": self.fitted_on}

    def run(self, progress: Progress) -> Predictions:
        total = self.count + len(self.checks)
        predictions, stopper = collect(
            self.plan.run(progress), total, progress, "Labelling and checking"
        )
        curve = ConfidenceCurve(self.checks, predictions[self.count :])
        self.fitted_on = curve.checks if curve.is_fitted else 0
        for position, prediction in enumerate(predictions[: self.count]):
            if prediction.status is not Status.PENDING:
                yield position, curve.apply(prediction)
        if stopper:
            raise stopper
