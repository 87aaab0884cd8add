"""The rows of an export, which wait on disk, and what must be known of them all beforehand."""

from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any

from manyshot.audit.prediction_file import PredictionFile
from manyshot.inputs.listing import natural_order
from manyshot.inputs.task_setup import has_several_labels, names_in
from manyshot.scratch import Spool
from manyshot.task import HUMAN, Labels, Status

Row = dict[str, Any]


class ExportedRows:
    """Can be passed through any number of times."""

    def __init__(self, table: PredictionFile, rows: Iterable[Row], multi_label: bool | None):
        self.table = table
        self.labelled = self.human = 0
        self.models: set[str] = set()
        self._asked_for_several = multi_label
        self._first_by_label: dict[str, Row] = {}
        self._rows = Spool(map(self._counted, rows))

    def __len__(self) -> int:
        return len(self._rows)

    def __iter__(self) -> Iterator[Row]:
        return iter(self._rows)

    def labels_of(self, row: Row) -> Labels:
        return self._names[row["label"]] if row["status"] == Status.OK else ()

    @property
    def classes(self) -> list[str]:
        names = {name for labels in self._names.values() for name in labels}
        return sorted(sorted(names), key=natural_order)

    @cached_property
    def multi_label(self) -> bool:
        if self._asked_for_several is not None:
            return self._asked_for_several
        return has_several_labels(self.table.as_labelled(self._first_by_label.values()).rows)

    @cached_property
    def _names(self) -> dict[str, Labels]:
        firsts = self._first_by_label
        pairs = zip(firsts, self.table.as_labelled(firsts.values()).rows, strict=True)
        return {label: tuple(dict.fromkeys(names_in(r, self.multi_label))) for label, r in pairs}

    def _counted(self, row: Row) -> Row:
        self.human += row["source"] == HUMAN
        if row["status"] == Status.OK:
            self.labelled += 1
            self._first_by_label.setdefault(row["label"], row)
            if row["source"] != HUMAN:
                self.models.add(row["source"])
        return row
