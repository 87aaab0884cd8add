"""Running a plan to its end, or to whatever stops it, and summing up."""

import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from manyshot.labelers.base import Plan, Progress, Stopper, collect
from manyshot.task import Prediction, Status

_REASONS_TO_REPORT = 5


@dataclass(frozen=True)
class Run:
    predictions: list[Prediction]
    spent: dict[str, Any]
    seconds: float
    stopped_by: Stopper | None = None

    @property
    def answered(self) -> int:
        return sum(prediction.status.answered for prediction in self.predictions)

    def summary(self) -> dict[str, Any]:
        statuses = Counter(prediction.status for prediction in self.predictions)
        sure = [p.confidence for p in self.predictions if p.confidence is not None]
        answers = [p for p in self.predictions if p.status.answered]
        return {
            "items": len(self.predictions),
            "labelled": statuses[Status.OK],
            "statuses": {status.value: statuses[status] for status in Status if statuses[status]},
            "failures": commonest_failures(self.predictions),
            "mean_confidence": sum(sure) / len(sure) if sure else None,
            "calibrated": bool(answers) and all(p.calibrated for p in answers),
            **self.spent,
            "seconds": round(self.seconds, 2),
            "stopped": why_stopped(self.stopped_by),
        }


def run_plan(plan: Plan, count: int, progress: Progress, stage: str = "Labelling") -> Run:
    started = time.monotonic()
    predictions, stopped_by = collect(plan.run(progress), count, progress, stage)
    return Run(predictions, plan.spent(), time.monotonic() - started, stopped_by)


def commonest_failures(predictions: Sequence[Prediction]) -> list[dict[str, Any]]:
    reasons = Counter((p.status.value, p.reason) for p in predictions if p.status.failed)
    return [
        {"status": status, "reason": reason, "count": count}
        for (status, reason), count in reasons.most_common(_REASONS_TO_REPORT)
    ]


def why_stopped(stopper: Stopper | None) -> str | None:
    if isinstance(stopper, KeyboardInterrupt):
        return "Interrupted. Run the same command to go on from here."
    return str(stopper) if stopper else None
