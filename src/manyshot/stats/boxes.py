"""Comparing boxes, which are rows of x, y, width and height, and scoring a list of finds."""

from collections.abc import Iterable

import numpy as np

from manyshot.stats.arrays import Floats, Indices, Mask

SAME_THING = 0.3
"""The intersection over union from which two boxes are taken to be of one thing."""
_MOSTLY = 0.5


def as_rows(boxes: Iterable[Iterable[float]]) -> Floats:
    return np.array([*boxes], float).reshape(-1, 4)


def overlaps(some: Floats, others: Floats) -> Floats:
    """(some, others): the intersection over the union."""
    shared = _shared(some, others)
    return np.asarray(shared / (_areas(some)[:, None] + _areas(others) - shared).clip(1e-9))


def repeats(some: Floats, others: Floats) -> Mask:
    """(some, others): whether the smaller of the two lies mostly within the larger."""
    return np.asarray(
        _shared(some, others) > _MOSTLY * np.minimum(_areas(some)[:, None], _areas(others))
    )


def distinct(boxes: Floats, scores: Floats) -> Indices:
    """Best first, without those that repeat a better one."""
    kept: list[int] = []
    for number in np.argsort(-scores, kind="stable").tolist():
        if not repeats(boxes[[number]], boxes[kept]).any():
            kept.append(number)
    return np.array(kept, np.intp)


def matches(finds: Floats, scores: Floats, truth: Floats, least: float = SAME_THING) -> Indices:
    """For each find its true box, or -1. The surest finds choose first, and none is shared."""
    chosen, is_free = np.full(len(finds), -1), np.ones(len(truth), bool)
    for number in np.argsort(-scores, kind="stable") if len(truth) else ():
        if (near := overlaps(finds[[number]], truth)[0] * is_free).max() >= least:
            chosen[number] = near.argmax()
            is_free[chosen[number]] = False
    return chosen


def average_precision(are_hits: Mask, scores: Floats, things: int) -> float:
    """The area under the curve of the best precision at each recall or above, as in Pascal VOC."""
    are_hits = are_hits[np.lexsort((are_hits, -scores))]  # A tie earns nothing.
    precision = np.cumsum(are_hits) / np.arange(1, len(are_hits) + 1)
    return float(np.maximum.accumulate(precision[::-1])[::-1] @ are_hits) / things


def _areas(boxes: Floats) -> Floats:
    return np.asarray(boxes[:, 2:].prod(axis=1))


def _shared(some: Floats, others: Floats) -> Floats:
    starts = np.maximum(some[:, None, :2], others[:, :2])
    ends = np.minimum((some[:, :2] + some[:, 2:])[:, None], others[:, :2] + others[:, 2:])
    return np.asarray((ends - starts).clip(0).prod(axis=2))
