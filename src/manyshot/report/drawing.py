"""Plots as image files, by matplotlib.

An SVG keeps its words as text, for the viewer's fonts to draw. A PNG cannot, so there a number
stands in for a label that matplotlib's own font would turn into boxes.
"""

from __future__ import annotations

import io
import re
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import numpy as np

from manyshot.report.content import Bars, Chart, Curves, Matrix, Plot

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

KEY = "plot_labels"
"""The table that says what the numbers stand for."""

_STYLE: dict[Any, Any] = {
    "font.size": 12,
    "text.parse_math": False,  # A $ in a class name is a $.
    "svg.fonttype": "none",
    "svg.hashsalt": "manyshot",
    "savefig.bbox": "tight",  # The picture grows to hold its labels, so none is shortened.
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "grid.color": "#e5e7eb",
    "legend.frameon": False,
}
# A line of Latin, Greek or Cyrillic letters, with the usual punctuation.
_FIT_FOR_A_PNG = re.compile(r"[ -~\xa0-\u024f\u0386-\u04ff\u1ea0-\u1ef9\u2010-\u2027]{0,100}")
_CONTROL = re.compile(r"[\x00-\x1f]")  # XML forbids most of them.
_CHART_INCHES = (4.2, 3.2)  # Small, so that the text is still legible when it fits a phone.
_CELL_INCHES = 0.3

Spell = Callable[[str], str]


def stand_ins(plot: Plot) -> dict[str, str]:
    return stand_ins_for(plot.labels)


def stand_ins_for(labels: Iterable[str]) -> dict[str, str]:
    """The labels that a PNG cannot spell out, with what it shows in their place."""
    unfit = dict.fromkeys(label for label in labels if not _FIT_FOR_A_PNG.fullmatch(label))
    return {label: f"[{number}]" for number, label in enumerate(unfit, 1)}


def render(plot: Plot) -> tuple[bytes, bytes]:
    """The plot as PNG and as SVG."""
    numbers = stand_ins(plot)
    with _styled():
        png = _figure(plot, lambda label: numbers.get(label, label))
        if numbers:
            note = f"Numbers in brackets stand for the names in {KEY}.csv."
            (axes,) = png.axes
            axes.annotate(note, (0.5, -1), xycoords=axes.xaxis.label, ha="center", va="top", size=9)
        return _saved(png, "png"), _saved(_figure(plot, lambda s: _CONTROL.sub(" ", s)), "svg")


def without_legend(chart: Chart) -> bytes:
    """As SVG, for a page that writes the legend itself."""
    with _styled():
        axes = _axes(*_CHART_INCHES)
        _chart(axes, chart)
        return _saved(axes.figure.figure, "svg")


@contextmanager
def _styled() -> Iterator[None]:
    from matplotlib import style

    # From the defaults, since a user's matplotlibrc could change the font or send text to TeX.
    with style.context(["default", _STYLE]), warnings.catch_warnings():
        # An SVG's text is only measured here, and the viewer draws it.
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        yield


def _saved(figure: Figure, kind: str) -> bytes:
    file = io.BytesIO()
    figure.savefig(file, format=kind, dpi=150, metadata={"Date": None})
    return file.getvalue()


def _axes(width: float, height: float) -> Axes:
    from matplotlib.figure import Figure

    return Figure((width, height)).subplots()


def _figure(plot: Plot, spell: Spell) -> Figure:
    if isinstance(plot, Bars):
        axes = _bars(plot, spell)
    elif isinstance(plot, Matrix):
        axes = _matrix(plot, spell)
    else:
        axes = _axes(*_CHART_INCHES)
        labels = map(spell, plot.labels)
        axes.legend(_chart(axes, plot), labels, loc="lower left", bbox_to_anchor=(0, 1))
    return axes.figure.figure


