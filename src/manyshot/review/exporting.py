"""The Export button: `manyshot export`, to a new name beside the table."""

from itertools import count

from manyshot.jobs.export import export_job
from manyshot.review.session import Json, Session


def export(session: Session, folders: bool, trusted: bool) -> Json:
    table = session.path
    stem = table.stem.replace(".", "-")  # With a dot, a folder would be taken for a file.
    names = (f"{stem}-sorted-{n}" if folders else f"{stem}-final-{n}.csv" for n in count(1))
    output = next(path for path in map(table.with_name, names) if not path.exists())
    return export_job(table, output, trusted=trusted, multi_label=session.multi_label)
