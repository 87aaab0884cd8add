"""What a collection looks like beside the examples: a sketch of each image, and a test of drift."""

import heapq
from collections.abc import Callable, Iterable, Iterator, Sequence
from copy import copy
from dataclasses import dataclass
from itertools import groupby
from typing import Self

import numpy as np
from scipy.optimize import nnls

from manyshot.core.errors import UnreadableImage
from manyshot.core.scratch import Scratch
from manyshot.core.streams import chunks
from manyshot.encoders.images import Encoded
from manyshot.encoders.tower import Stage
from manyshot.labelers.interface import STRANGEST, Drift
from manyshot.labelers.local.views import Array, EncodedExamples, Features, View, stacked
from manyshot.stats.arrays import Floats, Indices, distances
from manyshot.stats.scores import HeldOutScores

_COLUMNS_OF_A_VIEW = 128
_FEWEST_IMAGES, _FEWEST_GROUPS = 10, 10
# The squared shift must be this many times what chance gives...
_TIMES_CHANCE = 3
# ...and this share of the variance within a class, or any large collection would show one.
_LEAST_SHIFT = 0.1
_MOST_KINDS = 1000
_ROWS_AT_ONCE, _MOST_TO_SAMPLE = 64, 1000
_WEIGHT_OF_ANOTHER_VIEW = 0.5

Measure = Callable[[Floats, Floats], Floats]
"""From some items' sketches, and what else is known of them, to a row for each."""
Beside = Callable[[Indices], Floats]
"""From their positions to what else is known of them."""


@dataclass(frozen=True)
class ClassMeans:
    """Where the examples of each class lie, in some columns of the views that every image gets.

    However the classes are mixed, the mean of images like the examples lies among these means.
    """

    scale: Floats
    means: Floats
    """(classes, columns). With several labels an image, each set of labels is a class."""
    variances: Array
    """(classes,): the squared distance of an image from its class's true mean."""
    groups: Array
    """(classes,): how many independent examples each mean rests on."""
    group_size: float

    @classmethod
    def fit(cls, examples: EncodedExamples, views: Sequence[View]) -> Self | None:
        """None where the examples are too few to show what is usual."""
        if not examples.shown.all() or len(np.unique(examples.groups)) < _FEWEST_GROUPS:
            return None
        rows = sketch_of(examples.features, views)
        _, kinds, sizes = np.unique(
            np.packbits(examples.labels, axis=1), axis=0, return_inverse=True, return_counts=True
        )
        rank = np.argsort(np.argsort(-sizes, kind="stable"))
        kinds = np.minimum(rank, max(_MOST_KINDS, len(examples.shown)) - 1)[kinds.ravel()]
        members = [np.flatnonzero(kinds == kind) for kind in range(kinds.max() + 1)]
        means = np.array([rows[some].mean(axis=0) for some in members])
        squares = np.square(rows - means[kinds])
        scale = (squares.mean(axis=0) + 0.1 * rows.var(axis=0) + 1e-12) ** -0.5
        # Drift is a change in the whole pictures. New kinds of spot are for unfamiliar groups.
        widths = [sketch_of(examples.features, [view]).shape[1] for view in views]
        scale *= np.repeat([not view.is_close for view in views], widths)
        groups = np.array([len(np.unique(examples.groups[some])) for some in members], float)
        if groups.max() < 2:
            return None
        # Each class's own variance, with the common one counted as one more group.
        spread = np.bincount(kinds, squares @ scale**2) / np.bincount(kinds) * groups
        variances = (spread + spread.sum() / (groups - 1).sum()) / groups
        group_size = len(rows) / len(np.unique(examples.groups))
        return cls(scale, means * scale, variances, groups, group_size)

    def has_shifted(self, sketches: Floats) -> bool:
        """Whether no mix of the classes has the mean of these images."""
        offsets = self.means - sketches.mean(axis=0) * self.scale
        # The last equation makes the shares add up to a constant.
        equations = np.vstack([offsets.T, np.full(len(offsets), np.sqrt(self.variances.mean()))])
        target = np.append(np.zeros(offsets.shape[1]), 1)
        mix = nnls(equations, target, maxiter=30 * len(offsets))[0]
        mix /= mix.sum()
        shift, variance = np.square(mix @ offsets).sum(), mix @ self.variances
        chance = mix**2 @ (self.variances / self.groups)
        chance += variance * self.group_size / len(sketches)
        return bool(shift > max(_TIMES_CHANCE * chance, chance + _LEAST_SHIFT * variance))

    def gaps(self, sketches: Floats, _: Floats) -> Floats:
        """How far each image is from the nearest class."""
        return np.asarray(distances(sketches * self.scale, self.means).min(axis=1))


