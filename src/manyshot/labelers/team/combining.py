"""One label and confidence from two labelers' answers, weighted as held-out images bear out."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import compress

import numpy as np
from scipy.special import logit, softmax

from manyshot.core.items import Item
from manyshot.core.progress import Progress
from manyshot.core.task import Example, Labels, Prediction, Status, Task
from manyshot.inputs.sampling import apart_from, assign_folds, group_numbers
from manyshot.labelers.held_out import can_calibrate, is_right
from manyshot.labelers.interface import Labeler
from manyshot.labelers.local.heads import doubt, fit_weights
from manyshot.labelers.running import label_all
from manyshot.stats.arrays import Floats, Mask
from manyshot.stats.scores import as_independent, best_first, own_scores

# Two models often err on the same images, so until tests say more, neither counts in full.
_SHARE = 0.7
_USUAL_CONFIDENCE, _LEAST, _MOST = 0.8, 0.05, 0.99
_IMAGINED_IMAGES = 2
_SHUFFLES = 10_000


HELD_OUT_STAGE = "Labelling held-out images"
FEWEST_HELD_OUT = 10

_USUAL_HELD_OUT, _MOST_HELD_OUT = 40, 100
_FOLDS = 4


@dataclass(frozen=True)
class HeldOutImage:
    """A held-out image for the second model, with the first model's answer."""

    example: Example
    first: Prediction


