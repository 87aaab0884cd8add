"""Replacing the table of predictions, with a copy from which it can be put back."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

from manyshot.audit.prediction_file import PredictionFile, TextRow
from manyshot.audit.review_record import Replacement
from manyshot.errors import InputError
from manyshot.jobs.keeping import as_human
from manyshot.replacing import copy_aside, replacing
from manyshot.store.written import WrittenCells
from manyshot.task import HUMAN
from manyshot.trust.record import CollectionRecord, read_record, record_path, write_record


@dataclass
class Draft:
    """A new state of the table, and of the two records that go with it."""

    rows: list[TextRow]
    score_columns: list[str]
    record: CollectionRecord | None
    written: WrittenCells

    @classmethod
    def of(cls, table: PredictionFile, store: Path) -> "Draft":
        """The table as it is, with the source human where a person edited a label."""
        if not table.names_sources:
            raise InputError(f"{table.path} has no source column, so its labels may be a person's.")
        rows = [dict(row) for row in table.rows]
        written = WrittenCells.load(store, table.path, rows)
        for row in rows:
            if row["source"] != HUMAN and written.is_by_a_person(row):
                row.update(as_human(row), confidence="", calibrated="")
        return cls(rows, table.score_columns, read_record(table.path), written)


def replace_table(table: PredictionFile, draft: Draft, store: Path) -> Replacement:
    table.require_unchanged()
    copy = table.path.with_name(copy_aside(table.path).name)
    _copy_records(table, copy, store)
    table.rewrite(draft.rows, draft.score_columns)
    if draft.record:
        write_record(table.path, draft.record.model_copy(update={"value_range": table.value_range}))
    draft.written.add_columns(draft.score_columns)
    draft.written.save(store, table.path)
    return Replacement(copy_name=copy.name, sha256=_sha256(table.path))


def can_restore(table: PredictionFile, replacement: Replacement) -> bool:
    """Only if nothing else has changed the table since."""
    return _copy_of(table, replacement).is_file() and _sha256(table.path) == replacement.sha256


def restore_table(table: PredictionFile, replacement: Replacement, store: Path) -> None:
    earlier = PredictionFile(_copy_of(table, replacement))
    if [row["image"] for row in earlier.rows] != [row["image"] for row in table.rows]:
        raise InputError(f"{earlier.path} no longer lists the same images, so it is not put back.")
    with replacing(table.path) as file:
        file.buffer.write(earlier.path.read_bytes())
    if read_record(table.path):
        record_path(table.path).unlink()
    _copy_records(earlier, table.path, store)
    record_path(earlier.path).unlink(missing_ok=True)
    earlier.path.unlink()


def _copy_records(table: PredictionFile, to: Path, store: Path) -> None:
    WrittenCells.load(store, table.path, table.rows).save(store, to)
    if record := read_record(table.path):
        write_record(to, record)


def _copy_of(table: PredictionFile, replacement: Replacement) -> Path:
    return table.path.with_name(Path(replacement.copy_name).name)


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
