"""The `eval` job: label, then score. Without a truth, cross-validate the examples."""

import logging
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from manyshot.core.errors import InputError
from manyshot.core.items import Item
from manyshot.core.options import Options
from manyshot.core.paths import AnyPath
from manyshot.core.progress import Progress
from manyshot.core.summary import Json, Spending
from manyshot.core.task import HUMAN, Example, Prediction, Status, Task
from manyshot.inputs.sampling import assign_folds, bound_together
from manyshot.inputs.sources import Source, source_files
from manyshot.inputs.tables.writing import check_output
from manyshot.inputs.task_setup import examples_for, say_classes, truth_for
from manyshot.jobs.asking import Ask, Steps, run_alone
from manyshot.jobs.attributes import run_attributes
from manyshot.jobs.destination import Destination
from manyshot.jobs.finding import wants_finding
from manyshot.jobs.label import label_job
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
from manyshot.jobs.run import Run
from manyshot.jobs.score import detection_scores, outcomes_of, tree_scores, warn_of_leaks
from manyshot.jobs.score_finds import Boxed, as_boxed, find_scores
from manyshot.labelers.factory import ArrangerMaker, LabelerFactory, examples_to_offer
from manyshot.labelers.finding.scenes import image_of, is_a_thing
from manyshot.labelers.interface import Observations, Plan
from manyshot.labelers.running import Stopper, collect, submit_together
from manyshot.labels.attributes import place_for
from manyshot.labels.examples import read_examples, read_true_labels
from manyshot.labels.predictions import sure_label
from manyshot.labels.row import CONFIDENCE_DIGITS
from manyshot.report.evaluation_report import evaluation_report
from manyshot.report.folder import places_for, require_report_folder, write_report
from manyshot.stats.metrics import Outcomes, grade_scores, scores
from manyshot.store import Store
from manyshot.store.known_files import KnownFiles
from manyshot.trust.assessment import assess

if TYPE_CHECKING:
    from manyshot.labelers.local.saved import LocalFit

logger = logging.getLogger(__name__)

_MOST_FOLDS = 5


@dataclass(frozen=True)
class _Split:
    """One fold: what it learns from, and what it is tested on."""

    examples: list[Example]
    tested: list[int]
    """Positions in the truth."""


def evaluate_job(
    truth: Source,
    examples: Source,
    output: AnyPath | None,
    options: Options,
    progress: Progress,
    make_arranger: ArrangerMaker | None = None,
) -> Result:
    _refuse_what_cannot_be_scored(truth, examples, options, fit := saved_fit(options))

    def steps_for(name: str, own: Options) -> Steps:
        place = place_for(name, output) if output and name else output
        return _evaluate_labels(truth, examples, place, own, progress, fit, make_arranger)

    if options.attribute:
        return run_attributes(steps_for, options)
    if options.find:
        return _evaluate_finds(truth, examples, output, options, progress, fit, make_arranger)
    return run_alone(steps_for("", options))


