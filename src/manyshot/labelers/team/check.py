"""The held-out images that the second model is checked on: those that the first is unsure of."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from manyshot.core.items import Item
from manyshot.core.progress import Progress
from manyshot.core.task import Example, Prediction, Task
from manyshot.inputs.sampling import apart_from, assign_folds
from manyshot.labelers.base import Labeler
from manyshot.labelers.running import label_all

HELD_OUT_STAGE = "Labelling held-out images"
FEWEST_CHECKS = 10

_USUAL_CHECKS, _MOST_CHECKS = 40, 100
_FOLDS = 4


@dataclass(frozen=True)
class Check:
    """A held-out image for the second model, with the first model's answer."""

    example: Example
    first: Prediction
    share: float
    """Of the held-out images, how many the first model is at least as unsure of."""


def out_of_fold(
    labeler: Labeler,
    task: Task,
    examples: Sequence[Example],
    held: Sequence[Example],
    seed: int,
    progress: Progress,
) -> list[Prediction]:
    """The labeler's answers about `held`, some of its examples, each from a fit without it."""
    folds, predictions = assign_folds(held, _FOLDS, seed), dict[Item, Prediction]()
    for fold in set(folds):
        tested = [example for example, its in zip(held, folds, strict=True) if its == fold]
        items = [example.item for example in tested]
        answers = label_all(
            labeler, task, apart_from(examples, tested), items, progress, HELD_OUT_STAGE
        )
        predictions.update(zip(items, answers, strict=True))
    return [predictions[example.item] for example in held]


def least_sure(items: Sequence[Item], predictions: Sequence[Prediction]) -> list[int]:
    """The positions that have an answer, least sure first."""
    answered = [position for position, answer in enumerate(predictions) if answer.status.answered]
    return sorted(answered, key=lambda i: (round(predictions[i].confidence or 0, 6), items[i].key))


def choose_checks(
    held: Sequence[Example], predictions: Sequence[Prediction], share: float, group_size: float
) -> list[Check]:
    """An even sample of the least sure `share`, or of more where that is few. Least sure first."""
    order = least_sure([example.item for example in held], predictions)
    reach = min(max(math.ceil(share * len(order)), round(_USUAL_CHECKS * group_size)), len(order))
    count = min(reach, _MOST_CHECKS)
    if count < FEWEST_CHECKS:
        return []
    ranks = [number * reach // count for number in range(1, count + 1)]
    return [Check(held[order[r - 1]], predictions[order[r - 1]], r / len(order)) for r in ranks]
