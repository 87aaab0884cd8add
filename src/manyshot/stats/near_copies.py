"""Finding near-copies, such as a burst from one camera, among the rows of each class.

A held-out example is a fair test if it lies as far from the others as a new image does. So rows
are joined until that is so, and no further (after Linnenbrink et al., 2024).
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import squareform

from manyshot.stats.arrays import Floats, Indices, Mask, distances

_REACHES = np.linspace(0, 0.8, 17)
"""How far a burst may reach, as a share of the usual distance between two rows of its class."""
_PRICE_OF_JOINING = 0.1
"""In usual distances, how much fairer a row must become to be worth joining to another."""
_MOST_TO_COMPARE, _MOST_TO_MEASURE = 2000, 300
_QUANTILES = np.arange(0.005, 1, 0.01)


class _Tree(NamedTuple):
    """The hierarchy of clusters among some rows of one class."""

    members: Indices
    merges: Floats
    usual: float


def with_near_copies(
    rows: Floats, labels: Mask, groups: Indices, newcomers: Floats | None = None
) -> Indices:
    """The groups, joined where their rows are closer to each other than `newcomers` are to them.

    Without newcomers, it imagines some that vary as the rows do but come in no bursts.
    """
    strata = rarest_labels(labels)
    trees = [
        _tree(rows, members)
        for stratum in np.unique(strata)
        for members in _in_parts(np.flatnonzero(strata == stratum), rows)
        if len(members) > 2
    ]
    if not trees:
        return groups
    usual = np.full(len(rows), np.median([tree.usual for tree in trees]))
    for tree in trees:
        usual[tree.members] = tree.usual
    probes = np.random.default_rng(0).permutation(len(rows))[:_MOST_TO_MEASURE]
    apart = distances(rows[probes], rows)
    if newcomers is None:
        imagined = _without_bursts(rows, trees)
        fair = _gaps(distances(imagined[probes], imagined), usual, groups[probes, None] == groups)
    else:
        fair = _gaps(distances(newcomers, rows), usual)

    def unfairness(joined: Indices) -> float:
        gaps = _gaps(apart, usual, joined[probes, None] == joined)
        lost = 1 - len(np.unique(joined)) / len(joined)
        off = np.abs(np.quantile(gaps, _QUANTILES) - np.quantile(fair, _QUANTILES)).mean()
        return float(off + _PRICE_OF_JOINING * lost)

    return min((_joined(groups, trees, reach) for reach in _REACHES), key=unfairness)


def group_sizes(groups: Indices) -> Indices:
    """For each row, how many its group has."""
    _, inverse, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    return np.asarray(sizes[inverse])


def rarest_labels(labels: Mask) -> Indices:
    by_rarity = np.argsort(labels.sum(axis=0), kind="stable")
    return np.asarray(by_rarity[labels[:, by_rarity].argmax(axis=1)])


def _gaps(apart: Floats, usual: Floats, is_barred: Mask | bool = False) -> Floats:
    """From each of some images to its nearest row, in that row's usual distances. At most 2."""
    apart = np.where(is_barred, np.inf, apart)
    return np.asarray(apart.min(axis=1) / (usual[apart.argmin(axis=1)] + 1e-12)).clip(max=2)


def _joined(groups: Indices, trees: list[_Tree], reach: float) -> Indices:
    firsts = np.arange(len(groups))
    for members, merges, usual in trees:
        clusters = fcluster(merges, reach * usual, "distance")
        _, first, cluster = np.unique(clusters, return_index=True, return_inverse=True)
        firsts[members] = members[first[cluster]]
    links = coo_array((np.ones(len(groups)), (groups, groups[firsts])), (groups.max() + 1,) * 2)
    return np.asarray(connected_components(links, directed=False)[1][groups], dtype=np.intp)


def _without_bursts(rows: Floats, trees: list[_Tree]) -> Floats:
    random, imagined = np.random.default_rng(0), rows.copy()
    residuals = np.vstack([rows[t.members] - rows[t.members].mean(axis=0) for t in trees])
    residuals = residuals[random.permutation(len(residuals))[:_MOST_TO_MEASURE]]
    residuals /= np.sqrt(2 * np.square(residuals).sum()) + 1e-12
    for members, _, usual in trees:
        mixes = random.standard_normal((len(members), len(residuals)))
        imagined[members] = rows[members].mean(axis=0) + usual * mixes @ residuals
    return imagined


def _in_parts(members: Indices, rows: Floats) -> Iterator[Indices]:
    """A huge class is cut along a line through two of its members, which parts few bursts."""
    direction = rows[members[0]] - rows[members[-1]]
    in_line = members[np.argsort(rows[members] @ direction, kind="stable")]
    yield from np.array_split(in_line, -(-len(members) // _MOST_TO_COMPARE))


def _tree(rows: Floats, members: Indices) -> _Tree:
    apart = squareform(distances(rows[members], rows[members]), checks=False)
    return _Tree(members, linkage(apart, "average"), float(np.median(apart)))
