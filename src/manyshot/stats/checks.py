"""What a model made of labelled images that it had not learned from."""

from dataclasses import dataclass

import numpy as np

from manyshot.stats.arrays import Floats, Indices, Mask


@dataclass(frozen=True)
class CheckScores:
    """Its tables are (checks, classes)."""

    actual: Mask
    said: Mask
    scores: Floats
    """With one label an image, each class's probability if all classes were equally common."""
    groups: Indices
    are_held_out: bool = False
    """Whether the user gave them apart from the examples, and so perhaps from the collection."""

    @property
    def group_size(self) -> float:
        """How many checks it takes to make one independent one."""
        return len(self.groups) / len(np.unique(self.groups))

    def variance_of_sum(self, residuals: Floats) -> float:
        """The checks of a group are taken to err together."""
        members = np.unique(self.groups, return_inverse=True)[1]
        return float(np.square(np.bincount(members, residuals)).sum())


def as_independent(weights: Floats, groups: Indices) -> Floats:
    """The checks' weights, scaled to add up to the number of independent checks as good as them."""
    together = np.bincount(groups, weights)
    return np.asarray(weights * weights.sum() / (together @ together or 1))
