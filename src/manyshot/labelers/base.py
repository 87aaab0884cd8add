"""The interface that scoring, studies and the API know labelers by."""

from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from typing import Any, Protocol

from manyshot.errors import ManyshotError
from manyshot.items import Item
from manyshot.scratch import Spool
from manyshot.task import Example, Prediction, Status, Task

Progress = Callable[[str, int, int], None]
"""Called with a stage's name, how much of it is done, and its total."""

Predictions = Generator[tuple[int, Prediction], None, None]
"""Each item's position with its prediction, once, in any order."""

Stopper = ManyshotError | KeyboardInterrupt


def no_progress(stage: str, done: int, total: int) -> None:
    pass


class Plan(Protocol):
    """A job that is ready to run, and has cost nothing yet."""

    def estimate(self) -> dict[str, Any]:
        """What a dry run reports. Holds at least `examples` and `cost_usd`."""

    def run(self, progress: Progress) -> Predictions:
        """Label the items. Progress on the items themselves is the caller's to report."""

    def spent(self) -> dict[str, Any]:
        """What `run` has used so far. Holds at least `examples` and `cost_usd`."""


class Labeler(Protocol):
    @property
    def name(self) -> str:
        """The `source` of its predictions."""

    def plan(self, task: Task, examples: Sequence[Example], items: Sequence[Item]) -> Plan:
        """The examples' files exist and have a known image header; the items may be anything."""


def collect(
    stream: Predictions, count: int, progress: Progress, stage: str
) -> tuple[list[Prediction], Stopper | None]:
    predictions = [Prediction(Status.PENDING)] * count
    return predictions, fill(predictions, stream, progress, stage)


def collect_all(
    stream: Predictions, count: int, progress: Progress, stage: str
) -> list[Prediction]:
    """Raises whatever stops the stream, for callers that have no use for a part."""
    predictions, stopper = collect(stream, count, progress, stage)
    if stopper:
        raise stopper
    return predictions


def label_all(
    labeler: Labeler,
    task: Task,
    examples: Sequence[Example],
    items: Sequence[Item],
    progress: Progress,
    stage: str = "Labelling",
) -> list[Prediction]:
    stream = labeler.plan(task, examples, items).run(progress)
    return collect_all(stream, len(items), progress, stage)


def fill(
    predictions: list[Prediction] | Spool[Prediction],
    stream: Predictions,
    progress: Progress,
    stage: str,
) -> Stopper | None:
    """Never loses what was done: an error or Ctrl-C is returned, with the other rows untouched."""
    count = len(predictions)
    try:
        progress(stage, 0, count)
        with closing(stream):
            for done, (position, prediction) in enumerate(stream, 1):
                predictions[position] = prediction
                progress(stage, done, count)
    except (ManyshotError, KeyboardInterrupt) as error:
        return error
    return None


def is_amount(key: str) -> bool:
    """Whether an entry of `estimate` or `spent` adds up over several plans."""
    beginnings = ("requests", "cost_", "reused", "checks", "escalated")
    return key.startswith(beginnings) or key.endswith(("_tokens", "_encode"))


def total_of(key: str, reports: Sequence[dict[str, Any]]) -> Any:
    """None if any report's amount is unknown."""
    amounts = [report.get(key, 0) for report in reports]
    return None if None in amounts else sum(amounts)


def add_up(reports: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """One `estimate` or `spent` from those of several plans. The last gives the settings."""
    total = dict(reports[-1])
    for key in filter(is_amount, total):
        total[key] = total_of(key, reports)
    if "cached_share" in total:
        total["cached_share"] = total["cached_tokens"] / max(total["input_tokens"], 1)
    total.pop("alternatives", None)
    return total
