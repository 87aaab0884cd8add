"""What the local labeler does for the reviewer: a first set, a look at the examples, new labels."""

import random
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np

from manyshot.audit.prediction_file import PredictionFile
from manyshot.encoders.images import features_of
from manyshot.errors import InputError
from manyshot.images.patterns import pattern_of
from manyshot.inputs.classes import read_classes
from manyshot.inputs.labelled import LabelledSet
from manyshot.inputs.sampling import assign_folds
from manyshot.inputs.task_setup import TaskSettings, define_task, examples_for
from manyshot.items import Item
from manyshot.jobs.keeping import as_human
from manyshot.labelers.bursts import find_bursts, in_bursts
from manyshot.labelers.local import LocalLabeler
from manyshot.labelers.local.arrays import Array, unit
from manyshot.labelers.running import collect_all, label_all
from manyshot.progress import Progress, no_progress
from manyshot.replacing import copy_aside
from manyshot.store.written import WrittenCells
from manyshot.tables.predictions import COLUMNS, DISPUTED, FLAGGED, SCORE, score_cells
from manyshot.task import HUMAN, Example, Labels, Task
from manyshot.trust.assessment import assess
from manyshot.trust.record import read_record, write_record
from manyshot.trust.settings import TrustSettings

# Encoding is what takes time, so a first set is chosen from a random part of a large collection.
_CANDIDATES = 600
_FOLDS = 5
_SURE_ENOUGH_TO_DOUBT = 0.5
# Copies are close both to the encoder and pixel by pixel; look-alikes, in one way at most.
_FEATURE_DISTANCE = 0.15
_PATTERN_DISTANCE = 0.15


def first_set(
    labeler: LocalLabeler, predictions: PredictionFile, size: int, seed: int, progress: Progress
) -> list[int]:
    """The most typical row of each of `size` clusters, with like next to like."""
    from scipy.cluster.hierarchy import leaves_list, linkage
    from sklearn.cluster import KMeans

    count = len(predictions.rows)
    numbers = sorted(random.Random(seed).sample(range(count), min(count, _CANDIDATES)))
    items = [predictions.item(predictions.rows[number]) for number in numbers]
    readable, features = _features(labeler, items, progress)
    features, distinct = np.unique(features, axis=0, return_index=True)
    chosen = np.arange(len(features))
    if len(chosen) > size:
        distances = KMeans(size, random_state=seed).fit_transform(features)
        chosen = np.unique(distances.argmin(axis=0))
    if len(chosen) > 1:
        chosen = chosen[leaves_list(linkage(features[chosen], "ward"))]
    return [numbers[readable[distinct[index]]] for index in chosen]


def task_and_examples(
    settings: TaskSettings, classes: Sequence[str], sets: list[LabelledSet]
) -> tuple[Task, list[Example]]:
    described = read_classes(settings.classes) if settings.classes else {}
    if not sets:
        raise InputError("There are no examples yet; label a few images of each class first.")
    task = define_task(replace(settings, classes=dict.fromkeys(classes, "") | described), sets)
    return task, examples_for(task, sets)


def conflicts(
    labeler: LocalLabeler, examples: Sequence[Example], progress: Progress
) -> list[tuple[Example, Example]]:
    """Pairs of copies, or near copies, that have different labels."""
    from sklearn.neighbors import radius_neighbors_graph

    readable, features = _features(labeler, [example.item for example in examples], progress)
    close = radius_neighbors_graph(features, _FEATURE_DISTANCE, metric="cosine").nonzero()
    pairs = [
        (examples[readable[a]], examples[readable[b]]) for a, b in zip(*close, strict=True) if a < b
    ]
    pattern = cache(pattern_of)
    return [
        (one, other)
        for one, other in pairs
        if one.labels != other.labels
        and np.linalg.norm(pattern(one.item) - pattern(other.item)) <= _PATTERN_DISTANCE
    ]


