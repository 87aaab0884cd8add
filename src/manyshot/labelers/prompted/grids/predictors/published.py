"""The CollagePrompt paper's predictor: graph convolutions with HGP-SL pooling (Appendix C).

It is told which images touch, and not where they are, so mirrored layouts score alike.
"""

import math

import numpy as np

from manyshot.labelers.prompted.grids.layout import Features, Indices, Scorer, Scores
from manyshot.labelers.prompted.grids.predictors.network import PredictorNetwork, Tensor, nn, torch

_HIDDEN = 128
_POOLING_RATIO = 0.5
_GRAPHS_AT_ONCE = 256  # More would no longer fit a processor's cache.


class Published(PredictorNetwork):
    """Predicts a whole collage's accuracy, as the paper's network does."""

    kind = "published"
    batch_size, learning_rate, weight_decay, patience = 512, 0.001, 0.0, 20

    def __init__(self, side: int, width: int, classes: int) -> None:
        super().__init__(side, width, classes)
        self.first = nn.Linear(width, _HIDDEN, bias=False)
        self.later = nn.ModuleList(nn.Linear(_HIDDEN, _HIDDEN, bias=False) for _ in range(2))
        self.biases = nn.Parameter(torch.zeros(3, _HIDDEN))
        self.attention = nn.ModuleList(nn.Linear(_HIDDEN, 2, bias=False) for _ in range(2))
        self.head = nn.Sequential(
            nn.Linear(2 * _HIDDEN, 128), nn.ReLU(), nn.Linear(128, 64), nn.ReLU(), nn.Linear(64, 1)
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
        images = embedded.reshape(-1, _HIDDEN)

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
