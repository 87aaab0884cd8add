"""Streaming images through encoders: each is decoded once, and only if a vector is missing."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from numpy.typing import NDArray

from manyshot.data.images import decode
from manyshot.encoders.encoder import Encoder
from manyshot.errors import UnreadableImage
from manyshot.store.features import Vector
from manyshot.task import Item

BATCH_SIZE = 16

Encoded = list[Vector] | UnreadableImage
"""An image's vector from each encoder, or why it has none."""


def encode_images(encoders: Sequence[Encoder], items: Sequence[Item]) -> Iterator[list[Encoded]]:
    """Yield the items' vectors a batch at a time, in order, saving new ones as they are made."""
    batches = (items[start : start + BATCH_SIZE] for start in range(0, len(items), BATCH_SIZE))
    with ThreadPoolExecutor(max_workers=1) as reader:
        # The next batch is decoded while this one runs through the networks.
        waiting = None
        for batch_items in batches:
            batch = _Batch(encoders, batch_items)
            reading = reader.submit(batch.read)
            if waiting:
                yield waiting.result().encode()
            waiting = reading
        if waiting:
            yield waiting.result().encode()


def count_unencoded(encoders: Sequence[Encoder], items: Sequence[Item]) -> int:
    """How many distinct images lack a stored vector. Downloads and loads nothing."""
    keys = list({key for key in map(_key, items) if isinstance(key, str)})
    if not all(encoder.is_downloaded() for encoder in encoders):
        return len(keys)
    return sum(not all(encoder.load([key]) for encoder in encoders) for key in keys)


def _key(item: Item) -> str | UnreadableImage:
    try:
        return item.key
    except UnreadableImage as error:
        return error


class _Batch:
    def __init__(self, encoders: Sequence[Encoder], items: Sequence[Item]) -> None:
        self._encoders = encoders
        self._keys = [_key(item) for item in items]
        self._items = {k: i for k, i in zip(self._keys, items, strict=True) if isinstance(k, str)}
        self._stored = [encoder.load(self._items) for encoder in encoders]
        # Loaded here, so that the reading thread never races to load one.
        self._networks = [
            encoder.network if len(stored) < len(self._items) else None
            for encoder, stored in zip(encoders, self._stored, strict=True)
        ]
        self._pixels: list[dict[str, NDArray[np.float32]]] = [{} for _ in encoders]
        self._errors: dict[str, UnreadableImage] = {}

    def read(self) -> "_Batch":
        for key, item in self._items.items():
            if all(key in stored for stored in self._stored):
                continue
            try:
                image = decode(item)
            except UnreadableImage as error:
                self._errors[key] = error
                continue
            for network, pixels in zip(self._networks, self._pixels, strict=True):
                if network:
                    pixels[key] = network.prepare(image)
        return self

    def encode(self) -> list[Encoded]:
        for encoder, stored, pixels in zip(self._encoders, self._stored, self._pixels, strict=True):
            stored |= encoder.load(pixels)  # The previous batch may have held the same image.
            if missing := [key for key in pixels if key not in stored]:
                rows = encoder.network.encode_images([pixels[key] for key in missing])
                new = dict(zip(missing, rows, strict=True))
                encoder.save(new)
                stored |= new
        return [
            self._errors.get(key) or [stored[key] for stored in self._stored]
            if isinstance(key, str)
            else key
            for key in self._keys
        ]
