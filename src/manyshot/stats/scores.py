"""Every class's probability for one row, made to agree with that row's confidence.

A labeler's own scores rank the classes, but its confidence is calibrated apart from them.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import repeat
from typing import NamedTuple

import numpy as np

from manyshot.core.scratch import Spool
from manyshot.core.streams import chunks
from manyshot.core.task import Prediction, Status, Task
from manyshot.stats.arrays import Floats, Indices, Mask

_LEAD = 1e-5  # Keeps the label ahead of the next class after rounding.
_TINY, _ROUNDING = 1e-12, 1e-4
_MOST_ROWS, _MOST_CELLS = 10_000, 2_000_000
_UNSTATED = 0.8
"""The confidence to weigh an answer with that came without one."""
_FLATTEST, _SHARPEST, _STEPS = 1e-2, 1e3, 32


Predictions = list[Prediction] | Spool[Prediction]

_ROWS_AT_ONCE = 256


def own_scores(prediction: Prediction, task: Task) -> Floats:
    """(classes,), for a row with a label: the labeler's scores, or what its confidence implies."""
    return scores_of([prediction], task).ravel()


def scores_of(predictions: Iterable[Prediction], task: Task) -> Floats:
    """(rows, classes): the `own_scores` of each."""
    cells, classes = list[float](), task.classes
    for prediction in predictions:
        if given := prediction.scores:
            unlisted = 0 if task.multi_label else len(classes) - len(given)
            rest = unlisted and (1 - sum(given.values())) / unlisted
            cells += map(given.get, classes, repeat(rest))
        else:
            cells += _implied_scores(prediction, task).tolist()
    return np.array(cells, float).reshape(-1, len(classes)).clip(_TINY)


def _implied_scores(prediction: Prediction, task: Task) -> Floats:
    sure = _UNSTATED if prediction.confidence is None else min(prediction.confidence, 1 - _TINY)
    chosen = np.array([name in prediction.labels for name in task.classes])
    if task.multi_label:
        return _tempered(np.full(len(chosen), 0.25), chosen, sure)
    return agreeing(np.ones(len(chosen)), chosen, max(sure, 1 / len(chosen) + _LEAD))


