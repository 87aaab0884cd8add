"""Checks: labelled images that a model was not shown, and what its answers to them teach."""

import logging
from collections.abc import Sequence
from dataclasses import replace

from manyshot.core.errors import InputError
from manyshot.core.options import HeldOutOptions
from manyshot.core.task import HUMAN, Example, Prediction, Status, Task
from manyshot.images.ranges import on_ranges
from manyshot.inputs.sampling import apart_from, bound_together
from manyshot.inputs.sources import read_truth
from manyshot.inputs.task_setup import examples_for
from manyshot.labelers.interface import Labeler
from manyshot.labelers.local.heads import CHECKS_TO_CALIBRATE

logger = logging.getLogger(__name__)


def held_out_among(candidates: Sequence[Example], shown: Sequence[Example]) -> list[Example]:
    """Those with a human label, and neither a copy nor a group-mate among the shown."""
    return apart_from([example for example in candidates if example.source == HUMAN], shown)


def read_held_out(
    task: Task, settings: HeldOutOptions, shown: Sequence[Example], labeler: Labeler | None = None
) -> list[Example]:
    given = examples_for(task, read_truth(settings.held_out, settings.reading))
    given = [replace(e, item=on_ranges(e.item, settings.value_range)) for e in given]
    new = [e for e in given if not (labeler and labeler.was_fitted_on(e.item))]
    checks = held_out_among(new, shown)
    unfit = "model-labelled, or share their content or group with an example"
    if not checks:
        raise InputError(f"All the --held-out images are {unfit}.")
    if len(checks) < len(given):
        logger.warning("Left out %d held-out images that are %s.", len(given) - len(checks), unfit)
    return checks


def can_calibrate(checks: Sequence[Example]) -> bool:
    return len(bound_together(checks)) >= CHECKS_TO_CALIBRATE


def is_right(prediction: Prediction, check: Example) -> bool:
    return prediction.status is Status.OK and set(prediction.labels) == set(check.labels)
