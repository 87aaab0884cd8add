"""One frozen model behind the store's feature cache."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from manyshot.encoders.checkpoint import Checkpoint, fetch_checkpoint, find_checkpoint
from manyshot.store import Store
from manyshot.store.features import Features, Vector
from manyshot.task import fingerprint

if TYPE_CHECKING:
    from manyshot.encoders.network import Network

# Raise this when decoding, resizing or pooling changes what an image's vector would be.
PREPROCESSING_VERSION = 1
_PRECISIONS = ("float32", "bfloat16")
_TEXTS_PER_BATCH = 32
_LOGIT_SCALE = "logit scale"


class Encoder:
    """Its weights are loaded when a vector is first missing from the store, and then kept.

    With `size`, the whole image is squeezed into a square of that many pixels; without it, the
    model's own resizing and cropping apply.
    """

    def __init__(self, name: str, store: Store, size: int | None = None) -> None:
        self.name = name
        self._store = store
        self._size = size

    @cached_property
    def checkpoint(self) -> Checkpoint:
        return fetch_checkpoint(self.name)

    @cached_property
    def network(self) -> Network:
        checkpoint = self.checkpoint  # A mistyped name fails before the slow import.
        from manyshot.encoders.network import Network

        return Network(checkpoint, self._size)

    def is_downloaded(self) -> bool:
        return find_checkpoint(self.name) is not None

    def load(self, keys: Iterable[str]) -> dict[str, Vector]:
        """Stored vectors, in the best precision at hand: asking the hardware would import torch."""
        wanted = set(keys)
        found: dict[str, Vector] = {}
        for precision in _PRECISIONS:
            found |= self._features(precision).load(wanted - found.keys())
        return found

    def save(self, vectors: dict[str, Vector]) -> None:
        self._features(self.network.precision).save(vectors)

    def encode_texts(self, texts: Sequence[str]) -> NDArray[np.float32]:
        """A row for each text, in the same space as the images."""
        keys = {text: fingerprint("text", text) for text in texts}
        vectors = self.load(keys.values())
        missing = [text for text, key in keys.items() if key not in vectors]
        for start in range(0, len(missing), _TEXTS_PER_BATCH):
            batch = missing[start : start + _TEXTS_PER_BATCH]
            rows = self.network.encode_texts(batch)
            new = {keys[text]: row for text, row in zip(batch, rows, strict=True)}
            self.save(new)
            vectors |= new
        return np.stack([vectors[keys[text]] for text in texts])

    def logit_scale(self) -> float:
        """What turns an image's cosine with a text into a logit."""
        if not (stored := self.load([_LOGIT_SCALE])):
            stored = {_LOGIT_SCALE: np.array([self.network.logit_scale()], dtype=np.float32)}
            self.save(stored)
        return float(stored[_LOGIT_SCALE][0])

    def _features(self, precision: str) -> Features:
        recipe = f"v{PREPROCESSING_VERSION} size={self._size} {precision}"
        return Features(self._store, f"{self.checkpoint.revision} {recipe}")
