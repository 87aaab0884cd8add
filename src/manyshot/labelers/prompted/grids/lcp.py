"""Learn to Collage: searching for the arrangement that a trained predictor rates highest."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
from numpy.random import Generator

from manyshot.labelers.prompted.grids.layout import Features, Indices, whole_collages, with_collages
from manyshot.labelers.prompted.grids.search import genetic, polish

if TYPE_CHECKING:
    from manyshot.labelers.prompted.grids.predictors.network import PredictorNetwork

_COLLAGES_AT_ONCE = 64
_RUNS = 4
_COLLAGES_THAT_TRADE = 512
_TRADES_PER_CELL = 30


def search_cells(
    network: PredictorNetwork, features: Features, order: Indices, side: int, random: Generator
) -> Indices:
    """Reorder each collage, keeping its images."""
    embedded, collages = network.embedded(features), whole_collages(order, side**2).copy()
    for start in range(0, len(collages), _COLLAGES_AT_ONCE):
        some = collages[start : start + _COLLAGES_AT_ONCE]
        score = network.scorer(embedded[some])
        if network.kind == "published":
            best = genetic(score, len(some), side**2, random).orders
        else:  # Its scores are cheap enough to search harder.
            runs = [polish(score, genetic(score, len(some), side**2, random)) for _ in range(_RUNS)]
            winners = np.argmax([run.fitness for run in runs], axis=0)
            best = np.array([run.orders for run in runs])[winners, np.arange(len(some))]
        some[:] = np.take_along_axis(some, best, axis=1)
    return with_collages(order, collages)


def trade_images(
    network: PredictorNetwork, features: Features, order: Indices, side: int, random: Generator
) -> Indices:
    """Pairs of collages swap an image, wherever the two are then expected to be read better."""
    embedded, collages = network.embedded(features), whole_collages(order, side**2).copy()
    for start in range(0, len(collages) - 1, _COLLAGES_THAT_TRADE):
        some = collages[start : start + _COLLAGES_THAT_TRADE]
        fitness = network.fitness(embedded[some])
        for _ in range(_TRADES_PER_CELL * side**2):
            pairs = whole_collages(random.permutation(len(some)), 2)
            offers = some[pairs]
            traded = (*np.indices(pairs.shape), random.integers(side**2, size=pairs.shape))
            offers[traded] = offers[traded][:, ::-1]
            offered = network.fitness(embedded[offers.reshape(-1, side**2)]).reshape(-1, 2)
            better = offered.sum(axis=1) > fitness[pairs].sum(axis=1)
            some[pairs[better]], fitness[pairs[better]] = offers[better], offered[better]
    return with_collages(order, collages)
