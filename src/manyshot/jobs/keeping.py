"""Carrying people's work, and the rows that a stopped run did not reach, into the new table."""

import logging
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from manyshot.items import Item
from manyshot.jobs.earlier_output import EarlierOutput
from manyshot.jobs.unrecorded import UnrecordedLabels
from manyshot.paths import AnyPath
from manyshot.replacing import copy_aside
from manyshot.scratch import Spool
from manyshot.store.written import Row, WrittenCells, as_compared
from manyshot.tables.cells import write_table
from manyshot.tables.predictions import COLUMNS, SCORE, PredictionTable
from manyshot.task import HUMAN, Prediction, Status
from manyshot.wording import abridged, counted

logger = logging.getLogger(__name__)


def write_keeping(
    table: PredictionTable,
    path: AnyPath,
    earlier: EarlierOutput | None,
    store: Path,
    overwrite: bool,
) -> PredictionTable:
    """Write the table with what it keeps of the earlier one, and return it as written."""
    merger = _Merger(earlier, table, store, overwrite) if earlier else None
    table = merger.merged() if merger else table
    before, record = earlier.written if earlier else WrittenCells(), WrittenCells()
    write_table(path, table.columns, _recorded(table, path, before, record), table.added)
    record.save(store, path)
    if merger:
        merger.mention()
    return table


def as_human(row: Row) -> dict[str, Any]:
    """The output's columns for a row that a person labelled."""
    label = _text(row["label"])
    status = Status.OK.value if label else _text(row["status"]).lower()
    return dict(zip(COLUMNS, (label, None, False, status, HUMAN), strict=True))


class _Merger:
    """With `overwrite`, it keeps only the rows that would become pending."""

    def __init__(
        self, earlier: EarlierOutput, table: PredictionTable, store: Path, overwrite: bool
    ) -> None:
        self._earlier, self._written, self._table = earlier, earlier.written, table
        self._overwrite = overwrite
        self._scores = table.score_columns
        self._passed = {new: old for new, old in table.passed.items() if new in earlier.columns}
        others = (name for name in earlier.columns if name not in table.columns)
        self._added = [] if overwrite else list(filter(self._is_a_persons, others))
        self._unrecorded = UnrecordedLabels(earlier, store)
        self._counts = Counter[str]()

    def merged(self) -> PredictionTable:
        table, earlier = self._table, self._earlier
        kept = Spool(map(self._kept, table.items, table.predictions, earlier.paired()))
        if not self._overwrite and (
            doubts := self._unrecorded.settle(table.task)
            + self._counts["doubts"]
            + earlier.unpaired
        ):
            logger.warning(
                "This run changes %s of %s, and no record shows whether a person edited them, "
                "so the table as it was is now %s.",
                *(counted(doubts, "cell"), earlier.path, copy_aside(earlier.path)),
            )
        return replace(table, added={n: earlier.columns[n] for n in self._added}, kept=kept)

    def mention(self) -> None:
        counts, path = self._counts, self._earlier.path
        kept = [
            counts["labels"] and f"{counted(counts['labels'], 'label')} (with the source human)",
            counts["cells"] and counted(counts["cells"], "edited cell"),
            self._added and f"{counted(len(self._added), 'column')} ({abridged(self._added)})",
        ]
        if any(kept):
            listed = ", ".join(map(str, filter(None, kept)))
            logger.info("Kept from %s, as a person's work: %s.", path, listed)
        if counts["unreached"]:
            rows = counted(counts["unreached"], "row")
            logger.warning("For %s that it did not reach, %s keeps the last run's.", rows, path)

    def _kept(self, item: Item, new: Prediction, row: Row) -> dict[str, Any]:
        if not row:
            return {}
        cells = {} if self._overwrite else self._kept_cells(item, row)
        is_unreached = new.status is Status.PENDING
        if (is_unreached or not self._overwrite) and self._written.is_by_a_person(row):
            self._counts["labels"] += 1
            return cells | as_human(row) | dict.fromkeys(self._scores)
        if not is_unreached:
            if not self._overwrite:
                self._unrecorded.compare(item, row, new, new.source or self._table.source)
        elif (status := _text(row["status"]).lower()) not in ("", Status.PENDING):
            self._counts["unreached"] += 1
            is_calibrated = as_compared(row["calibrated"]) == "true"
            answer = (_text(row["label"]), None, is_calibrated, status, _text(row["source"]))
            cells |= zip(COLUMNS, answer, strict=True)
            cells |= {name: _number(row.get(name)) for name in ("confidence", *self._scores)}
        return cells

    def _kept_cells(self, item: Item, row: Row) -> dict[str, Any]:
        cells, written = {name: row[name] for name in self._added}, self._written
        for column in self._table.marks:  # It may take the place of a person's own.
            is_filled = as_compared(row.get(column))
            self._counts["doubts"] += bool(is_filled) and not written.has_cell(row, column)
        for column, given in self._passed.items():
            old, new = as_compared(row[column]), as_compared(item.columns.get(given))
            if old == new or written.has_cell(row, column):
                continue
            if not written.has_row(row):
                self._counts["doubts"] += bool(old)
            elif old or written.has_column(column):
                self._counts["cells"] += 1
                cells[column] = _text(row[column])
        return cells

    def _is_a_persons(self, column: str) -> bool:
        """Of a column that the new table lacks. Scores and certificates go with their labels."""
        rows, written = self._earlier.rows(), self._written
        if column == "certified":
            return any(as_compared(row[column]) not in ("true", "false") for row in rows)
        if column.startswith(SCORE):
            return bool(written) and not written.has_column(column)
        return not written.has_column(column) or any(
            as_compared(row[column]) and not written.has_cell(row, column) for row in rows
        )


def _recorded(
    table: PredictionTable, path: AnyPath, before: WrittenCells, record: WrittenCells
) -> Iterator[list[Any]]:
    """The rows. A person's cells are left out of the record, and so stay theirs."""
    columns, passed = table.columns, [*table.passed, *table.marks]
    record.add_columns([*passed, *table.score_columns])
    for cells, kept in zip(table.rows(path.parent), table.kept_cells(), strict=False):
        row = dict(zip(columns, cells, strict=True))
        if "label" not in kept or before.has_answer(row):
            record.add_answer(row)
        record.add_cells(row, (name for name in passed if name not in kept))
        yield cells


def _text(cell: Any) -> str:
    return "" if cell is None else str(cell).strip()


def _number(cell: Any) -> float | None:
    with suppress(ValueError):
        return float(as_compared(cell))
    return None
