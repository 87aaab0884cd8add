"""The Classes tab: how many images each class has, and mending a class."""

from manyshot.core.errors import InputError
from manyshot.core.task import HUMAN
from manyshot.inputs.class_names import ClassIndex
from manyshot.inputs.task_setup import NO_CLASS
from manyshot.jobs.count import ClassCounter
from manyshot.labels.people import REPLACES, Cells
from manyshot.labels.review_record import Step
from manyshot.labels.row import Answer, RowId
from manyshot.report.count_report import method_of
from manyshot.review.history import change_rows, replace_table
from manyshot.review.renaming import Renaming
from manyshot.review.session import Json, Session


def class_counts(session: Session) -> Json:
    """For each class its examples, its rows, and where `count` can tell, its true number."""
    index = session.row_index
    examples, rows, reviewed = (
        index.counts("examples"),
        index.counts("all"),
        index.counts("reviewed"),
    )
    counted = ClassCounter(session.table).summary() if +rows else {}
    estimates = {} if counted.get("method") == "labels" else counted.get("counts", {})
    classes = [
        {"name": name, "examples": examples[name], "rows": rows[name], "reviewed": reviewed[name]}
        | {"estimate": estimates.get(name)}
        for name in session.classes
    ]
    return {"classes": classes, "method": method_of(counted) if counted else ""}


def rename_class(session: Session, old: str, new: str | None) -> Json:
    """As one step to undo. The name of another class merges the two, and None deletes `old`."""
    session.table.require_unchanged()  # Or the rows' numbers would change under the page.
    others = [name for name in session.classes if name != old]
    if len(others) == len(session.classes):
        raise InputError(f"There is no class {old!r} any more.")
    if new is not None:
        new = session.label_cell(ClassIndex(others), [new])
        if new == old or new.lower() == NO_CLASS:
            raise InputError(f"Give {old!r} another name than {new!r}.")
    renaming, table = Renaming(old, new, session.multi_label), session.table
    step = Step(summary=_summary(old, new, new in others), renames_a_class=True)
    corrections = _corrections(session, renaming)
    record = table.record
    known = {*session.row_index.classes, *(record.classes if record else ())}
    if old in known or any(row.predicted.label == old for row in table.rows):
        keeps_confidence = new is not None and new not in known
        sheet = renaming.sheet(table, keeps_confidence)
        step.replacement = replace_table(
            table, sheet, record and renaming.record(record, keeps_confidence)
        )
    step.corrections = change_rows(table.corrections, corrections)
    review = session.history.record
    review.renamed.append((old, new))
    if old in review.made_classes and new and new not in others:
        review.made_classes.append(new)
    session.history.add(step)
    session.reload()
    return {"summary": step.summary}


def _corrections(session: Session, renaming: Renaming) -> dict[RowId, Cells | None]:
    """The user's examples and an audit's checks are never changed, so corrections overrule them."""
    table, people = session.table, session.table.people()
    examples = {table.id_of(row): row.written for row in session.rows[len(table.rows) :]}
    certified = (session.rows[number] for number in session.row_index.certified.nonzero()[0])
    # Taking a correction away would leave these with a trusted label that a person rejected.
    beneath = {*examples, *table.checks.answers(), *map(table.id_of, certified)}
    changes: dict[RowId, Cells | None] = {}
    for row in (session.rows[n] for n in session.decided if not session.is_example(n)):
        changes |= people.carried_over(row, renaming.row(row))
    answers = {key: answer for key, answer in examples.items() if answer.source == HUMAN}
    for key, answer in (answers | {k: d.answer for k, d in people.decisions.items()}).items():
        if not renaming.touches(answer):
            continue
        label = renaming.label(answer.label) or ("" if session.multi_label else NO_CLASS)
        if label == NO_CLASS and key not in beneath:
            changes[key] = None
        elif decision := people.decisions.get(key):
            renamed = decision._replace(answer=Answer.of_person(label)).as_correction()
            changes[key] = renamed | {REPLACES: renaming.label(renamed.get(REPLACES, ""))}
        else:
            row = renaming.row(session.rows[session.numbers_of(key)[0]])
            changes[key] = table.correction(row, Answer.of_person(label))
    return changes


def _summary(old: str, new: str | None, is_merge: bool) -> str:
    if new is None:
        return f"the deletion of the class “{old}”"
    return (
        f"the merging of “{old}” into “{new}”"
        if is_merge
        else f"the renaming of “{old}” to “{new}”"
    )
