"""Taking back the last step, unless that would lose something or spoil an audit."""

from pathlib import Path

from manyshot.core.errors import InputError
from manyshot.core.paths import AnyPath
from manyshot.core.replacing import replacing
from manyshot.labels.audit import Audit
from manyshot.labels.people import Cells, DecisionFile
from manyshot.labels.review_record import Replacement, RowChange, Step
from manyshot.labels.row import Row, RowId
from manyshot.labels.table import LabelTable
from manyshot.review.history import sha256_of
from manyshot.review.session import Json, Session
from manyshot.trust.collection_record import read_record, record_path, write_record


def undo(session: Session, only_checks: bool = False) -> list[Json]:
    """Returns the changed cards, or none where the whole table or its classes have changed.

    `only_checks` is for the Audit tab, which could not show what else it took back.
    """
    history, table = session.history, session.table
    if not (step := history.last) or (only_checks and not step.checks):
        return []
    if obstacle := _obstacle(table, step):
        history.clear()  # The steps before it were taken in a state that cannot come back.
        raise InputError(f"Undo cannot take back {step.summary}: {obstacle}.")
    if step.renames_a_class:
        table.require_unchanged()
    if step.replacement:
        _restore_table(table, step.replacement)
    _revert_rows(table, table.corrections, step.corrections)
    _revert_rows(table, table.checks, step.checks)
    if step.renames_a_class:
        del history.record.renamed[-1:]
    history.drop_last()
    if step.replacement or step.renames_a_class:
        session.reload()
        return []
    session.read_decisions()
    keys = (_id_of(table, change) for change in step.corrections)
    return session.cards([number for key in keys for number in session.numbers_of(key)])


def _obstacle(table: LabelTable, step: Step) -> str | None:
    if step.checks:
        audit = Audit(table)
        closed = {table.id_of(audit.table_row(index)) for index in audit.finished_sample()}
        if not audit.terms or any(_id_of(table, change) in closed for change in step.checks):
            return "its round is over, and the first result stands"
    if replacement := step.replacement:
        if (
            not _copy_of(table, replacement).is_file()
            or sha256_of(table.path) != replacement.sha256
        ):
            return f"the table, or its copy {replacement.copy_name}, has changed since"
        if Audit(table).terms:
            return "that would void the audit of the present labels"
    return None


def _revert_rows(table: LabelTable, file: DecisionFile, changes: list[RowChange]) -> None:
    """A row that someone else has changed since stays as they left it."""

    def answer(row: Cells | None) -> tuple[str, str] | None:
        return (row["label"], row.get("status", "")) if row else None

    now, by_id = file.read(), {_id_of(table, change): change for change in changes}
    file.change({k: old for k, (_, old, new) in by_id.items() if answer(now.get(k)) == answer(new)})


def _restore_table(table: LabelTable, replacement: Replacement) -> None:
    copy = LabelTable(_copy_of(table, replacement))
    if list(map(copy.id_of, copy.rows)) != list(map(table.id_of, table.rows)):
        raise InputError(f"{copy.path} no longer lists the same images, so it is not put back.")
    with replacing(table.path) as file:
        file.buffer.write(copy.path.read_bytes())
    if copy.record:
        write_record(table.path, copy.record)
    elif read_record(table.path):
        record_path(table.path).unlink()
    record_path(copy.path).unlink(missing_ok=True)
    copy.path.unlink()


def _id_of(table: LabelTable, change: RowChange) -> RowId:
    _, before, after = change
    return table.id_of(Row(before or after or {}))


def _copy_of(table: LabelTable, replacement: Replacement) -> AnyPath:
    return table.path.with_name(Path(replacement.copy_name).name)
