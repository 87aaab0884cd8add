"""Setting predictions and examples against a truth, for every job and study that scores."""

import logging
from collections.abc import Sequence
from typing import TYPE_CHECKING

from manyshot.core.items import key_or_fault
from manyshot.core.task import Example, Labels, Prediction, Status, Task
from manyshot.inputs.task_setup import NO_CLASS
from manyshot.stats.metrics import Outcomes, compare

if TYPE_CHECKING:
    from manyshot.labelers.local.saved import LocalFit

logger = logging.getLogger(__name__)


def outcomes_of(
    task: Task, truth: Sequence[Example], predictions: Sequence[Prediction]
) -> Outcomes:
    def labels(prediction: Prediction) -> Labels | None:
        if prediction.status is Status.UNKNOWN:
            return () if task.multi_label else (NO_CLASS,)
        return prediction.labels if prediction.status is Status.OK else None

    has_no_class = task.allow_unknown and not task.multi_label
    classes = (*task.classes, NO_CLASS) if has_no_class else task.classes
    actual = [test.labels for test in truth]
    groups = [test.item.group for test in truth]
    return compare(actual, list(map(labels, predictions)), classes, task.multi_label, groups)


def warn_of_leaks(
    examples: Sequence[Example], truth: Sequence[Example], fit: "LocalFit | None" = None
) -> None:
    """A saved labeler's `fit` stands for the examples that it no longer has."""
    keys = {example.item.key for example in examples}
    groups = {example.item.group for example in examples} - {None}
    items = [test.item for test in truth]
    related = sum(i.group in groups or bool(fit and fit.has_seen_the_group_of(i)) for i in items)
    if copies := [i.name for i in items if key_or_fault(i) in keys or (fit and fit.has_seen(i))]:
        logger.warning(
            "%d test items are also examples, such as %s, so the score is too kind.",
            len(copies),
            copies[0],
        )
    elif related:
        logger.warning("%d test items share a group with an example, which can flatter.", related)
