"""What release 3e9d757 asked, so that its jobs are finished its way and nothing is paid twice."""

from collections.abc import Iterable

from manyshot.store.database import Store
from manyshot.store.note_shapes import BATCH_JOBS
from manyshot.store.notes import Notes


def mark_earlier_answers(store: Store) -> tuple[int, int]:
    """Its last reply, and its number of open batch jobs. Call this before asking anything."""
    notes = Notes(store, "earlier-answers")
    if (mark := notes.get("3e9d757")) is None:
        query = (
            "SELECT (SELECT coalesce(max(rowid), 0) FROM replies),"
            " (SELECT count(*) FROM notes WHERE topic GLOB ?)"
        )
        with store.reading() as connection:
            mark = connection.execute(query, (f"{BATCH_JOBS}:*",)).fetchone()
        notes.put("3e9d757", mark)
    return mark[0], mark[1]


def was_asked_earlier(store: Store, recipe: str = "*") -> bool:
    """Whether it left the recipe, by default any, a reply or an open batch job.

    A yes is noted, since the job is gone from the store once it has been collected.
    """
    notes, (last, open_jobs) = Notes(store, "earlier-recipes"), mark_earlier_answers(store)
    if recipe == "*" or not (last or open_jobs):
        return bool(last or open_jobs)
    query = (
        "SELECT EXISTS (SELECT 1 FROM replies WHERE recipe = ? AND rowid <= ?)"
        " OR ? AND EXISTS (SELECT 1 FROM notes WHERE topic = ?)"
    )
    with store.reading() as connection:
        values = (recipe, last, open_jobs, f"{BATCH_JOBS}:{recipe}")
        (is_found,) = connection.execute(query, values).fetchone()
    if is_found:
        notes.put(recipe, True)
    return bool(notes.get(recipe))


def any_was_asked_earlier(store: Store, keys: Iterable[str]) -> bool:
    """Whether it asked about any of these items."""
    last, open_jobs = mark_earlier_answers(store)
    query = (
        "SELECT CAST(items AS TEXT) FROM replies WHERE rowid <= ?"
        " UNION ALL SELECT CAST(value AS TEXT) FROM notes WHERE ? AND topic GLOB ?"
    )
    wanted = {*keys}
    with store.reading() as connection:
        rows = connection.execute(query, (last, open_jobs, f"{BATCH_JOBS}:*"))
        return any(not wanted.isdisjoint(text.split('"')) for (text,) in rows)
