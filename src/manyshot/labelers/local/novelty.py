"""How odd an image is beside the examples, and when that means that no class fits."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import expit, stdtrit

from manyshot.core.task import Task
from manyshot.encoders.oddness_map import OddnessMap
from manyshot.encoders.tower import Detail, Stage
from manyshot.labelers.local.views import (
    NAMED,
    Array,
    EncodedExamples,
    EncodedNames,
    Features,
    Indices,
    Mask,
    View,
)
from manyshot.stats.arrays import distances

FEWEST_GROUPS = 4
_MOST_DISTANCES_MEASURED = 1000
_HANDICAP = 1.5
"""In deviations, of the whole image beside its patches, if all the examples are of one class.

There the oddity is small, and the whole image is noise. It shrinks with the largest class's share.
"""
_USUAL = np.array([[0.85, 0.1], [-0.5, 0.08]])
"""The centre and spread of each measure, where the examples are too few to show them."""
# In logits: the best name may fit this much worse than a caption that says nothing. A lone name
# is no list of all that may occur, so it must fit better.
_LEAST_MARGIN = -3.5
_STEEPNESS = 2.5
"""Below the threshold, so that an image of usual oddness keeps its confidence."""
# These rules were never checked against the user's own strangers.
_MOST_CONFIDENCE = 0.9


@dataclass(frozen=True)
class Novelty:
    """An image is a stranger if it is odder than nearly all held-out examples are.

    Oddness is the larger of two measures, each in standard deviations of held-out examples:
    the image's distance to the nearest example, and its oddest patches' distance to the bank.
    Classes with no example, or all classes when examples are too few, claim images by name.
    """

    names: EncodedNames | None
    by_name: Mask
    """(classes,): which claim images by name."""
    false_alarms: float
    views: tuple[View, ...]
    """Those of the whole image, and then any map of its patches. None without examples."""
    examples: Array
    """(examples, dimensions)."""
    scales: Array
    """(measures, 2): the centre and spread of each."""
    held_out: Array
    """The examples' oddness beyond their allowances, rising. Empty where they are too few."""
    groups: int
    """How many of those are independent."""
    allowances: Array
    """(classes, 2): the centre and spread of the patches' oddness, if it is not ordinary."""

    @classmethod
    def fit(
        cls,
        examples: EncodedExamples,
        names: EncodedNames | None,
        false_alarms: float,
        maps: Features | None = None,
        is_ordinary: Mask | None = None,
    ) -> Self:
        """Any `maps` are of the `measured_rows`, and `is_ordinary` says which the bank is for."""
        by_name, none = np.ones_like(examples.shown), np.zeros(0)
        allowances = np.tile([0.0, 1.0], (len(by_name), 1))
        if not len(examples.labels):
            return cls(names, by_name, false_alarms, (), none, none, none, 0, allowances)
        maps = maps or {}
        view = View(max(view.encoder for view in examples.features), Stage.LAST)
        whole, views = examples.features[view], (view, *maps)
        usual = _USUAL[: len(views)]
        novelty = cls(names, by_name, false_alarms, views, whole, usual, none, 0, allowances)
        rows = measured_rows(len(whole))
        groups, labels = examples.groups[rows], examples.labels[rows]
        if (count := len(np.unique(groups))) < FEWEST_GROUPS:
            return novelty
        measures = novelty._measures(
            {view: whole[rows], **maps}, groups[:, None] == examples.groups
        )
        scales = np.column_stack([measures.mean(axis=0), measures.std(axis=0, ddof=1) + 1e-6])
        if is_ordinary is not None:
            scales[0, 0] += _HANDICAP * labels.mean(axis=0).max() * scales[0, 1]
            peaks = measures[is_ordinary if is_ordinary.any() else slice(None), 1]
            scales[1] = peaks.mean(), peaks.std(ddof=1) + 1e-6 if len(peaks) > 2 else scales[1, 1]
            for number, members in enumerate(labels.T):
                if members.any() and not (members & is_ordinary).any():
                    own = (measures[members, 1] - scales[1, 0]) / scales[1, 1]
                    allowances[number] = own.mean(), own.std()
        novelty = replace(novelty, by_name=~examples.shown, scales=scales, groups=count)
        return replace(novelty, held_out=np.sort(novelty._oddness(measures, labels)))

    @property
    def needs(self) -> tuple[View, ...]:
        """The views that it reads."""
        return (*self.views, *[NAMED] * bool(self.names and self.by_name.any()))

    @property
    def threshold(self) -> float | None:
        """The oddness that `false_alarms` of new ordinary images exceed.

        It is conformal. Where the examples are too few for that, a bell curve gives the tail.
        """
        if not self.groups:
            return None
        rank = (1 - self.false_alarms) * (self.groups + 1) / self.groups
        if len(self.held_out) and rank <= 1:
            return float(np.quantile(self.held_out, 1 - self.false_alarms, method="weibull"))
        return float(max([upper_tail(self.groups, self.false_alarms), *self.held_out[-1:]]))

    def judge(self, features: Features, labels: Mask) -> tuple[Array, Array]:
        """Each image's oddness, and a rough chance that it is a stranger: above 0.5 if it is."""
        logits = np.full(len(labels), np.inf if self.groups else -np.inf)
        if self.names and self.by_name.any():
            least = _LEAST_MARGIN if len(self.by_name) > 1 else 0
            logits = least - self.names.margins(features)[:, self.by_name].max(axis=1)
        oddness = logits
        if self.views:
            oddness = self._oddness(measures := self._measures(features))
        if (threshold := self.threshold) is not None:
            logits = np.minimum(logits, self._oddness(measures, labels) - threshold)
        return oddness, np.minimum(expit(np.minimum(logits, _STEEPNESS * logits)), _MOST_CONFIDENCE)

    def _measures(self, features: Features, is_related: Mask | bool = False) -> Array:
        """(images, measures)."""
        whole = np.hstack([features[v] for v in self.views if v.stage is Stage.LAST], dtype=float)
        apart = distances(whole, self.examples.astype(float, copy=False))
        columns = [np.where(is_related, np.inf, apart).min(axis=1)]
        for view in self.views:
            if view.stage is Detail.MAP:
                columns.append([OddnessMap.from_vector(one).peak for one in features[view]])
        return np.column_stack(columns)

    def _oddness(self, measures: Array, labels: Mask | None = None) -> Array:
        """With `labels`, an image of a class such as a crack may have spots as odd as those do."""
        deviations = (measures - self.scales[:, 0]) / self.scales[:, 1]
        if labels is not None:
            limits = (labels[..., None] * self.allowances).max(axis=1).clip([0, 1])
            deviations[:, 1:] = (deviations[:, 1:] - limits[:, :1]) / limits[:, 1:]
        return np.asarray(deviations.max(axis=1))


def measured_rows(examples: int) -> Indices:
    """Those whose oddness sets the threshold."""
    return np.arange(0, examples, max(math.ceil(examples / _MOST_DISTANCES_MEASURED), 1))


def usual_false_alarms(task: Task) -> float:
    """With one class the strangers are what the user is after, so more alarms are worth a look."""
    return 0.05 if task.has_one_class else 0.01


def upper_tail(count: int, share: float) -> float:
    """In deviations of so many draws from a bell curve, what that share of new ones exceed."""
    return float(stdtrit(count - 1, 1 - share) * np.sqrt(1 + 1 / max(count, 1)))
