"""Flagging enough rows for a person to find nearly all the images of some classes."""

import logging
import math
from dataclasses import dataclass, replace

import numpy as np

from manyshot.core.task import Status, Task
from manyshot.core.wording import abridged
from manyshot.stats.arrays import Floats, Mask
from manyshot.stats.scores import HeldOutScores, Predictions, labelled

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Catch:
    """A row is flagged when its score for the classes reaches the threshold."""

    classes: list[str]
    rate: float
    """The share of their images that it should flag, on average over sets of checks."""
    threshold: float


def set_threshold(
    task: Task, classes: list[str], rate: float, checks: HeldOutScores | None
) -> Catch:
    """Conformal: a new image of the classes is as likely as any of their checks to score lowest."""
    wanted = np.isin(task.classes, classes)
    own = checks.actual[:, wanted].any(axis=1) if checks else np.zeros(0, bool)
    if checks is None or not own.any():
        logger.warning(
            "No held-out images show how many images of %s are missed, so only the rows with "
            "those labels are flagged. Give more examples of them.",
            abridged(classes),
        )
        return Catch(classes, 0, math.inf)
    scores = np.sort(chance_of_any(checks.scores[own], wanted, task))
    groups = len(np.unique(checks.groups[own]))
    spare = ((groups + 1) * (1 - rate) - 1) / groups + 1e-9
    if spare < 0:
        logger.warning(
            "To catch %g%% takes %d different labelled images of %s. With %s, expect only %d%%.",
            *(100 * rate, math.ceil(rate / (1 - rate) - 1e-9), abridged(classes)),
            *(f"{groups:,}", 100 * groups // (groups + 1)),
        )
    threshold = float(scores[int(max(spare, 0) * len(scores))])
    return Catch(classes, min(rate, groups / (groups + 1)), threshold)


def flag_rows(task: Task, predictions: Predictions, catch: Catch) -> None:
    """So is a row with no label, or an unfamiliar one, since nothing rules the classes out."""
    wanted = np.isin(task.classes, catch.classes)
    for position, row in enumerate(predictions):
        if row.status not in (Status.OK, Status.PENDING):
            predictions[position] = replace(row, flagged=True)
    for some in labelled(predictions, task):
        # A prompted model's scores come in few values, and rounding must not split a tie.
        are_high = chance_of_any(some.scores, wanted, task) >= catch.threshold * (1 - 1e-6)
        for position, row, is_high in zip(some.positions, some.predictions, are_high, strict=True):
            may_be_one = row.unfamiliar or not {*row.labels}.isdisjoint(catch.classes)
            predictions[position] = replace(row, flagged=bool(is_high or may_be_one))


def chance_of_any(scores: Floats, wanted: Mask, task: Task) -> Floats:
    some = scores[:, wanted]
    return np.asarray(1 - (1 - some).prod(axis=1) if task.multi_label else some.sum(axis=1))
