"""One frozen model, and the store's cache of its features."""

import re
import threading
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from manyshot.core.items import fingerprint
from manyshot.core.options import AUTO, Hardware
from manyshot.core.streams import chunks
from manyshot.core.terminal import SaidOnce
from manyshot.encoders.checkpoint import Checkpoint, fetch_checkpoint, find_checkpoint
from manyshot.encoders.hardware import CPU, choose_device, load_tower, require_possible
from manyshot.encoders.tower import Stage, Tower
from manyshot.store import Store
from manyshot.store.features import Features, Vector

# Raise this when decoding, resizing or pooling changes what an image's vector would be.
# A saved labeler names its version, and must go on getting vectors of that version.
PREPROCESSING_VERSION = 2
_PRECISIONS = ("float32", "float16", "bfloat16", "int8")
_TEXTS_PER_BATCH = 32
_LOGIT_SCALE = "logit scale"
_LONGEST_USUAL_INPUT = 1024
# Tokenisers differ on these, so a store may hold the wrong vector for such a text.
_UNUSUAL_TEXT = re.compile(r"[^ -~]|[/<>]|(.)\1\1")

Parts = list[Vector]
"""An image's vectors, one for each stage that was asked for."""


@dataclass(frozen=True)
class EncoderSpec:
    """Which model an encoder is, as a hub id or folder."""

    name: str
    size: int | None = None
    """The whole image is squeezed into a square this wide. None leaves resizing to the model."""
    built_in: bool = False
    """Whether it is DINOv2 or SigLIP, which have inner stages and run without PyTorch."""
    commit: str | None = None
    """The revision on the hub. None takes whichever is downloaded, or else the newest."""

    @property
    def longest_input(self) -> int:
        return self.size or _LONGEST_USUAL_INPUT


@dataclass(frozen=True)
class NewVectors:
    """Those of one stage of one encoder, by key."""

    encoder: int
    stage: Stage
    precision: str
    vectors: Mapping[str, Vector]


class LazyModel:
    """A frozen model, whose weights are loaded when they are first needed, and then kept."""

    def __init__(
        self, spec: EncoderSpec, hardware: Hardware, notes: SaidOnce | None = None
    ) -> None:
        require_possible(hardware, spec.name, spec.built_in)
        self.spec, self.hardware, self._notes = spec, hardware, notes
        self._loading = threading.Lock()

    def is_downloaded(self) -> bool:
        return find_checkpoint(self.spec.name, self.spec.commit) is not None

    @cached_property
    def checkpoint(self) -> Checkpoint:
        return fetch_checkpoint(self.spec.name, self.spec.commit)

    @property
    def tower(self) -> Tower:
        """Any thread may ask for it."""
        with self._loading:
            return self._tower

    @property
    def is_on_a_gpu(self) -> bool:
        return self._device != CPU

    @cached_property
    def _device(self) -> str:
        return choose_device(self.hardware, self._notes)

    @cached_property
    def _tower(self) -> Tower:
        hardware = replace(self.hardware, device=self._device)
        return load_tower(self.checkpoint, self.spec.size, self.spec.built_in, hardware)


@dataclass(frozen=True)
class Encoder:
    """A model with the store's cache of its features."""

    model: LazyModel
    store: Store
    stages: tuple[Stage, ...] = (Stage.LAST,)
    """Those whose vectors are wanted."""

    @property
    def checkpoint(self) -> Checkpoint:
        return self.model.checkpoint

    def at(self, stages: Iterable[Stage]) -> Self:
        return replace(self, stages=tuple(stages))

    def load_stages(self, keys: Iterable[str]) -> dict[str, Parts]:
        """For the images that have a stored vector of every wanted stage."""
        found: dict[str, Parts] = {key: [] for key in keys}
        for stage in self.stages:
            found = {key: [*found[key], v] for key, v in self.load(found, stage=stage).items()}
        return found

    def load(
        self, keys: Iterable[str], units: int = 1, stage: Stage = Stage.LAST
    ) -> dict[str, Vector]:
        """In the precision that was asked for, or else in the best one at hand."""
        wanted, asked = set(keys), self.model.hardware.precision
        found: dict[str, Vector] = {}
        for precision in _PRECISIONS if asked == AUTO else [asked]:
            if lacking := wanted - found.keys():
                found |= self._features(precision, stage).load(lacking, units)
        return found

    def save(
        self, vectors: Mapping[str, Vector], precision: str, stage: Stage = Stage.LAST
    ) -> None:
        self._features(precision, stage).save(vectors)

    def encode_texts(self, texts: Sequence[str]) -> NDArray[np.float32]:
        """A row for each text, in the same space as the images."""
        keys = {text: _key_of_text(text) for text in texts}
        vectors = self.load(keys.values())
        missing = [text for text, key in keys.items() if key not in vectors]
        for batch in chunks(missing, _TEXTS_PER_BATCH):
            rows = self.model.tower.encode_texts(batch)
            new = {keys[text]: row for text, row in zip(batch, rows, strict=True)}
            self.save(new, self.model.tower.precision)
            vectors |= new
        return np.stack([vectors[keys[text]] for text in texts])

    def logit_scale(self) -> float:
        """What turns an image's cosine with a text into a logit."""
        if not (stored := self.load([_LOGIT_SCALE], units=0)):
            stored = {_LOGIT_SCALE: np.array([self.model.tower.logit_scale()], dtype=np.float32)}
            self.save(stored, self.model.tower.precision)
        return float(stored[_LOGIT_SCALE][0])

    def _features(self, precision: str, stage: Stage) -> Features:
        recipe = f"v{PREPROCESSING_VERSION} size={self.model.spec.size} {precision}"
        name = f"{self.checkpoint.revision} {recipe}"
        if self.checkpoint.registers_left_out:  # A store may hold vectors that have them in.
            name += " without registers"
        if self.checkpoint.masks_patches:  # Or vectors of a random few of the patches.
            name += " unmasked"
        if stage is Stage.LAST:
            return Features(self.store, name)
        return Features(self.store, f"{name} {stage.name.lower()}", half=True)


def _key_of_text(text: str) -> str:
    return fingerprint("unusual text" if _UNUSUAL_TEXT.search(text) else "text", text)
