"""The Audit tab: the steps of `manyshot certify`."""

from manyshot.core.errors import InputError
from manyshot.jobs.certify import CertifySettings, certify
from manyshot.review.session import Json, Session

_ROWS_TO_PRELOAD = 4


def open_audit(
    session: Session,
    max_error: float,
    per_class: bool,
    draw: int | None = None,
    rounds_seen: int | None = None,
) -> Json:
    """A draw is for good, so it is refused if another was made since the page last looked."""
    session.table.require_unchanged()
    session.reload_audit()
    audit = session.audit
    if terms := audit.terms:
        max_error, per_class = terms.max_error, terms.per_class
    if draw is not None and rounds_seen not in (None, terms.rounds if terms else 0):
        raise InputError("A sample has been drawn elsewhere meanwhile; open the Audit tab again.")
    summary = certify(audit, CertifySettings(max_error, draw, per_class, session.options.seed))
    if draw is not None:
        session.history.clear()
    session.mark_certified()
    return summary | {"void": audit.is_void} | audit_queue(session)


def audit_queue(session: Session) -> Json:
    """Numbers alone: the checker sees no label, confidence or file name."""
    audit = session.audit
    waiting = audit.unchecked()
    return {
        "checked": len(audit.drawn) - len(waiting),
        "queue": [audit.numbers[index] for index in waiting[:_ROWS_TO_PRELOAD]],
    }
