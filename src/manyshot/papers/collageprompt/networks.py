"""The two networks that predict how well a collage will be read. They need PyTorch."""

import math
from abc import ABC, abstractmethod
from typing import ClassVar

import numpy as np
from scipy.special import expit

from manyshot.core.errors import needs_extra
from manyshot.papers.collageprompt.order_search import Features, Scorer, Scores, adjacency
from manyshot.stats.arrays import Indices

with needs_extra("local", "A collage predictor"):
    import torch
    from torch import Tensor, nn


__all__ = ["Improved", "PredictorNetwork", "Published", "Tensor", "torch"]

_COMPONENTS = 96
_HIDDEN = 16
_SPREAD = 5  # Brings lengths and products, which vary by about a fifth, to the other traits' scale.
_SHRINKAGE = 0.1
_TEMPERATURE = 2.5  # A discriminant is too sure of itself.

_NODE_WIDTH = 128
_POOLING_RATIO = 0.5
_GRAPHS_AT_ONCE = 256  # More would no longer fit a processor's cache.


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


class Improved(PredictorNetwork):
    """The default: a chance for each cell, from its image, its position and its company.

    A cell's logit is a sum of one term for the image in that position and one for each other image,
    larger if the two touch. The terms are tabled once, so scoring an order is only look-ups.
    """

    kind = "improved"
    batch_size, learning_rate, weight_decay, patience = 128, 0.01, 0.0001, 10

    def __init__(self, side: int, width: int, classes: int) -> None:
        super().__init__(side, width, classes)
        self.centre = nn.Buffer(torch.zeros(width))
        self.axes = nn.Buffer(torch.zeros(width, _COMPONENTS))
        self.class_axes = nn.Buffer(torch.zeros(_COMPONENTS, classes))
        self.class_offsets = nn.Buffer(torch.zeros(classes))
        self.class_means = nn.Buffer(torch.zeros(classes, _COMPONENTS))
        self.traits = nn.Linear(classes + 3, _HIDDEN)
        self.looks = nn.Sequential(nn.Dropout(0.5), nn.Linear(_COMPONENTS, _HIDDEN, bias=False))
        self.ease = nn.Linear(_HIDDEN, 1)
        self.position = nn.Linear(_HIDDEN, side**2)
        self.mine = nn.Linear(_HIDDEN, _HIDDEN)
        self.theirs = nn.Linear(_HIDDEN, _HIDDEN, bias=False)
        self.likeness = nn.Linear(2, _HIDDEN, bias=False)
        self.company = nn.Linear(_HIDDEN, 2, bias=False)
        nn.init.zeros_(self.position.weight)
        nn.init.zeros_(self.company.weight)

    def prepare(self, features: Features, labels: Indices, right: Tensor) -> None:
        """Principal components, and a linear discriminant that guesses each image's class."""
        centred = features - features.mean(axis=0)
        axes = np.linalg.eigh(centred.T @ centred).eigenvectors[:, ::-1][:, :_COMPONENTS]
        axes = axes / max(np.sqrt(np.square(centred).sum(axis=1).mean()), 1e-9)
        self.centre.copy_(torch.from_numpy(features.mean(axis=0)))
        self.axes[:, : axes.shape[1]] = torch.from_numpy(axes)
        self.ease.bias.data.fill_(float(right.mean().logit(0.01)))
        if (labels >= 0).any():
            rows, labels = centred[labels >= 0] @ self.axes.numpy(), labels[labels >= 0]
            means = np.zeros((len(self.class_offsets), _COMPONENTS))
            np.add.at(means, labels, rows / np.bincount(labels)[labels, None])
            scatter = np.cov(rows - means[labels], rowvar=False, bias=True)
            weights = np.linalg.solve(
                scatter + _SHRINKAGE * np.eye(_COMPONENTS) / _COMPONENTS, means.T
            )
            self.class_means.copy_(torch.from_numpy(means))
            self.class_axes.copy_(torch.from_numpy(weights))
            self.class_offsets.copy_(torch.from_numpy(-(means * weights.T).sum(axis=1) / 2))

    def embed(self, features: Tensor) -> Tensor:
        """An image's direction, its chance of each class, and what is learned about it."""
        components = (features - self.centre) @ self.axes
        logits = (components @ self.class_axes + self.class_offsets) / _TEMPERATURE
        probabilities = logits.softmax(dim=-1)
        best = logits.topk(2).values
        margin = (best[..., :1] - best[..., 1:]).log1p() - 2
        typical = (components * (probabilities @ self.class_means)).sum(dim=-1, keepdim=True)
        unusual = components.norm(dim=-1, keepdim=True)
        known = torch.cat(
            [probabilities, margin, _SPREAD * typical - 2, _SPREAD * (unusual - 1)], -1
        )
        traits = (self.traits(known) + self.looks(components)).tanh()
        return torch.cat(
            [nn.functional.normalize(components, dim=-1), probabilities, traits], dim=-1
        )

    def loss(self, embedded: Tensor, right: Tensor) -> Tensor:
        return nn.functional.binary_cross_entropy_with_logits(self._logits(embedded), right)

    def accuracy(self, embedded: Tensor) -> Tensor:
        return self._logits(embedded).sigmoid().mean(dim=1)

    def scorer(self, embedded: Features) -> Scorer:
        with torch.inference_mode():
            placed, touching = (t.numpy() for t in self._tables(torch.from_numpy(embedded)))
        cells = embedded.shape[1]
        own, other = np.nonzero(self.adjacent.numpy())
        edges_of_cells = np.eye(cells, dtype=np.float32)[own]

        def score(collages: Indices, orders: Indices) -> Scores:
            rows = cells * (orders + cells * collages[:, None, None])
            logits = placed.take(rows + np.arange(cells))
            logits += touching.take(rows[..., own] + orders[..., other]) @ edges_of_cells
            return np.asarray(expit(logits).mean(axis=-1))

        return score

    def _logits(self, embedded: Tensor) -> Tensor:
        placed, touching = self._tables(embedded)
        return placed.diagonal(dim1=1, dim2=2) + (touching * self.adjacent).sum(dim=-1)

    def _tables(self, embedded: Tensor) -> tuple[Tensor, Tensor]:
        """Logits for (collage, image, cell), and what (collage, image, neighbour) adds."""
        looks, probabilities, traits = torch.split(
            embedded, [_COMPONENTS, len(self.class_offsets), _HIDDEN], -1
        )
        alike = torch.stack([looks @ looks.mT, probabilities @ probabilities.mT], dim=-1)
        pairs = self.mine(traits)[:, :, None] + self.theirs(traits)[:, None] + self.likeness(alike)
        sharing, touching = self.company(pairs.relu()).unbind(dim=-1)
        mates = (sharing * (1 - torch.eye(embedded.shape[1]))).mean(dim=-1, keepdim=True)
        return self.ease(traits) + self.position(traits) + mates, touching.contiguous()


