"""What it takes to run an encoder, whichever library does it, and the stages that it may have."""

from collections.abc import Iterator, Sequence
from enum import IntEnum
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray
from PIL.Image import Image

STATISTICS = 4
"""An inner stage's vector is the patches' mean and deviation at one layer, and then at another."""

PATCH_LAYERS = 2

Rows = NDArray[np.float32]
Patches = NDArray[np.float16]
"""(layers, patches, width): one image's, row by row, each of unit length."""


class Stage(IntEnum):
    """The inner stages describe colour and texture. The last gives the model's own features."""

    EARLY = 0
    MIDDLE = 1
    LAST = 2


class Detail(IntEnum):
    """What a lens keeps of an image's patches. The numbers go on from those of the stages."""

    FINE_SPOT = 3
    """What the oddest patches look like, at the earlier of the two layers."""
    COARSE_SPOT = 4
    MAP = 5
    SAMPLE = 6


SPOTS = (Detail.FINE_SPOT, Detail.COARSE_SPOT)
Output = Stage | Detail
"""One of the vectors that an encoder can give an image."""


def patch_blocks(blocks: int) -> tuple[int, int]:
    """Those after which patches are read. Earlier ones see only edges, and later only wholes."""
    return blocks // 2 - 1, 3 * blocks // 4 - 1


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

    def encode_patches(self, images: Sequence[NDArray[np.uint8]]) -> Iterator[Patches]:
        """Only of the built-in DINOv2. An image is of any shape that is made of whole patches."""

    def nearest_cosines(self, patches: Rows, known: Rows) -> Rows:
        """(layers, patches): each one's highest cosine with the `known` ones of its layer."""

    def encode_cells(self, collages: Sequence[Image], side: int) -> Rows:
        """(collages, cells, dimensions): the mean of the patch tokens in each cell."""

    def encode_texts(self, texts: Sequence[str]) -> Rows:
        """In the same space as the images' last stage."""

    def logit_scale(self) -> float:
        """What the model's training multiplied image-text cosines by."""
