"""What it takes to run an encoder, whichever library does it, and the stages that it may have."""

from collections.abc import Sequence
from enum import IntEnum
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray
from PIL.Image import Image

STATISTICS = 4
"""An inner stage's vector is the patches' mean and deviation at one layer, and then at another."""

Rows = NDArray[np.float32]


class Stage(IntEnum):
    """The inner stages describe colour and texture. The last gives the model's own features."""

    EARLY = 0
    MIDDLE = 1
    LAST = 2


def blocks_of(stage: Stage, blocks: int) -> tuple[range, tuple[int, ...]]:
    """The stage's blocks, counted from 0, and those after which the patches are measured."""
    start, middle, end = (blocks * (2 * stage + sixth) // 6 for sixth in range(3))
    return range(start, end), () if stage is Stage.LAST else (middle - 1, end - 1)


class Tower(Protocol):
    """A loaded encoder. Any thread may use it, and every vector that it returns has unit length."""

    precision: str

    def prepare(self, image: Image) -> NDArray[Any]:
        """One image as the network takes it."""

    def encode_images(
        self, prepared: Sequence[NDArray[Any]], depth: Stage = Stage.LAST, alone: bool = False
    ) -> dict[Stage, Rows]:
        """The vectors of each stage that it has, up to `depth`.

        A batch that is `alone` has no others running beside it, and may take every core.
        """

    def encode_cells(self, collages: Sequence[Image], side: int) -> Rows:
        """(collages, cells, dimensions): the mean of the patch tokens in each cell."""

    def encode_texts(self, texts: Sequence[str]) -> Rows:
        """In the same space as the images' last stage."""

    def logit_scale(self) -> float:
        """What the model's training multiplied image-text cosines by."""
