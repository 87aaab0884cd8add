"""Dividing files among sets, so that copies stay together and every class reaches each set."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray
from scipy.cluster.hierarchy import DisjointSet
from scipy.sparse import csr_array

from manyshot.stats.arrays import Floats, Indices

_NEAR = 0.3
"""Between two patterns. Resizing moves one by up to 0.1, and cropping 2% by up to 0.25."""
_CELL, _ROUNDS, _NEIGHBOURS = 500, 3, 8
_SMALL_BURST = 12


def near_pairs(patterns: NDArray[np.float16]) -> Iterator[tuple[int, int]]:
    """Each row with its nearest few, closest pairs first. A row of zeros is near to none."""
    found = [np.empty((0, 3), np.float32)]
    for members in _cells(patterns):
        rows = patterns[members].astype(np.float32)
        np.fill_diagonal(alike := rows @ rows.T, -1)
        count = min(_NEIGHBOURS, len(members))
        others = np.argpartition(alike, -count)[:, -count:]
        squares = 2 - 2 * np.take_along_axis(alike, others, axis=1)
        one, nth = np.nonzero(squares < _NEAR**2)
        pairs = [squares[one, nth], members[one], members[others[one, nth]]]
        found.append(np.stack(pairs, axis=1, dtype=np.float32))
    every = np.vstack(found)
    return ((int(a), int(b)) for _, a, b in every[np.argsort(every[:, 0], kind="stable")])


def _cells(patterns: NDArray[np.float16]) -> Iterator[Indices]:
    """Rows are compared only if the same pivot is nearest, in one of several rounds."""
    random, count = np.random.default_rng(0), len(patterns) // _CELL
    if count < 4:
        yield np.arange(len(patterns))
        return
    for _ in range(_ROUNDS):
        pivots = random.choice(patterns, count, replace=False).astype(np.float32).T
        cells = np.hstack([(some @ pivots).argmax(1) for some in np.array_split(patterns, count)])
        for cell in np.unique(cells):
            members = np.flatnonzero(cells == cell)
            along = patterns[members] @ random.standard_normal(len(pivots), np.float32)
            yield from np.array_split(members[np.argsort(along)], -(-len(members) // (4 * _CELL)))


def join_near_copies(
    lumps: DisjointSet, patterns: NDArray[np.float16], labels: csr_array, share: float
) -> list[tuple[int, int]]:
    """A fixed camera's images form one long chain, so a lump stops at a `share` of its class.

    `labels` counts the classes of each file. Returns the pairs that this left apart.
    """
    class_sizes = np.bincount(labels.indices)[labels.indices]
    most = np.maximum(share * np.minimum.reduceat(class_sizes, labels.indptr[:-1]), _SMALL_BURST)
    apart = []
    for one, other in near_pairs(patterns):
        if not lumps.connected(one, other):
            if lumps.subset_size(one) + lumps.subset_size(other) <= min(most[one], most[other]):
                lumps.merge(one, other)
            else:
                apart.append((one, other))
    return apart


def deal(labels: csr_array, shares: Floats, seed: int) -> Indices:
    """Each lump's set, given its count of each class. The rarest class is dealt first.

    A lump goes where its class is furthest behind, by Sainte-Laguë's rule, except that a
    class's last lumps go to any sets that still lack it.
    """
    random, by_class = np.random.default_rng(seed), labels.tocsc()
    chosen, have = np.full(labels.shape[0], -1), np.zeros((labels.shape[1], len(shares)))
    totals = np.zeros(len(shares))
    for label in np.argsort(np.diff(by_class.indptr), kind="stable"):
        span = slice(*by_class.indptr[label : label + 2])
        lumps, sizes = by_class.indices[span], by_class.data[span]
        # Large lumps go first, while small ones remain to even things out.
        large = np.where(sizes > shares.min() * sizes.sum() / 2, sizes, 0)
        order = np.lexsort([random.random(len(lumps)), -large])
        order = order[chosen[lumps[order]] < 0]
        for done, at in enumerate(order):
            lacks = have[label] == 0
            is_barred = ~lacks & (len(order) - done <= lacks.sum())
            behind = (have[label] + sizes[at] / 2) / shares
            chosen[lumps[at]] = best = np.lexsort([totals / shares, behind, is_barred])[0]
            own = slice(*labels.indptr[lumps[at] : lumps[at] + 2])
            have[labels.indices[own], best] += labels.data[own]
            totals[best] += sizes[at]
    return chosen
