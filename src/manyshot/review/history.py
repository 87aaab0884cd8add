"""The steps that Undo can take back, which outlive the run."""

import hashlib
from collections.abc import Mapping
from pathlib import Path

from manyshot.core.errors import InputError
from manyshot.core.paths import AnyPath
from manyshot.core.replacing import copy_aside
from manyshot.labels.people import Cells, DecisionFile
from manyshot.labels.review_record import Replacement, RowChange, Step, read_review, write_review
from manyshot.labels.row import RowId
from manyshot.labels.table import LabelTable, Sheet
from manyshot.trust.collection_record import CollectionRecord, write_record

_MOST_STEPS = 100


class History:
    """Keeps the review's record. Each change to it is on disk at once."""

    def __init__(self, table: Path) -> None:
        self._table, self.record = table, read_review(table)

    @property
    def last(self) -> Step | None:
        return self.record.steps[-1] if self.record.steps else None

    def add(self, step: Step) -> None:
        self._keep([*self.record.steps, step][-_MOST_STEPS:])

    def drop_last(self) -> None:
        self._keep(self.record.steps[:-1])

    def clear(self) -> None:
        if self.record.steps:
            self._keep([])

    def save(self) -> None:
        write_review(self._table, self.record)

    def _keep(self, steps: list[Step]) -> None:
        self.record.steps = steps
        self.save()


def change_rows(file: DecisionFile, rows: Mapping[RowId, Cells | None]) -> list[RowChange]:
    """Update rows, or with None remove them, and return what a `Step` needs to undo that."""
    before, after = file.change(rows), file.read()
    pairs = ((row, after.get(key)) for key, row in before.items())
    return [(either["image"], old, new) for old, new in pairs if (either := old or new)]


def replace_table(table: LabelTable, sheet: Sheet, record: CollectionRecord | None) -> Replacement:
    """Write the table and its record anew, with a copy from which they can be put back."""
    if not table.names_sources:
        raise InputError(f"{table.path} has no source column, so its labels may be a person's.")
    table.require_unchanged()
    copy = table.path.with_name(copy_aside(table.path).name)
    if table.written_by_0_2:  # As it is, the copy would lose which labels are a person's.
        table.sheet(table.rows).write(copy)
    if table.record:
        write_record(copy, table.record)
    table.replace(sheet)
    if record:
        write_record(table.path, record)
    return Replacement(copy_name=copy.name, sha256=sha256_of(table.path))


def sha256_of(path: AnyPath) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()
