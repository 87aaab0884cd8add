"""One frozen model, and the store's cache of its features."""

import re
import threading
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from manyshot.core.errors import ModelError
from manyshot.core.items import fingerprint
from manyshot.core.options import AUTO, Hardware
from manyshot.core.streams import chunks
from manyshot.core.terminal import SaidOnce
from manyshot.encoders.checkpoint import Checkpoint, fetch_checkpoint, find_checkpoint
from manyshot.encoders.hardware import CPU, choose_device, load_tower, require_possible
from manyshot.encoders.lenses import CloseUp, Lens
from manyshot.encoders.oddness_map import OddnessMap
from manyshot.encoders.tower import Detail, Output, Patches, Stage, Tower
from manyshot.store import Store
from manyshot.store.features import Features, Vector
from manyshot.store.packing import Bits

# Raise this when decoding, resizing or pooling changes what an image's vector would be.
# A saved labeler names its version, and must go on getting vectors of that version.
PREPROCESSING_VERSION = 2
_PRECISIONS = ("float32", "float16", "bfloat16", "int8")
_ROUGH = ("bfloat16", "int8")
"""Their own errors are larger than those of keeping a vector in 8 bits."""
_TEXTS_PER_BATCH = 32
_LOGIT_SCALE = "logit scale"
_LONGEST_USUAL_INPUT = 1024
_MOST_BYTES_OF_PATCHES = 250_000_000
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
    stage: Output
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
        self._patches: dict[tuple[str, tuple[int, int]], Patches] = {}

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

    def patches_of(self, images: Mapping[str, CloseUp], keeps: bool) -> Iterator[Patches]:
        """A fit looks at its examples several times, so it `keeps` theirs while there is room."""
        kept = {key: self._patches.get((key, image.grid)) for key, image in images.items()}
        new = self.tower.encode_patches([images[k].pixels for k, p in kept.items() if p is None])
        for key, found in kept.items():
            patches = next(new) if found is None else found
            if keeps and len(self._patches) * patches.nbytes < _MOST_BYTES_OF_PATCHES:
                self._patches[key, images[key].grid] = patches
            yield patches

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
    stages: tuple[Output, ...] = (Stage.LAST,)
    """Those whose vectors are wanted."""
    lens: Lens | None = None
    """With one, they are details of the image's patches."""

    @property
    def checkpoint(self) -> Checkpoint:
        return self.model.checkpoint

    @property
    def reach(self) -> Stage | Lens:
        """How far to run the model on the whole image, or else the lens for its patches."""
        return self.lens or Stage(max(self.stages))

    def at(self, stages: Iterable[Output], lens: Lens | None = None) -> Self:
        return replace(self, stages=tuple(stages), lens=lens)

    def maps_name(self, bank: Lens) -> str:
        """What `stored_map` finds the maps of a bank by."""
        return f"{self.name} {bank.name}"

    def load_stages(self, keys: Iterable[str]) -> dict[str, Parts]:
        """For the images that have a stored vector of every wanted stage."""
        found: dict[str, Parts] = {key: [] for key in keys}
        for stage in self.stages:
            found = {key: [*found[key], v] for key, v in self.load(found, stage).items()}
        return found

    def load(self, keys: Collection[str], stage: Output = Stage.LAST) -> dict[str, Vector]:
        """In the precision that was asked for, or else in the best one at hand."""
        wanted, asked = {self._stored_as(key): key for key in keys}, self.model.hardware.precision
        found: dict[str, Vector] = {}
        for precision in _PRECISIONS if asked == AUTO else [asked]:
            if lacking := wanted.keys() - found.keys():
                found |= self._features(precision, stage).load(lacking)
        return {wanted[key]: vector for key, vector in found.items()}

    def save(
        self, vectors: Mapping[str, Vector], precision: str, stage: Output = Stage.LAST
    ) -> None:
        """They are rounded, so use what `load` then gives, as the next run will."""
        if not all(np.isfinite(vector).all() for vector in vectors.values()):
            raise ModelError(f"{self.model.spec.name} gave features that are not numbers.")
        self._features(precision, stage).save({self._stored_as(k): v for k, v in vectors.items()})

    def encode_texts(self, texts: Sequence[str]) -> NDArray[np.float32]:
        """A row for each text, in the same space as the images."""
        keys = {text: _key_of_text(text) for text in texts}
        vectors = self.load(keys.values())
        missing = [text for text, key in keys.items() if key not in vectors]
        for batch in chunks(missing, _TEXTS_PER_BATCH):
            rows = self.model.tower.encode_texts(batch)
            new = {keys[text]: row for text, row in zip(batch, rows, strict=True)}
            self.save(new, self.model.tower.precision)
            vectors |= self.load(new)
        return np.stack([vectors[keys[text]] for text in texts])

    def logit_scale(self) -> float:
        """What turns an image's cosine with a text into a logit."""
        if not (stored := self.load([_LOGIT_SCALE])):
            stored = {_LOGIT_SCALE: np.array([self.model.tower.logit_scale()], dtype=np.float32)}
            self.save(stored, self.model.tower.precision)
        return float(stored[_LOGIT_SCALE][0])

    def _stored_as(self, key: str) -> str:
        return self.lens.key_for(key) if self.lens else key

    @property
    def name(self) -> str:
        return f"{self.checkpoint.revision} v{PREPROCESSING_VERSION} size={self.model.spec.size}"

    def _features(self, precision: str, stage: Output) -> Features:
        if self.lens:
            return _details(self.store, self.maps_name(self.lens), precision, Detail(stage))
        name = f"{self.name} {precision}"
        if self.checkpoint.registers_left_out:  # A store may hold vectors that have them in.
            name += " without registers"
        if self.checkpoint.masks_patches:  # Or vectors of a random few of the patches.
            name += " unmasked"
        if stage is not Stage.LAST:
            name += f" {stage.name.lower()}"
        return Features(self.store, name, _bits(precision, stage))


def stored_map(store: Store, maps_name: str, key: str) -> OddnessMap | None:
    """That of an image which a run has looked at closely. No model is needed."""
    for precision in _PRECISIONS:
        if found := _details(store, maps_name, precision, Detail.MAP).load([key]):
            return OddnessMap.from_vector(found[key])
    return None


def _details(store: Store, name: str, precision: str, detail: Detail) -> Features:
    return Features(store, f"{name} {precision} {detail.name.lower()}", _bits(precision, detail))


def _bits(precision: str, output: Output) -> Bits:
    if output is Detail.MAP:  # It holds its image's size, which must not be rounded.
        return 32
    if precision in _ROUGH:
        return 8
    return 32 if output is Stage.LAST else 16


def _key_of_text(text: str) -> str:
    return fingerprint("unusual text" if _UNUSUAL_TEXT.search(text) else "text", text)
