"""The kinds of plot that reports use. Each function returns a `Plot`, and draws nothing yet."""

from __future__ import annotations

import io
import textwrap
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import cycle
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from manyshot.report.content import Plot

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Okabe and Ito's palette, which colour-blind readers can tell apart.
_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#444444")
_MARKERS = "osD^vP"
_STYLE: dict[Any, Any] = {
    "font.size": 12,
    "text.parse_math": False,  # A $ in a class name is a $.
    "svg.hashsalt": "manyshot",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "grid.color": "#e5e7eb",
    "legend.frameon": False,
}
_LONGEST_LABEL = 28
_CELLS_TO_NUMBER = 25


@dataclass(frozen=True)
class Series:
    """One line or set of dots in a plot."""

    label: str
    x: Sequence[float]
    y: Sequence[float]
    spread: Sequence[float]
    above: Sequence[float] = ()
    """For error bars that reach up by another amount than `spread`."""


def render(plot: Plot) -> tuple[bytes, bytes]:
    """The plot as PNG and as SVG."""
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    png, svg = io.BytesIO(), io.BytesIO()
    with rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # The tables have the same names.
        figure = Figure(plot.inches, layout="constrained")
        plot.draw(figure.subplots())
        figure.savefig(png, format="png", dpi=150)
        figure.savefig(svg, format="svg", metadata={"Date": None})
    return png.getvalue(), svg.getvalue()


def curves(name: str, series: Sequence[Series], x_label: str, y_label: str) -> Plot:
    """Shares against counts, with bands. The x axis is log10(x + 1), so that it holds zero."""

    def draw(axes: Axes) -> None:
        lines = []
        for one, colour, marker in zip(series, cycle(_COLOURS), cycle(_MARKERS)):
            x, y, spread = np.log10(np.add(one.x, 1)), np.array(one.y), np.array(one.spread)
            low, high = (y - spread).clip(0, 1), (y + spread).clip(0, 1)
            axes.fill_between(x, low, high, color=colour, alpha=0.16, linewidth=0)
            lines += axes.plot(x, y, color=colour, marker=marker, markersize=5)
        ticks = _spaced(sorted({x for one in series for x in one.x}))
        axes.set_xticks(np.log10(np.add(ticks, 1)), [f"{tick:,.0f}" for tick in ticks])
        _finish(axes, x_label, y_label, lines, series)

    return Plot(name, f"{y_label} against {x_label.lower()}", draw)


def scatter(name: str, series: Sequence[Series], x_label: str, y_label: str) -> Plot:
    """Shares against costs, with error bars."""

    def draw(axes: Axes) -> None:
        marks = [
            axes.errorbar(one.x, one.y, [one.spread, one.above or one.spread], fmt=marker, c=colour)
            for one, colour, marker in zip(series, cycle(_COLOURS), cycle(_MARKERS))
        ]
        paid = [x for one in series for x in one.x if x > 0]
        if paid and max(paid) > 30 * min(paid):
            axes.set_xscale("symlog", linthresh=10 ** np.floor(np.log10(min(paid))))
        axes.locator_params(axis="y", nbins=6)
        axes.xaxis.set_major_formatter(lambda x, _: f"{x:,g}" if x >= 0 else "")
        _finish(axes, x_label, y_label, marks, series)

    return Plot(name, f"{y_label} against {x_label.lower()}", draw)


def bars(
    name: str,
    labels: Sequence[str],
    values: Sequence[float],
    axis_label: str,
    spread: Sequence[float] | None = None,
    form: str = "{:.1%}",
) -> Plot:
    def draw(axes: Axes) -> None:
        drawn = axes.barh(range(len(labels)), values, xerr=spread, color=_COLOURS[0], height=0.65)
        axes.bar_label(drawn, [form.format(value) for value in values], padding=4, fontsize=11)
        axes.set_yticks(range(len(labels)), [textwrap.fill(x, 24, max_lines=2) for x in labels])
        axes.set(xlabel=axis_label, xticks=[], ylim=(len(labels) - 0.4, -0.6))
        axes.spines["bottom"].set_visible(False)
        axes.set_xlim(0, 1.25 * float(np.max(np.add(values, spread or 0))) or 1)

    return Plot(name, axis_label, draw, (6.4, 0.8 + 0.5 * len(labels)))


