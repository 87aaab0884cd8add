"""Scoring finds against true boxes: precision, recall and average precision."""

import logging
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from manyshot.core.errors import InputError
from manyshot.core.items import Item, ItemId
from manyshot.core.parts import Box
from manyshot.core.summary import Json
from manyshot.core.task import Labels, Task
from manyshot.core.wording import counted
from manyshot.inputs.class_names import ClassIndex
from manyshot.inputs.labelled import LabelledRow
from manyshot.inputs.listing import natural_order
from manyshot.inputs.task_setup import names_in
from manyshot.labels.row import as_share
from manyshot.stats.boxes import SAME_THING, as_rows, average_precision, matches

logger = logging.getLogger(__name__)

USUAL_OVERLAP = 0.5
"""The intersection over union at which detectors are usually compared."""
_ANY = ""


class Boxed(NamedTuple):
    """A row of the finds or of the truth. One with no box or no label only lists its image."""

    item: Item
    labels: Labels
    confidence: float = 1
    is_known: bool = True
    """False for a crowd, and for a box or an image that nobody has labelled."""


_Boxes = Mapping[tuple[ItemId, str], Sequence[tuple[Box, float]]]
"""By image and class, each with its confidence."""


def find_scores(finds: Sequence[Boxed], truth: Sequence[Boxed]) -> Json:
    """Over the truth's images. A find is right if it has the name of a box that it fits."""
    images = {one.item.id.picture for one in truth if one.is_known or one.item.part.region}
    if not (true := _by_image(truth)):
        raise InputError("The truth has no labelled boxes, so finds cannot be scored.")
    if (missing := images - {one.item.id.picture for one in finds}) == images:
        raise InputError(
            f"No find is in an image of the truth, such as {truth[0].item.name}; "
            "paths count from each table's own folder."
        )
    if missing:
        some = counted(len(missing), "image")
        logger.warning(
            "The finds have no row for %s of the truth, whose boxes count as missed.", some
        )
    finds = _judged([one for one in finds if one.item.id.picture in images], truth)
    found, unnamed = _by_image(finds), (_by_image(some, _ANY) for some in (finds, truth))
    return {
        "searched": len(images),
        **_scores(found, true, USUAL_OVERLAP),
        "loosely": _scores(found, true, SAME_THING),
        "under_any_name": _scores(next(unnamed), next(unnamed), SAME_THING) | {"by_class": None},
    }


def as_boxed(task: Task, rows: Iterable[LabelledRow]) -> list[Boxed]:
    """With the names spelt as the task's classes are."""
    index = ClassIndex(task.classes, task.is_tree)
    return [
        Boxed(
            row.item,
            tuple(index.find(name) or name for name in names_in(row, task.multi_label)),
            as_share(row.item.columns.get("confidence", "")) or 1,
            row.status.answered,
        )
        for row in rows
    ]


def _judged(finds: Sequence[Boxed], truth: Sequence[Boxed]) -> list[Boxed]:
    """A find within a box that has no label is neither right nor false, unless another fits it."""
    true = _by_image(truth, _ANY)
    unknown = _by_image(one._replace(labels=(_ANY,)) for one in truth if not one.is_known)

    def is_judged(item: Item) -> bool:
        if not (box := item.part.region) or (key := (item.id.picture, _ANY)) not in unknown:
            return True
        fits = any(box.overlap(one) >= SAME_THING for one, _ in true.get(key, ()))
        return fits or all(2 * box.within(one).area <= box.area for one, _ in unknown[key])

    return [one for one in finds if is_judged(one.item)]


def _by_image(rows: Iterable[Boxed], name: str | None = None) -> _Boxes:
    boxes = defaultdict(list)
    for item, labels, confidence, _ in rows:
        for label in labels if name is None else [name][: len(labels)]:
            if (box := item.part.region) and box.area:
                boxes[item.id.picture, label].append((box, confidence))
    return boxes


def _scores(finds: _Boxes, truth: _Boxes, overlap: float) -> Json:
    things, judged = Counter[str](), defaultdict[str, list[tuple[bool, float]]](list)
    for (_, name), boxes in truth.items():
        things[name] += len(boxes)
    for key, some in finds.items():
        found, true = (as_rows(box for box, _ in one) for one in (some, truth.get(key, ())))
        confidences = np.array([confidence for _, confidence in some])
        are_right = matches(found, confidences, true, overlap) >= 0
        judged[key[1]] += zip(are_right.tolist(), confidences.tolist(), strict=True)
    by_class = {}
    for name in sorted({*things, *judged}, key=natural_order):
        are_right, confidences = np.reshape(judged[name], (-1, 2)).T
        area = average_precision(are_right > 0, confidences, things[name]) if things[name] else None
        by_class[name] = _figures(things[name], len(are_right), int(are_right.sum()), area)
    count, right = (sum(one[key] for one in by_class.values()) for key in ("finds", "right"))
    mean = float(np.mean([by_class[name]["average_precision"] for name in things]))
    return {
        "overlap": overlap,
        **_figures(things.total(), count, right, mean),
        "by_class": by_class,
    }


def _figures(boxes: int, finds: int, right: int, area: float | None) -> Json:
    return {
        "boxes": boxes,
        "finds": finds,
        "right": right,
        "precision": right / finds if finds else None,
        "recall": right / boxes if boxes else None,
        "average_precision": area,
    }
