"""Keeping near-copies together in the splits that a job makes of its examples."""

from collections.abc import Sequence
from functools import partial

from manyshot.core.options import Options
from manyshot.core.progress import Progress
from manyshot.core.task import Example, Task
from manyshot.labelers.factory import LabelerFactory, is_local, runs_here


def splits_examples(options: Options) -> bool:
    """Whether its labeler holds some examples out. A local fit finds its own bursts."""
    checks = options.escalate_to or (options.calibrate and not runs_here(options.model))
    return bool(checks) and options.held_out is None


def with_bursts_as_groups(
    task: Task,
    examples: Sequence[Example],
    options: Options,
    factory: LabelerFactory,
    progress: Progress,
    pays: bool = False,
) -> list[Example]:
    """Unless the user gave groups. `pays` is for a job that has prompted models beside its own."""
    pays = pays or bool(options.escalate_to) or not runs_here(options.model)
    is_settled = any(example.item.group or example.item.question for example in examples)
    if is_settled or not examples or (options.dry_run and not pays):
        return list(examples)
    from manyshot.labelers.example_bursts import find_bursts, in_bursts, recorded_bursts

    labeler = factory.local(options) if is_local(options.model) else None
    find = partial(find_bursts, task, examples, labeler, progress)
    bursts = recorded_bursts(factory.store, examples, find) if pays else find()
    return in_bursts(examples, bursts)
