"""Scoring predictions against a truth: the `score` job, and steps that other jobs share."""

import logging
import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import product, takewhile
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from manyshot.core.class_tree import SEPARATOR, lineage
from manyshot.core.errors import InputError
from manyshot.core.items import Item, key_or_fault
from manyshot.core.options import Options, ReadSettings
from manyshot.core.parts import Kind
from manyshot.core.paths import is_path
from manyshot.core.summary import Json
from manyshot.core.task import HUMAN, NO_CLASS, Example, Labels, Prediction, Status, Task
from manyshot.images.signatures import has_image_suffix
from manyshot.inputs.class_names import ClassIndex
from manyshot.inputs.grouping import require_groups
from manyshot.inputs.labelled import LabelledRow, LabelledSet
from manyshot.inputs.sources import Source, read_truth, source_files
from manyshot.inputs.tables.locating import AmbiguousPath, path_spellings
from manyshot.inputs.task_setup import define_task, names_in, say_truth, truth_for
from manyshot.jobs.score_finds import as_boxed, find_scores
from manyshot.jobs.score_levels import level_scores, sure_scores
from manyshot.labels.attributes import one_table
from manyshot.labels.examples import read_true_labels
from manyshot.labels.row import CONTENT_HASH, ODDNESS, PREDICTED, SURE_LABEL, as_number
from manyshot.stats.metrics import Outcomes, compare, detection, grade_scores, paired_scores, scores
from manyshot.trust.collection_record import read_record

if TYPE_CHECKING:
    from manyshot.labelers.local.saved import LocalFit

logger = logging.getLogger(__name__)

_DEEPEST = 3


def score_job(
    predictions: Source,
    truth: Source,
    options: Options,
    prediction_column: str | None = None,
    against: Source = None,
) -> dict[str, Any]:
    if isinstance(predictions, str | Path) and os.path.isfile(predictions):  # noqa: PTH113
        predictions, attribute = one_table(Path(predictions), options.attribute)
        options = replace(options, attribute=attribute)
        against = against and str(one_table(Path(against), attribute)[0]) if attribute else against
    record = next(map(read_record, source_files(predictions)), None)
    options = options.following(bool(record and record.is_tree))
    reading = options.reading
    sources = [predictions, *([] if against is None else [against])]
    try:
        truth_sets, tables = _read(sources, truth, reading, prediction_column)
    except AmbiguousPath:  # Scoring needs no image, so the names will do as they are written.
        as_written = replace(reading, search=False)
        truth_sets, tables = _read(sources, truth, as_written, prediction_column)
    if any(_oddness_of(row) is not None for row in tables[0]) and not options.multi_label:
        # The run knew only its own classes, and let none fit.
        said = sorted({name for row in tables[0] if row.source != HUMAN for name in row.names})
        classes = options.classes or (record.classes if record else said) or None
        if not (record and record.multi_label):
            options = replace(options, allow_unknown=True, classes=classes)
    if options.wants_a_tree and options.classes is None:
        known = record.classes if record else [name for row in tables[0] for name in row.names]
        options = replace(options, classes=_tree_classes(known, truth_sets))
    task = define_task(replace(options, allow_unknown=True), [], truth_sets)
    task = replace(task, allow_unknown=options.allow_unknown)
    if _are_finds(tables[0], true := [row for one in truth_sets for row in one.rows]):
        if against is not None:
            raise InputError("--against compares labels of the same rows, and finds differ.")
        return _score_finds(task, tables[0], true)
    tests = truth_for(task, truth_sets)
    require_groups(options.group_by, (test.item for test in tests))
    say_truth(task, tests)
    names = [f" in {_name_of(source)}" if sources[1:] else "" for source in sources]
    matches = [_match(tests, rows) for rows in tables]
    answers, *others = (_answers(task, tests, *pair) for pair in zip(matches, names, strict=True))
    statuses, outcomes = Counter(a.status.value for a in answers), outcomes_of(task, tests, answers)
    summary = {
        "items": len(tests),
        "labelled": statuses[Status.OK],
        "statuses": dict(statuses),
        "cost_usd": None,
        **scores(outcomes, options.seed),
        **detection_scores(outcomes, answers),
        **(grade_scores(outcomes, len(task.classes)) if task.ordered else {}),
    }
    sure = [_sure_label(rows[0]) if rows else "" for rows in matches[0]]
    summary |= tree_scores(task, tests, answers, sure if any(sure) else None)
    if record and record.closeness and record.closeness.false_alarms:
        summary["false_alarms"] = record.closeness.false_alarms
    for other in others:
        comparison = paired_scores(outcomes, outcomes_of(task, tests, other))
        summary["against"] = {"predictions": _name_of(against), **comparison}
    return summary


