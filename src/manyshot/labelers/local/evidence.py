"""Fitting each view's prototypes, and scoring examples as if they were new."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from manyshot.labelers.local.arrays import (
    Array,
    EncodedExamples,
    EncodedNames,
    Features,
    Indices,
    Mask,
    Signals,
    View,
)
from manyshot.labelers.local.projection import Projection
from manyshot.labelers.local.prototypes import Prototypes

Learner = Callable[[Features, Mask], Mapping[View, Prototypes]]
"""From some examples' projected features and their labels to each view's prototypes."""


@dataclass(frozen=True)
class Scorer:
    """From one view of an image to its cosine with each class."""

    view: View
    projection: Projection
    prototypes: Prototypes

    def cosines(self, features: Features) -> Array:
        return self.prototypes.cosines(self.projection(features[self.view]))


@dataclass(frozen=True)
class Evidence:
    """All that a head is fitted on. The rows are a bounded sample of the examples."""

    scorers: tuple[Scorer, ...]
    counts: Indices
    """(classes,): how many of all the examples each has."""
    examples: int
    signals: Signals
    """Their cosines are from prototypes that never saw the row's fold."""
    labels: Mask
    valid: Mask
    """(rows, classes): whether the label is human, and the other folds had the class."""
    groups: Indices
    weighs_groups: bool = True
    """Whether a group counts once when weights are fitted. Version 1 counted every row."""

    @property
    def units(self) -> Indices:
        return self.groups if self.weighs_groups else np.arange(len(self.groups))

    @property
    def shown(self) -> Mask:
        return self.counts > 0

    def only(self, views: Sequence[View]) -> Self:
        scorers = tuple(scorer for scorer in self.scorers if scorer.view in views)
        return replace(self, scorers=scorers, signals=self.signals.only(views))

    def updated(self, newer: "Evidence") -> Self:
        """With the views of `newer`, which is about the same rows, in place of its own."""
        scorers = {scorer.view: scorer for scorer in (*self.scorers, *newer.scorers)}
        signals = Signals({**self.signals.cosines, **newer.signals.cosines}, self.signals.margins)
        return replace(self, scorers=tuple(scorers.values()), signals=signals)


class CrossValidation:
    """One dealing of the examples into folds. Of very many, only the first folds are checked."""

    def __init__(
        self,
        examples: EncodedExamples,
        names: EncodedNames | None,
        folds: Indices,
        most_checks: int = 2000,
    ) -> None:
        self._examples, self._names, self._folds = examples, names, folds
        self._rows = np.sort(np.lexsort((folds, ~examples.human))[:most_checks])

    def evidence(self, projections: Mapping[View, Projection], learn: Learner) -> Evidence:
        examples, rows = self._examples, self._rows
        labels, human = examples.labels[rows], examples.human[rows]
        projected = {
            view: project(examples.features[view]) for view, project in projections.items()
        }
        cosines = {view: np.zeros(labels.shape) for view in projected}
        valid = np.zeros_like(labels)
        for fold in np.unique(self._folds[rows[human]]):
            held, kept = self._folds[rows] == fold, self._folds != fold
            if kept.any():
                others = {view: features[kept] for view, features in projected.items()}
                for view, prototypes in learn(others, examples.labels[kept]).items():
                    cosines[view][held] = prototypes.cosines(projected[view][rows[held]])
                valid[held] = examples.labels[kept].any(axis=0)
        learned = learn(projected, examples.labels)
        # Names never saw the examples, so even one example per class tests them fairly.
        margins: Array = np.zeros(labels.shape)
        if self._names and len(rows):
            margins = self._names.margins({v: f[rows] for v, f in examples.features.items()})
        return Evidence(
            tuple(Scorer(view, projections[view], learned[view]) for view in projected),
            examples.labels.sum(axis=0),
            len(examples.labels),
            Signals(cosines, margins),
            labels,
            valid & human[:, None],
            examples.groups[rows],
        )


def projections_for(features: Features, classes: int) -> dict[View, Projection]:
    return {v: Projection.fit(rows, v.stage, classes) for v, rows in features.items() if len(rows)}


def fit_prototypes(
    features: Features, labels: Mask, multi_label: bool = False
) -> dict[View, Prototypes]:
    return {
        v: Prototypes.fit(rows, labels, multi_label=multi_label) for v, rows in features.items()
    }
