"""Telling the user what task was understood, before anything slow or paid is done."""

import logging
from collections import Counter
from collections.abc import Sequence

from manyshot.core.task import Example, Task
from manyshot.core.wording import counted

logger = logging.getLogger(__name__)

_CLASSES_TO_LIST = 40


def say_classes(task: Task, examples: Sequence[Example], truth: Sequence[Example] = ()) -> None:
    if any(one.item.question for one in (*examples[:1], *truth[:1])):
        return
    kind = "any number to an image" if task.multi_label else "one to an image"
    classes = f"{counted(len(task.classes), 'class')}, {kind}"
    logger.info(
        "%s%s%s", classes, ", with " if examples else "", _counts(task, examples, "example")
    )
    if truth:
        say_truth(task, truth)


def say_truth(task: Task, truth: Sequence[Example]) -> None:
    logger.info("The truth has %s", _counts(task, truth, "image"))


def _counts(task: Task, labelled: Sequence[Example], noun: str) -> str:
    counts = Counter(dict.fromkeys(task.classes, 0))
    counts.update(name for one in labelled for name in one.labels)
    listed = [f"{name} ({count:,})" if labelled else name for name, count in counts.items()]
    if rest := list(counts.values())[_CLASSES_TO_LIST:]:
        each = f" with {min(rest):,} to {max(rest):,} each" if labelled else ""
        listed[_CLASSES_TO_LIST:] = [f"and {len(rest):,} more{each}"]
    return f"{counted(len(labelled), noun) if labelled else ''}: {', '.join(listed)}."
