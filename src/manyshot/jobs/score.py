"""The `score` job: a table of predictions, from any tool, against the truth."""

import logging
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from manyshot.errors import InputError
from manyshot.inputs.classes import ClassIndex
from manyshot.inputs.labelled import LabelledRow
from manyshot.inputs.sources import Source, read_labelled
from manyshot.inputs.task_setup import TaskSettings, define_task, names_in, truth_for
from manyshot.jobs.truth import outcomes_of
from manyshot.stats.metrics import scores
from manyshot.task import Example, Prediction, Status, Task

logger = logging.getLogger(__name__)


def score_job(
    predictions: Source, truth: Source, settings: TaskSettings, seed: int
) -> dict[str, Any]:
    truth_sets = read_labelled(truth)
    task = define_task(replace(settings, allow_unknown=True), [], truth_sets)
    task = replace(task, allow_unknown=settings.allow_unknown)
    tests = truth_for(task, truth_sets)
    rows = [row for labelled in read_labelled(predictions) for row in labelled.rows]
    matches = _match(tests, rows)
    if not any(matches):
        raise InputError(
            f"No prediction is about an image of the truth, such as {tests[0].item.name}; "
            "paths count from each table's own folder."
        )
    if missing := matches.count([]):
        logger.warning("%d images have no prediction, and count as wrong.", missing)
    index = ClassIndex(task.classes)
    answers = [_prediction(task, index, found) for found in matches]
    statuses = Counter(answer.status.value for answer in answers)
    off_list = sorted({name for answer in answers for name in answer.labels} - {*task.classes})
    if off_list:
        logger.warning("Predicted but not in the truth: %s.", ", ".join(off_list[:10]))
    return {
        "items": len(tests),
        "labelled": statuses[Status.OK],
        "statuses": dict(statuses),
        "cost_usd": None,
        **scores(outcomes_of(task, tests, answers), seed),
    }


def _match(tests: Sequence[Example], rows: Sequence[LabelledRow]) -> list[list[LabelledRow]]:
    """By path; or, where a table was moved away from its images, by unique file name."""
    by_id, by_name = defaultdict(list), defaultdict(list)
    for row in rows:
        by_id[row.item.id].append(row)
        by_name[Path(row.item.name).name].append(row)
    matches = [by_id[test.item.id] for test in tests]
    names = [Path(test.item.name).name for test in tests]
    is_unique = len(set(names)) == len(names) and all(len(r) == 1 for r in by_name.values())
    if any(matches) or not is_unique or not by_name.keys() & names:
        return matches
    logger.warning("No paths agree, so the rows were matched by file name.")
    return [by_name[name] for name in names]


def _prediction(task: Task, index: ClassIndex, rows: Sequence[LabelledRow]) -> Prediction:
    answered = [row for row in rows if row.status is Status.OK and (row.names or task.multi_label)]
    if not answered:
        status = rows[0].status if rows else Status.UNANSWERED
        return Prediction(Status.UNANSWERED if status is Status.OK else status)
    labels = {index.find(n) or n for row in answered for n in names_in(row, task.multi_label)}
    if len(answered) > 1 and len(labels) > 1 and not task.multi_label:
        raise InputError(f"{answered[1].place}: {answered[1].item.name} has two predictions.")
    return Prediction(Status.OK, tuple(labels))
