"""The commands that the page runs for the reviewer: `certify`, `count` and `export`."""

from itertools import count

from manyshot.core.summary import Json
from manyshot.jobs.certify import CertifySettings, certify
from manyshot.jobs.count import ClassCounter
from manyshot.jobs.export import export_job
from manyshot.report.count_report import method_of
from manyshot.review.session import Session
from manyshot.review.tabs import Whole

_ROWS_TO_PRELOAD = 4


def open_audit(
    session: Session, max_error: float, per_class: bool, draw: int | None = None
) -> Json:
    """The next step of `certify`."""
    if draw is not None:
        session.require_fresh(Whole.AUDIT)
    audit = session.audit
    if terms := audit.terms:
        max_error, per_class = terms.max_error, terms.per_class
    summary = certify(audit, CertifySettings(max_error, draw, per_class, session.options.seed))
    if draw is not None:
        session.history.clear()
        session.reload_audit()
        session.read_decisions()
    return summary | {"void": audit.is_void} | audit_queue(session)


def audit_queue(session: Session) -> Json:
    """Numbers alone: the checker sees no label, confidence or file name."""
    audit = session.audit
    waiting = audit.unchecked()
    queue = [audit.numbers[index] for index in waiting[:_ROWS_TO_PRELOAD]]
    return {
        "checked": len(audit.drawn) - len(waiting),
        "queue": queue,
        "regions": [number for number in queue if session.part(number).region],
    }


def class_counts(session: Session) -> Json:
    """For each class its examples, its rows, and where `count` can tell, its true number."""
    counts = session.row_index.counts
    examples, rows, reviewed = counts("examples"), counts("all"), counts("reviewed")
    counted = ClassCounter(session.table).summary() if +rows else {}
    estimates = {} if counted.get("method") == "labels" else counted.get("counts", {})
    classes = [
        {"name": name, "examples": examples[name], "rows": rows[name], "reviewed": reviewed[name]}
        | {"estimate": estimates.get(name)}
        for name in session.classes
    ]
    return {"classes": classes, "method": method_of(counted) if counted else ""}


def export(session: Session, folders: bool, trusted: bool) -> Json:
    """To a new name beside the table."""
    table = session.path
    stem = table.stem.replace(".", "-")  # With a dot, a folder would be taken for a file.
    names = (f"{stem}-sorted-{n}" if folders else f"{stem}-final-{n}.csv" for n in count(1))
    output = next(path for path in map(table.with_name, names) if not path.exists())
    return export_job(table, output, trusted=trusted, multi_label=session.multi_label)
