"""Finding near-copies, such as a burst from one camera, among the rows of each class."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy.cluster.hierarchy import DisjointSet, fcluster, linkage
from scipy.spatial.distance import squareform

from manyshot.stats.arrays import Floats, Indices, Mask

_MANY, _FEW = 0.2, 0.02  # Shares of the rows.
_MOST_TO_COMPARE, _MOST_TO_IMITATE = 2000, 500


class Nearness(NamedTuple):
    """Distances, as shares of the usual one between two rows of the class."""

    copy: float
    """Rows this close are always near-copies."""
    telling: float
    """Where many rows have another this close, the rows come in bursts..."""
    burst: float
    """...and a burst reaches this far."""


def with_near_copies(rows: Floats, labels: Mask, groups: Indices, nearness: Nearness) -> Indices:
    """The groups, merged where their rows are much more alike than their class's usually are.

    Rows that vary in only a few ways lie close by chance, so they are compared with random ones.
    """
    strata = rarest_labels(labels)
    parts = [
        members
        for stratum in np.unique(strata)
        for members in _in_parts(np.flatnonzero(strata == stratum), rows)
        if len(members) > 2
    ]
    if not parts:
        return groups
    real = _Trees(parts, (rows[members] for members in parts), groups)
    chance = _Trees(parts, _without_clusters(rows, parts), groups)
    if real.share_near(nearness.telling) - chance.share_near(nearness.telling) >= _MANY:
        return real.merged(nearness.burst)
    return real.merged(nearness.copy if chance.share_near(nearness.copy) < _FEW else 0)


class _Trees:
    """Each part's hierarchy of clusters."""

    def __init__(self, parts: Sequence[Indices], rows: Iterable[Floats], groups: Indices) -> None:
        self._parts, self._trees, self._groups = parts, list(map(_tree, rows)), groups

    def merged(self, limit: float) -> Indices:
        sets = DisjointSet(self._groups.tolist())
        for members, (tree, usual) in zip(self._parts, self._trees, strict=True):
            firsts: dict[int, int] = {}
            clusters = fcluster(tree, limit * usual, "distance")
            for group, cluster in zip(self._groups[members], clusters, strict=True):
                sets.merge(group, firsts.setdefault(cluster, group))
        return np.array([sets[group] for group in self._groups], dtype=np.intp)

    def share_near(self, limit: float) -> float:
        return float((group_sizes(self.merged(limit)) > group_sizes(self._groups)).mean())


def _without_clusters(rows: Floats, parts: Sequence[Indices]) -> Iterator[Floats]:
    """For each part, normal rows that vary as the real ones do within their classes."""
    random = np.random.default_rng(0)
    residuals = np.vstack([rows[members] - rows[members].mean(axis=0) for members in parts])
    residuals = residuals[random.permutation(len(residuals))[:_MOST_TO_IMITATE]]
    return (random.standard_normal((len(part), len(residuals))) @ residuals for part in parts)


def group_sizes(groups: Indices) -> Indices:
    """For each row, how many its group has."""
    _, inverse, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    return np.asarray(sizes[inverse])


def rarest_labels(labels: Mask) -> Indices:
    by_rarity = np.argsort(labels.sum(axis=0), kind="stable")
    return np.asarray(by_rarity[labels[:, by_rarity].argmax(axis=1)])


def _in_parts(members: Indices, rows: Floats) -> Iterator[Indices]:
    """A huge class is cut along a line through two of its members, which parts few bursts."""
    direction = rows[members[0]] - rows[members[-1]]
    in_line = members[np.argsort(rows[members] @ direction, kind="stable")]
    yield from np.array_split(in_line, -(-len(members) // _MOST_TO_COMPARE))


def _tree(rows: Floats) -> tuple[Floats, float]:
    """The rows' hierarchy of clusters, and the usual distance between two of them."""
    lengths = np.square(rows).sum(axis=1)
    squares = (lengths[:, None] + lengths - 2 * rows @ rows.T).clip(0)
    distances = np.sqrt(squareform(squares, checks=False))
    return linkage(distances, "average"), float(np.median(distances))
