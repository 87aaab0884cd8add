"""The Classes tab: how many images each class has, and mending a class."""

from manyshot.audit.human_labels import decision, decisions_in
from manyshot.audit.prediction_file import TextRow
from manyshot.audit.review_record import Step
from manyshot.errors import InputError
from manyshot.inputs.classes import ClassIndex
from manyshot.inputs.task_setup import NO_CLASS
from manyshot.items import ItemId
from manyshot.jobs.count import count_job
from manyshot.report.counts import method_of
from manyshot.review.history import change_rows
from manyshot.review.renaming import Renaming
from manyshot.review.rewriting import Draft, replace_table
from manyshot.review.session import Json, Session
from manyshot.task import HUMAN


def class_counts(session: Session) -> Json:
    """For each class its examples, its rows, and where `count` can tell, its true number."""
    index = session.row_index
    examples, rows, reviewed = (
        index.counts("examples"),
        index.counts("all"),
        index.counts("reviewed"),
    )
    counted = count_job(session.predictions.path, None, None, False, session.store) if +rows else {}
    estimates = {} if counted.get("method") == "labels" else counted.get("counts", {})
    classes = [
        {"name": name, "examples": examples[name], "rows": rows[name], "reviewed": reviewed[name]}
        | {"estimate": estimates.get(name)}
        for name in session.classes
    ]
    return {"classes": classes, "method": method_of(counted) if counted else ""}


def rename_class(session: Session, old: str, new: str | None) -> Json:
    """As one step to undo. The name of another class merges the two, and None deletes `old`."""
    session.predictions.require_unchanged()  # Or the rows' numbers would change under the page.
    others = [name for name in session.classes if name != old]
    if len(others) == len(session.classes):
        raise InputError(f"There is no class {old!r} any more.")
    if new is not None:
        new = session.label_cell(ClassIndex(others), [new])
        if new == old or new.lower() == NO_CLASS:
            raise InputError(f"Give {old!r} another name than {new!r}.")
    renaming, table = Renaming(old, new, session.multi_label), session.predictions
    step = Step(summary=_summary(old, new, new in others), renames_a_class=True)
    corrections = _corrections(session, renaming)
    known = {
        *session.row_index.classes,
        *(session.collection.classes if session.collection else ()),
    }
    if old in known:
        is_renamed = new is not None and new not in known
        draft = renaming.applied_to(Draft.of(table, session.store), keeps_confidence=is_renamed)
        step.replacement = replace_table(table, draft, session.store)
    step.corrections = change_rows(session.audit.corrections, corrections)
    record = session.history.record
    record.renamed.append((old, new))
    if old in record.made_classes and new and new not in others:
        record.made_classes.append(new)
    session.history.add(step)
    session.reload()
    return {"summary": step.summary}


def _corrections(session: Session, renaming: Renaming) -> dict[ItemId, TextRow | None]:
    """The user's examples and an audit's checks are never changed, so corrections overrule them."""
    table, audit = session.predictions, session.audit
    examples = {table.id_of(row["image"]): row for row in session.rows[len(table.rows) :]}
    people = {key: row for key, row in examples.items() if row["source"] == HUMAN}
    certified = (
        session.rows[number]["image"] for number in session.row_index.certified.nonzero()[0]
    )
    # Taking a correction away would leave these with a trusted label that a person rejected.
    beneath = {*examples, *decisions_in(audit.checks), *map(table.id_of, certified)}
    changes: dict[ItemId, TextRow | None] = {}
    for key, row in (people | audit.human_labels()).items():
        if not renaming.touches(row):
            continue
        if (label := renaming.label(row["label"])) or session.multi_label:
            changes[key] = decision(row["image"], label)
        else:
            changes[key] = decision(row["image"], NO_CLASS) if key in beneath else None
    return changes


def _summary(old: str, new: str | None, is_merge: bool) -> str:
    if new is None:
        return f"the deletion of the class “{old}”"
    return (
        f"the merging of “{old}” into “{new}”"
        if is_merge
        else f"the renaming of “{old}” to “{new}”"
    )
