"""What the random shuffles show: the paper's Figures 2b and 4, and its three observations."""

import math
from collections.abc import Iterator, Mapping

from manyshot.core.wording import in_points, percent
from manyshot.labelers.prompted.grids.statistics import SIGNIFICANCE, Effect, Shuffles
from manyshot.report.content import Column, ReportRow, ReportTable, Section
from manyshot.report.plots import Matrix

_GRID = Column("grid", "Grid")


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
