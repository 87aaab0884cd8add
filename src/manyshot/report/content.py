"""What a report holds. Shares are from 0 to 1 everywhere but on the page."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from manyshot.core.prompt import Picture
from manyshot.report.plots import Plot

ReportRow = dict[str, Any]


@dataclass(frozen=True)
class Column:
    """One column of a table on the page."""

    key: str
    heading: str
    format: Callable[[Any], str] = str
    only_if_varied: bool = False


@dataclass(frozen=True)
class ReportTable:
    """A table in a report.

    `<name>.csv` gets every row and key, and the page only `columns` and `most_rows`.
    """

    name: str
    rows: Sequence[ReportRow]
    columns: Sequence[Column]
    most_rows: int | None = None

    @property
    def note(self) -> str:
        """What the page says of the rows that it leaves out."""
        shown, count = self.most_rows, len(self.rows)
        if shown is None or count <= shown:
            return ""
        return f"These are the first {shown:,} of {count:,} rows. {self.name}.csv has them all."

    @property
    def keys(self) -> list[str]:
        """The headings of the CSV file, which has them even if it has no rows."""
        found = dict.fromkeys(key for row in self.rows for key in row)
        return list(found) or [column.key for column in self.columns]

    def cells(self) -> list[list[str]]:
        """Headings, then rows, leaving out any column that is empty throughout."""
        shown = self._shown
        body = [
            ["n/a" if (value := row.get(c.key)) is None else c.format(value) for c in shown]
            for row in self.rows[: self.most_rows]
        ]
        return [[column.heading for column in shown], *body]

    def word_columns(self) -> list[bool]:
        """Which columns of `cells` hold words, and not numbers."""
        return [column.format is str for column in self._shown]

    @property
    def _shown(self) -> list[Column]:
        def tells(column: Column) -> bool:
            values = {row.get(column.key) for row in self.rows}
            return len(values) > 1 if column.only_if_varied else values != {None}

        return list(filter(tells, self.columns))


@dataclass(frozen=True)
class Card:
    """A thumbnail, or a question's text, with a few lines below it."""

    subject: Picture | str
    lines: Sequence[str]


@dataclass(frozen=True)
class Section:
    """One heading of a report, with what stands under it."""

    title: str
    text: str = ""
    plots: Sequence[Plot] = ()
    tables: Sequence[ReportTable] = ()
    cards: Sequence[Card] = ()
    more_cards: Sequence[Card] = ()
    """Folded away until the reader asks for them."""
    large_cards: bool = False


@dataclass(frozen=True)
class Report:
    """A whole page, with the data that is written beside it."""

    title: str
    lead: str
    sections: Sequence[Section]
    departures: Sequence[str]
    """From the protocol of the paper."""
    settings: Mapping[str, Any]
    data: Sequence[ReportTable] = ()
    """Written as CSV, but too long for the page."""
