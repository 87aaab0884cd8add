"""What the heads take and return."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]
Mask = NDArray[np.bool_]
Indices = NDArray[np.intp]


@dataclass(frozen=True)
class EncodedExamples:
    """The examples as arrays, with a row for each."""

    features: Array
    """(examples, dimensions)."""
    labels: Mask
    """(examples, classes)."""
    groups: Indices
    """Examples with the same number are never used to check each other."""
    human: Mask
    """Whose labels may calibrate."""

    @property
    def shown(self) -> Mask:
        """(classes,): which have an example."""
        return np.asarray(self.labels.any(axis=0))

    def lacking(self, classes: Sequence[str]) -> list[str]:
        """The names of the classes that have no example."""
        return list(compress(classes, ~self.shown))


@dataclass(frozen=True)
class EncodedNames:
    """Text vectors, scaled so that a dot product with an image's features is a logit.

    They match the leading dimensions of the features; any others are from other encoders.
    """

    classes: Array
    """(classes, dimensions)."""
    anything: Array
    """(dimensions,): a caption that fits any image, for the classes to beat."""

    def margins(self, features: Array) -> Array:
        """(images, classes): how much better each name fits than a caption that says nothing."""
        return features[:, : len(self.anything)] @ (self.classes - self.anything).T


def unit(rows: Array) -> Array:
    lengths: Array = np.linalg.norm(rows, axis=-1, keepdims=True)
    return rows / np.maximum(lengths, 1e-12)