class Published(PredictorNetwork):
    """The paper's network: graph convolutions with HGP-SL pooling (Appendix C).

    It predicts a whole collage's accuracy. It is told which images touch, and not where they are,
    so mirrored layouts score alike.
    """

    kind = "published"
    batch_size, learning_rate, weight_decay, patience = 512, 0.001, 0.0, 20

    def __init__(self, side: int, width: int, classes: int) -> None:
        super().__init__(side, width, classes)
        self.first = nn.Linear(width, _NODE_WIDTH, bias=False)
        self.later = nn.ModuleList(
            nn.Linear(_NODE_WIDTH, _NODE_WIDTH, bias=False) for _ in range(2)
        )
        self.biases = nn.Parameter(torch.zeros(3, _NODE_WIDTH))
        self.attention = nn.ModuleList(nn.Linear(_NODE_WIDTH, 2, bias=False) for _ in range(2))
        self.head = nn.Sequential(
            nn.Linear(2 * _NODE_WIDTH, 128),
            nn.ReLU(),
            nn.Linear(128, 64),
            nn.ReLU(),
            nn.Linear(64, 1),
        )
        self.mean, self.spread = nn.Buffer(torch.zeros(())), nn.Buffer(torch.ones(()))

    def prepare(self, features: Features, labels: Indices, right: Tensor) -> None:
        self.mean.copy_(right.mean())
        self.spread.copy_(right.mean(dim=1).std(correction=0).clamp(min=0.01))

    def embed(self, features: Tensor) -> Tensor:
        embedded: Tensor = self.first(features)
        return embedded

    def loss(self, embedded: Tensor, right: Tensor) -> Tensor:
        """The mean squared error of the z-scored accuracy."""
        return ((self.accuracy(embedded) - right.mean(dim=1)) / self.spread).square().mean()

    def accuracy(self, embedded: Tensor) -> Tensor:
        nodes, edges, summary = embedded, self.adjacent, torch.zeros(())
        for stage, bias in enumerate(self.biases):
            if stage:
                nodes = self.later[stage - 1](nodes)
            # Learned edges already include each node's own.
            links = edges if stage else edges + torch.eye(len(edges))
            nodes = (_normalised(links) @ nodes).add_(bias).relu_()
            if stage < len(self.attention):
                nodes, edges = _pool(nodes, edges, self.attention[stage])
            summary = summary + torch.cat([nodes.amax(dim=1), nodes.mean(dim=1)], dim=1)
        z_score: Tensor = self.head(summary)[:, 0]
        return self.mean + self.spread * z_score

    def scorer(self, embedded: Features) -> Scorer:
        cells = embedded.shape[1]
        images = embedded.reshape(-1, _NODE_WIDTH)

        def score(collages: Indices, orders: Indices) -> Scores:
            graphs = (orders + cells * collages[:, None, None]).reshape(-1, cells)
            batches = np.split(graphs, range(_GRAPHS_AT_ONCE, len(graphs), _GRAPHS_AT_ONCE))
            scores = [self.fitness(images.take(batch, axis=0)) for batch in batches]
            return np.concatenate(scores).reshape(orders.shape[:2])

        return score


