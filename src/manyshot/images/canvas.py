"""A whole picture that regions are cut from, and the rules for which of them are blank."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import BinaryIO

import numpy as np
from PIL import Image

from manyshot.core.parts import Box
from manyshot.core.recent import Recent
from manyshot.images.depth import Samples, is_missing
from manyshot.images.view import View

_NEARLY = 5
"""How far from black or white a lossy codec may leave them."""
_DARKEST_GLASS, _SPREAD_OF_GLASS, _GRAIN = 200, 16, 4
_SMUDGED = 1
"""The percentage of bare glass that may have faint marks."""


SEGMENTS = Recent[Samples | None](2**16, 0, lambda one: 0 if one is None else one.nbytes)
"""Decoded tiles and strips. None is one that its file leaves out, as sparse rasters do."""


@dataclass(frozen=True, eq=False)
class Outline:
    """What a file's header says of its picture."""

    size: tuple[int, int]
    """Upright."""
    is_deep: bool
    picks_bands: bool
    is_lossy: bool


class Canvas(Outline, ABC):
    """It holds no open file, so any thread may use it at any time. Boxes are upright."""

    @abstractmethod
    def cut(self, file: BinaryIO, box: Box, view: View, at_least: int | None) -> Image.Image:
        """In 8 bits, with whatever profile and orientation are still to be applied."""

    @abstractmethod
    def is_blank(self, file: BinaryIO, box: Box) -> bool:
        """Whether there is nothing in it to label."""

    @abstractmethod
    def shade_all(self, file: BinaryIO, view: View) -> None:
        """Have the view find its ranges for the whole picture."""


@dataclass(frozen=True, eq=False)
class DecodedCanvas(Canvas):
    """Of a file that cannot be read by window."""

    picture: Callable[[], Image.Image]
    """Upright, and decoded only if it is not at hand."""
    render: Callable[[View], Image.Image]

    def cut(self, file: BinaryIO, box: Box, view: View, at_least: int | None) -> Image.Image:
        picture = self.picture()
        if at_least and box[2:] == picture.size:
            return picture.reduce(max(min(picture.size) // at_least, 1))
        # `crop` would apply Pillow's lower limit on pixels.
        return picture.transform(box[2:], Image.Transform.EXTENT, box.corners)

    def is_blank(self, file: BinaryIO, box: Box) -> bool:
        image = self.cut(file, box, View(), None)
        if image.has_transparency_data and not image.getchannel("A").getbbox():
            return True
        # On the whole picture's range, faint content can come out as one shade too.
        return is_flat(np.atleast_3d(np.asarray(image)), None, self.is_lossy or self.is_deep)

    def shade_all(self, file: BinaryIO, view: View) -> None:
        self.render(view)


def is_flat(samples: Samples, gap: float | None, is_lossy: bool) -> bool:
    """Whether (rows, columns, bands) hold no data, or just one value.

    A lossy codec can flatten a calm sea, so then that value must also be black or white.
    """
    if is_missing(first := samples[0, 0], gap).all():
        return bool(is_missing(samples, gap).all())
    if is_lossy and first.max() > _NEARLY and first.min() < 255 - _NEARLY:
        return False
    return bool((samples[0] == first).all() and (samples == samples[0]).all())


def is_glass(samples: Samples) -> bool:
    """Whether 8-bit colour is an even near-white, but for a sensor's noise and faint marks."""
    if samples[0, 0].min() < _DARKEST_GLASS - _SPREAD_OF_GLASS:
        return False
    smooth = np.asarray(Image.fromarray(samples).reduce(_GRAIN))
    if (darkest := smooth.min(axis=2)).min() < _DARKEST_GLASS:
        return False
    return bool(smooth.max() - np.percentile(darkest, _SMUDGED) <= _SPREAD_OF_GLASS)
