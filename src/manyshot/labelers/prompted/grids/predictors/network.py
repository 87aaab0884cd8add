"""What the two predictors have in common."""

from abc import ABC, abstractmethod
from typing import ClassVar

import numpy as np

from manyshot.core.errors import needs_extra
from manyshot.labelers.prompted.grids.layout import Features, Indices, Scorer, Scores, adjacency

with needs_extra("local", "A collage predictor"):
    import torch
    from torch import Tensor, nn

__all__ = ["PredictorNetwork", "Tensor", "nn", "torch"]


class PredictorNetwork(nn.Module, ABC):
    """Predicts a collage's accuracy from its images' features, cell by cell.

    Work that depends on one image alone is done once, in `embed`.
    """

    kind: ClassVar[str]
    batch_size: ClassVar[int]
    learning_rate: ClassVar[float]
    weight_decay: ClassVar[float]
    patience: ClassVar[int]
    """Training stops after this many epochs without a lower validation loss."""

    def __init__(self, side: int, width: int, classes: int) -> None:
        super().__init__()
        self.sizes = {"side": side, "width": width, "classes": classes}
        self.adjacent = torch.from_numpy(adjacency(side)).float()

    @abstractmethod
    def prepare(self, features: Features, labels: Indices, right: Tensor) -> None:
        """Set what is not learned by descent, from the training images. A label of -1 is none."""

    @abstractmethod
    def embed(self, features: Tensor) -> Tensor:
        """(..., width) to (..., embedding)."""

    @abstractmethod
    def loss(self, embedded: Tensor, right: Tensor) -> Tensor:
        """From collages (N, cells, embedding) and which cells were right (N, cells)."""

    @abstractmethod
    def accuracy(self, embedded: Tensor) -> Tensor:
        """(N,): the share of each collage's cells that is expected to be right."""

    @abstractmethod
    def scorer(self, embedded: Features) -> Scorer:
        """For reorderings of these collages."""

    @torch.inference_mode()
    def embedded(self, features: Features) -> Features:
        return self.embed(torch.from_numpy(features.astype(np.float32))).numpy()

    @torch.inference_mode()
    def fitness(self, embedded: Features) -> Scores:
        return self.accuracy(torch.from_numpy(embedded)).numpy()
