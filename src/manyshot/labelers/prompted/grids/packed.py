"""Examples in one-class grids, so that many fit under a cap on the number of images."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import astuple, replace
from functools import lru_cache
from weakref import WeakValueDictionary

from manyshot.core.items import fingerprint
from manyshot.core.prompt import Picture, Prompt
from manyshot.core.streams import chunks
from manyshot.core.task import Labels
from manyshot.labelers.prompted.grids.grid import Grid
from manyshot.labelers.prompted.grids.style import only_pictures
from manyshot.labelers.prompted.styles.base import Demonstration, Style, Subject

_GRIDS_TO_KEEP = 4096
_NOTE = (
    "Each example below is a grid of separate images, and its label holds for every one of them. "
    "Ignore blank cells.\n"
)
_MIXED_NOTE = (
    "Each example below is a grid of separate images, whose cells show their numbers. Its label "
    "lists the label of each numbered cell. Ignore blank cells.\n"
)

_drawing = WeakValueDictionary[Grid, Callable[[tuple[Picture, ...]], Picture]]()
"""Styles that are alive together share their grids, which are slow to draw."""


class PackedExamples:
    """A style that shows the examples in one-class grids.

    Wraps any style. The planner still counts single examples, and sizes what is drawn.
    """

    note = _NOTE

    def __init__(self, style: Style, grid: Grid) -> None:
        self._style = style
        self._grid = grid
        self._picture = _drawing.setdefault(grid, lru_cache(_GRIDS_TO_KEEP)(grid.picture))
        self.key = fingerprint("packed", self.note, astuple(grid), style.key)
        self.cells = style.cells
        self.read = style.read
        self.sample_answer = style.sample_answer

    def write(self, shown: Sequence[Demonstration], queries: Sequence[Subject]) -> Prompt:
        grids = [
            Demonstration(self._picture(tuple(only_pictures(members))), labels)
            for members, labels in self._fill(shown)
        ]
        prompt = self._style.write(grids, queries)
        return replace(prompt, prefix=(self.note, *prompt.prefix)) if grids else prompt

    def _fill(
        self, shown: Sequence[Demonstration]
    ) -> Iterator[tuple[list[Subject], Labels | None]]:
        piles: defaultdict[Labels | None, list[Subject]] = defaultdict(list)
        for one in shown:
            piles[one.labels].append(one.subject)
        cells = self._grid.cells
        for start in range(0, len(shown), cells):  # The classes take turns, as without grids.
            for labels, pile in piles.items():
                if members := pile[start : start + cells]:
                    yield members, labels


class MixedExamples(PackedExamples):
    """Numbered grids of any classes, for a server that takes fewer images than the classes."""

    note = _MIXED_NOTE

    def _fill(
        self, shown: Sequence[Demonstration]
    ) -> Iterator[tuple[list[Subject], Labels | None]]:
        for members in chunks(shown, self._grid.cells):
            names = (";".join(one.labels or ()) or "no class" for one in members)
            listed = " | ".join(f"cell {cell}: {name}" for cell, name in enumerate(names))
            yield [one.subject for one in members], (listed,)
