"""One frozen model, and the store's cache of its features."""

from __future__ import annotations

import threading
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from manyshot.encoders.checkpoint import Checkpoint, fetch_checkpoint, find_checkpoint
from manyshot.hashing import fingerprint
from manyshot.store import Store
from manyshot.store.features import Features, Vector
from manyshot.streams import chunks

if TYPE_CHECKING:
    from manyshot.encoders.int8 import Int8Tower
    from manyshot.encoders.network import EncoderNetwork

# Raise this when decoding, resizing or pooling changes what an image's vector would be.
# A saved labeler names its version, and must go on getting vectors of that version.
PREPROCESSING_VERSION = 2
_PRECISIONS = ("float32", "float16", "bfloat16", "int8")
_TEXTS_PER_BATCH = 32
_LOGIT_SCALE = "logit scale"
_LONGEST_USUAL_INPUT = 1024


@dataclass(frozen=True)
class EncoderSpec:
    """Which model an encoder is, as a hub id or folder, and how it is run."""

    name: str
    size: int | None = None
    """The whole image is squeezed into a square this wide. None leaves resizing to the model."""
    int8: bool = False
    """Whether the model is known to keep its accuracy in 8 bits."""
    commit: str | None = None
    """The revision on the hub. None takes whichever is downloaded, or else the newest."""

    @property
    def longest_input(self) -> int:
        return self.size or _LONGEST_USUAL_INPUT


class LazyModel:
    """A frozen model, whose weights are loaded when they are first needed, and then kept."""

    def __init__(self, spec: EncoderSpec) -> None:
        self.spec = spec
        self._loading = threading.Lock()

    def is_downloaded(self) -> bool:
        return find_checkpoint(self.spec.name, self.spec.commit) is not None

    @cached_property
    def checkpoint(self) -> Checkpoint:
        return fetch_checkpoint(self.spec.name, self.spec.commit)

    @cached_property
    def network(self) -> EncoderNetwork:
        checkpoint = self.checkpoint  # A mistyped name fails before the slow import.
        from manyshot.encoders.network import EncoderNetwork

        return EncoderNetwork(checkpoint, self.spec.size)

    @property
    def tower(self) -> Int8Tower | EncoderNetwork:
        """The fastest way to encode images here. Any thread may ask for it, and use it."""
        with self._loading:
            return self._tower

    @cached_property
    def _tower(self) -> Int8Tower | EncoderNetwork:
        checkpoint = self.checkpoint
        from manyshot.encoders.hardware import is_int8_fastest

        if not (self.spec.int8 and self.spec.size and is_int8_fastest()):
            return self.network
        from manyshot.encoders.int8 import Int8Tower

        return Int8Tower(checkpoint, self.spec.size)


class Encoder:
    """A model with the store's cache of its features."""

    def __init__(self, model: LazyModel, store: Store) -> None:
        self.model = model
        self.store = store

    @property
    def checkpoint(self) -> Checkpoint:
        return self.model.checkpoint

    def load(self, keys: Iterable[str], units: int = 1) -> dict[str, Vector]:
        """Stored vectors, in the best precision at hand: asking the hardware would import torch."""
        wanted = set(keys)
        found: dict[str, Vector] = {}
        for precision in _PRECISIONS:
            if lacking := wanted - found.keys():
                found |= self._features(precision).load(lacking, units)
        return found

    def save(self, vectors: Mapping[str, Vector], precision: str) -> None:
        self._features(precision).save(vectors)

    def encode_texts(self, texts: Sequence[str]) -> NDArray[np.float32]:
        """A row for each text, in the same space as the images."""
        keys = {text: fingerprint("text", text) for text in texts}
        vectors = self.load(keys.values())
        missing = [text for text, key in keys.items() if key not in vectors]
        for batch in chunks(missing, _TEXTS_PER_BATCH):
            rows = self.model.network.encode_texts(batch)
            new = {keys[text]: row for text, row in zip(batch, rows, strict=True)}
            self.save(new, self.model.network.precision)
            vectors |= new
        return np.stack([vectors[keys[text]] for text in texts])

    def logit_scale(self) -> float:
        """What turns an image's cosine with a text into a logit."""
        if not (stored := self.load([_LOGIT_SCALE], units=0)):
            stored = {_LOGIT_SCALE: np.array([self.model.network.logit_scale()], dtype=np.float32)}
            self.save(stored, self.model.network.precision)
        return float(stored[_LOGIT_SCALE][0])

    def _features(self, precision: str) -> Features:
        recipe = f"v{PREPROCESSING_VERSION} size={self.model.spec.size} {precision}"
        return Features(self.store, f"{self.checkpoint.revision} {recipe}")
