"""Held-out images: labelled ones that a model is not shown, so that it can be measured on them."""

import logging
from collections.abc import Callable, Sequence

from manyshot.core.errors import InputError
from manyshot.core.items import fingerprint
from manyshot.core.options import HeldOutOptions
from manyshot.core.task import HUMAN, Example, Prediction, Status, Task
from manyshot.inputs.sampling import apart_from
from manyshot.labelers.interface import Labeler
from manyshot.labelers.local.heads import CHECKS_TO_CALIBRATE
from manyshot.store.job_records import Job, Split

logger = logging.getLogger(__name__)


def held_out_among(candidates: Sequence[Example], shown: Sequence[Example]) -> list[Example]:
    """Those with a human label, and neither a copy nor a group-mate among the shown."""
    return apart_from([example for example in candidates if example.source == HUMAN], shown)


def read_held_out(
    task: Task, settings: HeldOutOptions, shown: Sequence[Example], labeler: Labeler | None = None
) -> list[Example]:
    """Those of the settings' held-out examples, which the job has read, that can test a model."""
    given: Sequence[Example] = settings.held_out
    new = [e for e in given if not (labeler and labeler.was_fitted_on(e.item))]
    held_out = held_out_among(new, shown)
    unfit = "model-labelled, or share their content or group with an example"
    if not held_out:
        raise InputError(f"All the --held-out images are {unfit}.")
    if len(held_out) < len(given):
        logger.warning(
            "Left out %d held-out images that are %s.", len(given) - len(held_out), unfit
        )
    return held_out


def recorded_split(
    job: Job,
    settings: object,
    examples: Sequence[Example],
    spare: Sequence[Example],
    choose: Callable[[], tuple[list[Example], list[Example]]],
) -> tuple[list[Example], list[Example]]:
    """The examples to offer a model, and those of `spare` to hold out, as the job first chose.

    Another choice would be another prompt, to be paid for again.
    """
    facts = [
        sorted((one.item.key, one.labels, one.source, one.item.group or "") for one in some)
        for some in (examples, spare)
    ]
    basis, split = fingerprint(settings, facts), job.read().split
    if split is None or split.basis != basis:
        offered, held_out = ([one.item.key for one in some] for some in choose())
        job.update(split=(split := Split(basis=basis, offered=offered, held_out=held_out)))
    return _with_keys(examples, split.offered), _with_keys(spare, split.held_out)


def can_calibrate(held_out: Sequence[Example]) -> bool:
    return len({example.item.key for example in held_out}) >= CHECKS_TO_CALIBRATE


def is_right(prediction: Prediction, example: Example) -> bool:
    return prediction.status is Status.OK and set(prediction.labels) == set(example.labels)


def _with_keys(examples: Sequence[Example], keys: Sequence[str]) -> list[Example]:
    by_key = {example.item.key: example for example in examples}
    return [by_key[key] for key in keys if key in by_key]
