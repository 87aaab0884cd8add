"""From examples and their vectors to the arrays that a fit takes."""

import logging
from collections.abc import Iterable, Sequence

import numpy as np

from manyshot.core.errors import UnreadableImage
from manyshot.core.progress import Progress
from manyshot.core.task import HUMAN, Example, Labels, Task
from manyshot.encoders.images import Encoded
from manyshot.inputs.sampling import group_numbers
from manyshot.labelers.local.arrays import NAMED, EncodedExamples, View, stacked

logger = logging.getLogger(__name__)


def as_arrays(
    task: Task,
    examples: Sequence[Example],
    views: Sequence[View],
    vectors: Iterable[Encoded],
    progress: Progress,
) -> EncodedExamples:
    """The examples that have a vector. The others are left out with a warning."""
    readable = []
    for done, (example, encoded) in enumerate(zip(examples, vectors, strict=True), 1):
        if isinstance(encoded, UnreadableImage):
            logger.warning("The example %s is left out: %s.", example.item.name, encoded)
        else:
            readable.append((example, encoded))
        progress("Encoding examples", done, len(examples))
    # Folds follow this order, so the order in which examples were listed changes nothing.
    readable.sort(key=lambda pair: _rank(pair[0]))
    kept = [example for example, _ in readable]
    labels = [[name in example.labels for name in task.classes] for example in kept]
    return EncodedExamples(
        features=stacked(views if kept else [NAMED], [parts for _, parts in readable]),
        labels=np.array(labels, dtype=bool).reshape(-1, len(task.classes)),
        groups=group_numbers(kept),
        human=np.array([example.source == HUMAN for example in kept], dtype=bool),
    )


def in_order(examples: Iterable[Example]) -> list[Example]:
    """That of the rows of `as_arrays`."""
    return sorted(examples, key=_rank)


def _rank(example: Example) -> tuple[str, Labels]:
    return example.item.key, example.labels
