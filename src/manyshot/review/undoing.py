"""Taking back the last step, unless that would lose something or spoil an audit."""

from manyshot.audit.review_record import Step
from manyshot.audit.sample import Audit
from manyshot.errors import InputError
from manyshot.review.history import revert_rows
from manyshot.review.rewriting import can_restore, restore_table
from manyshot.review.session import Json, Session


def undo(session: Session, only_checks: bool = False) -> list[Json]:
    """Returns the changed cards, or none where the whole table or its classes have changed.

    `only_checks` is for the Audit tab, which could not show what else it took back.
    """
    history, table = session.history, session.predictions
    if not (step := history.last) or (only_checks and not step.checks):
        return []
    if obstacle := _obstacle(session, step):
        history.clear()  # The steps before it were taken in a state that cannot come back.
        raise InputError(f"Undo cannot take back {step.summary}: {obstacle}.")
    if step.renames_a_class:
        table.require_unchanged()
    if step.replacement:
        restore_table(table, step.replacement, session.store)
    revert_rows(session.audit.corrections, step.corrections, table)
    revert_rows(session.audit.checks, step.checks, table)
    if step.renames_a_class:
        del history.record.renamed[-1:]
    history.drop_last()
    if step.replacement or step.renames_a_class:
        session.reload()
        return []
    session.read_decisions()
    ids = (table.id_of(image) for image, _, _ in step.corrections)
    return session.cards([number for key in ids for number in session.numbers_of(key)])


def _obstacle(session: Session, step: Step) -> str | None:
    if step.checks:
        audit = Audit(session.predictions)
        closed = {audit.rows[index].image for index in audit.finished_sample()}
        if not audit.terms or any(image in closed for image, _, _ in step.checks):
            return "its round is over, and the first result stands"
    if step.replacement and not can_restore(session.predictions, step.replacement):
        return f"the table, or its copy {step.replacement.copy_name}, has changed since"
    if step.replacement and Audit(session.predictions).terms:
        return "that would void the audit of the present labels"
    return None
