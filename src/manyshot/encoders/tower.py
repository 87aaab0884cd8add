"""What it takes to run an encoder, whichever library does it."""

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray
from PIL.Image import Image

from manyshot.encoders.stages import Stage

Rows = NDArray[np.float32]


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