def suspects(
    labeler: LocalLabeler, task: Task, examples: Sequence[Example], seed: int, progress: Progress
) -> list[tuple[Example, Labels]]:
    """Examples that the others would label differently, with that label, the surest first."""
    if not any(example.item.group for example in examples):
        examples = in_bursts(examples, find_bursts(task, examples, labeler, progress))
    folds, doubts = assign_folds(examples, _FOLDS, seed), []
    for fold in set(folds):
        progress("Cross-validating", fold, _FOLDS)
        held = [e for e, chosen in zip(examples, folds, strict=True) if chosen == fold]
        rest = [e for e, chosen in zip(examples, folds, strict=True) if chosen != fold]
        shown = {name for example in rest for name in example.labels}
        if len(shown) < 2:
            continue
        known = replace(
            task, classes=tuple(n for n in task.classes if n in shown), allow_unknown=False
        )
        answers = label_all(labeler, known, rest, [e.item for e in held], no_progress)
        doubts += [
            (answer.confidence or 0, example, answer.labels)
            for example, answer in zip(held, answers, strict=True)
            if answer.labels != example.labels and shown >= {*example.labels}
        ]
    doubts.sort(key=lambda doubt: -doubt[0])
    return [(example, labels) for sure, example, labels in doubts if sure >= _SURE_ENOUGH_TO_DOUBT]


def relabel(
    labeler: LocalLabeler,
    task: Task,
    examples: Sequence[Example],
    predictions: PredictionFile,
    store: Path,
    keep_copy: bool,
    progress: Progress,
) -> PredictionFile:
    """Replace the model's rows in the table. People's labels and other columns stay."""
    if not predictions.names_sources:
        raise InputError(
            f"{predictions.path} has no source column, so its labels may be a person's."
        )
    rows = [dict(row) for row in predictions.rows]
    written = WrittenCells.load(store, predictions.path, rows)
    for row in rows:
        if row["source"] != HUMAN and written.is_by_a_person(row):
            row.update(as_human(row), confidence="", calibrated="")
    numbers = [number for number, row in enumerate(rows) if row["source"] != HUMAN]
    machine = [rows[number] for number in numbers]
    items = [predictions.item(row) for row in machine]
    scores = [SCORE + name for name in task.classes] if predictions.score_columns else []
    for row in rows:
        row.update(dict.fromkeys([*predictions.score_columns, *scores], ""))
    settings, plan = _as_before(predictions, task), labeler.plan(task, examples, items)
    answers = collect_all(plan.run(progress), len(items), progress, "Labelling")
    found = assess(task, items, answers, settings, plan.checks(), plan.drift()).record
    for row, item, new in zip(machine, items, answers, strict=True):
        sure = "" if new.confidence is None else str(round(new.confidence, 4))
        cells = (";".join(new.labels), sure, str(new.calibrated), new.status.value, labeler.name)
        row.update(zip(COLUMNS, cells, strict=True))
        row.update({DISPUTED: ""} if written.has_column(DISPUTED) else {})
        row.update({FLAGGED: str(new.flagged).lower()} if settings.catch else {})
        if scores:
            own = score_cells(task, item, new)
            row.update(zip(scores, ("" if n is None else str(n) for n in own), strict=True))
    predictions.require_unchanged()
    if keep_copy:
        copy_aside(predictions.path)
    predictions.write(predictions.path, rows, more=scores)
    strangest = [numbers[position] for position in found.strangest]
    write_record(predictions.path, found.model_copy(update={"strangest": strangest}))
    record = written.without_answers()
    for row in machine:
        record.add_answer(row)
        record.add_cells(row, [FLAGGED] if settings.catch else [])
    record.save(store, predictions.path)
    return PredictionFile(predictions.path, bands=predictions.bands)


def _as_before(predictions: PredictionFile, task: Task) -> TrustSettings:
    """What `label` was asked for, as far as it still fits the classes and the table."""
    record = read_record(predictions.path)
    if not record or record.multi_label != task.multi_label:
        return TrustSettings()
    settings = record.settings
    catch = [name for name in settings.catch or () if name in task.classes]
    return replace(
        settings,
        class_mix=settings.class_mix if {*record.classes} == {*task.classes} else None,
        catch=catch if catch and FLAGGED in predictions.columns else None,
    )


def _features(
    labeler: LocalLabeler, items: Sequence[Item], progress: Progress
) -> tuple[list[int], Array]:
    """Which items can be read, and their centred features."""
    features, readable = features_of(labeler.encoders, items, progress, "Looking at the images")
    if not len(readable):
        raise InputError("None of the images can be read.")
    return readable.tolist(), unit(features - features.mean(axis=0, dtype=float))
