"""What the local labeler's parts take and return."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from manyshot.core.task import Example
from manyshot.encoders.tower import Detail, Output, Stage

Array = NDArray[np.floating[Any]]
Mask = NDArray[np.bool_]
Indices = NDArray[np.intp]


class View(NamedTuple):
    """One stage of one encoder, which gives each image a vector."""

    encoder: int
    stage: Output

    @property
    def is_inner(self) -> bool:
        """Whether it describes the whole image's colour and texture."""
        return self.stage < Stage.LAST

    @property
    def is_close(self) -> bool:
        """Whether it takes a close look at the image's patches."""
        return isinstance(self.stage, Detail)


NAMED = View(0, Stage.LAST)
"""The view that class names are compared with."""

Features = Mapping[View, Array]
"""For each view, a row for each image."""


@dataclass(frozen=True)
class EncodedExamples:
    """The examples as arrays, with a row for each."""

    features: Features
    labels: Mask
    """(examples, classes)."""
    groups: Indices
    """Examples with the same number are never used to check each other."""
    human: Mask
    """Whose labels may calibrate."""
    are_grouped: bool = False
    """Whether the user gave the groups, which are then final."""
    sources: Sequence[Example] = ()
    """What the rows were made from, where they are images."""

    @property
    def shown(self) -> Mask:
        """(classes,): which have an example."""
        return np.asarray(self.labels.any(axis=0))

    def of_rows(self, rows: Indices, more: Features) -> "EncodedExamples":
        """Some of them, with more views, which have only those rows."""
        features = {**{view: one[rows] for view, one in self.features.items()}, **more}
        parts = self.labels[rows], self.groups[rows], self.human[rows]
        sources = [self.sources[row] for row in rows]
        return EncodedExamples(features, *parts, self.are_grouped, sources)

    def lacking(self, classes: Sequence[str]) -> list[str]:
        """The names of the classes that have no example."""
        return list(compress(classes, ~self.shown))


@dataclass(frozen=True)
class EncodedNames:
    """Text vectors, scaled so that a dot product with an image's `NAMED` view is a logit."""

    classes: Array
    """(classes, dimensions)."""
    anything: Array
    """(dimensions,): a caption that fits any image, for the classes to beat."""
    offsets: Array | float = 0.0
    """(classes,): added to the margins, where examples showed that some names are favoured."""

    def margins(self, features: Features) -> Array:
        """(images, classes): how much better each name fits than a caption that says nothing."""
        return features[NAMED] @ (self.classes - self.anything).T + self.offsets


@dataclass(frozen=True)
class Signals:
    """How well each class fits each image. Every array is (images, classes)."""

    cosines: Mapping[View, Array]
    """With the class's prototype, or 0 if it has none."""
    margins: Array
    """Of the class's name, or 0 where names were not read."""

    def __getitem__(self, rows: Mask | Indices) -> "Signals":
        return Signals({v: one[rows] for v, one in self.cosines.items()}, self.margins[rows])

    def only(self, views: Sequence[View]) -> "Signals":
        """What is known of images that have just these views."""
        margins = self.margins if NAMED in views else np.zeros_like(self.margins)
        return Signals({v: self.cosines[v] for v in views if v in self.cosines}, margins)


def stacked(views: Sequence[View], rows: Sequence[Sequence[Array]]) -> Features:
    """From each image's vectors, in the order of `views`."""
    return {view: np.array([row[at] for row in rows]) for at, view in enumerate(views)}


def unit(rows: Array) -> Array:
    lengths: Array = np.linalg.norm(rows, axis=-1, keepdims=True)
    return rows / np.maximum(lengths, 1e-12)
