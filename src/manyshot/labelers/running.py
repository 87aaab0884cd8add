"""Running plans, and keeping what they predicted when something stops them."""

from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from itertools import zip_longest

from manyshot.core.errors import ManyshotError
from manyshot.core.items import Item
from manyshot.core.progress import Progress
from manyshot.core.scratch import Spool
from manyshot.core.task import Example, Prediction, Status, Task
from manyshot.labelers.interface import Labeler, Plan, Predictions

Stopper = ManyshotError | KeyboardInterrupt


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


def submit_together(plans: Sequence[Plan], progress: Progress) -> KeyboardInterrupt | None:
    """Start every plan's batch jobs, a stage at a time. Ctrl-C is returned."""

    def until_an_error(stages: Iterator[None]) -> Iterator[None]:
        with suppress(ManyshotError):  # `run` will meet the error again, and report it.
            yield from stages

    try:
        submitting = [until_an_error(plan.paid.submit(progress)) for plan in plans]
        deque(zip_longest(*submitting), maxlen=0)
    except KeyboardInterrupt as interruption:
        return interruption
    return None