def _name_of(source: Source) -> str:
    return str(source) if isinstance(source, str) or is_path(source) else "a table in memory"


def _tree_classes(predicted: Sequence[str], truth: Sequence[LabelledSet]) -> list[str]:
    """Either side may have the paths, where the other gives only their ends."""
    names = dict.fromkeys([*predicted, *(name for one in truth for name in one.classes)])
    index = ClassIndex((name for name in names if SEPARATOR in name), is_tree=True)
    has_paths = any(SEPARATOR in name for name in predicted)
    whole = {*predicted} if has_paths else ()
    return [n for n in names if n in whole or index.candidates(n) in ([], [n])]


def _sure_label(row: LabelledRow) -> str:
    """A person's label is its own, though the cell beside it may still be the model's."""
    columns = row.item.columns
    label = columns.get("label", "")
    is_edited = SURE_LABEL in columns and label != columns.get(PREDICTED, label)
    return label if is_edited else columns.get(SURE_LABEL, "")


def _are_finds(rows: Sequence[LabelledRow], truth: Sequence[LabelledRow]) -> bool:
    """Whether both have boxes, and most of the rows' are not the truth's own."""
    true = {row.item.part for row in truth if row.item.part.kind in (Kind.BOX, Kind.FIND)}
    parts = [row.item.part for row in rows if row.item.part.is_boxed]
    return bool(true and parts) and (
        any(part.kind is Kind.FIND for part in parts)
        or 2 * len(true & {*parts}) < min(len(true), len({*parts}))
    )


def _score_finds(task: Task, rows: Sequence[LabelledRow], truth: Sequence[LabelledRow]) -> Json:
    statuses = Counter(row.status.value for row in rows)
    counts = {"items": len(rows), "labelled": statuses[Status.OK], "statuses": dict(statuses)}
    return counts | {"cost_usd": None} | find_scores(as_boxed(task, rows), as_boxed(task, truth))


def outcomes_of(
    task: Task, truth: Sequence[Example], predictions: Sequence[Prediction]
) -> Outcomes:
    """An answer below a truth that stops at a branch is right, as far as that can tell."""
    actual, said = [test.labels for test in truth], [_said(task, one) for one in predictions]
    branches = sorted({*task.branches} & {name for labels in actual for name in labels})
    if branches:
        pairs = zip(actual, said, strict=True)
        said = [true if one and true[0] in lineage(one[0]) else one for true, one in pairs]
    has_no_class = task.allow_unknown and not task.multi_label
    classes = (*task.classes, *branches, *[NO_CLASS] * has_no_class)
    return compare(actual, said, classes, task.multi_label, _groups(truth))


def tree_scores(
    task: Task,
    truth: Sequence[Example],
    predictions: Sequence[Prediction],
    sure: Iterable[str] | None,
) -> Json:
    if not task.is_tree:
        return {}
    said = [labels[0] if (labels := _said(task, one)) else None for one in predictions]
    found: Json = {"levels": level_scores(task, truth, said, _groups(truth))}
    return found | ({SURE_LABEL: sure_scores(task, truth, [*sure])} if sure else {})


def _said(task: Task, prediction: Prediction) -> Labels | None:
    if prediction.status is Status.UNKNOWN:
        return () if task.multi_label else (NO_CLASS,)
    return prediction.labels if prediction.status is Status.OK else None


def _groups(truth: Sequence[Example]) -> list[str | None]:
    return [t.item.group or (t.item.name if _shares_an_image(t.item) else None) for t in truth]


def _shares_an_image(item: Item) -> bool:
    return item.part.is_boxed or bool(item.question and item.image)


def detection_scores(outcomes: Outcomes, predictions: Sequence[Prediction]) -> Json:
    """Where no class may fit, how well that was told, among the rows that got an answer."""
    if outcomes.multi_label or outcomes.classes[-1] != NO_CLASS:
        return {}
    answered = np.array([row.status.answered for row in predictions])
    oddness = np.array([row.oddness for row in predictions], float)
    columns = outcomes.actual[:, -1], outcomes.predicted[:, -1], oddness, outcomes.groups
    return detection(*(column[answered] for column in columns))


