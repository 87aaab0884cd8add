"""The `fit` job: a local labeler from examples, to keep."""

import logging
import time
from collections.abc import Sequence
from dataclasses import replace

from manyshot.core.errors import InputError
from manyshot.core.items import Item, fingerprint
from manyshot.core.options import FOR_FITTING, FOR_TEACHING, Options
from manyshot.core.paths import AnyPath
from manyshot.core.progress import Progress
from manyshot.core.replacing import check_name, check_replaceable
from manyshot.core.summary import Json, Spending
from manyshot.core.task import Example, Task
from manyshot.encoders.presets import ModelCache
from manyshot.images.ranges import all_on_ranges
from manyshot.inputs.grouping import require_groups
from manyshot.inputs.sampling import take_shots
from manyshot.inputs.sources import Source, SpooledItems
from manyshot.inputs.task_setup import define_task, examples_for, say_classes
from manyshot.jobs.finding import Search, about_the_trial, of_things, trial_record, wants_finding
from manyshot.jobs.preparing import (
    on_the_range,
    splits_examples,
    with_a_grid,
    with_a_range,
    with_bursts_as_groups,
    with_held_out,
)
from manyshot.jobs.run import run_plan
from manyshot.labelers.factory import SAVED_SUFFIX, LabelerFactory, is_local
from manyshot.labelers.finding.scenes import is_a_thing
from manyshot.labelers.local.labeler_file import read_fit, write_fit
from manyshot.labelers.local.local_labeler import LocalPlan
from manyshot.labelers.local.saved import LocalFit
from manyshot.labels.examples import read_examples
from manyshot.store import Store
from manyshot.trust.assessment import about_closeness

logger = logging.getLogger(__name__)


def fit_job(
    examples: Source,
    output: AnyPath | None,
    options: Options,
    progress: Progress,
    models: ModelCache,
    images: Source = None,
) -> tuple[LocalFit, Json]:
    """The fit, and a summary of it. With `images`, a second model's answers about them teach it."""
    started = time.monotonic()
    if not is_local(options.model):
        raise InputError(
            f"Only a local model can be fitted and saved, and {options.model} is not local, "
            "local:fast or local:<hub id or folder>."
        )
    if (images is None) != (options.escalate_to is None):
        raise InputError("To teach a labeler, give both the unlabelled images and --escalate-to.")
    if unused := options.given_outside(FOR_TEACHING if options.escalate_to else FOR_FITTING):
        raise InputError(f"Fitting has no use for {unused[0]}.")
    if output:
        check_labeler_output(output, options.overwrite)
    sets = read_examples(examples, options.reading)
    task = define_task(options, sets)
    pool = examples_for(task, sets, options.store)
    if finds := wants_finding(options, pool, (), None) and images is None:
        task = of_things(task, pool, options)
    say_classes(task, pool)
    require_groups(options.group_by, (example.item for example in pool))
    unlabelled = () if images is None else SpooledItems(images, options.reading)
    options = with_held_out(task, with_a_range(options, pool, unlabelled))
    pool, items = on_the_range(pool, options), all_on_ranges(unlabelled, options.value_range)
    chosen = [one for one in pool if not finds or {*one.labels} <= {*task.classes}]
    chosen = take_shots(task, chosen, options.shots, options.seed)
    with Store(options.store) as store:
        factory = LabelerFactory(store, fingerprint(output and str(output.resolve())), models)
        labeler, spent = factory.local(options), Spending()
        if images is not None:
            taught, spent = _teach(task, pool, items, options, factory, progress)
            chosen = [*pool, *taught]
        finder, twins = None, 0
        if finds and (labeler.has_patches or options.find):
            finder, pairs = Search(labeler, progress).learn(task, pool, sets)
            # It may be asked to name given boxes as well as its own finds, so it is shown both.
            things = {one.item.id: one for one in filter(is_a_thing, chosen)}
            both = things | {twin.item.id: twin for one, twin in pairs if one.item.id in things}
            chosen, twins = [*both.values()], len(both) - len(things)
        chosen = factory.by_frames(labeler, options).stills(task, chosen, progress)
        fit = LocalFit.of(labeler, task, chosen, models, progress, options.value_range)
        classifier = replace(fit.classifier, examples=fit.classifier.examples - twins)
        fit = replace(fit, classifier=classifier, finder=finder)
    if output:
        write_fit(output, fit)
    head, seen = (
        fit.classifier.route.first,
        LocalPlan(labeler, task, (), (), fit.classifier).observed(),
    )
    return fit, spent.as_json() | {
        **(about_closeness(seen.closeness) if seen.closeness else {}),
        **({"finding": about_the_trial(trial_record(finder, task))} if finder else {}),
        "model": options.model,
        "classes": len(task.classes),
        "class_names": list(task.classes),
        "multi_label": task.multi_label,
        "examples": fit.classifier.examples,
        "calibrated": head.calibrated,
        "class_prior": head.class_prior,
        "encoders": [{"name": one.name, "revision": one.revision} for one in fit.encoders],
        "seconds": round(time.monotonic() - started, 2),
        "output": output and str(output),
    }


def _teach(
    task: Task,
    examples: Sequence[Example],
    items: Sequence[Item],
    options: Options,
    factory: LabelerFactory,
    progress: Progress,
) -> tuple[Sequence[Example], Spending]:
    """The same steps as `label` takes, so that its answers are found in the store."""
    if not items:
        raise InputError("There are no images to learn from.")
    options = with_a_grid(options, examples, items)
    if splits_examples(options):
        examples = with_bursts_as_groups(task, examples, options, factory, progress)
    plan = factory.build(options).plan(task, examples, items)
    if stopper := (run := run_plan(plan, len(items), progress, on_disk=True)).stopped_by:
        raise stopper
    if not (taught := plan.observed().taught):
        logger.warning("No answer was fit to teach with, so the labeler has only the examples.")
    return taught, run.spent


def check_labeler_output(path: AnyPath, overwrite: bool) -> None:
    check_name(path)
    if path.suffix.lower() != SAVED_SUFFIX or path.is_dir():
        raise InputError(f"The output {path} must be a file whose name ends in {SAVED_SUFFIX}.")
    check_replaceable(path, read_fit, overwrite)