class Looks:
    """Keeps a sketch of each item on disk, in the views that every item gets."""

    def __init__(
        self, views: Sequence[View], examples: HeldOutScores | None, usual: ClassMeans | None
    ) -> None:
        self.examples, self._views, self._usual = examples, views, usual
        self.column_weights: Floats = np.zeros(0)
        """They make every last stage count alike, and an inner stage or a spot less."""
        self._scratch = Scratch("CREATE TABLE looks (position INTEGER PRIMARY KEY, sketch BLOB)")
        self._rows: range | Indices = range(0)
        """Each item's position among those that passed, or -1."""
        self._rows_in_a_block = _MOST_TO_SAMPLE

    def passing(self, encoded: Iterable[Encoded], views: Sequence[View]) -> Iterator[Encoded]:
        """Takes all the items' vectors in order, of these views, and hands them on."""
        for some in chunks(enumerate(encoded), _ROWS_AT_ONCE):
            if found := {n: parts for n, parts in some if not isinstance(parts, UnreadableImage)}:
                self._add(list(found), stacked(views, [*found.values()]))
            self._rows = range(len(self._rows) + len(some))
            yield from (parts for _, parts in some)

    def of_first(self, count: int) -> Self:
        """Without the later items."""
        return self._with(self._rows[:count])

    def of(self, positions: Indices) -> Self:
        """Those of the items at these rising positions, numbered anew. -1 stands for none."""
        return self._with(np.append(self._rows, -1)[positions])

    def sample(self) -> tuple[Indices, Floats]:
        """The positions and sketches of a bounded, seeded sample."""
        return self.at(sampled(len(self._rows)))

    def at(self, positions: Indices) -> tuple[Indices, Floats]:
        """Those of the positions that have a sketch, and the sketches."""
        return self._joined(self.measured(_as_they_are, among=positions.tolist()))

    def measured(
        self,
        measure: Measure,
        beside: Beside = np.asarray,
        among: Iterable[int] | None = None,
    ) -> Iterator[tuple[Indices, Floats]]:
        """Blocks of the readable items' positions, with what `measure` makes of their sketches.

        It runs where the sketches are, and also gets the rows that `beside` gives for them.
        """
        rows, size = self._rows, self._rows_in_a_block
        chosen = (n for n in (range(len(rows)) if among is None else among) if rows[n] >= 0)
        blocks = (list(some) for _, some in groupby(chosen, lambda n: rows[n] // size))
        asked = ((np.array(some), [int(rows[n]) for n in some]) for some in blocks)
        return self._measured(measure, beside, asked)

    def strangest(self) -> list[tuple[float, int]]:
        """The largest gaps between an item and the classes, each with its position."""
        blocks = self.measured(self._usual.gaps) if self._usual else ()
        pairs = (zip(gaps.tolist(), positions.tolist(), strict=True) for positions, gaps in blocks)
        return heapq.nlargest(STRANGEST, (pair for some in pairs for pair in some))

    def drift(self, apart_from: Indices) -> Drift | None:
        """Of the items, leaving out those at some positions unless hardly any would remain."""
        positions, sketches = self.sample()
        if len(rest := sketches[~np.isin(positions, apart_from)]) >= _FEWEST_IMAGES:
            sketches = rest
        if not (usual := self._usual) or len(sketches) < _FEWEST_IMAGES:
            return None
        if not usual.has_shifted(sketches):
            return Drift(False, [])
        return Drift(True, [position for _, position in self.strangest()])

    def _with(self, rows: range | Indices) -> Self:
        some = copy(self)
        some._rows = rows
        return some

    def _measured(
        self, measure: Measure, beside: Beside, blocks: Iterable[tuple[Indices, list[int]]]
    ) -> Iterator[tuple[Indices, Floats]]:
        """Each block has the items' positions, and those that they had when they passed."""
        query = "SELECT * FROM looks WHERE position IN (SELECT value FROM json_each(?))"
        for positions, rows in blocks:
            if found := dict(self._scratch.read(query, str(rows))):
                kept = np.array([row in found for row in rows])
                packed = b"".join(found.get(row, b"") for row in rows)
                sketches = np.frombuffer(packed, "f4").reshape(len(found), -1).astype(float)
                yield positions[kept], measure(sketches, beside(positions[kept]))

    def _joined(self, blocks: Iterable[tuple[Indices, Floats]]) -> tuple[Indices, Floats]:
        found = [block for block in blocks if len(block[0])]
        positions, sketches = zip(*found or [(np.arange(0), np.zeros((0, 0)))], strict=True)
        return np.concatenate(positions), np.concatenate(sketches)

    def _add(self, positions: Sequence[int], features: Features) -> None:
        parts = {view: sketch_of(features, [view]) for view in self._views}
        self.column_weights = np.concatenate(
            [
                np.full(width := part.shape[1], width**-0.5)
                * (1 if view.stage is Stage.LAST else _WEIGHT_OF_ANOTHER_VIEW)
                for view, part in parts.items()
            ]
        )
        rows = zip(positions, map(bytes, np.hstack([*parts.values()], dtype="f4")), strict=True)
        self._scratch.write("INSERT INTO looks VALUES (?, ?)", rows)


def sampled(count: int) -> Indices:
    """The positions of the sample of so many items."""
    size = min(count, _MOST_TO_SAMPLE)
    return np.sort(np.random.default_rng(0).choice(count, size, replace=False))


def _as_they_are(sketches: Floats, _: Floats) -> Floats:
    return sketches


def sketch_of(features: Features, views: Sequence[View]) -> Floats:
    """Some evenly spread columns of each view."""
    steps = (max(1, features[view].shape[1] // _COLUMNS_OF_A_VIEW) for view in views)
    some = [features[view][:, ::step] for view, step in zip(views, steps, strict=True)]
    return np.hstack(some, dtype=float)