def warn_of_leaks(
    examples: Sequence[Example], items: Sequence[Item], fit: "LocalFit | None" = None
) -> None:
    """A saved labeler's `fit` stands for the examples that it no longer has."""

    def picture(item: Item) -> object:
        return key_or_fault(item if item.kind is Kind.TILE else item.whole)

    keys = {picture(example.item) for example in examples}
    groups = {example.item.group for example in examples} - {None}
    related = sum(i.group in groups or bool(fit and fit.has_seen_the_group_of(i)) for i in items)
    if copies := [i.name for i in items if picture(i) in keys or (fit and fit.has_seen(i))]:
        logger.warning(
            "%d test items are also examples, such as %s, so the score is too kind.",
            len(copies),
            copies[0],
        )
    elif related:
        logger.warning("%d test items share a group with an example, which can flatter.", related)


def _read(
    sources: Sequence[Source], truth: Source, reading: ReadSettings, column: str | None
) -> tuple[list[LabelledSet], list[list[LabelledRow]]]:
    """The truth's column is never taken from the predictions, which may have a copy of it."""
    truth_sets = (read_true_labels if reading.attribute else read_truth)(truth, reading)
    own = replace(reading, label_column=column, label_flag="--prediction-column", group_by=None)
    tables = (read_truth(source, own) for source in sources)
    return truth_sets, [[row for labelled in sets for row in labelled.rows] for sets in tables]


def _answers(
    task: Task, tests: Sequence[Example], matches: list[list[LabelledRow]], where: str
) -> list[Prediction]:
    if not any(matches):
        raise InputError(
            f"No prediction is about an image of the truth, such as {tests[0].item.name}; "
            "paths count from each table's own folder."
        )
    if missing := matches.count([]):
        logger.warning("%d images have no prediction%s, and count as wrong.", missing, where)
    index = ClassIndex(task.classes, task.is_tree)
    answers = [_prediction(task, index, found) for found in matches]
    off_list = sorted(
        {name for answer in answers for name in answer.labels} - {*task.classes, *task.branches}
    )
    if off_list:
        logger.warning("Predicted but not in the truth: %s.", ", ".join(off_list[:10]))
    return answers


def _match(tests: Sequence[Example], rows: Sequence[LabelledRow]) -> list[list[LabelledRow]]:
    """By path; or, where a table was moved away from its images, by the path's unique end."""
    by_id = defaultdict(list)
    for row in rows:
        by_id[row.item.id].append(row)
    if any(matches := [by_id[test.item.id] for test in tests]):
        return matches
    for depth, is_bare in product(range(1, _DEEPEST + 1), (False, True)):
        by_name = {_path_end(row.item, depth, is_bare): row for row in rows}
        names = [_path_end(test.item, depth, is_bare) for test in tests]
        if len({*names}) == len(names) and len(by_name) == len(rows) and by_name.keys() & names:
            logger.warning("No paths agree, so the rows were matched by file name.")
            return [[by_name[name]] if name in by_name else [] for name in names]
    return matches


def _path_end(item: Item, depth: int, is_bare: bool) -> str:
    """`is_bare` drops the extension, which one of the tables may leave out."""
    spellings = path_spellings(item.name)
    end = "/".join(spellings[-1][-depth:]) if spellings else item.name
    return (end.rpartition(".")[0] if is_bare and has_image_suffix(end) else end) + item.detail


def _prediction(task: Task, index: ClassIndex, rows: Sequence[LabelledRow]) -> Prediction:
    oddness = _oddness_of(rows[0]) if rows else None
    answered = [row for row in rows if row.status is Status.OK and (row.names or task.multi_label)]
    if not answered:
        status = rows[0].status if rows else Status.UNANSWERED
        return Prediction(Status.UNANSWERED if status is Status.OK else status, oddness=oddness)
    labels = {index.find(n) or n for row in answered for n in names_in(row, task.multi_label)}
    if len(answered) > 1 and len(labels) > 1 and not task.multi_label:
        raise InputError(f"{answered[1].place}: {answered[1].item.name} has two predictions.")
    return Prediction(Status.OK, tuple(labels), oddness=oddness)


def _oddness_of(row: LabelledRow) -> float | None:
    """A run writes its own columns before the content hash. Others may mean anything."""
    columns = row.item.columns
    is_ours = CONTENT_HASH in columns and ODDNESS in takewhile(CONTENT_HASH.__ne__, columns)
    return as_number(columns[ODDNESS]) if is_ours else None
