"""Scores as the ManyICL paper defines them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from manyshot.stats.arrays import Floats, Indices, Mask
from manyshot.task import Labels

REPLICATES = 1000


@dataclass(frozen=True)
class Outcomes:
    """Truth against predictions. The tables are boolean, of shape (items, classes)."""

    classes: tuple[str, ...]
    multi_label: bool
    actual: Mask
    predicted: Mask
    right: Mask
    """Shape (items,): whether the whole row is right."""

    @property
    def metric(self) -> str:
        return "macro_f1" if self.multi_label else "accuracy"

    def value(self, rows: Indices | slice = slice(None)) -> float:
        if self.multi_label:
            return macro_f1(self.actual[rows], self.predicted[rows])
        return float(self.right[rows].mean())

    def replicates(self, seed: int = 0) -> Floats:
        """The metric on bootstrap resamples. One seed and length give the same resamples."""
        return np.array([self.value(rows) for rows in _resamples(len(self.right), seed)])


def compare(
    truth: Sequence[Labels],
    predicted: Sequence[Labels | None],
    classes: Sequence[str],
    multi_label: bool,
) -> Outcomes:
    """None is an unanswered item: it is wrong, and misses every label that it has."""
    column = {name: position for position, name in enumerate(classes)}

    def table(rows: Sequence[Labels | None]) -> Mask:
        marks = np.zeros((len(rows), len(classes)), dtype=bool)
        for row, labels in enumerate(rows):
            marks[row, [column[name] for name in labels or () if name in column]] = True
        return marks

    right = [p is not None and set(p) == set(t) for t, p in zip(truth, predicted, strict=True)]
    return Outcomes(tuple(classes), multi_label, table(truth), table(predicted), np.array(right))


def macro_f1(actual: Mask, predicted: Mask) -> float:
    """The mean F1 of the classes that are present or predicted; for others it is undefined."""
    hits = (actual & predicted).sum(axis=0)
    marks = actual.sum(axis=0) + predicted.sum(axis=0)
    return float((2 * hits[marks > 0] / marks[marks > 0]).mean()) if marks.any() else 0.0


def scores(outcomes: Outcomes, seed: int = 0) -> dict[str, Any]:
    actual = outcomes.actual
    support, hits = actual.sum(axis=0), (actual & outcomes.predicted).sum(axis=0)
    if outcomes.multi_label:
        baseline = macro_f1(actual, np.broadcast_to(support > len(actual) / 2, actual.shape))
    else:
        baseline = float(support.max() / len(actual))
    return {
        outcomes.metric: outcomes.value(),
        "std": float(outcomes.replicates(seed).std(ddof=1)),
        **({"exact_match": float(outcomes.right.mean())} if outcomes.multi_label else {}),
        "majority_baseline": baseline,
        "recall": {
            name: float(hit / count)
            for name, hit, count in zip(outcomes.classes, hits, support, strict=True)
            if count
        },
    }


def _resamples(count: int, seed: int) -> Iterator[Indices]:
    random = np.random.default_rng(seed)
    return (random.integers(count, size=count) for _ in range(REPLICATES))
