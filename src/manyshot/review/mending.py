"""Mending mistakes: renaming, merging or deleting a class, and taking back the last step."""

from manyshot.core.errors import InputError
from manyshot.core.items import ItemId
from manyshot.core.replacing import replacing
from manyshot.core.summary import Json
from manyshot.core.task import HUMAN, NO_CLASS
from manyshot.inputs.class_names import ClassIndex
from manyshot.labels.people import REPLACES, Cells, DecisionFile
from manyshot.labels.review_record import Replacement, RowChange, Step
from manyshot.labels.row import Answer, Row
from manyshot.labels.table import LabelTable
from manyshot.review.deciding import label_cell
from manyshot.review.drawing import can_swap_back, rows_after_undoing, swap_back
from manyshot.review.history import can_put_back, change_rows, copy_of, replace_table
from manyshot.review.renaming import Renaming
from manyshot.review.session import Session
from manyshot.review.showing import cards
from manyshot.review.tabs import Whole
from manyshot.trust.collection_record import read_record, record_path, write_record


def rename_class(session: Session, old: str, new: str | None) -> Json:
    """As one step to undo. The name of another class merges the two, and None deletes `old`."""
    session.require_fresh(Whole.CLASSES, Whole.AUDIT)
    others = [name for name in session.classes if name != old]
    if len(others) == len(session.classes):
        raise InputError(f"There is no class {old!r} any more.")
    if new is not None:
        new = label_cell(session, ClassIndex(others), [new])
        if new == old or new.lower() == NO_CLASS:
            raise InputError(f"Give {old!r} another name than {new!r}.")
    renaming, table = Renaming(old, new, session.multi_label), session.table
    step = Step(summary=_summary(old, new, new in others), renames_a_class=True)
    corrections = _corrections(session, renaming)
    record = table.record
    known = {*session.row_index.classes, *(record.classes if record else ())}
    if old in known or any(renaming.touches(row.predicted) for row in table.rows):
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
    if new and new not in others and old in review.keys:
        step.keys_before = review.keys
        review.keys = [{old: new, new: ""}.get(name, name) for name in review.keys]
    session.remember_multi_label()
    session.history.add(step, [session.view.tab])
    session.reload()
    return {"summary": step.summary}


def _corrections(session: Session, renaming: Renaming) -> dict[ItemId, Cells | None]:
    """The user's examples and an audit's checks are never changed, so corrections overrule them."""
    table, people = session.table, session.table.people()
    examples = {table.id_of(row): row.written for row in session.rows[len(table.rows) :]}
    certified = (session.rows[number] for number in session.row_index.certified.nonzero()[0])
    # Taking a correction away would leave these with a trusted label that a person rejected.
    beneath = {*examples, *table.checks.answers(), *map(table.id_of, certified)}
    changes: dict[ItemId, Cells | None] = {}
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


def undo(session: Session, only_checks: bool = False) -> list[Json]:
    """Returns the changed cards, or none where the step was about more than single rows.

    `only_checks` is for the Audit tab, which could not show what else it took back.
    """
    history, table = session.history, session.table
    step = history.last_of(session.view.tab)
    if not step or (only_checks and not step.checks):
        return []
    refusal, later = f"Undo cannot take back {step.summary}", history.after(step)
    if blocking := [one for one in later if _rests_on(table, one, step)]:
        raise InputError(
            f"{refusal}: {blocking[-1].summary} came after it, in another tab. "
            "Undo there first, or reload this page to undo both."
        )
    if obstacle := _obstacle(session, step):
        # The steps before such a one were taken in a state that cannot come back.
        history.drop(step, with_earlier=bool(step.renames_a_class or step.checks or step.swap))
        raise InputError(f"{refusal}: {obstacle}.")
    if step.replacement:
        _restore_table(table, step.replacement)
    if step.swap:
        swap_back(session, step.swap)
    decided_again = {_id_of(table, change) for one in later for change in one.corrections}
    corrections = [one for one in step.corrections if _id_of(table, one) not in decided_again]
    reverted = _revert_rows(table, table.corrections, corrections)
    reverted += _revert_rows(table, table.checks, step.checks)
    history.take_back(step)
    if step.dismissed:
        session.revisions.note(session.view, [])
        return []
    if step.is_table_wide:
        session.reload()
        return []
    if step.swap:
        session.reload()
        return cards(session, rows_after_undoing(session, step.swap))
    if not reverted:
        raise InputError(f"{refusal}: it has been changed since, in another tab or program.")
    numbers = [number for key in reverted for number in session.numbers_of(key)]
    return cards(session, list(dict.fromkeys([*numbers, *session.read_decisions()])))


def _rests_on(table: LabelTable, later: Step, step: Step) -> bool:
    def files(one: Step) -> set[ItemId]:
        return {_id_of(table, change).whole for change in one.corrections}

    is_about_its_boxes = bool(step.swap and files(step) & files(later))
    return later.is_table_wide or step.is_table_wide or is_about_its_boxes


def _obstacle(session: Session, step: Step) -> str | None:
    audit, table = session.audit, session.table
    if step.swap and not can_swap_back(session, step.swap):
        return "the boxes of that image have changed since"
    if step.checks:
        closed = {table.id_of(audit.table_row(index)) for index in audit.finished_sample()}
        if not audit.terms or any(_id_of(table, change) in closed for change in step.checks):
            return "its round is over, and the first result stands"
    if replacement := step.replacement:
        if not can_put_back(table.path, replacement):
            return f"the table, or its copy {replacement.copy_name}, has changed since"
        if audit.terms:
            return "that would void the audit of the present labels"
    return None


def _revert_rows(table: LabelTable, file: DecisionFile, changes: list[RowChange]) -> list[ItemId]:
    """Returns the rows that it put back. One that was changed since stays as it was left."""

    def answer(row: Cells | None) -> tuple[str, str] | None:
        return (row["label"], row.get("status", "")) if row else None

    now, by_id = file.read(), {_id_of(table, change): change for change in changes}
    olds = {k: old for k, (_, old, new) in by_id.items() if answer(now.get(k)) == answer(new)}
    return list(file.change(olds))


def _restore_table(table: LabelTable, replacement: Replacement) -> None:
    copy = LabelTable(copy_of(table.path, replacement))
    then, now = ({one.id_of(row).whole for row in one.rows} for one in (copy, table))
    if then != now:  # A Relabel that looks for things changes an image's rows.
        raise InputError(f"{copy.path} no longer lists the same images, so it is not put back.")
    with replacing(table.path) as file:
        file.buffer.write(copy.path.read_bytes())
    if copy.record:
        write_record(table.path, copy.record)
    elif read_record(table.path):
        record_path(table.path).unlink()
    record_path(copy.path).unlink(missing_ok=True)
    copy.path.unlink()


def _id_of(table: LabelTable, change: RowChange) -> ItemId:
    _, before, after = change
    return table.id_of(Row(before or after or {}))
