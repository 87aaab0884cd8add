"""Giving the images of a group one label, from the evidence of them all."""

from collections.abc import Iterable
from dataclasses import replace
from itertools import compress, groupby
from typing import NamedTuple

import numpy as np

from manyshot.core.items import Item
from manyshot.core.scratch import Scratch
from manyshot.core.task import Status, Task
from manyshot.stats.scores import Predictions, best_first, own_scores


class Pooling(NamedTuple):
    groups_labelled: int
    groups_in_conflict: int
    """Those whose images had different labels before."""


def pool_groups(task: Task, items: Iterable[Item], predictions: Predictions) -> Pooling:
    """By the mean of their scores. A product would count one scene as many witnesses."""
    scratch = Scratch("CREATE TABLE members (name BLOB, position INTEGER)")
    rows = enumerate(zip(items, predictions, strict=True))
    scratch.write(
        "INSERT INTO members VALUES (?, ?)",
        (
            (item.group.encode(errors="surrogatepass"), position)
            for position, (item, prediction) in rows
            if item.group and prediction.status is Status.OK
        ),
    )
    groups = conflicts = 0
    ordered = scratch.read("SELECT name, position FROM members ORDER BY name")
    for _, members in groupby(ordered, lambda row: row[0]):
        if len(positions := [position for _, position in members]) > 1:
            groups, conflicts = groups + 1, conflicts + _pool(task, positions, predictions)
    return Pooling(groups, conflicts)


def _pool(task: Task, positions: list[int], predictions: Predictions) -> bool:
    """Returns whether the labels differed."""
    scores, seen, are_calibrated = np.zeros(len(task.classes)), set(), True
    for row in map(predictions.__getitem__, positions):
        scores += own_scores(row, task) / len(positions)
        seen.add(row.labels)
        are_calibrated &= row.calibrated
    if task.multi_label:
        labels = tuple(compress(task.classes, scores > 0.5))
        confidence = np.maximum(scores, 1 - scores).prod()
    else:
        labels, confidence = (task.classes[scores.argmax()],), scores.max()
    for position in positions:
        row = predictions[position]
        if task.has_one_class:  # Its only doubt is the row's own oddness.
            continue
        kept = len(row.scores or task.classes)
        predictions[position] = replace(
            row,
            labels=labels,
            confidence=None if row.confidence is None else float(confidence),
            calibrated=are_calibrated,
            scores=best_first(task.classes, scores, kept),
        )
    return len(seen) > 1
