"""The kinds of plot, as data. `page.py` shows them, and `drawing.py` makes their files."""

from collections.abc import Sequence
from dataclasses import dataclass

from manyshot.stats.arrays import Floats

# Okabe and Ito's palette, which colour-blind readers can tell apart.
_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#444444")
_MARKERS = (("o", "●"), ("s", "■"), ("D", "◆"), ("^", "▲"), ("v", "▼"), ("P", "✚"))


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
