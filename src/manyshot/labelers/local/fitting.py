"""The steps of a fit, on arrays: weigh the views, choose a route, and learn from a sample."""

from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from manyshot.core.task import Task
from manyshot.inputs.sampling import stratified_folds
from manyshot.labelers.local.classifier import Classifier, head_for
from manyshot.labelers.local.evidence import (
    MOST_CHECKS,
    CrossValidation,
    Evidence,
    fit_prototypes,
    projections_for,
)
from manyshot.labelers.local.heads import CHECKS_TO_CALIBRATE, SingleLabelHead
from manyshot.labelers.local.looks import ClassMeans, sketch_of
from manyshot.labelers.local.routing import AnyHead, Route, importance_of
from manyshot.labelers.local.self_training import SelfTraining, is_safe, is_worth_sampling
from manyshot.labelers.local.views import (
    Array,
    EncodedExamples,
    EncodedNames,
    Features,
    Indices,
    Mask,
    View,
)
from manyshot.stats.arrays import Floats
from manyshot.stats.near_copies import group_sizes, rarest_labels, with_near_copies
from manyshot.stats.wrong_labels import likely_wrong

# With more than this sent on, the small encoder alone would be a poor teacher.
_MOST_SHARE_TO_LEARN_ALONE = 1 / 3
BURSTS_TO_TRUST = 20
"""Of each class, before the inner stages are used on examples that come in bursts."""


FOLDS = 5

_COLUMNS_TO_COMPARE = 256


class Fitting:
    """A fit to some examples, which unlabelled images may then improve."""

    def __init__(
        self,
        task: Task,
        examples: EncodedExamples,
        names: EncodedNames | None,
        newcomers: Features | None = None,
        most_checks: int = MOST_CHECKS,
    ) -> None:
        """`newcomers` are a few of the images to label, in some of the views."""
        groups = with_bursts(examples, newcomers)
        self.near_copies = int((group_sizes(groups) > group_sizes(examples.groups)).sum())
        examples = _with_checkable_views(replace(examples, groups=groups, are_grouped=True))
        self._task, self._examples, self._names = task, examples, names
        self._validation = CrossValidation(
            examples, names, deal_folds(examples), task.multi_label, most_checks
        )
        self._most_checks, self._sampled = most_checks, 0
        self._evidence = self._validation.evidence(
            projections_for(examples.features, len(task.classes)),
            lambda features, labels: fit_prototypes(features, labels, task.multi_label),
        )
        whole = head_for(task).fit(self._evidence, list(examples.features))
        self._tested = self._evidence.checked
        wrong = _wrongly_labelled(whole, self._evidence, task)
        self.wrong_labels = int(wrong.sum())
        """How many examples still teach, but do not count as held out."""
        if wrong.any():
            self._evidence = replace(self._evidence, valid=self._evidence.valid & ~wrong[:, None])
            whole = head_for(task).fit(self._evidence, whole.views)
        self._whole = whole

    @property
    def examples(self) -> EncodedExamples:
        """With their bursts as groups, and the views that can be checked."""
        return self._examples

    @property
    def task(self) -> Task:
        return self._task

    @property
    def has_few_checks(self) -> bool:
        return bool(self._tested.sum() < CHECKS_TO_CALIBRATE)

    def anew(self, rows: Indices, more: Features) -> "Fitting":
        """A fit to some of the examples, with more views of them."""
        examples = self._examples.of_rows(rows, more)
        fitting = Fitting(self._task, examples, self._names, most_checks=self._most_checks)
        fitting.near_copies = self.near_copies
        return fitting

    @property
    def held_out_answers(self) -> tuple[Indices, Mask, Array]:
        """The rows that could be tested, even if they seem wrong, their labels and confidences."""
        signals = self._evidence.signals[self._tested].only(self._whole.views)
        return self._validation.rows[self._tested], *self._whole.predict(signals)

    def loss(self, with_spots: bool = True) -> float | None:
        """The Brier score on the held-out examples, with every class alike. None without any."""
        evidence, views = self._evidence, self._whole.views
        if not len(rows := np.flatnonzero(evidence.valid.any(axis=1))):
            return None
        head = self._whole
        if not with_spots:
            head = head_for(self._task).fit(evidence, [v for v in views if not v.is_close])
        labels, signals = evidence.labels[rows], evidence.signals[rows].only(head.views)
        errors = np.square(head.probabilities(signals) - labels).sum(axis=1)
        return float(errors @ importance_of(labels))

    def views_to_sample(self, images: int) -> tuple[View, ...]:
        """Those that `learn_from` needs; none if so many unlabelled images would not help."""
        teacher = self._teacher()
        if teacher and not self._task.allow_unknown and is_worth_sampling(self._examples, images):
            return teacher.views
        return ()

    def learn_from(self, sample: Features) -> None:
        """Does nothing where that could do harm. Each fold learns anew, so its checks stay fair."""
        teacher, own = self._teacher(), self._examples.features
        assert teacher
        signals = self.classifier().signals(sample)
        if not is_worth_sampling(self._examples, len(signals.margins)):
            return
        if not is_safe(teacher.probabilities(signals)):
            return
        together = {view: np.vstack([own[view], rows]) for view, rows in sample.items()}
        projections = projections_for(together, len(self._task.classes))
        projected = {view: project(sample[view]) for view, project in projections.items()}
        learned = self._validation.evidence(
            projections, SelfTraining(teacher, projected, signals.margins)
        )
        self._evidence, self._sampled = self._evidence.updated(learned), len(signals.margins)
        self._route = self._route.refitted(self._evidence)

    def classifier(self) -> Classifier:
        task, examples, route = self._task, self._examples, self._route
        scorers = self._evidence.only(route.views).scorers
        counts = len(examples.labels), self._sampled, self.near_copies
        checks = usual = None
        if len(examples.labels):
            sketches = sketch_of(examples.features, route.first.views)[self._validation.rows]
            checks = route.checks(self._evidence, sketches)
            usual = ClassMeans.fit(examples, route.first.views)
        return Classifier(task, scorers, self._validation.names, route, *counts, checks, usual)

    @cached_property
    def _route(self) -> Route:
        return Route.cheapest(self._whole, self._evidence)

    def _teacher(self) -> SingleLabelHead | None:
        """Without a check, nothing tells how sure it may be."""
        route = self._route
        head = route.second if route.share > _MOST_SHARE_TO_LEARN_ALONE else route.first
        return head if isinstance(head, SingleLabelHead) and head.checks else None


