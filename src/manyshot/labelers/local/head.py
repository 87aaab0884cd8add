"""What the single-label and multi-label heads have in common."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from manyshot.encoders.tower import Stage
from manyshot.labelers.local.arrays import Array, Mask, Signals, View
from manyshot.labelers.local.calibration import CHECKS_TO_CALIBRATE

# As shares of the weight of all the cosines.
INNER_PRIOR = 0.3
"""What an inner stage gets until examples bear it out, beside 1 for a last stage."""
VIEW_SPREAD = 0.3
"""How far from its prior a view's weight is expected to be."""


@dataclass
class Head(ABC):
    """Weighs the signals of some views, and of the names, into each class's probability."""

    views: tuple[View, ...]
    mix: Array
    """(views,): the share of each one's cosine. Empty without examples."""
    shown: Mask
    """(classes,): which have an example."""
    checks: int = field(default=0, kw_only=True)
    """How many independent, human-labelled examples were held out."""

    @property
    def calibrated(self) -> bool:
        return self.checks >= CHECKS_TO_CALIBRATE and bool(self.shown.all())

    @property
    def encoders(self) -> int:
        """How many must see an image."""
        return len({view.encoder for view in self.views})

    @abstractmethod
    def probabilities(self, signals: Signals) -> Array:
        """(images, classes)."""

    @abstractmethod
    def predict(self, signals: Signals) -> tuple[Mask, Array]:
        """The labels, as (images, classes), and the chance that each whole row is right."""

    def answer(self, signals: Signals) -> tuple[Mask, Array, Array]:
        """What `predict` gives, and then each class's score."""
        return *self.predict(signals), self.probabilities(signals)

    def _cosines(self, signals: Signals) -> Array:
        shares = zip(self.views, self.mix, strict=True)
        return np.asarray(sum(share * signals.cosines[view] for view, share in shares))

    def _view_priors(self, total: float) -> tuple[Array, Array]:
        """The centre and spread of each view's weight."""
        shares = _prior_shares(self.views)
        return total * shares, total * np.maximum(shares, VIEW_SPREAD)

    def _set_mix(self, weights: Array) -> float:
        """Returns their total. Where they come to less than 1, the prior makes up the rest."""
        weights = weights + max(0, 1 - weights.sum()) * _prior_shares(self.views)
        self.mix = weights / weights.sum()
        return float(weights.sum())


def _prior_shares(views: Sequence[View]) -> Array:
    shares = np.array([1 if view.stage is Stage.LAST else INNER_PRIOR for view in views])
    return np.asarray(shares / shares.sum())
