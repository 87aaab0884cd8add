"""The `label` job."""

from __future__ import annotations

from typing import TYPE_CHECKING

from manyshot.encoders.presets import ModelCache
from manyshot.errors import InputError
from manyshot.inputs.class_counts import say_classes
from manyshot.inputs.sources import Source, SpooledItems, read_labelled
from manyshot.inputs.task_setup import examples_for
from manyshot.jobs.destination import Destination, OutputSettings
from manyshot.jobs.inputs import as_fitted, input_files, saved_fit, task_for
from manyshot.jobs.result import Result
from manyshot.jobs.run import run_plan
from manyshot.labelers.factory import LabelerFactory, examples_to_offer
from manyshot.options import Options
from manyshot.paths import AnyPath
from manyshot.progress import Progress
from manyshot.store import Store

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
) -> Result:
    """`fit` and `models` are those of a saved labeler that is loaded already."""
    fit = fit or saved_fit(options)
    options = as_fitted(options, fit)
    items = SpooledItems(images, options.reading)
    if not items:
        raise InputError("There are no images to label.")
    sets = read_labelled(examples, options.reading)
    task = task_for(options, fit, sets, items=items)
    pool = examples_for(task, sets)
    if pool or not fit:
        say_classes(task, pool)
    chosen = examples_to_offer(task, pool, options)
    destination = Destination(
        output, items, input_files(options, images, examples), options.settings(OutputSettings)
    )
    destination.check()
    with Store(options.store) as store:
        factory = LabelerFactory(store, destination.job, models or ModelCache(), fit)
        plan = factory.build(options).plan(task, chosen, items)
        if options.dry_run:
            return destination.preview(task, [plan], progress)
        return destination.deliver(task, run_plan(plan, len(items), progress, on_disk=True))