def with_bursts(examples: EncodedExamples, newcomers: Features | None = None) -> Indices:
    """The examples' groups, with near-copies joined. The smallest encoder tells them."""
    if examples.are_grouped or not len(examples.labels):
        return examples.groups
    small = max(view.encoder for view in examples.features)
    views = [view for view in examples.features if view.encoder == small]
    sketch = partial(_sketch, like={view: examples.features[view] for view in views})
    others = sketch(newcomers) if newcomers else None
    return with_near_copies(sketch(examples.features), examples.labels, examples.groups, others)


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


def _wrongly_labelled(head: AnyHead, evidence: Evidence, task: Task) -> Mask:
    wrong, rows = np.zeros_like(evidence.checked), evidence.checked
    if rows.any():
        scores = head.probabilities(evidence.signals[rows]).astype(float)
        labels, groups = evidence.labels[rows], evidence.groups[rows]
        wrong[rows] = likely_wrong(scores, labels, groups, task.multi_label)
    return wrong


def _with_checkable_views(examples: EncodedExamples) -> EncodedExamples:
    """The inner stages harm on objects, and learn each burst's lighting. Checks must vet them."""
    groups = [len(np.unique(examples.groups[members])) for members in examples.labels.T]
    has_bursts = len(examples.groups) > 2 * len(np.unique(examples.groups))
    if max(groups) > 1 and not (has_bursts and min(filter(None, groups)) < BURSTS_TO_TRUST):
        return examples
    outer = {view: rows for view, rows in examples.features.items() if not view.is_inner}
    return replace(examples, features=outer)


def _sketch(features: Features, like: Features) -> Floats:
    """Some columns of each view, scaled so that in `like` every view counts the same."""
    parts = []
    for view, usual in like.items():
        step = max(1, usual.shape[1] // _COLUMNS_TO_COMPARE)
        spread = usual[:, ::step].std(axis=0, dtype=float) + 1e-9
        parts.append(features[view][:, ::step] / spread / np.sqrt(len(spread)))
    return np.hstack(parts)
