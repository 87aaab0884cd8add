"""Is the second model better on the images that the first is unsure of, and how far up?"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from manyshot.inputs.sampling import apart_from, assign_folds, group_numbers
from manyshot.items import Item
from manyshot.labelers.base import Labeler
from manyshot.labelers.checks import is_right
from manyshot.labelers.running import label_all
from manyshot.progress import Progress
from manyshot.stats.intervals import chance_of_gains
from manyshot.task import Example, Prediction, Task

HELD_OUT_STAGE = "Labelling held-out images"
FEWEST_CHECKS = 10

_USUAL_CHECKS, _MOST_CHECKS = 40, 100
_FOLDS = 4
_BY_CHANCE = 0.1


@dataclass(frozen=True)
class Check:
    """A held-out image for the second model, with the first model's answer."""

    example: Example
    first: Prediction
    share: float
    """Of the held-out images, how many the first model is at least as unsure of."""

    def gain(self, second: Prediction) -> int:
        """1 if escalating fixes the label, and -1 if it breaks it."""
        final = second if second.status.answered else self.first
        return is_right(final, self.example) - is_right(self.first, self.example)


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
    held: Sequence[Example], predictions: Sequence[Prediction], share: float
) -> list[Check]:
    """An even sample of the least sure `share`, or of more where that is few. Least sure first."""
    order = least_sure([example.item for example in held], predictions)
    reach = min(max(math.ceil(share * len(order)), _USUAL_CHECKS), len(order))
    count = min(reach, _MOST_CHECKS)
    if count < FEWEST_CHECKS:
        return []
    ranks = [number * reach // count for number in range(1, count + 1)]
    return [Check(held[order[r - 1]], predictions[order[r - 1]], r / len(order)) for r in ranks]


def share_worth_sending(checks: Sequence[Check], gains: Sequence[int]) -> float:
    """Of all the checks, their less sure half and their quarter, where the gain is largest.

    Only a gain beyond chance counts, by a sign test over groups; with none, the share is 0.
    """
    groups = group_numbers([check.example for check in checks])
    depths = [len(checks) // part for part in (1, 2, 4)]
    shown = [
        (sum(gains[:depth]), checks[depth - 1].share)
        for depth in depths
        if depth >= FEWEST_CHECKS
        and chance_of_gains(np.array(gains[:depth]), groups[:depth]) <= _BY_CHANCE
    ]
    return max(shown, default=(0, 0.0))[1]
