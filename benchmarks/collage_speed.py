"""The genetic search for 3x3 collages, scoring candidates in batches or one at a time."""

import time

import numpy as np
import torch

from benchmarks.collage_simulator import CELLS, SIDE, deal, encoded
from benchmarks.common import parser, print_table
from manyshot.papers.collageprompt.order_search import genetic
from manyshot.papers.collageprompt.predictors import KINDS


def one_at_a_time(network, embedded):
    """Each image is embedded once here too, so only the batching of candidates differs."""

    def score(collages, orders):
        return np.array(
            [
                [network.fitness(embedded[collage, order][None])[0] for order in candidates]
                for collage, candidates in zip(collages, orders, strict=True)
            ]
        )

    return score


def speed(network, features, groups, scorer):
    """Collages a second of processor time, and candidates scored for each."""
    started = time.process_time()
    score = scorer(network, network.embedded(features[groups]))
    found = genetic(score, len(groups), CELLS, np.random.default_rng(0))
    return len(groups) / (time.process_time() - started), found.steps


def row(kind, features, labels):
    torch.manual_seed(0)
    network = KINDS[kind](SIDE, features.shape[1], labels.max() + 1).eval()
    groups = deal(len(labels), np.random.default_rng(0))
    network.prepare(features, labels, torch.rand(2, CELLS))
    for weights in network.parameters():  # Untrained, but not indifferent to the order.
        weights.data.normal_(std=0.1)
    speed(network, features, groups[:2], type(network).scorer)
    fast, steps = speed(network, features, groups[:64], type(network).scorer)
    slow, slow_steps = speed(network, features, groups[:8], one_at_a_time)
    ratio = fast * steps / (slow * slow_steps)
    return [
        kind,
        f"{slow * slow_steps:,.0f}",
        f"{fast * steps:,.0f}",
        f"{fast:,.0f}",
        f"{ratio:.0f}",
    ]


if __name__ == "__main__":
    images = encoded(parser(__doc__).parse_args().data / "eurosat" / "examples", "local:fast")
    print_table(
        ["Predictor", "Candidates a second, singly", "Batched", "Collages a second", "Ratio"],
        (row(kind, *images) for kind in KINDS),
    )
