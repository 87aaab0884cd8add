"""What a collection looks like beside the examples: a sketch of each image, and a test of drift."""

import heapq
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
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


class Looks:
    """Keeps a sketch of each item on disk, in the views that every item gets."""

    def __init__(
        self, views: Sequence[View], examples: HeldOutScores | None, usual: ClassMeans | None
    ) -> None:
        self.examples, self._views, self._usual = examples, views, usual
        self.column_weights: Floats = np.zeros(0)
        """They make every last stage count alike, and an inner stage or a spot less."""
        self._scratch = Scratch("CREATE TABLE looks (position INTEGER PRIMARY KEY, sketch BLOB)")
        self._count = 0

    def passing(self, encoded: Iterable[Encoded], views: Sequence[View]) -> Iterator[Encoded]:
        """Takes all the items' vectors in order, of these views, and hands them on."""
        for some in chunks(enumerate(encoded), _ROWS_AT_ONCE):
            if found := {n: parts for n, parts in some if not isinstance(parts, UnreadableImage)}:
                self._add(list(found), stacked(views, [*found.values()]))
            self._count += len(some)
            yield from (parts for _, parts in some)

    def of_first(self, count: int) -> Self:
        """Forgets the later items."""
        self._count = min(self._count, count)
        self._scratch.write("DELETE FROM looks WHERE position >= ?", [(count,)])
        return self

    def of(self, positions: Indices) -> Self:
        """Those of the items at these positions, numbered anew."""
        some = type(self)(self._views, self.examples, self._usual)
        some.column_weights, some._count = self.column_weights, len(positions)
        query, pairs = "SELECT ?, sketch FROM looks WHERE position = ?", enumerate(positions)
        rows = (row for new, old in pairs for row in self._scratch.read(query, new, int(old)))
        some._scratch.write("INSERT INTO looks VALUES (?, ?)", rows)
        return some

    def sample(self) -> tuple[Indices, Floats]:
        """The positions and sketches of a bounded, seeded sample."""
        size = min(self._count, _MOST_TO_SAMPLE)
        chosen = np.sort(np.random.default_rng(0).choice(self._count, size, replace=False))
        query = "SELECT position, sketch FROM looks WHERE position = ?"
        return self._unpacked([r for n in chosen.tolist() for r in self._scratch.read(query, n)])

    def blocks(self) -> Iterator[tuple[Indices, Floats]]:
        """Those of all the items that could be read."""
        rows = self._scratch.read("SELECT position, sketch FROM looks ORDER BY position")
        return map(self._unpacked, chunks(rows, _MOST_TO_SAMPLE))

    def drift(self, apart_from: Indices) -> Drift | None:
        """Of the items, leaving out those at some positions unless hardly any would remain."""
        positions, sketches = self.sample()
        if len(rest := sketches[~np.isin(positions, apart_from)]) >= _FEWEST_IMAGES:
            sketches = rest
        if not (usual := self._usual) or len(sketches) < _FEWEST_IMAGES:
            return None
        if not usual.has_shifted(sketches):
            return Drift(False, [])
        gaps = (
            pair
            for positions, sketches in self.blocks()
            for pair in zip(
                distances(sketches * usual.scale, usual.means).min(axis=1), positions, strict=True
            )
        )
        return Drift(True, [int(position) for _, position in heapq.nlargest(STRANGEST, gaps)])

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

    def _unpacked(self, rows: Sequence[tuple[int, bytes]]) -> tuple[Indices, Floats]:
        sketches = np.frombuffer(b"".join(sketch for _, sketch in rows), "f4")
        shape = len(rows), len(self.column_weights)
        return np.array([n for n, _ in rows], np.intp), sketches.reshape(shape).astype(float)


def sketch_of(features: Features, views: Sequence[View]) -> Floats:
    """Some evenly spread columns of each view."""
    steps = (max(1, features[view].shape[1] // _COLUMNS_OF_A_VIEW) for view in views)
    some = [features[view][:, ::step] for view, step in zip(views, steps, strict=True)]
    return np.hstack(some, dtype=float)
