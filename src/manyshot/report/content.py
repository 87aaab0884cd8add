"""What a report holds: sections, tables and plots, as data.

Shares are from 0 to 1 everywhere but on the page.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from manyshot.core.prompt import Picture
from manyshot.stats.arrays import Floats

ReportRow = dict[str, Any]

# Okabe and Ito's palette, which colour-blind readers can tell apart.
_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#444444")
_MARKERS = (("o", "●"), ("s", "■"), ("D", "◆"), ("^", "▲"), ("v", "▼"), ("P", "✚"))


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
class Bar:
    """One bar, with its value as the reader should see it."""

    label: str
    value: float
    text: str
    interval: tuple[float, float] | None = None

    @property
    def end(self) -> float:
        return max(self.value, *self.interval) if self.interval else self.value


@dataclass(frozen=True)
class Bars:
    """Horizontal bars that start at zero."""

    name: str
    title: str
    bars: Sequence[Bar]
    are_shares: bool = False

    @property
    def labels(self) -> list[str]:
        return [self.title, *(bar.label for bar in self.bars)]

    @property
    def full_length(self) -> float:
        return max(float(self.are_shares), *(bar.end for bar in self.bars)) or 1


@dataclass(frozen=True)
class Matrix:
    """Cells with a text each, and a shade from 0 to 1."""

    name: str
    row_title: str
    column_title: str
    rows: Sequence[str]
    columns: Sequence[str]
    shades: Floats
    texts: Sequence[Sequence[str]]

    @property
    def labels(self) -> list[str]:
        return [*self.rows, *self.columns]


@dataclass(frozen=True)
class Series:
    """One line or set of dots in a plot."""

    label: str
    x: Sequence[float]
    y: Sequence[float]
    spread: Sequence[float]
    above: Sequence[float] = ()
    """For error bars that reach up by another amount than `spread`."""


@dataclass(frozen=True)
class Look:
    """What tells a series from the others. `symbol` is matplotlib's `marker` as a character."""

    colour: str
    marker: str
    symbol: str


@dataclass(frozen=True)
class Chart:
    """Shares against some amount. The axes' titles are never a user's words."""

    name: str
    series: Sequence[Series]
    x_title: str
    y_title: str

    @property
    def labels(self) -> list[str]:
        return [one.label for one in self.series]

    @property
    def looks(self) -> list[tuple[Series, Look]]:
        return [
            (one, Look(_COLOURS[number % len(_COLOURS)], *_MARKERS[number % len(_MARKERS)]))
            for number, one in enumerate(self.series)
        ]


class Curves(Chart):
    """Shares against counts, with bands."""


class Scatter(Chart):
    """Shares against costs, with error bars."""


Plot = Bars | Matrix | Chart
"""Each is saved as `<name>.png` and `<name>.svg`. Its `labels` may be a user's words."""
