"""Running a plan to its end, or to whatever stops it, and summing up."""

import time
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import repeat
from operator import attrgetter

from manyshot.core.progress import Progress
from manyshot.core.scratch import Spool
from manyshot.core.streams import chunks
from manyshot.core.summary import Json, Spending
from manyshot.core.task import Prediction, Status
from manyshot.labelers.interface import Plan
from manyshot.labelers.running import Stopper, fill
from manyshot.labels.predictions import marks_in

_REASONS_TO_REPORT, _ROWS_AT_ONCE = 5, 256
_OUTCOME = attrgetter("status", "reason", "calibrated")
_PENDING = Prediction(Status.PENDING)


class Tally:
    """What a summary says of some predictions, counted in one pass."""

    def __init__(self, predictions: Iterable[Prediction]) -> None:
        self.statuses, self._reasons = Counter[Status](), Counter[tuple[str, str]]()
        self._rated, self._confidence, self._uncalibrated = 0, 0.0, 0
        self.marks = set[str]()
        for some in chunks(predictions, _ROWS_AT_ONCE):
            self.marks |= marks_in(some)
            rated = [row.confidence for row in some if row.confidence is not None]
            self._rated, self._confidence = self._rated + len(rated), sum(rated, self._confidence)
            for (status, reason, calibrated), count in Counter(map(_OUTCOME, some)).items():
                self.statuses[status] += count
                self._uncalibrated += count * (status is Status.OK and not calibrated)
                if status.failed:
                    self._reasons[status.value, reason] += count

    @property
    def got_an_answer(self) -> bool:
        return any(status.answered for status in self.statuses)

    @property
    def commonest_failures(self) -> list[Json]:
        return [
            {"status": status, "reason": reason, "count": count}
            for (status, reason), count in self._reasons.most_common(_REASONS_TO_REPORT)
        ]

    def as_json(self) -> Json:
        statuses = self.statuses
        return {
            "items": statuses.total(),
            "labelled": statuses[Status.OK],
            "statuses": {status.value: statuses[status] for status in Status if statuses[status]},
            "failures": self.commonest_failures,
            "mean_confidence": self._confidence / self._rated if self._rated else None,
            "calibrated": bool(statuses[Status.OK]) and not self._uncalibrated,
        }


@dataclass(frozen=True)
class Run:
    """A plan's predictions, with `pending` for those it did not reach, and what they took."""

    predictions: list[Prediction] | Spool[Prediction]
    spent: Spending
    seconds: float
    stopped_by: Stopper | None = None

    @cached_property
    def tally(self) -> Tally:
        return Tally(self.predictions)

    def summary(self) -> Json:
        ending = {"seconds": round(self.seconds, 2), "stopped": why_stopped(self.stopped_by)}
        return self.tally.as_json() | self.spent.as_json() | ending


def run_plan(
    plan: Plan, count: int, progress: Progress, stage: str = "Labelling", *, on_disk: bool = False
) -> Run:
    started, predictions = time.monotonic(), pending(count) if on_disk else [_PENDING] * count
    stopped_by = fill(predictions, plan.run(progress), progress, stage)
    return Run(predictions, plan.spent(), time.monotonic() - started, stopped_by)


def pending(count: int) -> Spool[Prediction]:
    return Spool(repeat(_PENDING, count))


def why_stopped(stopper: Stopper | None) -> str | None:
    if isinstance(stopper, KeyboardInterrupt):
        return "Interrupted. Run the same command to go on from here."
    return str(stopper) if stopper else None
