"""The default predictor: a chance for each cell, from its image, its position and its company.

A cell's logit is a sum of one term for the image in that position and one for each other image,
larger if the two touch. The terms are tabled once, so scoring an order is only look-ups.
"""

import numpy as np
from scipy.special import expit

from manyshot.labelers.prompted.grids.layout import Features, Indices, Scorer, Scores
from manyshot.labelers.prompted.grids.predictors.network import PredictorNetwork, Tensor, nn, torch

_COMPONENTS = 96
_HIDDEN = 16
_SPREAD = 5  # Brings lengths and products, which vary by about a fifth, to the other traits' scale.
_SHRINKAGE = 0.1
_TEMPERATURE = 2.5  # A discriminant is too sure of itself.


class Improved(PredictorNetwork):
    """Predicts each cell's chance of being read right."""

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
