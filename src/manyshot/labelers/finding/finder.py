"""A fitted finder, and its search: outlines from patches, and then a look at each crop."""

from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import islice
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from manyshot.core.errors import UnreadableImage
from manyshot.core.items import Item
from manyshot.core.parts import Box, Kind, Part
from manyshot.core.progress import Progress
from manyshot.core.scratch import Spool
from manyshot.core.streams import READERS, map_ahead
from manyshot.encoders.images import Encoded
from manyshot.encoders.lenses import Lens, Spotter
from manyshot.encoders.oddness_map import OddnessMap
from manyshot.encoders.tower import Detail, Output, Stage
from manyshot.images.decoding import upright_size
from manyshot.labelers.finding.outlines import Outliner
from manyshot.labelers.finding.scenes import Scale, Window
from manyshot.stats.arrays import Floats
from manyshot.stats.boxes import as_rows, distinct
from manyshot.stats.logistic import Weights, logits
from manyshot.store.features import Vector

Encode = Callable[[Iterable[Item], Output, Lens | None], Generator[Encoded, None, None]]
"""Gives one vector of each item, from the small encoder."""

_FEWEST_SCENES, _FEWEST_THINGS = 5, 30
"""With fewer images that have boxes, or fewer boxes, a find's chance is only a guess."""


class Find(NamedTuple):
    box: Box
    chance: float
    """That it is of a thing. For an outline, the logarithm of those odds."""


class Searched(NamedTuple):
    image: Item
    finds: list[Find]
    fault: str = ""
    """Why some or all of it could not be searched."""


class Trial(NamedTuple):
    """What was found in the example images, each by a finder that had not learned from it."""

    scenes: int
    """How many of them had boxes."""
    images: int
    classes: list[int]
    """Of each box, the position of its first class."""
    found: list[float]
    """Of each box, the chance of its find, or 0 if it had none."""
    false: list[float]
    """The chance of each find that was of no box."""


@dataclass(frozen=True)
class Finder:
    """`labeler_file.py` says how it is saved."""

    scale: Scale
    spotting: Weights
    """From the patches around each patch, to whether it is a thing's middle."""
    outliner: Outliner
    verifying: Weights
    """From a crop's vector, to whether it shows a thing."""
    blending: Weights
    """From the odds of an outline and of its crop, to those of the find."""
    trial: Trial

    @property
    def is_calibrated(self) -> bool:
        return self.trial.scenes >= _FEWEST_SCENES and len(self.trial.found) >= _FEWEST_THINGS

    def search(
        self, images: Sequence[Item], encode: Encode, progress: Progress
    ) -> Iterator[Searched]:
        """In order. What lies between its two passes waits on disk."""
        outlined = Spool(self._outlined(images, encode, progress))
        pairs = zip(images, outlined, strict=True)
        crops = (crop for image, (outlines, _) in pairs for crop in crops_of(image, outlines))
        with closing(encode(crops, Stage.LAST, None)) as encoded:
            for number, (outlines, fault) in enumerate(outlined):
                vectors = list(islice(encoded, len(outlines)))
                finds = [
                    Find(box, self._chance(odds, vector[0]))
                    for (box, odds), vector in zip(outlines, vectors, strict=True)
                    if not isinstance(vector, UnreadableImage)
                ]
                progress("Checking the finds", number + 1, len(images))
                yield Searched(images[number], finds, fault or _first_fault(vectors))

    def _chance(self, odds: float, crop: Vector) -> float:
        return float(expit(logits(np.array([odds, logits(crop, self.verifying)]), self.blending)))

    def _outlined(
        self, images: Sequence[Item], encode: Encode, progress: Progress
    ) -> Iterator[tuple[list[Find], str]]:
        sizes = Spool(map_ahead(_size_or_fault, images, READERS))

        def windows() -> Iterator[list[Window]]:
            for image, size in zip(images, sizes, strict=True):
                yield [] if isinstance(size, str) else self.scale.windows(image, size)

        done, total = 0, sum(map(len, windows()))
        every = (window.item for some in windows() for window in some)
        with closing(encode(every, Detail.MAP, Spotter(self.scale.patch, self.spotting))) as maps:
            for size, some in zip(sizes, windows(), strict=True):
                outlines, fault = list[Find](), size if isinstance(size, str) else ""
                for window, found in zip(some, maps, strict=False):
                    if isinstance(found, UnreadableImage):
                        fault = str(found)
                    else:
                        chances = OddnessMap.from_vector(found[0]).distances.astype(float)
                        outlines += outlines_in(window, chances, self.outliner)
                    progress("Looking for things", done := done + 1, total)
                yield without_repeats(outlines), fault


def outlines_in(window: Window, chances: Floats, outliner: Outliner) -> Iterator[Find]:
    """In the pixels of its image."""
    boxes, odds = outliner.outlines(chances)
    boxes *= np.tile(np.divide(window.box[2:], chances.shape[::-1]), 2)
    boxes[:, :2] += window.box[:2]
    left, top, right, bottom = window.core.corners
    for (x, y, width, height), own in zip(boxes.tolist(), odds.tolist(), strict=True):
        box = Box.between(x, y, x + width, y + height).within(window.box)
        if box.area and left <= x + width / 2 < right and top <= y + height / 2 < bottom:
            yield Find(box, own)


def without_repeats(outlines: list[Find]) -> list[Find]:
    """Two windows may each see a thing's middle on their own side."""
    boxes, odds = as_rows(one.box for one in outlines), np.array([one.chance for one in outlines])
    return [outlines[number] for number in distinct(boxes, odds)]


def crops_of(image: Item, finds: Iterable[Find]) -> list[Item]:
    return [replace(image, part=Part(Kind.FIND, one.box, image.part.time)) for one in finds]


def _size_or_fault(image: Item) -> tuple[int, int] | str:
    try:
        return upright_size(image)
    except UnreadableImage as error:
        return str(error)


def _first_fault(encoded: list[Encoded]) -> str:
    return next((str(one) for one in encoded if isinstance(one, UnreadableImage)), "")
