"""The one interface to arrangers: steps on arrays, and the images' way through them."""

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
from manyshot.core.grid_sizes import side_of
from manyshot.core.items import Item
from manyshot.core.paths import StrPath
from manyshot.core.progress import Progress
from manyshot.core.wording import counted
from manyshot.encoders.hardware import AUTO, Hardware
from manyshot.encoders.images import features_of
from manyshot.encoders.presets import encoders_for
from manyshot.images.decoding import Decoder, decode
from manyshot.inputs.distinct import DistinctItems
from manyshot.labelers.prompted.grids.layout import Features, Indices
from manyshot.labelers.prompted.grids.lcp import search_cells, trade_images
from manyshot.labelers.prompted.grids.similar import group_look_alikes, hard_to_strong_cells
from manyshot.store import Store

if TYPE_CHECKING:
    from manyshot.labelers.prompted.grids.predictors.file import Predictor

logger = logging.getLogger(__name__)


Step = Callable[[Features, Indices, int, Generator], Indices]
"""From the pool's features, an order of it and the grid's side, a better order."""


@dataclass(frozen=True)
class Arranger:
    """Improves on a random order: first who shares a collage, then who gets which cell."""

    regroup: Step | None = None
    place: Step | None = None

    def __call__(self, features: Features, order: Indices, side: int, seed: int) -> Indices:
        random = np.random.default_rng(seed)
        for step in filter(None, (self.regroup, self.place)):
            order = step(features, order, side, random) if len(order) >= side**2 else order
        return order


RANDOM = Arranger()
SIMILAR = Arranger(group_look_alikes, hard_to_strong_cells)


def learned(predictor: Predictor) -> Arranger:
    """The published method keeps its random groups."""
    network = predictor.network
    regroup = None if network.kind == "published" else partial(trade_images, network)
    return Arranger(regroup, partial(search_cells, network))


@dataclass(frozen=True)
class ArrangeSettings:
    """Which grid the queries go into, and how they are placed."""

    collage: str
    arrange: str = "random"
    predictor: StrPath | None = None
    encoder: str = "local:fast"
    seed: int = 0
    device: str = AUTO
    precision: str = AUTO


class Arrangement:
    """Orders items to fill collages. Nothing is encoded until `order` is called."""

    def __init__(self, settings: ArrangeSettings, store: Store) -> None:
        self.side = side_of(settings.collage)
        self.key: object = settings.arrange
        """Changes whenever the same images would be arranged differently."""
        self.seed = settings.seed
        self.hardware = Hardware(settings.device, settings.precision)
        self._encoders = encoders_for(settings.encoder, store, hardware=self.hardware)
        self._arranger = SIMILAR if settings.arrange == "similar" else RANDOM
        if settings.arrange == "similar":
            self.key = settings.arrange, settings.encoder
        elif settings.predictor:
            path = Path(settings.predictor)
            self._arranger = learned(
                load_predictor(path, [settings.collage], settings.encoder, store)
            )
            self.key = settings.arrange, Item(path).key

    @property
    def is_random(self) -> bool:
        return self._arranger is RANDOM

    def order(self, shuffled: Sequence[Item], progress: Progress) -> list[Item]:
        """Cell by cell. Unreadable images go last, where their gaps move no others."""
        if self.is_random:
            return list(shuffled)
        features, readable = features_of(self._encoders, shuffled, progress)
        order = self._arranger(features, np.arange(len(readable)), self.side, self.seed)
        unreadable = np.setdiff1d(np.arange(len(shuffled)), readable)
        return [shuffled[position] for position in (*readable[order], *unreadable)]


def placeable(items: Sequence[Item], seed: int) -> list[Item]:
    """Those that can fill a cell, shuffled."""
    if any(item.question for item in items):
        raise InputError("Text questions cannot be put into grids.")
    kept, decoder = [], Decoder()
    for item in DistinctItems(items, seed):
        with suppress(UnreadableImage):
            decode(item, decoder=decoder)
            kept.append(item)
    if left_out := len(items) - len(kept):
        logger.warning("Left out %s, unreadable or repeated.", counted(left_out, "image"))
    return kept


def load_predictor(path: Path, grids: Sequence[str], encoder: str, store: Store) -> Predictor:
    """Refuses one that is for none of these grids, or for another encoder."""
    from manyshot.labelers.prompted.grids.predictors.file import Predictor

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