def _bars(plot: Bars, spell: Spell) -> Axes:
    axes = _axes(5.5, 0.2 + 0.45 * len(plot.bars))
    for row, bar in enumerate(plot.bars):
        axes.barh(row, bar.value, color="#56B4E9", height=0.65)
        if bar.interval:
            axes.hlines(row, *bar.interval, color="black")
        axes.annotate(bar.text, (bar.end, row), (4, 0), textcoords="offset points", va="center")
    axes.set_yticks(range(len(plot.bars)), [spell(bar.label) for bar in plot.bars])
    axes.set(xlabel=spell(plot.title), xticks=[], xlim=(0, plot.full_length))
    axes.set_ylim(len(plot.bars) - 0.4, -0.6)
    axes.spines["bottom"].set_visible(False)
    return axes


def _matrix(plot: Matrix, spell: Spell) -> Axes:
    widest = max(len(text) for row in plot.texts for text in row)
    edge = max(3.5, max(_CELL_INCHES, 0.13 * widest) * len(plot.columns))
    axes = _axes(edge, edge)
    axes.imshow(plot.shades, cmap="Blues", vmin=0, vmax=1, interpolation="none")
    columns = list(map(spell, plot.columns))
    turn = 90 if max(map(len, columns)) > 2 else 0
    axes.set_xticks(range(len(columns)), columns, rotation=turn)
    axes.set_yticks(range(len(plot.rows)), map(spell, plot.rows))
    axes.tick_params(length=0, labelsize=11)
    axes.set(ylabel=plot.row_title, xlabel=plot.column_title)
    axes.spines[:].set_visible(False)
    for (row, column), shade in np.ndenumerate(plot.shades):
        if text := plot.texts[row][column]:
            colour = "white" if shade > 0.55 else "black"
            axes.text(column, row, text, ha="center", va="center", color=colour, size=10)
    return axes


def _chart(axes: Axes, chart: Chart) -> list[Any]:
    """Returns a handle for each series."""
    from matplotlib.ticker import PercentFormatter

    handles = _curves(axes, chart) if isinstance(chart, Curves) else _dots(axes, chart)
    axes.set(xlabel=chart.x_title, ylabel=chart.y_title)
    axes.locator_params(axis="y", nbins=6, steps=[1, 2, 5, 10])
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.set_ylim(max(axes.get_ylim()[0], -0.01), min(axes.get_ylim()[1], 1.01))
    axes.grid(axis="y")
    return handles


def _curves(axes: Axes, chart: Chart) -> list[Any]:
    """The x axis is log10(x + 1), so that it holds zero."""
    lines = []
    for one, look in chart.looks:
        x, y, spread = np.log10(np.add(one.x, 1)), np.array(one.y), np.array(one.spread)
        low, high = (y - spread).clip(0, 1), (y + spread).clip(0, 1)
        axes.fill_between(x, low, high, color=look.colour, alpha=0.16, linewidth=0)
        lines += axes.plot(x, y, color=look.colour, marker=look.marker, markersize=5)
    ticks = _spaced(sorted({x for one in chart.series for x in one.x}))
    axes.set_xticks(np.log10(np.add(ticks, 1)), [f"{tick:,.0f}" for tick in ticks])
    return lines


def _dots(axes: Axes, chart: Chart) -> list[Any]:
    marks = [
        axes.errorbar(s.x, s.y, [s.spread, s.above or s.spread], fmt=look.marker, c=look.colour)
        for s, look in chart.looks
    ]
    paid = [x for one in chart.series for x in one.x if x > 0]
    if paid and max(paid) > 30 * min(paid):
        axes.set_xscale("symlog", linthresh=10 ** np.floor(np.log10(min(paid))))
        axes.tick_params(axis="x", labelrotation=45)
    else:
        axes.locator_params(axis="x", nbins=4)
    axes.xaxis.set_major_formatter(lambda x, _: f"{x:,.10g}" if x >= 0 else "")
    return marks


def _spaced(counts: Sequence[float]) -> list[float]:
    """The counts whose labels would not overlap on the log axis."""
    gap = (np.log10(counts[-1] + 1) - np.log10(counts[0] + 1)) / 7
    kept = [counts[-1]]
    for count in reversed(counts[:-1]):
        if np.log10((kept[-1] + 1) / (count + 1)) >= gap:
            kept.append(count)
    return kept[::-1]
