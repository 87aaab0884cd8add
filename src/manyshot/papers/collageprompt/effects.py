"""What the random shuffles show: the paper's Figures 2b and 4, and its three observations.

The intervals allow for images that share a collage.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse, stats

from manyshot.core.wording import in_points, percent
from manyshot.report.content import Column, Matrix, ReportRow, ReportTable, Section
from manyshot.stats.arrays import Floats, Indices, Mask
from manyshot.stats.metrics import REPLICATES

_GRID = Column("grid", "Grid")

SIGNIFICANCE = 0.01
"""Three effects are looked for at once, so 0.05 would often find one that is not there."""


def effect_sections(by_grid: Mapping[str, Shuffles], shuffles: int) -> Iterator[Section]:
    if not by_grid:
        return
    rows = [{"grid": grid, **row} for grid, read in by_grid.items() for row in effects_of(read)]
    columns = [
        _GRID,
        Column("effect", "Effect"),
        Column("found", "Found"),
        Column("size", "Points", in_points),
        Column("low", "95% from", in_points),
        Column("high", "to", in_points),
        Column("p", "p", lambda p: f"{p:.3f}" if p >= 0.001 else "<0.001"),
        Column("share", "Of errors", percent),
        Column("chance", "By chance", percent),
    ]
    yield Section(
        "Does the layout matter to this model?",
        "From the first reply to each randomly arranged collage. Position is the best cell's lead "
        "over the worst. Adjacency is what a neighbour of its own class adds to an image's "
        "accuracy. Neighbour's label is how much more often an error names the class next door "
        "than if the same images had lain anywhere in the collage. An effect is found if p is "
        f"below {SIGNIFICANCE}.",
        tables=[ReportTable("effects", rows, columns)],
    )
    yield _cells(by_grid)
    if shuffles > 1:
        yield _extremes(by_grid, shuffles)


def effects_of(read: Shuffles) -> list[ReportRow]:
    by_cell = read.right.mean(axis=0)
    share, chance, excess = read.neighbour_errors() or (None, None, None)
    rows: list[ReportRow] = [
        {"effect": "position", "size": by_cell.max() - by_cell.min(), "p": read.position_p()},
        {"effect": "adjacency", **_columns(read.adjacency_gain())},
        {"effect": "neighbour's label", **_columns(excess), "share": share, "chance": chance},
    ]
    return [row | {"found": "yes" if row.get("p", 1) < SIGNIFICANCE else "no"} for row in rows]


@dataclass(frozen=True)
class Effect:
    """A measured effect, with its 95% interval and p-value."""

    value: float
    low: float
    high: float
    """With `low`, a 95% interval."""
    p: float
    """The two-sided chance of a value this far from zero, if there were no effect."""


@dataclass(frozen=True)
class Shuffles:
    """Whole collages whose cells were assigned at random. The tables are (collages, cells)."""

    truth: Indices
    predicted: Indices
    """A number for each label, as in `truth`; -1 for no answer."""
    groups: Indices
    """(collages,): shuffles of the same images share a number."""
    adjacent: Mask
    """(cells, cells)."""

    @property
    def right(self) -> Mask:
        return np.asarray(self.truth == self.predicted)

    def by_arrangement(self) -> tuple[float, float, float]:
        """The accuracy of each group's worst, mean and best shuffle, averaged over groups."""
        scores = self.right.mean(axis=1)
        each = [scores[self.groups == group] for group in np.unique(self.groups)]
        worst, mean, best = np.mean([(s.min(), s.mean(), s.max()) for s in each], axis=0).tolist()
        return worst, mean, best

    def position_p(self) -> float:
        """A permutation test of whether the cells' accuracies differ."""
        random, right = np.random.default_rng(0), self.right
        spreads = [random.permuted(right, axis=1).sum(axis=0).var() for _ in range(REPLICATES)]
        as_large = np.array(spreads) >= right.sum(axis=0).var() - 1e-9
        return float((1 + as_large.sum()) / (1 + REPLICATES))

    def adjacency_gain(self) -> Effect | None:
        """What one more neighbour of its own class adds to a cell's accuracy.

        It counts only the part of the neighbours that the shuffle decided, so neither the cell
        nor having mates of the class, which both bring such neighbours, can pass for it.
        """
        mates, neighbours = self._holding(self.truth)
        luck = neighbours - mates * self.adjacent.sum(axis=1) / (len(self.adjacent) - 1)
        if not (counted := luck != 0).any():
            return None
        surprise = self.right - self.right.mean(axis=0)
        return self._mean((surprise * luck)[counted] / np.square(luck[counted]).mean(), counted)

    def neighbour_errors(self) -> tuple[float, float, Effect | None] | None:
        """The share of errors that are a neighbour's label, its chance level, and the excess.

        Chance is that share if the collage's images of other classes had lain anywhere.
        """
        if not (wrong := ~self.right & (self.predicted >= 0)).any():
            return None
        own_mates, own_neighbours = self._holding(self.truth)
        mates, neighbours = self._holding(self.predicted)
        others = len(self.adjacent) - 1 - own_mates
        places = self.adjacent.sum(axis=1) - own_neighbours
        chance = 1 - stats.hypergeom.pmf(0, others[wrong].clip(1), mates[wrong], places[wrong])
        found = neighbours[wrong] > 0
        return float(found.mean()), float(chance.mean()), self._mean(found - chance, wrong)

    def _holding(self, labels: Indices) -> tuple[Indices, Indices]:
        """For each cell, how many other cells, and how many neighbours, truly have its label."""
        same = labels[:, :, None] == self.truth[:, None, :]
        others = ~np.eye(len(self.adjacent), dtype=bool)
        return (same & others).sum(axis=2), (same & self.adjacent).sum(axis=2)

    def _mean(self, values: Floats, where: Mask) -> Effect | None:
        return mean_among_mates(values, [self.groups[np.nonzero(where)[0]]])


