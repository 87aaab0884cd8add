"""The rows of an export, which wait on disk, and what must be known of them all beforehand."""

from collections.abc import Iterable, Iterator

from manyshot.core.task import Labels, Status
from manyshot.inputs.listing import natural_order
from manyshot.labels.row import Row, RowSpool
from manyshot.labels.table import LabelTable, names_in_cell


class ExportedRows:
    """Can be passed through any number of times. With `once`, each is counted as it passes."""

    def __init__(
        self, table: LabelTable, rows: Iterable[Row], multi_label: bool | None, once: bool = False
    ) -> None:
        self.table = table
        self._multi_label = multi_label
        self.items = self.labelled = self.human = 0
        self.models: set[str] = set()
        self._labels: set[str] = set()
        counted = map(self._counted, rows)
        self._rows = counted if once else RowSpool(counted)

    @property
    def multi_label(self) -> bool:
        return self.table.multi_label if self._multi_label is None else self._multi_label

    def __iter__(self) -> Iterator[Row]:
        return iter(self._rows)

    def labels_of(self, row: Row) -> Labels:
        return names_in_cell(row.written.label, self.multi_label) if row.written.is_ok else ()

    def is_of_no_class(self, row: Row) -> bool:
        """In a run that looked for such images, which are then what a person wants to see."""
        return self.table.tells_no_class and row.written.status == Status.UNKNOWN

    @property
    def classes(self) -> list[str]:
        names = {name for label in self._labels for name in names_in_cell(label, self.multi_label)}
        return sorted(names, key=natural_order)

    def _counted(self, row: Row) -> Row:
        cells, is_human = row.cells, bool(row.edited)
        self.items += 1
        self.human += is_human
        if cells["status"] == Status.OK:
            self.labelled += 1
            self._labels.add(cells["label"])
            if not is_human:
                self.models.add(cells["source"])
        return row