def _evaluate_labels(
    truth: Source,
    examples: Source,
    output: AnyPath | None,
    options: Options,
    progress: Progress,
    fit: "LocalFit | None",
    make_arranger: ArrangerMaker | None,
) -> Steps:
    options = as_fitted(options, fit)
    example_sets = read_examples(examples, options.reading)
    truth_sets = read_true_labels(truth, options.reading)
    task = task_for(options, fit, example_sets, truth_sets)
    pool = examples_for(task, example_sets, options.store)
    truths = [] if truth is None else truth_for(task, truth_sets)
    options = with_a_range(options, pool, [test.item for test in truths])
    inputs = input_files(options, truth, examples)
    pool, options = on_the_range(pool, options), with_held_out(task, options)
    if truth is None:
        say_classes(task, pool)
        tests = [example for example in pool if example.source == HUMAN]
    elif tests := on_the_range(truths, options):
        say_classes(task, pool, tests)
        chosen = examples_to_offer(task, pool, options)
        with Store(options.store) as store:
            KnownFiles(store).identify([test.item for test in tests])
        warn_of_leaks([*chosen, *(options.held_out or ())], [test.item for test in tests], fit)
    else:
        raise InputError("The truth has no labelled rows.")
    items = [test.item for test in tests]
    _warn_if_not_tiles(items, options)
    _say_if_finds_could_be_scored(truths, wants_finding(options, pool, (), fit))
    options = with_a_grid(options, pool, items)
    trust = trust_settings(options, task, items, pool)
    table, folder = places_for(output, "predictions.csv")
    # The table must hold the answers that the report scores.
    destination = Destination(table, items, inputs, options, keeps_labels=False)
    destination.check()
    if folder and not options.dry_run:
        require_report_folder(folder, options.overwrite)
    with Store(options.store) as store:
        factory = LabelerFactory(store, destination.job, fit=fit, make_arranger=make_arranger)
        grouped = partial(
            with_bursts_as_groups, task, options=options, factory=factory, progress=progress
        )
        if truth is None:
            tests, splits = _cross_validation(task, grouped(pool), options)
        else:
            chosen = grouped(chosen) if splits_examples(options) else chosen
            splits = [_Split(chosen, list(range(len(tests))))]
        folds = [(split.examples, [items[i] for i in split.tested]) for split in splits]
        plans = yield Ask(factory, options, task, folds)
        if options.dry_run:
            return destination.preview(task, plans, progress)
        run = _run_splits(plans, splits, progress)
        seen = plans[0].observed()
        if truth is None:  # The images are the examples, of which each plan saw one fold.
            for plan, split in zip(plans, splits, strict=True):
                close = plan.observed().closeness
                destination.maps_by_row |= dict.fromkeys(
                    split.tested, close.maps if close else None
                )
            # Each fold has a bank of its own, so none is the table's.
            close = seen.closeness and replace(seen.closeness, maps=None, bank=None)
            seen = Observations(seen.held_out, closeness=close)
        assessment = assess(task, items, run.predictions, trust, seen, are_examples=truth is None)
    facts: Json = {"folds": len(splits)} if truth is None else {}
    if run.stopped_by:  # Pending rows would count as wrong, and say nothing of the model.
        return destination.deliver(task, run, assessment, facts)
    outcomes = outcomes_of(task, tests, run.predictions)
    facts |= scores(outcomes, options.seed) | _caught(trust.catch, tests, run.predictions)
    facts |= _at_given_mix(outcomes, trust.class_mix) | detection_scores(outcomes, run.predictions)
    facts |= grade_scores(outcomes, len(task.classes)) if task.ordered else {}
    facts |= tree_scores(task, tests, run.predictions, map(sure_label, run.predictions))
    result = destination.deliver(task, run, assessment, facts)
    result.summary["report"] = None
    if folder:
        files = source_files(truth)
        report = evaluation_report(
            result.summary, tests, run.predictions, outcomes, options, files, folder
        )
        result.summary["report"] = str(write_report(report, folder, options.overwrite))
    return result


def _evaluate_finds(
    truth: Source,
    examples: Source,
    output: AnyPath | None,
    options: Options,
    progress: Progress,
    fit: "LocalFit | None",
    make_arranger: ArrangerMaker | None,
) -> Result:
    """Search the truth's images as `label` would, and compare the finds with its boxes."""
    rows = [row for one in read_true_labels(truth, options.reading) for row in one.rows]
    if not any(row.item.part.region for row in rows):
        raise InputError("With --find, eval needs a truth that has boxes.")
    images = {(image := image_of(row.item)).id: replace(image, columns={}) for row in rows}
    table, _ = places_for(output, "predictions.csv")
    if table:
        check_output(table, source_files(truth), options.overwrite)
    searched = [*images.values()]
    result = label_job(
        searched, examples, table, options, progress, fit, None, make_arranger, False
    )
    if not (options.dry_run or result.summary["stopped"]):
        answers = zip(result.rows.items, result.rows.predictions, strict=True)
        finds = [
            Boxed(item, one.labels, round(one.confidence or 0, CONFIDENCE_DIGITS))
            for item, one in answers
        ]
        result.summary |= find_scores(finds, as_boxed(result.rows.task, rows))
    return result