def mean_among_mates(values: Floats, groupings: Sequence[Indices]) -> Effect | None:
    """The mean, where values that share a group in any of the groupings may be correlated.

    This is multi-way cluster-robust variance. It is never taken to be below the independent one.
    """
    count = len(values)
    freedom = min(len(np.unique(groups)) for groups in groupings) - 1
    if freedom < 1:
        return None
    members = sparse.hstack(
        [sparse.csr_array((np.ones(count), (np.arange(count), groups))) for groups in groupings]
    )
    mates = (members @ members.T) > 0
    mean = float(values.mean())
    errors, strangers = values - mean, count**2 - mates.nnz
    if not strangers:
        return None
    spread = math.sqrt(max(errors @ (mates @ errors) / strangers, values.var(ddof=1) / count))
    reach = float(stats.t.ppf(0.975, freedom)) * spread
    p = 2 * float(stats.t.sf(abs(mean) / max(spread, 1e-12), freedom))
    return Effect(mean, mean - reach, mean + reach, p)


def _columns(estimate: Effect | None) -> ReportRow:
    if estimate is None:
        return {}
    return {"size": estimate.value, "low": estimate.low, "high": estimate.high, "p": estimate.p}


def _cells(by_grid: Mapping[str, Shuffles]) -> Section:
    plots, rows = [], []
    for grid, read in by_grid.items():
        shares = read.right.mean(axis=0)
        rows += [{"grid": grid, "cell": c, "accuracy": share} for c, share in enumerate(shares)]
        shares = shares.reshape(math.isqrt(len(shares)), -1)
        names = [str(number + 1) for number in range(len(shares))]
        texts = [list(map(percent, row)) for row in shares]
        shade = (0.5 + (shares - shares.mean()) / 0.2).clip(0, 1)
        plots.append(Matrix(f"cells_{grid}", "Row", "Column", names, names, shade, texts))
    text = (
        "How often the image in each cell of a collage got the right label. Shades run from 10 "
        "points below the grid's mean to 10 above."
    )
    return Section("Accuracy by cell", text, plots, [ReportTable("cells", rows, ())])


def _extremes(by_grid: Mapping[str, Shuffles], shuffles: int) -> Section:
    keys = ("worst", "mean", "best")
    rows = [
        {"grid": grid, **dict(zip(keys, read.by_arrangement(), strict=True))}
        for grid, read in by_grid.items()
    ]
    columns = [_GRID, *(Column(key, key.capitalize(), percent) for key in keys)]
    return Section(
        "Worst, mean and best arrangement",
        f"Of each group's {shuffles} shuffles, chosen with hindsight. A model that merely answers "
        "differently each time shows a spread too, so no arranger is sure to reach the best.",
        tables=[ReportTable("arrangements", rows, columns)],
    )
