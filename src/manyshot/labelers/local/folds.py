"""Dealing the examples into folds, so that none is checked against a near-copy of itself."""

from collections.abc import Iterator

import numpy as np
from scipy.cluster.hierarchy import DisjointSet, fcluster, linkage
from scipy.spatial.distance import squareform

from manyshot.labelers.local.arrays import Array, EncodedExamples, Indices, Mask
from manyshot.stats.folds import stratified_folds

FOLDS = 5
NEAR_COPY = 0.7
"""As a share of the usual distance between two examples of the class."""
_COLUMNS_TO_COMPARE = 256
_MOST_TO_COMPARE = 2000


def deal_folds(examples: EncodedExamples) -> Indices:
    """Each example's fold: groups and bursts stay whole, and each class is spread evenly."""
    if not len(examples.labels):
        return examples.groups
    return deal_groups(examples, _with_near_copies(examples, _rarest_labels(examples.labels)))


def deal_groups(examples: EncodedExamples, groups: Indices) -> Indices:
    """The same, with only these groups kept whole."""
    counts = examples.labels.sum(axis=0)
    _, first_member, group = np.unique(groups, return_index=True, return_inverse=True)
    # A group counts once, as it does among the checks.
    strata = _rarest_labels(examples.labels)[first_member]
    order, folds = np.argsort(strata, kind="stable"), np.empty_like(strata)
    units = ([[stratum]] for stratum in strata[order].tolist())
    folds[order] = stratified_folds(units, int(np.clip(counts.max(), 2, FOLDS)))
    return np.asarray(folds[group])


def _rarest_labels(labels: Mask) -> Indices:
    by_rarity = np.argsort(labels.sum(axis=0), kind="stable")
    return np.asarray(by_rarity[labels[:, by_rarity].argmax(axis=1)])


def _with_near_copies(examples: EncodedExamples, strata: Indices) -> Indices:
    """The groups, merged where their images are much more alike than their class's usually are."""
    groups = DisjointSet(examples.groups.tolist())
    sketch = np.hstack([_sketch(rows) for rows in examples.features.values()])
    for stratum in np.unique(strata):
        for members in _in_parts(np.flatnonzero(strata == stratum), sketch):
            firsts: dict[int, int] = {}
            for group, cluster in zip(
                examples.groups[members], _clusters(sketch[members]), strict=True
            ):
                groups.merge(group, firsts.setdefault(cluster, group))
    return np.array([groups[group] for group in examples.groups])


def _sketch(rows: Array) -> Array:
    """Some of a view's columns, scaled so that every view counts alike."""
    some = rows[:, :: max(1, rows.shape[1] // _COLUMNS_TO_COMPARE)].astype(float)
    return np.asarray(
        (some - some.mean(axis=0)) / (some.std(axis=0) + 1e-9) / np.sqrt(some.shape[1])
    )


def _in_parts(members: Indices, sketch: Array) -> Iterator[Indices]:
    """A huge class is cut along a line through two of its members, which parts few bursts."""
    direction = sketch[members[0]] - sketch[members[-1]]
    in_line = members[np.argsort(sketch[members] @ direction, kind="stable")]
    yield from np.array_split(in_line, -(-len(members) // _MOST_TO_COMPARE))


def _clusters(rows: Array) -> Indices:
    if len(rows) < 3:
        return np.arange(len(rows))
    lengths = np.square(rows).sum(axis=1)
    squares = (lengths[:, None] + lengths - 2 * rows @ rows.T).clip(0)
    distances = np.sqrt(squareform(squares, checks=False))
    limit = NEAR_COPY * np.median(distances)
    return np.asarray(fcluster(linkage(distances, "average"), limit, "distance"))