def ranges(name: str, values: Mapping[str, tuple[float, float, float]], axis_label: str) -> Plot:
    """A bar for each estimate, with a line from its low end to its high one."""

    def draw(axes: Axes) -> None:
        middle, low, high = np.array([*values.values()], float).T
        reach = np.array([middle - low, high - middle]).clip(0)
        drawn = axes.barh(range(len(values)), middle, xerr=reach, color=_COLOURS[5], height=0.65)
        axes.bar_label(drawn, [f"{value:,.0f}" for value in middle], padding=4, fontsize=11)
        axes.set_yticks(range(len(values)), [_short(label) for label in values])
        axes.set(xlabel=_short(axis_label), ylim=(len(values) - 0.4, -0.6))
        axes.set_xlim(0, 1.2 * high.max() or 1)

    return Plot(name, axis_label, draw, (6.4, 1 + 0.4 * len(values)))


def heat_map(
    name: str,
    shares: NDArray[np.float64],
    texts: Sequence[Sequence[str]],
    names: tuple[Sequence[str], Sequence[str]],
    titles: tuple[str, str],
) -> Plot:
    """Cells coloured by `shares`. `names` and `titles` are for the rows, then the columns."""
    size = max(shares.shape)
    font = 11 if size <= 12 else 9 if size <= _CELLS_TO_NUMBER else 7
    rows, columns = ([_short(label) for label in labels] for labels in names)

    def draw(axes: Axes) -> None:
        axes.imshow(shares, cmap="Blues", vmin=0, vmax=1, interpolation="none")
        turn = 45 if max(map(len, columns)) > 3 else 0
        align = "right" if turn else "center"
        axes.set_xticks(
            range(len(columns)), columns, rotation=turn, ha=align, rotation_mode="anchor"
        )
        axes.set_yticks(range(len(rows)), rows)
        axes.tick_params(length=0, labelsize=font)
        axes.set(ylabel=titles[0], xlabel=titles[1])
        axes.spines[:].set_visible(False)
        for (row, column), share in np.ndenumerate(shares):
            if text := texts[row][column]:
                colour = "white" if share > 0.55 else "black"
                axes.text(column, row, text, ha="center", va="center", color=colour, size=font - 1)

    edge = min(3.2 + 0.3 * size + 0.04 * max(map(len, rows)), 10)
    return Plot(name, f"{titles[0]} by {titles[1].lower()}", draw, (edge, 0.92 * edge))


def _finish(
    axes: Axes, x_label: str, y_label: str, handles: Sequence[Any], series: Sequence[Series]
) -> None:
    from matplotlib.ticker import PercentFormatter

    axes.set(xlabel=x_label, ylabel=y_label)
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.set_ylim(max(axes.get_ylim()[0], -0.01), min(axes.get_ylim()[1], 1.01))
    axes.grid(axis="y")
    labels = [_short(one.label) for one in series]
    across = 3 if max(map(len, labels)) < 18 else 2
    axes.legend(handles, labels, loc="lower left", bbox_to_anchor=(0, 1), ncols=across, fontsize=11)


def _spaced(counts: Sequence[float]) -> list[float]:
    """The counts whose labels would not overlap on the log axis."""
    gap = (np.log10(counts[-1] + 1) - np.log10(counts[0] + 1)) / 13
    kept = [counts[-1]]
    for count in reversed(counts[:-1]):
        if np.log10((kept[-1] + 1) / (count + 1)) >= gap:
            kept.append(count)
    return kept[::-1]


def _short(label: str) -> str:
    half = _LONGEST_LABEL // 2
    return label if len(label) <= _LONGEST_LABEL else f"{label[: half - 1]}…{label[-half:]}"
