"""What each view says of an image's class: its prototypes, and their scores on unseen examples."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.linalg import cholesky, qr, solve_triangular
from scipy.sparse import csr_array

from manyshot.encoders.tower import STATISTICS
from manyshot.labelers.local.balancing import name_offsets
from manyshot.labelers.local.views import (
    Array,
    EncodedExamples,
    EncodedNames,
    Features,
    Indices,
    Mask,
    Signals,
    View,
    unit,
)

DIMENSIONS = 384
_MOST_ROWS, MOST_CHECKS = 5000, 2000


SHRINKAGE = 0.3
"""Added to the scatter matrix, in units of one example's variance: it fades as examples grow."""
# How much of one example's variance is noise, relative to what its class accounts for.
_NOISE = 1.5


@dataclass(frozen=True)
class Projection:
    """Its last column is the length of all that the other columns leave out."""

    centre: Array
    scale: Array
    axes: Array
    """(the view's dimensions, fewer), orthonormal."""

    @classmethod
    def fit(cls, rows: Array, view: View, classes: int) -> Self:
        """Each statistic of an inner stage gets the same variance, or the means would drown all."""
        rows = rows[:: -(-len(rows) // _MOST_ROWS)].astype(np.float32)
        variances = rows.var(axis=0).reshape(STATISTICS if view.is_inner else 1, -1)
        totals = len(variances) * variances.sum(axis=1) + 1e-12
        centre, scale = rows.mean(axis=0), np.repeat(totals**-0.5, variances.shape[1])
        rows, count = (rows - centre) * scale, min(max(DIMENSIONS, classes), rows.shape[1])
        if len(rows) <= count:
            return cls(centre, scale, _orthonormal(rows.T))
        # Two steps of subspace iteration come close enough to the principal axes.
        mixes = np.random.default_rng(0).standard_normal((len(rows), count), np.float32)
        axes = _orthonormal(rows.T @ (rows @ _orthonormal(rows.T @ mixes)))
        return cls(centre, scale, axes)

    def __call__(self, rows: Array) -> Array:
        scaled = (rows - self.centre) * self.scale
        kept = (scaled @ self.axes).astype(float)
        rest = np.einsum("ij,ij->i", scaled, scaled) - np.square(kept).sum(axis=1)
        return np.column_stack([kept, np.sqrt(rest.clip(0))])


@dataclass(frozen=True)
class Prototypes:
    """Linear discriminant analysis with cosines, which spares classes that have few examples.

    With several labels, each class is set against all the examples instead of the other classes.
    It takes rows from a `Projection`.
    """

    centre: Array
    """(dimensions,)."""
    root: Array
    """(dimensions, dimensions): the Cholesky factor of the scatter, in units of the shrinkage."""
    means: Array
    """(classes, dimensions): centred, whitened and of about unit length."""

    @classmethod
    def fit(cls, projected: Array, labels: Mask, *, multi_label: bool) -> Self:
        rows, rest = projected[:, :-1], projected[:, -1]
        counts, members = labels.sum(axis=0), csr_array(labels)
        means = members.T @ rows / np.maximum(counts, 1)[:, None]
        centre = rows.mean(axis=0) if multi_label else means[counts > 0].mean(axis=0)
        residuals = rows - (centre if multi_label else members @ means)
        variance = (np.square(rows - centre).sum() + rest @ rest) / len(rows)
        scatter = residuals.T @ residuals / (SHRINKAGE * variance + 1e-9)
        root = cholesky(scatter + np.eye(len(scatter)), lower=True, check_finite=False)
        # The noise in a mean of few examples lowers all its cosines: make up for that.
        boost = np.sqrt(1 + _NOISE / np.maximum(counts, 1)) * (counts > 0)
        boost /= boost[counts > 0].mean() if counts.any() else 1
        return cls(centre, root, unit(_whitened(means - centre, root)) * boost[:, None])

    def cosines(self, projected: Array) -> Array:
        """(images, classes); 0 for a class with no example."""
        rows = _whitened(projected[:, :-1] - self.centre, self.root)
        cosines: Array = unit(np.column_stack([rows, projected[:, -1]]))[:, :-1] @ self.means.T
        return cosines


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
    """From prototypes and offsets that never saw the row's fold."""
    labels: Mask
    valid: Mask
    """(rows, classes): whether the label is human, and the other folds had the class."""
    groups: Indices
    growth: float = 1.0
    """How many times more the scorers learned from than the prototypes that were tested."""

    @property
    def shown(self) -> Mask:
        return self.counts > 0

    @property
    def checked(self) -> Mask:
        """(rows,): which were tested fairly, on a class that they have."""
        return np.asarray((self.valid & self.labels).any(axis=1))

    def only(self, views: Sequence[View]) -> Self:
        scorers = tuple(scorer for scorer in self.scorers if scorer.view in views)
        return replace(self, scorers=scorers, signals=self.signals.only(views))

    def updated(self, newer: "Evidence") -> Self:
        """With the views of `newer`, which is about the same rows, in place of its own."""
        scorers = {scorer.view: scorer for scorer in (*self.scorers, *newer.scorers)}
        signals = Signals({**self.signals.cosines, **newer.signals.cosines}, self.signals.margins)
        return replace(self, scorers=tuple(scorers.values()), signals=signals, growth=1)


class CrossValidation:
    """One dealing of the examples into folds. Of very many, only the first folds are checked."""

    def __init__(
        self,
        examples: EncodedExamples,
        names: EncodedNames | None,
        folds: Indices,
        multi_label: bool,
        most_checks: int = MOST_CHECKS,
    ) -> None:
        self._examples, self._folds = examples, folds
        self._rows = rows = np.sort(np.lexsort((folds, ~examples.human))[:most_checks])
        self.names = names
        """With what the examples show of them."""
        self._margins: Array = np.zeros(examples.labels[rows].shape)
        if names and len(rows):
            margins, labels = names.margins(examples.features), examples.labels
            self._margins = margins[rows]
            if not multi_label:  # There, each class's curve has a constant of its own.
                self.names = replace(names, offsets=name_offsets(margins, labels))
                for fold in np.unique(folds[rows]):
                    kept = folds != fold
                    self._margins[~kept[rows]] += name_offsets(margins[kept], labels[kept])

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
        return Evidence(
            tuple(Scorer(view, projections[view], learned[view]) for view in projected),
            examples.labels.sum(axis=0),
            len(examples.labels),
            Signals(cosines, self._margins),
            labels,
            valid & human[:, None],
            examples.groups[rows],
            self._growth(),
        )

    @property
    def rows(self) -> Indices:
        """The examples that the evidence has a row for."""
        return self._rows

    def _growth(self) -> float:
        """A fold takes its share of a class, or a whole group where that is more."""
        labels, groups = self._examples.labels, self._examples.groups
        counts = [len(np.unique(groups[members])) for members in labels.T]
        parts = np.clip(counts, 2, max(2, len(np.unique(self._folds))))
        return float(np.exp(np.log(parts / (parts - 1)).mean()))


def projections_for(features: Features, classes: int) -> dict[View, Projection]:
    return {v: Projection.fit(rows, v, classes) for v, rows in features.items() if len(rows)}


def fit_prototypes(
    features: Features, labels: Mask, multi_label: bool = False
) -> dict[View, Prototypes]:
    return {
        v: Prototypes.fit(rows, labels, multi_label=multi_label) for v, rows in features.items()
    }


def _orthonormal(columns: Array) -> Array:
    return np.asarray(qr(columns, mode="economic", check_finite=False)[0])


def _whitened(rows: Array, root: Array) -> Array:
    return np.asarray(solve_triangular(root, rows.T, lower=True, check_finite=False).T)
