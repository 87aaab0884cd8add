"""Several attributes as one export, in which an image has labels such as `severity/low`."""

from collections.abc import Mapping

from manyshot.core.task import Labels
from manyshot.labels.attributes import Lines
from manyshot.labels.exports.exported_rows import ExportedRows
from manyshot.labels.row import Row, RowSpool

_ANSWERS = "\0answers"


class AttributeRows(ExportedRows):
    def __init__(self, each: Mapping[str, ExportedRows]) -> None:
        self._each, self._multi_label, lines = each, True, Lines()
        self.table, self.splits = next(iter(each.values())).table, []
        for name, rows in each.items():
            lines.add(name, rows.every_row)
        self.every_row = RowSpool(map(self._merged, lines))
        self.items = sum(1 for _ in self)
        self.labelled = sum(row.written.is_ok for row in self)
        self.human = sum(bool(row.edited) for row in self)
        self.unseen_flags = max(rows.unseen_flags for rows in each.values())

    @property
    def attributes(self) -> Mapping[str, ExportedRows]:
        return self._each

    def answers_in(self, row: Row) -> Mapping[str, Row]:
        return dict(row.cells[_ANSWERS])

    def withholds(self, row: Row) -> bool:
        return not row.cells[_ANSWERS]

    def labels_of(self, row: Row) -> Labels:
        answers = self.answers_in(row).items()
        return tuple(f"{n}/{name}" for n, one in answers for name in self._each[n].labels_of(one))

    @property
    def classes(self) -> list[str]:
        return [f"{n}/{name}" for n, rows in self._each.items() for name in rows.classes]

    def _merged(self, rows: Mapping[str, Row]) -> Row:
        """It is a person's only if they gave all its labels."""
        kept = {name: row for name, row in rows.items() if not self._each[name].withholds(row)}
        chief = max((kept or rows).values(), key=lambda row: (row.written.is_ok, not row.edited))
        return chief.with_cells({_ANSWERS: kept})
