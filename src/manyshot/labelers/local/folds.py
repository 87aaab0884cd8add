"""Dealing the examples into folds, so that none is checked against a near-copy of itself."""

import numpy as np

from manyshot.labelers.local.arrays import Array, EncodedExamples, Indices
from manyshot.stats.bursts import Nearness, rarest_labels, with_near_copies
from manyshot.stats.folds import stratified_folds

FOLDS = 5
NEARNESS = Nearness(copy=0.5, telling=0.6, burst=0.8)
_COLUMNS_TO_COMPARE = 256


def with_bursts(examples: EncodedExamples) -> Indices:
    """The examples' groups, with near-copies joined."""
    if not len(examples.labels):
        return examples.groups
    sketch = np.hstack([_sketch(rows) for rows in examples.features.values()])
    return with_near_copies(
        sketch.astype(float, copy=False), examples.labels, examples.groups, NEARNESS
    )


def deal_folds(examples: EncodedExamples) -> Indices:
    """Each example's fold: groups stay whole, and each class is spread evenly."""
    if not len(examples.labels):
        return examples.groups
    counts = examples.labels.sum(axis=0)
    _, first_member, group = np.unique(examples.groups, return_index=True, return_inverse=True)
    # A group counts once, as it does among the checks.
    strata = rarest_labels(examples.labels)[first_member]
    order, folds = np.argsort(strata, kind="stable"), np.empty_like(strata)
    units = ([[stratum]] for stratum in strata[order].tolist())
    folds[order] = stratified_folds(units, int(np.clip(counts.max(), 2, FOLDS)))
    return np.asarray(folds[group])


def _sketch(rows: Array) -> Array:
    """Some of a view's columns, scaled so that every view counts alike."""
    some = rows[:, :: max(1, rows.shape[1] // _COLUMNS_TO_COMPARE)].astype(float)
    return np.asarray(
        (some - some.mean(axis=0)) / (some.std(axis=0) + 1e-9) / np.sqrt(some.shape[1])
    )
