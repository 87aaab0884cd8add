"""The `label` job."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from manyshot.core.errors import InputError
from manyshot.core.items import Item
from manyshot.core.options import Options
from manyshot.core.paths import AnyPath
from manyshot.core.progress import Progress
from manyshot.encoders.presets import ModelCache
from manyshot.images.ranges import all_on_ranges
from manyshot.inputs.sources import Source, SpooledItems, names_of_inputs
from manyshot.inputs.task_setup import examples_for, say_classes
from manyshot.jobs.asking import Ask, Steps, run_alone
from manyshot.jobs.attributes import label_attributes
from manyshot.jobs.destination import Destination
from manyshot.jobs.finding import find_for, of_things, wants_finding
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
from manyshot.jobs.score import warn_of_leaks
from manyshot.jobs.tuning.cheaper_settings import (
    Pricing,
    Tuning,
    cheapest_setting,
    pricing_of,
    tune,
    warn_if_it_was_tuned,
)
from manyshot.labelers.factory import ArrangerMaker, LabelerFactory, examples_to_offer, runs_here
from manyshot.labelers.interface import Plan
from manyshot.labels.examples import read_examples
from manyshot.labels.people import kept_by_a_search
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
    keeps_labels: bool = True,
) -> Result:
    """`fit` and `models` are those of a saved labeler that is loaded already.

    Unless it `keeps_labels`, every row is the model's, as an evaluation needs.
    """

    def steps_for(table: AnyPath | None, own: Options) -> Steps:
        given = images, examples, table, own, progress
        return _label(*given, fit, models, make_arranger, keeps_labels)

    if not options.attribute:
        return run_alone(steps_for(output, options))
    return label_attributes(steps_for, output, input_files(options, images, examples), options)


def _label(
    images: Source,
    examples: Source,
    output: AnyPath | None,
    options: Options,
    progress: Progress,
    fit: LocalFit | None,
    models: ModelCache | None,
    make_arranger: ArrangerMaker | None,
    keeps_labels: bool,
) -> Steps:
    fit = fit or saved_fit(options)
    options = as_fitted(options, fit)
    items: Sequence[Item] = SpooledItems(images, options.reading)
    if not items:
        raise InputError("There are no images to label.")
    sets = read_examples(examples, options.reading)
    task = task_for(options, fit, sets, items=items)
    pool = examples_for(task, sets, options.store)
    if finds := wants_finding(options, pool, items, fit):
        task = task if fit else of_things(task, pool, options)
    if (pool or not fit) and not items[0].question:
        say_classes(task, pool)
    options = with_a_range(options, pool, items)
    pool, items = on_the_range(pool, options), all_on_ranges(items, options.value_range)
    trust = trust_settings(options, task, items, pool)
    inputs = input_files(options, images, examples)
    options = with_held_out(task, options)
    if not keeps_labels:
        warn_of_leaks(pool, items, fit)
    own = pool if keeps_labels else []
    destination = Destination(output, items, inputs, options, keeps_labels, own)
    destination.check(is_final=not finds)
    with Store(options.store) as store:
        factory = LabelerFactory(store, destination.job, models or ModelCache(), fit, make_arranger)
        found, pays = None, options.escalate_to or not runs_here(options.model)
        if finds and (pays or not options.dry_run):  # Only the finds can tell a paid job's cost.
            kept = kept_by_a_search(destination.people(), own)
            found, pool = find_for(task, pool, sets, items, kept, options, factory, progress)
            items = destination.items = found.items
            destination.check()
        options = with_a_grid(options, pool, items)

        def ask_with(options: Options) -> Ask:
            chosen = examples_to_offer(task, pool, options)
            if splits_examples(options):
                chosen = with_bursts_as_groups(task, chosen, options, factory, progress)
            return Ask(factory, options, task, [(chosen, items)])

        pricing = None if options.attribute else pricing_of(options, task, pool, items, factory)
        tuning = _tuned(options, pricing, lambda tried: ask_with(tried).plans()[0], progress)
        (plan,) = yield ask_with(options.changed(**tuning.changes) if tuning else options)
        facts = tuning.as_json() if tuning else {}
        facts |= {"finding": found.as_json()} if found else {}
        if options.dry_run:
            result = destination.preview(task, [plan], progress)
            is_open = pricing and result.summary.get("requests") and not (tuning and tuning.changes)
            result.summary |= facts | (cheapest_setting(pricing) if pricing and is_open else {})
            return result
        run = run_plan(plan, len(items), progress, on_disk=True)
        run = replace(run, spent=tuning.spent + run.spent) if tuning else run
        assessment = assess(task, items, run.predictions, trust, plan.observed())
        if found:
            found.weigh(run.predictions)
        sources = names_of_inputs(images, items, output) if output and not found else []
        destination.notes = {"finding": found and found.record, "sources": sources}
        return destination.deliver(task, run, assessment, facts)


def _tuned(
    options: Options,
    pricing: Pricing | None,
    plan_with: Callable[[Options], Plan],
    progress: Progress,
) -> Tuning | None:
    if options.tune:
        return tune(options, pricing, plan_with, progress)
    if pricing:
        warn_if_it_was_tuned(pricing)
    return None
