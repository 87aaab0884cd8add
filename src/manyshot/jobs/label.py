"""The `label` job."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from manyshot.core.errors import InputError
from manyshot.core.items import Item
from manyshot.core.options import Options
from manyshot.core.paths import AnyPath
from manyshot.core.progress import Progress
from manyshot.encoders.presets import ModelCache
from manyshot.images.ranges import all_on_ranges
from manyshot.inputs.sources import Source, SpooledItems
from manyshot.inputs.task_setup import examples_for, say_classes
from manyshot.jobs.destination import Destination
from manyshot.jobs.preparing import (
    as_fitted,
    input_files,
    on_the_range,
    saved_fit,
    splits_examples,
    task_for,
    trust_settings,
    with_a_grid,
    with_a_range,
    with_bursts_as_groups,
    with_held_out,
)
from manyshot.jobs.result import Result
from manyshot.jobs.run import run_plan
from manyshot.jobs.tuning.cheaper_settings import (
    cheapest_setting,
    pricing_of,
    tune,
    warn_if_it_was_tuned,
)
from manyshot.labelers.factory import ArrangerMaker, LabelerFactory, examples_to_offer
from manyshot.labelers.interface import Plan
from manyshot.labels.examples import read_examples
from manyshot.store import Store
from manyshot.trust.assessment import assess

if TYPE_CHECKING:
    from manyshot.labelers.local.saved import LocalFit


def label_job(
    images: Source,
    examples: Source,
    output: AnyPath | None,
    options: Options,
    progress: Progress,
    fit: LocalFit | None = None,
    models: ModelCache | None = None,
    make_arranger: ArrangerMaker | None = None,
) -> Result:
    """`fit` and `models` are those of a saved labeler that is loaded already."""
    fit = fit or saved_fit(options)
    options = as_fitted(options, fit)
    items: Sequence[Item] = SpooledItems(images, options.reading)
    if not items:
        raise InputError("There are no images to label.")
    sets = read_examples(examples, options.reading)
    task = task_for(options, fit, sets, items=items)
    pool = examples_for(task, sets)
    if pool or not fit:
        say_classes(task, pool)
    options = with_a_range(options, pool, items)
    pool, items = on_the_range(pool, options), all_on_ranges(items, options.value_range)
    trust = trust_settings(options, task, items, pool)
    options = with_a_grid(options, pool, items)
    inputs = input_files(options, images, examples)
    options = with_held_out(task, options)
    destination = Destination(output, items, inputs, options, examples=pool)
    destination.check()
    with Store(options.store) as store:
        factory = LabelerFactory(store, destination.job, models or ModelCache(), fit, make_arranger)

        def plan_with(options: Options) -> Plan:
            labeler, chosen = factory.build(options), examples_to_offer(task, pool, options)
            if splits_examples(options):
                chosen = with_bursts_as_groups(task, chosen, options, factory, progress)
            return labeler.plan(task, chosen, items)

        pricing = pricing_of(options, task, pool, items, factory)
        tuning = tune(options, pricing, plan_with, progress) if options.tune else None
        if pricing and not tuning:
            warn_if_it_was_tuned(pricing)
        plan = plan_with(options.changed(**tuning.changes) if tuning else options)
        facts = tuning.as_json() if tuning else {}
        if options.dry_run:
            result = destination.preview(task, [plan], progress)
            is_open = pricing and result.summary.get("requests") and not (tuning and tuning.changes)
            result.summary |= facts | (cheapest_setting(pricing) if pricing and is_open else {})
            return result
        run = run_plan(plan, len(items), progress, on_disk=True)
        run = replace(run, spent=tuning.spent + run.spent) if tuning else run
        assessment = assess(task, items, run.predictions, trust, plan.observed())
        return destination.deliver(task, run, assessment, facts)
