"""New labels for the model's rows of the table."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from manyshot.audit.prediction_file import PredictionFile
from manyshot.labelers.local import LocalLabeler
from manyshot.labelers.running import collect_all
from manyshot.progress import Progress
from manyshot.review.rewriting import Draft
from manyshot.tables.predictions import COLUMNS, DISPUTED, FLAGGED, SCORE, score_cells
from manyshot.task import HUMAN, Example, Task
from manyshot.trust.assessment import assess
from manyshot.trust.record import CollectionRecord
from manyshot.trust.settings import TrustSettings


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
    settings = _as_before(draft.record, predictions, task)
    has_flags = settings.catch or written.has_column(FLAGGED)
    plan = labeler.plan(task, examples, items)
    answers = collect_all(plan.run(progress), len(items), progress, "Labelling")
    found = assess(task, items, answers, settings, plan.checks(), plan.drift()).record
    for row, item, new in zip(machine, items, answers, strict=True):
        sure = "" if new.confidence is None else str(round(new.confidence, 4))
        cells = (";".join(new.labels), sure, str(new.calibrated), new.status.value, labeler.name)
        row.update(zip(COLUMNS, cells, strict=True))
        row.update({DISPUTED: ""} if written.has_column(DISPUTED) else {})
        row.update({FLAGGED: str(bool(new.flagged)).lower()} if has_flags else {})
        if scores:
            own = score_cells(task, item, new)
            row.update(zip(scores, ("" if n is None else str(n) for n in own), strict=True))
    written = written.without_answers()
    for row in machine:
        written.add_answer(row)
        written.add_cells(row, [FLAGGED] if has_flags else [])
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
