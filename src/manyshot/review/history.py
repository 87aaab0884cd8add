"""The steps that Undo can take back, which outlive the run."""

from collections.abc import Mapping
from pathlib import Path

from manyshot.audit.human_labels import HumanLabels
from manyshot.audit.prediction_file import PredictionFile, TextRow
from manyshot.audit.review_record import RowChange, Step, read_review, write_review
from manyshot.items import ItemId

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


def change_rows(labels: HumanLabels, rows: Mapping[ItemId, TextRow | None]) -> list[RowChange]:
    """Update rows, or with None remove them, and return what a `Step` needs to undo that."""
    before, after = labels.change(rows) if rows else {}, labels.read()
    pairs = ((row, after.get(item_id)) for item_id, row in before.items())
    return [(either["image"], old, new) for old, new in pairs if (either := old or new)]


def revert_rows(labels: HumanLabels, changes: list[RowChange], table: PredictionFile) -> None:
    """A row that someone else has changed since stays as they left it."""
    now = labels.read()
    rows = {
        table.id_of(image): before
        for image, before, after in changes
        if _answer(now.get(table.id_of(image))) == _answer(after)
    }
    if rows:
        labels.change(rows)


def _answer(row: TextRow | None) -> tuple[str, str] | None:
    return (row["label"], row.get("status", "")) if row else None
