"""Collage effects and predictors on a simulated 3x3 reader, where the best order is known.

The image features are real and the outcomes are sampled: no figure here is a model's accuracy.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from benchmarks.common import parser, print_table
from manyshot.core.progress import no_progress
from manyshot.encoders.images import features_of
from manyshot.encoders.presets import encoders_for
from manyshot.inputs.sources import read_labelled
from manyshot.papers.collageprompt.arrangers import search_cells
from manyshot.papers.collageprompt.effects import Shuffles, effects_of
from manyshot.papers.collageprompt.order_search import adjacency, exhaustive, whole_collages
from manyshot.papers.collageprompt.predictors import KINDS, TrainingSet, train
from manyshot.store import Store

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


def encoded(folder, encoder):
    rows = [row for labelled in read_labelled(folder) for row in labelled.rows]
    with Store(None) as store:
        features, _ = features_of(encoders_for(encoder, store), [r.item for r in rows], no_progress)
    return features, np.unique([row.names[0] for row in rows], return_inverse=True)[1]


def deal(images, random):
    return whole_collages(random.permutation(images), CELLS)


def main():
    arguments = parser(__doc__)
    arguments.add_argument("--encoder", default="local")
    arguments.add_argument("--kinds", nargs="*", default=list(KINDS))
    given = arguments.parse_args()
    features, labels = encoded(given.data / "eurosat" / "examples", given.encoder)
    random, nothing = np.random.default_rng(0), {"position": 0, "adjacency": 0, "leak": 0}

    def found(effects):
        reader = Simulator.planted(features, labels, **effects)
        reads = [reader.shuffles(deal(len(labels), random), 5, random)[1] for _ in range(20)]
        return np.sum([[row["found"] == "yes" for row in effects_of(r)] for r in reads], axis=0)

    planted = {"all three": {}, "nothing": nothing}
    print_table(
        ["Planted (found in 20 studies)", "Position", "Adjacency", "Neighbour's label"],
        ([name, *found(effects)] for name, effects in planted.items()),
    )
    reader = Simulator.planted(features, labels)
    unseen, *folds = np.array_split(random.permutation(len(labels)), 4)
    folds = np.array_split(np.concatenate(folds), 5)
    groups = np.vstack([deal(fold, random) for fold in folds for _ in range(10)])
    collages, read = reader.shuffles(groups, 10, random)
    training_set, tested = TrainingSet(features, labels, collages, read.right), deal(unseen, random)
    print(f"\n{len(collages):,} records; {len(tested)} groups of unseen images.\n")

    def row(kind):
        shares = reader.gap_closed(train(KINDS[kind], training_set)[0], features, tested, random)
        return [kind, *(f"{share:.1%}" for share in shares)]

    print_table(["Predictor", "Random", "Found", "Best", "Gap closed"], map(row, given.kinds))


if __name__ == "__main__":
    main()
