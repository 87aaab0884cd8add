"""What a job settles before it plans: the task, how images are shown, and the examples' bursts."""

from __future__ import annotations

import logging
import os
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

from manyshot.core.class_tree import depth_of
from manyshot.core.errors import InputError
from manyshot.core.items import Item
from manyshot.core.options import (
    AUTO,
    Options,
    TrustOptions,
    grid_name,
)
from manyshot.core.paths import AnyPath, as_path
from manyshot.core.progress import Progress
from manyshot.core.task import Example, Task
from manyshot.images.decoding import usual_edge
from manyshot.images.ranges import on_ranges, ranges_of_classes, ranges_of_collection
from manyshot.inputs.class_names import as_leaves, read_classes
from manyshot.inputs.grouping import require_groups
from manyshot.inputs.labelled import LabelledSet
from manyshot.inputs.sources import Source, source_files
from manyshot.inputs.task_setup import define_task, examples_for
from manyshot.labelers.factory import (
    SAVED_SUFFIX,
    LabelerFactory,
    is_local,
    is_prompted,
    is_saved,
    runs_here,
)
from manyshot.labelers.prompted.grids import rewarding_side
from manyshot.labels.examples import read_true_labels
from manyshot.providers.model_choice import choose_model
from manyshot.trust.settings import trust_for

if TYPE_CHECKING:
    from manyshot.labelers.local.saved import LocalFit

logger = logging.getLogger(__name__)


def saved_fit(options: Options) -> LocalFit | None:
    """The labeler that `--model` names, if it names a saved one."""
    if not is_saved(options.model):
        meant = f"{options.model}{SAVED_SUFFIX}"
        if not (is_local(options.model) or options.models) and os.path.isfile(meant):  # noqa: PTH113
            raise InputError(f"There is no model {options.model!r}; did you mean {meant}?")
        return None
    from manyshot.labelers.local.labeler_file import read_fit

    return read_fit(as_path(options.model))


def as_fitted(options: Options, fit: LocalFit | None) -> Options:
    """A saved labeler sees images as it saw its examples, unless the options say otherwise."""
    if fit is None:
        return options
    value_range = fit.ranges if options.value_range is None else options.value_range
    options = options.following(fit.task.is_tree)
    return options.changed(bands=options.bands or fit.bands, value_range=value_range)


def task_for(
    options: Options,
    fit: LocalFit | None,
    examples: Sequence[LabelledSet],
    truth: Sequence[LabelledSet] = (),
    items: Sequence[Item] = (),
) -> Task:
    """A saved labeler's own task, or else the one that the options and labels set."""
    if fit is None:
        return define_task(options, examples, truth, items)
    task, name = fit.task, options.model
    # A second model still learns from examples, and may be sent collages.
    flags = (["--examples"] if examples else []) + options.given("shots", "collage")
    if flags and not options.escalate_to:
        raise InputError(
            f"{name} is fitted already, so it has no use for {flags[0]}; leave it out."
        )
    classes = {} if options.classes is None else read_classes(options.classes)
    classes = as_leaves(classes) if task.is_tree else classes
    differing = {
        "--class-level all": options.wants_a_tree
        and not task.is_tree
        and depth_of(task.classes) > 1,
        "--classes": bool(classes) and classes.keys() != {*task.classes},
        "--multi-label": options.multi_label is True and not task.multi_label,
        "--single-label": options.multi_label is False and task.multi_label,
        "--allow-unknown": options.allow_unknown and not task.allow_unknown,
    }
    if flag := next(filter(differing.get, differing), None):
        raise InputError(
            f"{name} was fitted for another task than {flag} sets; "
            "leave that out, or give it to manyshot fit."
        )
    described = {**task.descriptions, **{n: text for n, text in classes.items() if text}}
    if described != task.descriptions and not options.escalate_to:
        raise InputError(f"{name} was fitted with other descriptions; give them to manyshot fit.")
    return replace(task, descriptions=described, instruction=options.instruction.strip())


