"""A simulated reader of 3x3 collages, for which the best order is known."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from manyshot.papers.collageprompt.arrangers import search_cells
from manyshot.papers.collageprompt.effects import Shuffles
from manyshot.papers.collageprompt.order_search import adjacency, exhaustive, whole_collages

SIDE, CELLS = 3, 9
ADJACENT = adjacency(SIDE)
# Logits shaped like the paper's Figure 4: best at the top left, worst at the bottom left.
POSITION = np.array([0.8, 0.4, 0.2, 0.0, -0.4, -0.2, -0.6, -0.1, -0.1])


@dataclass(frozen=True)
class Simulator:
    labels: np.ndarray
    ease: np.ndarray
    """Each image's logit, before any effect of layout."""
    position: float = 1.0
    adjacency: float = 0.6
    """Added to the logit for each neighbour of the same class."""
    leak: float = 0.4
    """The share of errors that copy a neighbour of another class."""

    @classmethod
    def planted(cls, features, labels, **effects):
        """Ease depends on the class, on how typical of it the image is, and on what is unseen."""
        random = np.random.default_rng(0)
        means = np.array([features[labels == k].mean(axis=0) for k in range(labels.max() + 1)])
        typical = (features * means[labels]).sum(axis=1)
        ease = 0.8 * random.normal(size=len(means))[labels]
        ease += 0.5 * (typical - typical.mean()) / typical.std()
        return cls(labels, ease + 0.3 * random.normal(size=len(labels)), **effects)

    def probabilities(self, collages):
        truth = self.labels[collages]
        own, other = np.nonzero(ADJACENT)
        alike = (truth[..., own] == truth[..., other]) @ np.eye(CELLS)[own]
        return expit(self.ease[collages] + self.position * POSITION + self.adjacency * alike)

    def read(self, collages, random):
        """The label said of each cell."""
        truth, classes = self.labels[collages], self.labels.max() + 1
        wrong = (truth + random.integers(1, classes, truth.shape)) % classes
        strangers = (truth[:, :, None] != truth[:, None]) & ADJACENT
        copied = np.take_along_axis(
            truth, (random.random(strangers.shape) * strangers).argmax(2), 1
        )
        wrong = np.where(strangers.any(2) & (random.random(truth.shape) < self.leak), copied, wrong)
        return np.where(random.random(truth.shape) < self.probabilities(collages), truth, wrong)

    def shuffles(self, groups, times, random):
        collages = random.permuted(np.repeat(groups, times, axis=0), axis=1)
        numbers = np.arange(len(groups)).repeat(times)
        said = self.read(collages, random)
        return collages, Shuffles(self.labels[collages], said, numbers, ADJACENT)

    def gap_closed(self, network, features, groups, random):
        """Expected accuracies of random, found and best orders, and the share of the gap closed."""

        def score(which, orders):
            return self.probabilities(groups[which[:, None, None], orders]).mean(axis=-1)

        shuffled = random.permuted(np.repeat(groups, 500, axis=0), axis=1)
        order = search_cells(network, features, groups.ravel(), SIDE, random)
        chance, found = (self.probabilities(c.reshape(-1, CELLS)).mean() for c in (shuffled, order))
        best = exhaustive(score, len(groups), CELLS).fitness.mean()
        return chance, found, best, (found - chance) / (best - chance)


def deal(images, random):
    return whole_collages(random.permutation(images), CELLS)
