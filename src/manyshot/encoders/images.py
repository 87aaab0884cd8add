"""Streaming images through encoders, decoding only those that lack a stored vector."""

from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from itertools import chain, islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from manyshot.encoders.encoder import Encoder, LazyModel
from manyshot.errors import UnreadableImage
from manyshot.images.decoding import decode
from manyshot.items import Item, key_or_fault
from manyshot.progress import Progress
from manyshot.scratch import Scratch
from manyshot.store.features import Vector
from manyshot.streams import CORES, READERS, chunks, map_ahead

BATCH_SIZE = 8

Encoded = Vector | UnreadableImage
"""An image's vectors from all the encoders, end to end, or why it has none."""

Pixels = list[NDArray[Any]]
"""An image as each encoder takes it."""


@dataclass(frozen=True)
class NewVectors:
    """New vectors from one encoder, by key."""

    precision: str
    vectors: Mapping[str, Vector]


@dataclass
class _Batch:
    """Items on their way through the encoders: those already stored, and those decoded."""

    keys: list[str | UnreadableImage] = field(default_factory=list)
    stored: dict[str, Vector] = field(default_factory=dict)
    pixels: dict[str, Pixels] = field(default_factory=dict)


def encode_images(
    encoders: Sequence[Encoder], items: Iterable[Item]
) -> Generator[Encoded, None, None]:
    """Yield the items' vectors in order, saving new ones as they are made.

    Some threads read and decode, others run the networks, and this one writes to the store.
    """
    underway = set[str]()

    def without_copies(batch: _Batch) -> _Batch:
        taken = {*load_vectors(encoders, batch.pixels), *underway}
        batch.pixels = {key: pixels for key, pixels in batch.pixels.items() if key not in taken}
        underway.update(batch.pixels)
        return batch

    def encode(batch: _Batch) -> tuple[_Batch, list[NewVectors]]:
        return batch, encode_pixels([encoder.model for encoder in encoders], batch.pixels)

    for encoder in encoders:
        _ = encoder.checkpoint  # Downloads happen on this thread, where Ctrl-C can stop them.
    batches = chunks(items, BATCH_SIZE)
    first = list(islice(batches, 2))
    # A lone batch has nothing to overlap with, and PyTorch is slow to start on a new thread.
    readers, cores = (READERS, CORES) if len(first) > 1 else (0, 0)
    with (
        closing(map_ahead(partial(_read, encoders), chain(first, batches), readers)) as read,
        closing(map_ahead(encode, map(without_copies, read), cores)) as encoded,
    ):
        for batch, fresh in encoded:
            save_vectors(encoders, fresh)
            underway.difference_update(batch.pixels)
            vectors = batch.stored | _joined([new.vectors for new in fresh], batch.pixels)
            copies = [key for key in batch.keys if isinstance(key, str) and key not in vectors]
            vectors |= load_vectors(encoders, copies)
            yield from (vectors[key] if isinstance(key, str) else key for key in batch.keys)


def features_of(
    encoders: Sequence[Encoder], items: Sequence[Item], progress: Progress, stage: str = "Encoding"
) -> tuple[NDArray[np.float32], NDArray[np.intp]]:
    """A row for each readable item, and those items' positions."""
    rows = {}
    for position, encoded in enumerate(encode_images(encoders, items)):
        if not isinstance(encoded, UnreadableImage):
            rows[position] = encoded
        progress(stage, position + 1, len(items))
    return np.array(list(rows.values()), dtype=np.float32), np.array(list(rows), dtype=np.intp)


def count_unencoded(encoders: Sequence[Encoder], items: Iterable[Item]) -> int:
    """How many distinct files or images lack a stored vector. Downloads and loads nothing."""
    keys: Iterator[str] = (key for key in map(key_or_fault, items) if isinstance(key, str))
    if all(encoder.model.is_downloaded() for encoder in encoders):
        keys = (key for key in keys if not load_vectors(encoders, [key]))
    scratch = Scratch("CREATE TABLE keys (key TEXT)")
    scratch.write("INSERT INTO keys VALUES (?)", zip(keys))
    return scratch.count("(SELECT DISTINCT key FROM keys)")


def load_vectors(encoders: Sequence[Encoder], keys: Iterable[str]) -> dict[str, Vector]:
    """For the images that every encoder has a vector of."""
    wanted = list(keys)
    return _joined([encoder.load(wanted) for encoder in encoders], wanted)


def save_vectors(encoders: Sequence[Encoder], fresh: Sequence[NewVectors]) -> None:
    if fresh:
        with encoders[0].store.writing():
            for encoder, new in zip(encoders, fresh, strict=True):
                encoder.save(new.vectors, new.precision)
        encoders[0].store.require_room()


def prepare(models: Sequence[LazyModel], item: Item) -> Pixels:
    """Raises `UnreadableImage`, and then before any network is loaded."""
    image = decode(item, at_least=max(model.spec.longest_input for model in models))
    return [model.tower.prepare(image) for model in models]


def encode_pixels(models: Sequence[LazyModel], pixels: Mapping[str, Pixels]) -> list[NewVectors]:
    """One for each model, or none if there are no images."""
    fresh = []
    for number, model in enumerate(models if pixels else ()):
        rows = model.tower.encode_images([image[number] for image in pixels.values()])
        fresh.append(NewVectors(model.tower.precision, dict(zip(pixels, rows, strict=True))))
    return fresh


def _joined(found: Sequence[Mapping[str, Vector]], keys: Iterable[str]) -> dict[str, Vector]:
    whole = (key for key in keys if all(key in vectors for vectors in found))
    return {key: np.concatenate([vectors[key] for vectors in found]) for key in whole}


def _read(encoders: Sequence[Encoder], items: Sequence[Item]) -> _Batch:
    batch = _Batch()
    for listed in items:
        try:
            item = listed.fetched()
            batch.stored |= load_vectors(encoders, [item.key])
            if item.key not in batch.stored:
                batch.pixels[item.key] = prepare([e.model for e in encoders], item)
            batch.keys.append(item.key)
        except UnreadableImage as error:
            batch.keys.append(error.detached())
    return batch
