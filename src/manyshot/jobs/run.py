"""Running a plan to its end, or to whatever stops it, and summing up."""

import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import repeat
from typing import Any

from manyshot.labelers.base import Plan, Progress, Stopper, fill
from manyshot.scratch import Spool
from manyshot.task import Prediction, Status

_REASONS_TO_REPORT = 5


@dataclass(frozen=True)
class Run:
    predictions: Sequence[Prediction]
    spent: dict[str, Any]
    seconds: float
    stopped_by: Stopper | None = None

    @property
    def got_an_answer(self) -> bool:
        return any(prediction.status.answered for prediction in self.predictions)

    def summary(self) -> dict[str, Any]:
        statuses, rated, confidence, raw = Counter[Status](), 0, 0.0, 0
        for prediction in self.predictions:
            statuses[prediction.status] += 1
            rated += prediction.confidence is not None
            confidence += prediction.confidence or 0
            raw += prediction.status.answered and not prediction.calibrated
        return {
            "items": len(self.predictions),
            "labelled": statuses[Status.OK],
            "statuses": {status.value: statuses[status] for status in Status if statuses[status]},
            "failures": commonest_failures(self.predictions),
            "mean_confidence": confidence / rated if rated else None,
            "calibrated": self.got_an_answer and not raw,
            **self.spent,
            "seconds": round(self.seconds, 2),
            "stopped": why_stopped(self.stopped_by),
        }


def run_plan(plan: Plan, count: int, progress: Progress, stage: str = "Labelling") -> Run:
    started, predictions = time.monotonic(), pending(count)
    stopped_by = fill(predictions, plan.run(progress), progress, stage)
    return Run(predictions, plan.spent(), time.monotonic() - started, stopped_by)


def pending(count: int) -> Spool[Prediction]:
    return Spool(repeat(Prediction(Status.PENDING), count))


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
