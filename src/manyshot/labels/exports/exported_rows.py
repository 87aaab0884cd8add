"""The rows of an export, which wait on disk, and what must be known of them all beforehand."""

import logging
from collections.abc import Iterator, Mapping
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

from manyshot.core.errors import InputError
from manyshot.core.parts import Kind, Part
from manyshot.core.replacing import would_lose
from manyshot.core.task import Labels, Status
from manyshot.core.wording import counted
from manyshot.inputs.listing import natural_order
from manyshot.labels.audit import Audit
from manyshot.labels.row import CERTIFIED, Row, RowSpool
from manyshot.labels.table import names_in_cell

logger = logging.getLogger(__name__)

SPLITS = ("train", "val", "test")

Facts = dict[str, Any]
"""What a format adds to the export's summary."""


class Target(NamedTuple):
    """Where an export goes, and the options that some formats take."""

    path: Path
    copy: bool = False
    image_url: str | None = None
    overwrite: bool = False

    def require_free(self, file: Path) -> None:
        if file.is_dir():
            raise InputError(f"{file} is a folder; choose another output.")
        if file.exists() and not self.overwrite:
            raise would_lose(file, "exists")


def says_nothing_is_there(row: Row, part: Part) -> bool:
    """As an image with no box does, and a box that a person rejected."""
    is_vouched = part.kind is Kind.NO_BOX or (part.is_boxed and bool(row.edited))
    return is_vouched and row.written.status == Status.UNKNOWN


class Mishaps:
    """Counts what went wrong in one way, for a single warning."""

    def __init__(self) -> None:
        self.count, self.first = 0, ""

    def add(self, what: str) -> None:
        self.count, self.first = self.count + 1, self.first or what

    def warn(self, template: str, noun: str) -> None:
        """The template takes how many there were, and the first."""
        if self.count:
            logger.warning(template, counted(self.count, noun), self.first)


class ExportedRows:
    """Can be passed through any number of times. With `once`, each is counted as it passes."""

    def __init__(
        self, audit: Audit, multi_label: bool | None, trusted: bool = False, once: bool = False
    ) -> None:
        self.table, self.is_audited = audit.table, bool(audit.terms)
        self._multi_label, self.is_trusted = multi_label, trusted
        self.items = self.labelled = self.human = self.unseen_flags = 0
        self.models: set[str] = set()
        self.splits: list[str] = []
        self.split_of_file: dict[Any, str] = {}
        self._labels: set[str] = set()
        rows = map(self._counted, audit.final_rows())
        # Up to the first that is exported, so that `items` shows at once whether any is.
        start = RowSpool(self._through_the_first(rows))
        self.every_row = chain(start, rows) if once else RowSpool(chain(start, rows))
        """With those that are withheld, which still show that their image is not empty."""

    @property
    def multi_label(self) -> bool:
        return self.table.multi_label if self._multi_label is None else self._multi_label

    def __iter__(self) -> Iterator[Row]:
        return (row for row in self.every_row if not self.withholds(row))

    def withholds(self, row: Row) -> bool:
        return self.is_trusted and not (row.edited or row.cells.get(CERTIFIED) is True)

    def labels_of(self, row: Row) -> Labels:
        return names_in_cell(row.written.label, self.multi_label) if row.written.is_ok else ()

    @property
    def attributes(self) -> Mapping[str, "ExportedRows"]:
        """An ordinary table has one, with no name."""
        return {"": self}

    def answers_in(self, row: Row) -> Mapping[str, Row]:
        """By attribute."""
        return {"": row}

    def split_of(self, row: Row) -> str:
        """Blank if the export has no splits."""
        return self.split_of_file[self.table.id_of(row).whole] if self.splits else ""

    @cached_property
    def has_boxes(self) -> bool:
        return any(self.table.part_of(row).is_boxed for row in self.every_row)

    def is_of_no_class(self, row: Row) -> bool:
        """In a run that looked for such images, which are then what a person wants to see."""
        return self.table.tells_no_class and row.written.status == Status.UNKNOWN

    @property
    def classes(self) -> list[str]:
        names = {name for label in self._labels for name in names_in_cell(label, self.multi_label)}
        grades = record.classes if (record := self.table.record) and record.ordered else []
        return [n for n in grades if n in names] + sorted(names - {*grades}, key=natural_order)

    def leave_out(self, row: Row) -> None:
        """So that the counts are of what is written."""
        if not self.withholds(row):
            self._count(row, -1)

    def _count(self, row: Row, step: int) -> None:
        self.items += step
        self.human += step * bool(row.edited)
        self.labelled += step * (row.cells["status"] == Status.OK)

    def _through_the_first(self, rows: Iterator[Row]) -> Iterator[Row]:
        while not self.items and (row := next(rows, None)):
            yield row

    def _counted(self, row: Row) -> Row:
        if self.withholds(row):
            self.unseen_flags += row.is_flagged
            return row
        self._count(row, 1)
        if row.cells["status"] == Status.OK:
            self._labels.add(row.cells["label"])
            if not row.edited:
                self.models.add(row.cells["source"])
        return row
