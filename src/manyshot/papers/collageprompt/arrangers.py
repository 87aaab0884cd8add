"""Placing images in collages by their features.

`SIMILAR` follows the paper's observations, with no training. `learned` is Learn to Collage, a
search for the arrangement that a trained predictor rates highest.
"""

from __future__ import annotations

import logging
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.random import Generator

from manyshot.core.errors import InputError, UnreadableImage
from manyshot.core.items import Item
from manyshot.core.options import Options, side_of
from manyshot.core.progress import Progress
from manyshot.core.wording import counted
from manyshot.encoders.images import features_of
from manyshot.encoders.presets import encoders_for
from manyshot.images.decoding import Decoder, decode
from manyshot.inputs.distinct import DistinctItems
from manyshot.papers.collageprompt.order_search import (
    Features,
    adjacency,
    genetic,
    polish,
    whole_collages,
    with_collages,
)
from manyshot.stats.arrays import Indices
from manyshot.store import Store

if TYPE_CHECKING:
    from manyshot.papers.collageprompt.networks import PredictorNetwork
    from manyshot.papers.collageprompt.predictors import Predictor


logger = logging.getLogger(__name__)

Step = Callable[[Features, Indices, int, Generator], Indices]
"""From the pool's features, an order of it and the grid's side, a better order."""

_COLLAGES_IN_A_BLOCK = 200

_COLLAGES_AT_ONCE = 64
_RUNS = 4
_COLLAGES_THAT_TRADE = 512
_TRADES_PER_CELL = 30


class FeatureArranger:
    """The arranger of `--arrange similar` and `lcp`. Nothing is encoded until `order` is called."""

    def __init__(self, options: Options, store: Store) -> None:
        grid = options.collage or ""
        self._side, self._seed = side_of(grid), options.seed
        self._encoders = encoders_for(options.encoder, store, hardware=options)
        self.key: object
        if options.predictor:
            path = Path(options.predictor)
            self._method = learned(load_predictor(path, [grid], options.encoder, store))
            self.key = options.arrange, Item(path).key
        else:
            self._method, self.key = SIMILAR, (options.arrange, options.encoder)

    def order(self, shuffled: Sequence[Item], progress: Progress) -> list[Item]:
        """Cell by cell. Unreadable images go last, where their gaps move no others."""
        features, readable = features_of(self._encoders, shuffled, progress)
        order = self._method(features, np.arange(len(readable)), self._side, self._seed)
        unreadable = np.setdiff1d(np.arange(len(shuffled)), readable)
        return [shuffled[position] for position in (*readable[order], *unreadable)]


@dataclass(frozen=True)
class Method:
    """Improves on a random order: first who shares a collage, then who gets which cell."""

    regroup: Step | None = None
    place: Step | None = None

    def __call__(self, features: Features, order: Indices, side: int, seed: int) -> Indices:
        random = np.random.default_rng(seed)
        for step in filter(None, (self.regroup, self.place)):
            order = step(features, order, side, random) if len(order) >= side**2 else order
        return order


def learned(predictor: Predictor) -> Method:
    """The published method keeps its random groups."""
    network = predictor.network
    regroup = None if network.kind == "published" else partial(trade_images, network)
    return Method(regroup, partial(search_cells, network))


def load_predictor(path: Path, grids: Sequence[str], encoder: str, store: Store) -> Predictor:
    """Refuses one that is for none of these grids, or for another encoder."""
    from manyshot.papers.collageprompt.predictors import Predictor

    predictor = Predictor.load(path)
    if predictor.grid not in grids:
        raise InputError(f"{path} is for {predictor.grid} collages, not {' or '.join(grids)}.")
    if predictor.encoder != encoder:
        raise InputError(
            f"{path} is for another encoder than {encoder}; pass --encoder {predictor.encoder}."
        )
    if predictor.revisions != [e.checkpoint.revision for e in encoders_for(encoder, store)]:
        raise InputError(f"{path} is for another revision of {encoder}; train it again.")
    return predictor


def placeable(items: Sequence[Item], seed: int) -> list[Item]:
    """Those that can fill a cell, shuffled."""
    if any(item.question for item in items):
        raise InputError("Questions cannot be put into grids.")
    kept, decoder = [], Decoder()
    for item in DistinctItems(items, seed):
        with suppress(UnreadableImage):
            decode(item, decoder=decoder)
            kept.append(item)
    if left_out := len(items) - len(kept):
        logger.warning("Left out %s, unreadable or repeated.", counted(left_out, "image"))
    return kept


def group_look_alikes(features: Features, order: Indices, side: int, random: Generator) -> Indices:
    """Each collage is an image with its nearest neighbours, in random cells."""
    cells, centred = side**2, _centred(features)
    grouped = np.concatenate([_greedy(centred, b, cells) for b in _blocks(centred, order, cells)])
    return with_collages(grouped, random.permuted(whole_collages(grouped, cells), axis=1))


def hard_to_strong_cells(
    features: Features, order: Indices, side: int, random: Generator
) -> Indices:
    """An image counts as hard if little in the pool resembles it."""
    cells, centred = side**2, _centred(features)
    ease = np.zeros(len(features))
    for block in _blocks(centred, order, cells):
        likeness = centred[block] @ centred[block].T
        ease[block] = np.sort(likeness, axis=1)[:, -cells:].mean(axis=1)
    collages = whole_collages(order, cells)
    placed = np.empty_like(collages)
    placed[:, strongest_first(side)] = np.take_along_axis(collages, ease[collages].argsort(), 1)
    return with_collages(order, placed)


SIMILAR = Method(group_look_alikes, hard_to_strong_cells)


def strongest_first(side: int) -> list[int]:
    """As the paper found for GPT-4V: reading order, but the centre and bottom left are worst."""
    bottom_left, is_inner = side * (side - 1), adjacency(side).sum(axis=1) == 4
    return sorted(range(side**2), key=lambda cell: (cell == bottom_left, bool(is_inner[cell])))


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


def _centred(features: Features) -> Features:
    centred = features - features.mean(axis=0)
    return np.asarray(centred / np.linalg.norm(centred, axis=1, keepdims=True).clip(1e-9))


def _blocks(features: Features, members: Indices, cells: int) -> list[Indices]:
    """Halve along the direction of most spread, so that no step compares all pairs of a pool."""
    collages = len(members) // cells
    if collages <= _COLLAGES_IN_A_BLOCK:
        return [members]
    rows = features[members] - features[members].mean(axis=0)
    direction = np.linalg.eigh(rows.T @ rows).eigenvectors[:, -1]
    halves = np.split(members[np.argsort(rows @ direction)], [collages // 2 * cells])
    return [block for half in halves for block in _blocks(features, half, cells)]


def _greedy(features: Features, members: Indices, cells: int) -> Indices:
    """The most outlying image chooses first, or the last collages would be all strays."""
    likeness = features[members] @ features[members].T
    company = np.sort(likeness, axis=1)[:, -cells:].sum(axis=1)
    left, groups = np.argsort(company, kind="stable"), []
    while len(left):
        nearest = np.argsort(-likeness[left[0], left], kind="stable")[:cells]
        groups.append(members[left[nearest]])
        left = np.delete(left, nearest)
    return np.concatenate(groups)