def _normalised(edges: Tensor) -> Tensor:
    scale = edges.sum(dim=-1).clamp(min=1e-9).rsqrt()
    return scale[..., :, None] * edges * scale[..., None, :]


def _pool(nodes: Tensor, edges: Tensor, attention: nn.Module) -> tuple[Tensor, Tensor]:
    """Keep the nodes that their neighbours explain worst, and learn edges between those."""
    count, size, width = nodes.shape
    own = torch.eye(size)
    information = ((own - _normalised(edges) * (1 - own)) @ nodes.detach()).abs().sum(dim=-1)
    kept = information.topk(math.ceil(_POOLING_RATIO * size)).indices
    graphs = torch.arange(count)[:, None]
    rows = (kept + size * graphs).flatten()
    nodes = nodes.reshape(-1, width).index_select(0, rows).reshape(count, -1, width)
    edges = edges.expand(count, size, size)[graphs[..., None], kept[..., None], kept[:, None]]
    source, target = attention(nodes).unbind(dim=-1)
    affinity = nn.functional.leaky_relu(source[..., None] + target[:, None], 0.2)
    return nodes, _sparsemax(affinity + edges)


def _sparsemax(logits: Tensor) -> Tensor:
    """Like softmax, but weak edges get exactly zero."""
    sums = logits.sort(dim=-1, descending=True).values.cumsum(dim=-1)
    threshold = ((sums - 1) / torch.arange(1, logits.shape[-1] + 1)).amax(dim=-1, keepdim=True)
    return (logits - threshold).relu()