def sample_scores(predictions: Sequence[Prediction], task: Task) -> Floats:
    """Of the rows that may have a known class, or of a bounded sample of them."""
    count, classes = len(predictions), len(task.classes)
    size = min(count, _MOST_ROWS, _MOST_CELLS // classes)
    chosen = np.sort(np.random.default_rng(0).choice(count, size, replace=False)).tolist()
    rows = (predictions[position] for position in chosen)
    return scores_of((row for row in rows if row.status is Status.OK and not row.unfamiliar), task)


def agreeing(own: Floats, chosen: Mask, confidence: Floats | float) -> Floats:
    """The label gets the confidence, and the others share the rest below it. Of a row, or rows."""
    sure = np.asarray(confidence)[..., None]
    return np.where(chosen, sure, _shared_out(1 - sure, own, ~chosen, sure - _LEAD))


def best_first(classes: Sequence[str], scores: Floats, count: int) -> dict[str, float]:
    return each_best_first(classes, scores[None], count)[0]


def each_best_first(classes: Sequence[str], scores: Floats, count: int) -> list[dict[str, float]]:
    """For each row, its likeliest classes with their scores."""
    best = np.argsort(-scores, kind="stable")[:, :count]
    names = np.array(classes, object)[best].tolist()
    return [*map(dict, map(zip, names, np.take_along_axis(scores, best, 1).tolist()))]


def class_scores(
    prediction: Prediction, classes: Sequence[str], multi_label: bool
) -> Floats | None:
    """(classes,), or None for a row without a confidence.

    With one label, it gets the confidence and the others share the rest. With several, the chances
    that each yes or no is right multiply to the confidence. An `unknown` row's confidence is the
    chance that no class fits, and the classes get what that leaves.
    """
    if (confidence := prediction.confidence) is None or not prediction.status.answered:
        return None
    own = np.array([(prediction.scores or {}).get(name, np.nan) for name in classes])
    if np.isnan(own).any():  # A prompted model says nothing of the classes that it did not name.
        own = np.full(len(classes), 0.25)
    if prediction.status is Status.UNKNOWN:
        return np.asarray((1 - confidence) * (own if multi_label else own / own.sum()))
    if prediction.unfamiliar and prediction.scores:  # They leave room for a new class.
        return own
    chosen = np.isin(classes, prediction.labels)
    if multi_label:
        return _tempered(own, chosen, confidence)
    if abs(own[chosen].sum() - confidence) < _ROUNDING:
        # In a skewed collection, a rare label may rightly be less likely than a common class.
        return np.where(chosen, confidence, own * (1 - confidence) / max(own[~chosen].sum(), _TINY))
    return agreeing(own, chosen, confidence)


class Labelled(NamedTuple):
    """Some rows that have a label."""

    positions: Sequence[int]
    predictions: Sequence[Prediction]
    scores: Floats


def labelled(predictions: Predictions, task: Task) -> Iterator[Labelled]:
    """Each may be replaced once it has been yielded."""
    for some in chunks(enumerate(predictions), _ROWS_AT_ONCE):
        if pairs := [pair for pair in some if pair[1].status is Status.OK]:
            positions, rows = zip(*pairs, strict=True)
            yield Labelled(positions, rows, scores_of(rows, task))


def _shared_out(total: Floats, weights: Floats, takers: Mask, most: Floats) -> Floats:
    """In proportion to the weights, but none above `most`; evenly where that cannot be."""
    count = takers.sum(axis=-1, keepdims=True)
    capped, are_even = np.zeros_like(takers), total >= most * count
    while True:
        free = np.where(takers & ~capped, weights, 0)
        left = total - most * capped.sum(axis=-1, keepdims=True)
        shares = free * left / free.sum(axis=-1, keepdims=True).clip(np.finfo(free.dtype).tiny)
        if not (over := (shares > most) & (free > 0) & ~are_even).any():
            return np.where(are_even, total / count.clip(1), np.where(capped, most, shares))
        capped |= over


def _tempered(own: Floats, chosen: Mask, confidence: float) -> Floats:
    """All the log odds times one factor, which bisection finds."""
    own = own.clip(1e-12, 1 - 1e-12)
    margins = np.abs(np.log(own / (1 - own))).clip(1e-2)
    low, high = _FLATTEST, _SHARPEST
    for _ in range(_STEPS):
        factor = (low * high) ** 0.5
        right = 1 / (1 + np.exp(-factor * margins))
        low, high = (factor, high) if right.prod() < confidence else (low, factor)
    return np.asarray(np.where(chosen, right, 1 - right))


@dataclass(frozen=True)
class HeldOutScores:
    """A labeler's answers about held-out images. Its tables are (images, classes)."""

    actual: Mask
    said: Mask
    scores: Floats
    """With one label an image, each class's probability if all classes were equally common."""
    groups: Indices
    are_held_out: bool = False
    """Whether the user gave them apart from the examples, and so perhaps from the collection."""
    sketches: Floats | None = None
    """(images, columns): what they look like to the local labeler's first encoder."""

    @property
    def group_size(self) -> float:
        """How many images it takes to make one independent one."""
        return len(self.groups) / len(np.unique(self.groups))

    def variance_of_sum(self, residuals: Floats) -> float:
        """The images of a group are taken to err together."""
        members = np.unique(self.groups, return_inverse=True)[1]
        return float(np.square(np.bincount(members, residuals)).sum())


def as_independent(weights: Floats, groups: Indices) -> Floats:
    """The images' weights, scaled to add up to the number of independent images as good as them."""
    together = np.bincount(groups, weights)
    return np.asarray(weights * weights.sum() / (together @ together or 1))
