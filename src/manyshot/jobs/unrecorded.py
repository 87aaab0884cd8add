"""Telling an edit from a changed answer, in rows of which the store has no record.

Such rows come from an earlier manyshot or another store, or their table has been moved.
"""

from pathlib import Path
from typing import NamedTuple

from manyshot.errors import InputError
from manyshot.items import Item
from manyshot.jobs.earlier_output import EarlierOutput
from manyshot.labelers.factory import is_local, is_saved
from manyshot.store import Store
from manyshot.store.answers import labels_ever_given
from manyshot.store.written import Row, as_compared
from manyshot.task import Prediction, Status, Task
from manyshot.wording import counted

_LEAST_SHARE_OF_A_REPEAT = 0.9
_CONFIDENCE_TOLERANCE = 5e-4  # The last digit may differ between processors.


class _Change(NamedTuple):
    name: str
    old: str
    new: str
    is_as_sure: bool
    key: str | None
    """The item's, if the same prompted model gave both labels."""


class UnrecordedLabels:
    """Compares earlier rows with the new answers, and then judges those that differ."""

    def __init__(self, earlier: EarlierOutput, store: Path) -> None:
        self._earlier, self._store = earlier, store
        self._compared = self._as_sure = 0
        self._labels: set[str] = set()
        self._changes: list[_Change] = []

    def compare(self, item: Item, row: Row, new: Prediction, source: str) -> None:
        if as_compared(row["status"]).lower() not in (Status.OK, Status.UNKNOWN):
            return
        old, label = as_compared(row["label"]), as_compared(";".join(new.labels))
        is_as_sure = new.status.answered and _is_close(row["confidence"], new.confidence)
        self._compared += 1
        self._as_sure += is_as_sure
        self._labels.add(old)
        if old != label and not self._earlier.written.has_answer(row):
            is_prompted = source == row["source"] and not (is_local(source) or is_saved(source))
            key = item.key if is_prompted and new.status.answered else None
            self._changes.append(_Change(self._earlier.name_of(row), old, label, is_as_sure, key))

    def settle(self, task: Task) -> int:
        """Raises for changes that look like edits, and counts those that could be either."""
        if not self._changes:
            return 0
        stored = {}
        if keys := [change.key for change in self._changes if change.key]:
            with Store(self._store) as store:
                stored = labels_ever_given(store, keys)
        is_repeat = self._as_sure >= _LEAST_SHARE_OF_A_REPEAT * self._compared
        classes = {*map(as_compared, task.classes)}
        doubts, edits = 0, []
        for change in self._changes:
            given = list(map(as_compared, stored.get(change.key or "", ())))
            if change.old in given:
                continue
            is_renamed = change.old not in classes and change.new not in self._labels
            # One stored answer is this run's own, and says nothing of the last.
            if len(given) > 1 or (is_repeat and change.is_as_sure and not is_renamed):
                edits.append(change.name)
            doubts += 1
        if edits:
            raise InputError(
                f"{self._earlier.path} has {counted(len(edits), 'label')} that the model seems "
                f"not to have given, such as for {edits[0]}; set the source to human in the rows "
                "that a person edited, choose another output, or pass --overwrite."
            )
        return doubts


def _is_close(cell: object, confidence: float | None) -> bool:
    text = as_compared(cell)
    try:
        return abs(float(text) - (confidence or 0)) <= _CONFIDENCE_TOLERANCE
    except ValueError:
        return not text and confidence is None
