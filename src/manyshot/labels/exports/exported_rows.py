"""The rows of an export, which wait on disk, and what must be known of them all beforehand."""

from collections.abc import Iterable, Iterator

from manyshot.core.scratch import Spool
from manyshot.core.task import Labels
from manyshot.inputs.listing import natural_order
from manyshot.labels.row import Row
from manyshot.labels.table import LabelTable, names_in_cell


class ExportedRows:
    """Can be passed through any number of times."""

    def __init__(self, table: LabelTable, rows: Iterable[Row], multi_label: bool | None) -> None:
        self.table = table
        self.multi_label = table.multi_label if multi_label is None else multi_label
        self.labelled = self.human = 0
        self.models: set[str] = set()
        self._classes: set[str] = set()
        self._rows = Spool(map(self._counted, rows))

    def __len__(self) -> int:
        return len(self._rows)

    def __iter__(self) -> Iterator[Row]:
        return iter(self._rows)

    def labels_of(self, row: Row) -> Labels:
        return names_in_cell(row.written.label, self.multi_label) if row.written.is_ok else ()

    @property
    def classes(self) -> list[str]:
        return sorted(self._classes, key=natural_order)

    def _counted(self, row: Row) -> Row:
        self.human += bool(row.edited)
        self._classes.update(self.labels_of(row))
        if row.written.is_ok:
            self.labelled += 1
            if not row.edited:
                self.models.add(row.written.source)
        return row