def _say_if_finds_could_be_scored(truth: Sequence[Example], can_find: bool) -> None:
    if can_find and any(map(is_a_thing, truth)):
        logger.info("This scores the naming of the truth's boxes. To score finding, add --find.")
    elif can_find and any(one.item.part.is_whole for one in truth):
        logger.warning("The examples are boxes, but the truth labels whole images.")


def _refuse_what_cannot_be_scored(
    truth: Source, examples: Source, options: Options, fit: object
) -> None:
    if fit and truth is None:
        raise InputError(f"{options.model} is fitted already, so give a truth to score it against.")
    if truth is None and examples is None:
        raise InputError("Give a truth to score against, --examples to cross-validate, or both.")
    if options.tune:
        raise InputError("--tune is for label; give eval the flags that it chose.")


def _warn_if_not_tiles(items: Sequence[Item], options: Options) -> None:
    if options.tile and not any(item.part.region for item in items):
        logger.warning("--tile cuts no image that has a label, so these are scored whole.")


def _caught(
    classes: Sequence[str] | None, tests: Sequence[Example], predictions: Sequence[Prediction]
) -> Json:
    """How `--catch` really did."""
    pairs = zip(tests, predictions, strict=True)
    flags = [row.flagged for test, row in pairs if {*test.labels} & {*(classes or ())}]
    return {"to_catch": len(flags), "caught": flags.count(True)} if classes else {}


def _at_given_mix(outcomes: Outcomes, shares: Mapping[str, float] | None) -> Json:
    """Unless that is the equal mix, or has a class that was not tested."""
    if outcomes.multi_label or not shares or len({*shares.values()}) == 1:
        return {}
    mix = np.array([shares.get(name, 0) for name in outcomes.classes])
    if mix[~outcomes.actual.any(axis=0)].any():
        return {}
    accuracy, low, high = outcomes.accuracy_at(mix)
    return {"at_class_mix": {"accuracy": accuracy, "low": low, "high": high}}


def _cross_validation(
    task: Task, pool: Sequence[Example], options: Options
) -> tuple[list[Example], list[_Split]]:
    """Machine labels help to label, unless they share a group with what is being tested."""
    tests = [example for example in pool if example.source == HUMAN]
    units = bound_together(tests)
    counts = Counter(name for unit in units for name in {n for i in unit for n in tests[i].labels})
    # One scarce class among many is scored on its name alone; it need not block the rest.
    if len(units) < 2 or max(counts.values(), default=0) < 2:
        raise InputError(
            "Too few examples to cross-validate: it takes at least two human-labelled images "
            "of a class, in different groups."
        )
    if scarce := [repr(name) for name, count in counts.items() if count == 1]:
        logger.warning(
            "Tested without any example, for having one example or group: %s.", ", ".join(scarce)
        )
    count = min(_MOST_FOLDS, max(counts.values()))
    folds = assign_folds(tests, count, options.seed)
    splits = []
    for fold in sorted(set(folds)):
        tested = [position for position, chosen in enumerate(folds) if chosen == fold]
        held = {tests[position].item for position in tested}
        groups = {item.group for item in held} - {None}
        scenes = {item.scene for item in held if not item.part.is_whole}
        rest = [e for e in pool if e.item not in held and e.item.group not in groups]
        rest = [e for e in rest if e.item.scene not in scenes]
        try:
            splits.append(_Split(examples_to_offer(task, rest, options), tested))
        except InputError as error:
            raise InputError(f"{str(error).rstrip('.')} once a fold is held out.") from error
    return tests, splits


def _run_splits(plans: Sequence[Plan], splits: Sequence[_Split], progress: Progress) -> Run:
    predictions = [Prediction(Status.PENDING)] * sum(len(split.tested) for split in splits)
    started = time.monotonic()
    stopped_by: Stopper | None = submit_together(plans, progress)
    for number, (plan, split) in enumerate(zip(plans, splits, strict=True), 1):
        if stopped_by:
            break
        stage = f"Fold {number} of {len(splits)}" if len(splits) > 1 else "Labelling"
        fold, stopped_by = collect(plan.run(progress), len(split.tested), progress, stage)
        for position, prediction in zip(split.tested, fold, strict=True):
            predictions[position] = prediction
    spent = sum((plan.spent() for plan in plans), Spending())
    return Run(predictions, spent, time.monotonic() - started, stopped_by)
