"""What the local labeler does for the reviewer: a first set, a look at the examples, new labels."""

import random
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import numpy as np

from manyshot.audit.prediction_file import PredictionFile
from manyshot.encoders.images import features_of
from manyshot.errors import InputError
from manyshot.images.patterns import pattern_of
from manyshot.inputs.labelled import LabelledSet
from manyshot.inputs.sampling import assign_folds
from manyshot.inputs.task_setup import TaskSettings, define_task, examples_for, names_in
from manyshot.items import Item, key_or_fault
from manyshot.labelers.bursts import find_bursts, in_bursts
from manyshot.labelers.local import LocalLabeler
from manyshot.labelers.local.arrays import Array, unit
from manyshot.labelers.running import collect_all, label_all
from manyshot.progress import Progress, no_progress
from manyshot.review.bursts import Bursts
from manyshot.review.rewriting import Draft
from manyshot.review.session import Session
from manyshot.tables.predictions import COLUMNS, DISPUTED, FLAGGED, SCORE, score_cells
from manyshot.task import HUMAN, Example, Labels, Task
from manyshot.trust.assessment import assess
from manyshot.trust.record import CollectionRecord
from manyshot.trust.settings import TrustSettings

# Encoding is what takes time, so a first set is chosen from a random part of a large collection.
_CANDIDATES = 600
_FOLDS = 5
_SURE_ENOUGH_TO_DOUBT = 0.5
# Copies are close both to the encoder and pixel by pixel; look-alikes, in one way at most.
_FEATURE_DISTANCE = 0.15
_PATTERN_DISTANCE = 0.15


@dataclass(frozen=True)
class Lesson:
    """What the labeler is to learn from, taken from the session at one moment."""

    settings: TaskSettings
    sets: list[LabelledSet]
    dropped: list[str]
    """Classes that were made on the page, and have lost their last example."""

    @classmethod
    def of(cls, session: Session) -> "Lesson":
        sets, multi_label = session.example_sets(), session.multi_label
        shown = {name for one in sets for row in one.rows for name in names_in(row, multi_label)}
        unused = {*session.history.record.made_classes} - shown - session.listed.keys()
        classes = {name: session.listed.get(name, "") for name in session.classes}
        kept = {name: text for name, text in classes.items() if name not in unused}
        settings = session.options.settings(TaskSettings)
        settings = replace(settings, classes=kept, multi_label=multi_label)
        return cls(settings, sets, [name for name in classes if name in unused])

    def task_and_examples(self, labeler: LocalLabeler) -> tuple[Task, list[Example]]:
        if not self.sets:
            raise InputError(
                "There are no examples yet; label a few images of each class first, "
                "or start the review with --examples."
            )
        task = define_task(self.settings, self.sets)
        examples = examples_for(task, self.sets)
        lacking = sorted({*task.classes}.difference(*(example.labels for example in examples)))
        if lacking and not labeler.encoders[0].checkpoint.reads_text:
            raise InputError(
                f"{labeler.name} needs an example of every class, and {lacking[0]!r} has none; "
                "label one, or merge or delete that class on the Classes tab."
            )
        return task, examples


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


def near_copies(labeler: LocalLabeler, session: Session, progress: Progress) -> Bursts:
    """Among the rows of each label, as `label` finds them among each class's examples."""
    table = session.predictions
    rows = [Example(table.item(row), session.row_index.names(row["label"])) for row in table.rows]
    task = Task(tuple(sorted(session.row_index.classes)) or ("",))
    bursts = find_bursts(task, rows, labeler, progress)
    numbers = {key: number for number, keys in enumerate(bursts, 1) for key in keys}
    keys = (key_or_fault(row.item) for row in rows)
    return Bursts(numbers.get(key, key) if isinstance(key, str) else None for key in keys)


def relabelled(
    labeler: LocalLabeler,
    task: Task,
    examples: Sequence[Example],
    predictions: PredictionFile,
    store: Path,
    progress: Progress,
) -> Draft:
    """The table with new labels in the model's rows. People's labels and other columns stay."""
    draft = Draft.of(predictions, store)
    rows, written = draft.rows, draft.written
    numbers = [number for number, row in enumerate(rows) if row["source"] != HUMAN]
    machine = [rows[number] for number in numbers]
    items = [predictions.item(row) for row in machine]
    scores = [SCORE + name for name in task.classes] if predictions.score_columns else []
    for row in rows:
        row.update(dict.fromkeys([*predictions.score_columns, *scores], ""))
    settings, plan = (
        _as_before(draft.record, predictions, task),
        labeler.plan(task, examples, items),
    )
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
    written = written.without_answers()
    for row in machine:
        written.add_answer(row)
        written.add_cells(row, [FLAGGED] if settings.catch else [])
    strangest = [numbers[position] for position in found.strangest]
    return Draft(rows, scores, found.model_copy(update={"strangest": strangest}), written)


def _as_before(
    record: CollectionRecord | None, predictions: PredictionFile, task: Task
) -> TrustSettings:
    """What `label` was asked for, as far as it still fits the classes and the table."""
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
