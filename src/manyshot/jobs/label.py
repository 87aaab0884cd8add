"""The `label` job."""

from manyshot.errors import InputError
from manyshot.inputs.sources import Source, SpooledItems, read_labelled
from manyshot.inputs.task_setup import define_task, examples_for
from manyshot.jobs.destination import Destination, input_files
from manyshot.jobs.result import Result
from manyshot.jobs.run import run_plan
from manyshot.labelers.base import Progress
from manyshot.labelers.choice import choose_labeler, examples_to_offer
from manyshot.options import Options
from manyshot.paths import AnyPath
from manyshot.store import Store


def label_job(
    images: Source, examples: Source, output: AnyPath | None, options: Options, progress: Progress
) -> Result:
    items = SpooledItems(images)
    if not items:
        raise InputError("There are no images to label.")
    sets = read_labelled(examples)
    task = define_task(options, sets, items=items)
    chosen = examples_to_offer(task, examples_for(task, sets), options)
    destination = Destination(output, items, input_files(options, images, examples), options)
    destination.check()
    with Store(options.store) as store:
        plan = choose_labeler(options, store, destination.job).plan(task, chosen, items)
        if options.dry_run:
            return destination.preview(task, plan.estimate())
        return destination.deliver(task, run_plan(plan, len(items), progress))
