"""Choosing how much of the encoders to run: the least that loses next to no accuracy."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from manyshot.labelers.local.evidence import Evidence
from manyshot.labelers.local.heads import MultiLabelHead, SingleLabelHead
from manyshot.labelers.local.views import Array, Mask, View
from manyshot.stats.arrays import Floats
from manyshot.stats.scores import HeldOutScores

AnyHead = SingleLabelHead | MultiLabelHead

TOLERANCE = 0.002
"""The accuracy that may be given up, against running everything on every image."""
_LARGE_COST = 2.8  # Of the first encoder, in units of the last.
# A few checks may show no gain by chance. So this many more are imagined, on which the large
# encoder mends this share of the small one's mistakes.
_IMAGINED_CHECKS, _USUALLY_MENDED = 100, 0.3
_MENDED_BY_A_STAGE = 0.03
_NEARLY_ALL = 0.8


@dataclass(frozen=True)
class Route:
    """`first` labels every image, and `second` those of which it is less sure than `threshold`."""

    first: AnyHead
    second: AnyHead | None = None
    threshold: float = 0.0
    share: float = 0.0
    """Of the checks, those that went on to `second`."""

    @classmethod
    def cheapest(cls, whole: AnyHead, evidence: Evidence) -> Self:
        """`whole` has every view. Without calibration, nothing shows what could be spared."""
        routes = [cls(whole)]
        if whole.calibrated and len(whole.views) > 1:
            regret, small = _Regret(whole, evidence), max(view.encoder for view in whole.views)
            of_small = [view for view in whole.views if view.encoder == small]
            of_large = [view for view in whole.views if view.encoder != small]
            # A close look is taken only where it helps, and beside it the stages cost little.
            is_close = any(view.is_close for view in of_small)
            for near in [of_small] if is_close else _beginnings(of_small):
                first = type(whole).fit(evidence, near)
                for far in _beginnings(of_large):
                    routes += cls._through(first, type(whole).fit(evidence, far + near), regret)
                if not of_large and regret.of(first)[0].sum() <= TOLERANCE:
                    routes.append(cls(first))
        return min(routes, key=lambda route: route._cost(whole.views))

    @property
    def views(self) -> tuple[View, ...]:
        return (self.second or self.first).views

    def checks(self, evidence: Evidence, sketches: Floats) -> HeldOutScores | None:
        """What it makes of the held-out examples. `sketches` are of the evidence's rows."""
        is_one_label = isinstance(self.first, SingleLabelHead)
        rows = np.flatnonzero(evidence.checked if is_one_label else evidence.valid.any(axis=1))
        if not len(rows):
            return None
        signals = evidence.signals[rows]
        said, confidence, scores = self.first.answer(signals.only(self.first.views))
        if self.second and (sent := confidence <= self.threshold).any():
            said[sent], _, scores[sent] = self.second.answer(signals[sent].only(self.second.views))
        labels, groups = evidence.labels[rows], evidence.groups[rows]
        return HeldOutScores(labels, said, scores.astype(float), groups, sketches=sketches[rows])

    def refitted(self, evidence: Evidence) -> Self:
        """The same views, weighed and routed again."""
        first = type(self.first).fit(evidence, self.first.views)
        if self.second is None:
            return type(self)(first)
        second = type(self.second).fit(evidence, self.second.views)
        return self._through(first, second, _Regret(second, evidence))[0]

    @classmethod
    def _through(cls, first: AnyHead, second: AnyHead, regret: "_Regret") -> list[Self]:
        """The route that sends on the fewest images, if any stays within the tolerance."""
        (of_first, confidence), (of_second, _) = regret.of(first), regret.of(second)
        if (spare := TOLERANCE - of_second.sum()) < 0:
            return []
        trust = _trust(first)
        imagined = _USUALLY_MENDED * (1 - confidence) * regret.importance
        lost = trust * (of_first - of_second) + (1 - trust) * imagined
        surest_first = np.argsort(-confidence, kind="stable")
        beyond = np.flatnonzero(lost[surest_first].cumsum() > spare)
        if not len(beyond):
            return [cls(first)]
        threshold = confidence[surest_first[beyond[0]]]
        share = float(regret.importance[confidence <= threshold].sum())
        return [cls(second) if share > _NEARLY_ALL else cls(first, second, float(threshold), share)]

    def _cost(self, every_view: Sequence[View]) -> float:
        small = max(view.encoder for view in every_view)
        return sum(
            (1 if view.encoder == small else _LARGE_COST) * (view in self.first.views or self.share)
            for view in self.views
        )


class _Regret:
    """How much likelier a head is to be wrong than the best one, by the best one's probabilities.

    That is far less noisy than a count of mistakes.
    """

    def __init__(self, best: AnyHead, evidence: Evidence) -> None:
        checked = np.asarray(evidence.valid.any(axis=1))
        self._signals, labels = evidence.signals[checked], evidence.labels[checked]
        signals = self._signals.only(best.views)
        self._labels, self._leaning = best.predict(signals)[0], best.probabilities(signals) - 0.5
        self._labels_each = max(1.0, labels.sum() / len(labels))
        self._views, self.importance = best.views, importance_of(labels)

    def of(self, head: AnyHead) -> tuple[Array, Array]:
        """Each check's part of the regret, and the head's confidence in it."""
        labels, confidence = head.predict(self._signals.only(head.views))
        regret = ((self._labels.astype(float) - labels) * self._leaning).sum(axis=1)
        regret /= self._labels_each
        # Likewise, a few checks cannot show that the later stages add nothing.
        encoders = {view.encoder for view in head.views}
        skipped = sum(view.encoder in encoders for view in self._views) - len(head.views)
        regret += (1 - _trust(head)) * skipped * _MENDED_BY_A_STAGE * (1 - confidence)
        return regret * self.importance, confidence


def _trust(head: AnyHead) -> float:
    return head.checks / (head.checks + _IMAGINED_CHECKS)


def _beginnings(views: list[View]) -> list[list[View]]:
    """What an encoder gives if it stops after each of its stages."""
    return [views[: count + 1] for count in range(len(views))]


def importance_of(labels: Mask) -> Array:
    """Adds up to 1. A row counts for as much as its rarest class."""
    weights = np.maximum((labels / np.maximum(labels.sum(axis=0), 1)).max(axis=1), 1 / len(labels))
    return np.asarray(weights / weights.sum())
