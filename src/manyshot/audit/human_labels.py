"""The tables of people's labels that lie beside a table of predictions."""

from collections.abc import Mapping, Sequence

from manyshot.audit.prediction_file import PredictionFile, TextRow, file_stamp, is_human
from manyshot.errors import InputError
from manyshot.inputs.task_setup import NO_CLASS
from manyshot.items import ItemId
from manyshot.tables.cells import write_table
from manyshot.tables.reading import read_table
from manyshot.task import HUMAN, Status

# With several labels to an image, none at all is an answer.
_BLANK_MEANS = {Status.UNKNOWN.value: NO_CLASS, Status.OK.value: ""}


class HumanLabels:
    """People's labels, by item. Each change is on disk at once, and keeps others' edits."""

    def __init__(self, predictions: PredictionFile, ending: str, columns: Sequence[str]) -> None:
        self.path = predictions.beside(ending)
        self._predictions = predictions
        self._columns = list(columns)
        self._rows: dict[ItemId, TextRow] = {}
        self._stamp: object = None

    def read(self) -> Mapping[ItemId, TextRow]:
        if (now := file_stamp(self.path)) != self._stamp:
            self._rows = {}
            if now:
                table = read_table(self.path)
                if not {"image", "label"} <= {*table.columns}:
                    raise InputError(f"{self.path} needs an image column and a label column.")
                self._columns = list(dict.fromkeys([*self._columns, *table.columns]))
                self._rows = {
                    self._predictions.id_of(r["image"]): self._stored(r) for r in table.rows
                }
            self._stamp = now
        return self._rows

    def change(self, changes: Mapping[ItemId, TextRow | None]) -> dict[ItemId, TextRow | None]:
        """Update rows, or with None remove them. Returns the changes that would undo this."""
        before = self.read()
        rows = dict(before)
        for item_id, row in changes.items():
            if row is None:
                rows.pop(item_id, None)
            else:
                rows[item_id] = self._stored(rows.get(item_id, {}) | row)
        write_table(self.path, self._columns, ([*row.values()] for row in rows.values()))
        self._rows, self._stamp = rows, file_stamp(self.path)
        return {item_id: before.get(item_id) for item_id in changes}

    def _stored(self, row: TextRow) -> TextRow:
        return {name: row.get(name, "") for name in self._columns}


def decision(image: str, label: str) -> TextRow:
    """A person's label as a row, on which `NO_CLASS` is a status and never a class."""
    label, status = ("", Status.UNKNOWN) if label.lower() == NO_CLASS else (label, Status.OK)
    return {"image": image, "label": label, "status": status.value, "source": HUMAN}


def decisions_in(table: HumanLabels) -> dict[ItemId, TextRow]:
    """The rows that a person filled in. A blank label counts only with a status that says why."""
    return {
        item_id: decision(row["image"], label)
        for item_id, row in table.read().items()
        if (label := row["label"] or _BLANK_MEANS.get(row.get("status", "").lower())) is not None
        and is_human(row)
    }
