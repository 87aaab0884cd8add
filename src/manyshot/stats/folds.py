"""Dealing into folds for cross-validation."""

from collections import Counter
from collections.abc import Hashable, Iterable, Sequence


def stratified_folds(units: Iterable[Sequence[Sequence[Hashable]]], count: int) -> list[int]:
    """A fold for each unit, so that every fold gets a like share of each label.

    A unit is what no split may part, given as the labels of each of its members. Each in turn
    goes to the fold with the fewest of its labels, and among those to the smallest. Stored answers
    depend on the splits, so the same units in the same order must always get the same folds.
    """
    tallies, sizes, folds = [Counter[Hashable]() for _ in range(count)], [0] * count, []
    for members in units:
        labels = [label for member in members for label in member]
        fold = min(range(count), key=lambda f: (sum(tallies[f][n] for n in labels), sizes[f]))
        tallies[fold].update(labels)
        sizes[fold] += len(members)
        folds.append(fold)
    return folds
