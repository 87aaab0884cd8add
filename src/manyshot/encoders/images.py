"""Streaming images through encoders, decoding only those that lack a stored vector."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Self

import numpy as np
from numpy.typing import NDArray
from PIL.Image import Image

from manyshot.data.images import decode
from manyshot.encoders.encoder import Encoder
from manyshot.errors import UnreadableImage
from manyshot.store.features import Vector
from manyshot.task import Item

BATCH_SIZE = 16

Encoded = Vector | UnreadableImage
"""An image's vectors from all the encoders, end to end, or why it has none."""


def encode_images(encoders: Sequence[Encoder], items: Sequence[Item]) -> Iterator[list[Encoded]]:
    """Yield the items' vectors a batch at a time, in order, saving new ones as they are made."""
    with ThreadPoolExecutor(max_workers=1) as reader:
        # The next batch is decoded while this one runs through the networks.
        current = None
        for start in range(0, len(items), BATCH_SIZE):
            following = reader.submit(_Batch(encoders, items[start : start + BATCH_SIZE]).read)
            if current:
                yield current.result().encode()
            current = following
        if current:
            yield current.result().encode()


def count_unencoded(encoders: Sequence[Encoder], items: Sequence[Item]) -> int:
    """How many distinct files or images lack a stored vector. Downloads and loads nothing."""
    keys = {key for key in map(_key, items) if isinstance(key, str)}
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
        self._keys = [_key(item) for item in items]
        self._items = {k: i for k, i in zip(self._keys, items, strict=True) if isinstance(k, str)}
        self._vectors = {encoder: encoder.load(self._items) for encoder in encoders}
        self._errors: dict[str, UnreadableImage] = {}
        self._missing = [k for k in self._items if any(k not in v for v in self._vectors.values())]
        # Networks load on this thread, and not for the sake of a broken file.
        needed = encoders if any(map(self._decode, self._missing)) else []
        self._networks = {encoder: encoder.network for encoder in needed}
        self._pixels: dict[Encoder, dict[str, NDArray[np.float32]]] = {e: {} for e in needed}

    def read(self) -> Self:
        for key in self._missing:
            if image := self._decode(key):
                for encoder, network in self._networks.items():
                    self._pixels[encoder][key] = network.prepare(image)
        return self

    def encode(self) -> list[Encoded]:
        for encoder, pixels in self._pixels.items():
            vectors = self._vectors[encoder]
            vectors |= encoder.load(pixels)  # The previous batch may have held the same image.
            if missing := [key for key in pixels if key not in vectors]:
                rows = encoder.network.encode_images([pixels[key] for key in missing])
                new = dict(zip(missing, rows, strict=True))
                encoder.save(new)
                vectors |= new
        return [self._result(key) if isinstance(key, str) else key for key in self._keys]

    def _decode(self, key: str) -> Image | None:
        if key not in self._errors:
            try:
                return decode(self._items[key])
            except UnreadableImage as error:
                self._errors[key] = error
        return None

    def _result(self, key: str) -> Encoded:
        return self._errors.get(key) or np.concatenate([v[key] for v in self._vectors.values()])
