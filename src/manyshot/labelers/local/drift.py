"""Telling when a collection is unlike the examples, whatever its mix of classes."""

import heapq
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.optimize import nnls

from manyshot.core.errors import UnreadableImage
from manyshot.core.streams import chunks
from manyshot.encoders.images import Encoded
from manyshot.labelers.interface import STRANGEST, Drift
from manyshot.labelers.local.views import Array, EncodedExamples, Features, View, stacked

_COLUMNS_OF_A_VIEW = 128
_FEWEST_IMAGES, _FEWEST_GROUPS = 10, 10
# The squared shift must be this many times what chance gives...
_TIMES_CHANCE = 3
# ...and this share of the variance within a class, or any large collection would show one.
_LEAST_SHIFT = 0.03
_MOST_KINDS = 1000
_ROWS_AT_ONCE = 64


@dataclass(frozen=True)
class ClassMeans:
    """Where the examples of each class lie, in some columns of the views that every image gets.

    However the classes are mixed, the mean of images like the examples lies among these means.
    """

    views: tuple[View, ...]
    scale: Array
    means: Array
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
        rows = _sketch(examples.features, views)
        _, kinds, sizes = np.unique(
            np.packbits(examples.labels, axis=1), axis=0, return_inverse=True, return_counts=True
        )
        rank = np.argsort(np.argsort(-sizes, kind="stable"))
        kinds = np.minimum(rank, max(_MOST_KINDS, len(examples.shown)) - 1)[kinds.ravel()]
        members = [np.flatnonzero(kinds == kind) for kind in range(kinds.max() + 1)]
        means = np.array([rows[some].mean(axis=0) for some in members])
        squares = np.square(rows - means[kinds])
        scale = (squares.mean(axis=0) + 0.1 * rows.var(axis=0) + 1e-12) ** -0.5
        groups = np.array([len(np.unique(examples.groups[some])) for some in members], float)
        if groups.max() < 2:
            return None
        # Each class's own variance, with the common one counted as one more group.
        spread = np.bincount(kinds, squares @ scale**2) / np.bincount(kinds) * groups
        variances = (spread + spread.sum() / (groups - 1).sum()) / groups
        group_size = len(rows) / len(np.unique(examples.groups))
        return cls(tuple(views), scale, means * scale, variances, groups, group_size)


class DriftWatch:
    """Sums up the images as they pass, in constant memory."""

    def __init__(self, usual: ClassMeans) -> None:
        self._usual, self._count, self._sum = usual, 0, np.zeros(len(usual.scale))
        self._strangest: list[tuple[float, int]] = []

    def passing(self, encoded: Iterable[Encoded]) -> Iterator[Encoded]:
        """Takes all the items' vectors in order, and hands them on."""
        for some in chunks(enumerate(encoded), _ROWS_AT_ONCE):
            if found := {n: parts for n, parts in some if not isinstance(parts, UnreadableImage)}:
                self._add(list(found), stacked(self._usual.views, [*found.values()]))
            yield from (parts for _, parts in some)

    def _add(self, positions: Sequence[int], features: Features) -> None:
        means = self._usual.means
        rows = _sketch(features, self._usual.views) * self._usual.scale
        self._count, self._sum = self._count + len(rows), self._sum + rows.sum(axis=0)
        nearest = (np.square(means).sum(axis=1) - 2 * rows @ means.T).min(axis=1)
        distances = (nearest + np.square(rows).sum(axis=1)).tolist()
        found = zip(distances, positions, strict=True)
        self._strangest = heapq.nlargest(STRANGEST, [*self._strangest, *found])

    def drift(self) -> Drift | None:
        if self._count < _FEWEST_IMAGES:
            return None
        usual = self._usual
        offsets = usual.means - self._sum / self._count
        # The last equation makes the shares add up to a constant.
        equations = np.vstack([offsets.T, np.full(len(offsets), np.sqrt(usual.variances.mean()))])
        target = np.append(np.zeros(offsets.shape[1]), 1)
        mix = nnls(equations, target, maxiter=30 * len(offsets))[0]
        mix /= mix.sum()
        shift, variance = np.square(mix @ offsets).sum(), mix @ usual.variances
        chance = mix**2 @ (usual.variances / usual.groups)
        chance += variance * usual.group_size / self._count
        is_found = shift > max(_TIMES_CHANCE * chance, chance + _LEAST_SHIFT * variance)
        return Drift(bool(is_found), [position for _, position in self._strangest])


def _sketch(features: Features, views: Sequence[View]) -> Array:
    steps = (max(1, features[view].shape[1] // _COLUMNS_OF_A_VIEW) for view in views)
    some = [features[view][:, ::step] for view, step in zip(views, steps, strict=True)]
    return np.hstack(some, dtype=float)
