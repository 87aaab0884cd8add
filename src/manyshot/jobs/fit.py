"""The `fit` job: a local labeler from examples, to keep."""

import time

from manyshot.encoders.presets import ModelCache
from manyshot.errors import InputError
from manyshot.inputs.class_counts import say_classes
from manyshot.inputs.grouping import require_groups
from manyshot.inputs.sampling import take_shots
from manyshot.inputs.sources import Source, read_labelled
from manyshot.inputs.task_setup import TaskSettings, define_task, examples_for
from manyshot.jobs.overwriting import check_replaceable
from manyshot.labelers.factory import SAVED_SUFFIX, LabelerFactory, is_local
from manyshot.labelers.local.file import read_fit, write_fit
from manyshot.labelers.local.saved import LocalFit
from manyshot.options import FIT_OPTIONS, Options
from manyshot.paths import AnyPath
from manyshot.progress import Progress
from manyshot.replacing import check_name
from manyshot.store import Store
from manyshot.summary import Json


def fit_job(
    examples: Source,
    output: AnyPath | None,
    options: Options,
    progress: Progress,
    models: ModelCache,
) -> tuple[LocalFit, Json]:
    """The fit, and a summary of it."""
    started = time.monotonic()
    if not is_local(options.model):
        raise InputError(
            f"Only a local model can be fitted and saved, and {options.model} is not local, "
            "local:fast or local:<hub id or folder>."
        )
    if unused := options.given(*(name for name in vars(options) if name not in FIT_OPTIONS)):
        raise InputError(f"Fitting has no use for {unused[0]}.")
    if output:
        check_labeler_output(output, options.overwrite)
    sets = read_labelled(examples, options.reading)
    task = define_task(options.settings(TaskSettings), sets)
    say_classes(task, pool := examples_for(task, sets))
    require_groups(options.group_by, (example.item for example in pool))
    chosen = take_shots(task, pool, options.shots, options.seed)
    with Store(options.store) as store:
        labeler = LabelerFactory(store, "fit", models).local(options)
        fit = LocalFit.of(labeler, task, chosen, models, progress)
    if output:
        write_fit(output, fit)
    head = fit.classifier.route.first
    return fit, {
        "model": options.model,
        "classes": len(task.classes),
        "class_names": list(task.classes),
        "multi_label": task.multi_label,
        "examples": fit.classifier.examples,
        "calibrated": head.calibrated,
        "class_prior": head.class_prior,
        "encoders": [{"name": one.name, "revision": one.revision} for one in fit.encoders],
        "cost_usd": 0.0,
        "seconds": round(time.monotonic() - started, 2),
        "output": output and str(output),
    }


def check_labeler_output(path: AnyPath, overwrite: bool) -> None:
    check_name(path)
    if path.suffix.lower() != SAVED_SUFFIX or path.is_dir():
        raise InputError(f"The output {path} must be a file whose name ends in {SAVED_SUFFIX}.")
    check_replaceable(path, read_fit, overwrite)