class Combination:
    """A softmax over the first's log probabilities, the second's label, and its confidence.

    With several labels an image, it is a choice between no and yes for each class.
    """

    def __init__(
        self,
        task: Task,
        held_out: Sequence[HeldOutImage],
        answers: Sequence[Prediction],
        spare: Sequence[Example],
    ) -> None:
        """`spare` are all the images that the held-out ones were chosen from."""
        pairs = [(c, a) for c, a in zip(held_out, answers, strict=True) if _can_combine(c.first, a)]
        examples, self._task = [image.example for image, _ in pairs], task
        self._count, self.is_calibrated = len(pairs), can_calibrate(examples)
        stated = [answer.confidence for _, answer in pairs if answer.confidence is not None]
        self._usual = float(np.median(stated or [_USUAL_CONFIDENCE]))
        choices = 2 if task.multi_label else len(task.classes)
        lead = max(float(np.log(max(choices - 1, 1)) + self._log_odds(self._usual)), 1)
        self._weights = _SHARE * np.array([1, lead, 1])
        self.accuracy, self.by_chance = 0.0, 1.0
        """Of the second model alone."""
        if not pairs:
            return
        signals = np.concatenate([self._signals(image.first, answer) for image, answer in pairs])
        truth = np.concatenate([self._choices(example.labels) for example in examples])
        importance = np.repeat(self._importance(examples, spare), len(truth) // len(pairs))[:, None]
        self._weights = fit_weights(
            signals,
            truth,
            prior=self._weights,
            spread=[0.3, 2, 0.5],
            least=[0, 0, 0],
            importance=importance,
        )
        self.accuracy = float(np.mean([is_right(answer, image.example) for image, answer in pairs]))
        self.by_chance = _by_chance(examples, [answer for _, answer in pairs])

    def apply(self, first: Prediction, second: Prediction) -> Prediction:
        """Where either found no class to fit, or there is only one, the second's answer stands."""
        other = first.labels if first.labels != second.labels else None
        if self._task.has_one_class or not _can_combine(first, second):
            second = replace(second, oddness=first.oddness, where=first.where)
            return replace(second, calibrated=False, disputed=other)
        chances, classes = self._chances(first, second), self._task.classes
        if self._task.multi_label:
            scores, labels = chances[:, 1], tuple(compress(classes, chances[:, 1] > 0.5))
        else:
            scores, labels = chances[0], (classes[chances[0].argmax()],)
        return Prediction(
            Status.OK,
            labels,
            float(chances.max(axis=1).prod()),
            self.is_calibrated and first.calibrated,
            scores=best_first(classes, scores, len(first.scores or classes)),
            disputed=second.labels if other == labels else other,
            oddness=first.oddness,
            where=first.where,
        )

    def gain(self, first: Prediction, second: Prediction) -> float:
        """How much likelier the row is to be right for the second's answer."""
        if not _can_combine(first, second):
            return 0
        chances = self._chances(first, second)
        return float(chances.max(axis=1).prod() - chances[self._choices(first.labels)].prod())

    @staticmethod
    def doubt(first: Prediction, second: Prediction) -> float:
        """What the second's answer was asked to settle."""
        return 1 - (first.confidence or 0) if _can_combine(first, second) else 0

    def _chances(self, first: Prediction, second: Prediction) -> Floats:
        """(decisions, choices)."""
        chances = softmax(self._signals(first, second) @ self._weights, axis=1)
        unsure = doubt(self._count) / len(chances) / 2
        return np.asarray(chances * (1 - unsure) + unsure / chances.shape[1])

    def _signals(self, first: Prediction, second: Prediction) -> Floats:
        scores, said = own_scores(first, self._task), self._choices(second.labels)
        own = np.column_stack([1 - scores, scores]) if self._task.multi_label else scores[None]
        stated = self._usual if second.confidence is None else second.confidence
        surer = self._log_odds(stated) - self._log_odds(self._usual)
        return np.stack([np.log(own.clip(1e-6)), said, said * surer], axis=-1)

    def _choices(self, labels: Labels) -> Mask:
        has = np.array([name in labels for name in self._task.classes])
        return np.column_stack([~has, has]) if self._task.multi_label else has[None]

    def _importance(self, examples: Sequence[Example], spare: Sequence[Example]) -> Floats:
        """Every class counts alike, and the total is the effective number of groups."""
        weights = np.ones(len(examples))
        if not self._task.multi_label:
            sizes = sum(self._choices(example.labels)[0].astype(int) for example in spare)
            weights /= [self._choices(one.labels)[0] @ sizes + _IMAGINED_IMAGES for one in examples]
        return as_independent(weights, group_numbers(examples))

    @staticmethod
    def _log_odds(confidence: float) -> float:
        return float(logit(np.clip(confidence, _LEAST, _MOST)))


def out_of_fold(
    labeler: Labeler,
    task: Task,
    examples: Sequence[Example],
    spare: Sequence[Example],
    seed: int,
    progress: Progress,
) -> list[Prediction]:
    """The labeler's answers about `spare`, some of its examples, each from a fit without it."""
    folds, predictions = assign_folds(spare, _FOLDS, seed), dict[Item, Prediction]()
    for fold in set(folds):
        tested = [example for example, its in zip(spare, folds, strict=True) if its == fold]
        items = [example.item for example in tested]
        answers = label_all(
            labeler, task, apart_from(examples, tested), items, progress, HELD_OUT_STAGE
        )
        predictions.update(zip(items, answers, strict=True))
    return [predictions[example.item] for example in spare]


def choose_held_out(
    spare: Sequence[Example], predictions: Sequence[Prediction], share: float, group_size: float
) -> list[Example]:
    """An even sample of the least sure `share`, or of more where that is few. Least sure first."""
    order = least_sure([example.item for example in spare], predictions)
    reach = min(max(math.ceil(share * len(order)), round(_USUAL_HELD_OUT * group_size)), len(order))
    count = min(reach, _MOST_HELD_OUT)
    if count < FEWEST_HELD_OUT:
        return []
    ranks = [number * reach // count for number in range(1, count + 1)]
    return [spare[order[rank - 1]] for rank in ranks]


def least_sure(items: Sequence[Item], predictions: Sequence[Prediction]) -> list[int]:
    """The positions that have an answer, least sure first."""
    answered = [position for position, answer in enumerate(predictions) if answer.status.answered]
    return sorted(answered, key=lambda i: (round(predictions[i].confidence or 0, 6), items[i].key))


def _by_chance(examples: Sequence[Example], answers: Sequence[Prediction]) -> float:
    """How likely its answers would be to get as many right if they were shuffled."""
    names = [str(sorted(one.labels)) for rows in (examples, answers) for one in rows]
    true, said = np.unique(names, return_inverse=True)[1].reshape(2, -1)
    shuffled = np.random.default_rng(0).permuted(np.tile(said, (_SHUFFLES, 1)), axis=1)
    return float(np.mean((shuffled == true).sum(axis=1) >= np.sum(said == true)))


def _can_combine(first: Prediction, second: Prediction) -> bool:
    return first.status is second.status is Status.OK