def trust_settings(
    options: Options, task: Task, items: Sequence[Item], examples: Sequence[Example]
) -> TrustOptions:
    """Refuses, before anything is spent, what the run could not do."""
    require_groups(options.group_by, (example.item for example in examples), items)
    if options.label_groups and not any(item.group for item in items):
        raise InputError("--label-groups needs a group column beside the images, or --group-by.")
    if options.collage and runs_here(options.model) and not options.escalate_to:
        needs = options.given("where", "false_alarms", "allow_unknown")
        if needs or task.allow_unknown:
            what = needs[0] if needs else "A lone class"
            raise InputError(f"{what} needs a look at each image alone; leave out --collage.")
    is_measured = runs_here(options.model) or options.calibrate or options.held_out is not None
    if options.catch is not None and not is_measured:
        raise InputError(f"With {options.model}, --catch needs --calibrate or --held-out.")
    return trust_for(task, options)


def input_files(options: Options, *sources: Source) -> list[AnyPath]:
    named = (options.classes, options.models, options.style, options.predictor)
    files = [Path(n) for n in named if isinstance(n, str | os.PathLike) and os.path.isfile(n)]  # noqa: PTH113
    return [*files, *chain.from_iterable(map(source_files, (*sources, options.held_out)))]


def with_a_grid(options: Options, examples: Sequence[Example], items: Sequence[Item]) -> Options:
    """Settle `--collage auto`: a grid that suits the images, where the billing rewards one.

    The examples set the size where there are any, so that adding images changes no prompt.
    """
    if options.collage != AUTO:
        return options
    if runs_here(model := options.escalate_to or options.model):
        raise InputError("--collage auto goes by a prompted model's billing; name a grid.")
    profile = choose_model(options.changed(model=model)).profile
    edge = usual_edge([example.item for example in examples] or items)
    size = min(options.image_size, profile.max_image_edge or options.image_size)
    if not (side := rewarding_side(profile, edge, size)):
        logger.info(
            "%s does not bill by the image, so collages would save little: none is used.", model
        )
        return options.changed(collage=None, arrange=None, predictor=None)
    logger.info(
        "The collages are %s, with cells of %d pixels.", grid_name(side), min(edge, size // side)
    )
    batch = options.batch_size and max(options.batch_size // side**2, 1) * side**2
    return options.changed(collage=grid_name(side), batch_size=batch)


def with_a_range(
    options: Options, examples: Sequence[Example], items: Sequence[Item] = ()
) -> Options:
    """The examples set it, or with none the items, unless the options have one already."""
    if options.value_range is not None:
        return options
    classes = defaultdict[tuple[str, ...], list[Item]](list)
    for example in examples:
        classes[example.labels[:1]].append(example.item)
    ranges = ranges_of_classes([*classes.values()]) if examples else ranges_of_collection(items)
    if not ranges:
        return options
    spans = ", ".join(f"{low:g} to {high:g} ({kind})" for kind, (low, high) in ranges.items())
    logger.info(
        "In images of more than 8 bits, black to white is %s; --value-range changes that.", spans
    )
    return options.changed(value_range=ranges)


def on_the_range(examples: Iterable[Example], options: Options) -> list[Example]:
    if options.value_range is None:
        return list(examples)
    return [replace(one, item=on_ranges(one.item, options.value_range)) for one in examples]


def with_held_out(task: Task, options: Options) -> Options:
    """Read `--held-out` into examples, as labelers take it. The range must be settled first."""
    if options.held_out is None:
        return options
    given = examples_for(task, read_true_labels(options.held_out, options.reading), options.store)
    return options.changed(held_out=on_the_range(given, options))


def splits_examples(options: Options) -> bool:
    """Whether its labeler holds some examples out. A local fit finds its own bursts."""
    holds_out = options.escalate_to or (options.calibrate and not runs_here(options.model))
    return bool(holds_out) and options.held_out is None


def with_bursts_as_groups(
    task: Task,
    examples: Sequence[Example],
    options: Options,
    factory: LabelerFactory,
    progress: Progress,
    pays: bool = False,
) -> list[Example]:
    """Unless the user gave groups. `pays` is for a job that has prompted models beside its own."""
    pays = pays or bool(options.escalate_to) or is_prompted(options.model)
    is_settled = any(example.item.group or example.item.question for example in examples)
    if is_settled or not examples or (options.dry_run and not pays):
        return list(examples)
    from manyshot.labelers.example_bursts import find_bursts, in_bursts, recorded_bursts

    labeler = factory.local(options) if is_local(options.model) else None
    find = partial(find_bursts, task, examples, labeler, progress)
    bursts = recorded_bursts(factory.store, examples, find) if pays else find()
    return in_bursts(examples, bursts)
