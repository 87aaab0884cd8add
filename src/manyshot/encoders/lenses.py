"""Looking closely: what is kept of an image's patches, which are far too many to store.

A `Sampler` keeps a few of an example's patches. A `Bank` of those stands for what is ordinary, and
keeps of any image how far each patch is from it, and what the furthest patches look like.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL.Image import Image, Resampling

from manyshot.core.items import fingerprint
from manyshot.encoders.oddness_map import OddnessMap
from manyshot.encoders.tower import PATCH_LAYERS, Detail, Patches, Rows, Tower
from manyshot.store.features import Vector

# Raise this when a lens would keep other vectors of the same image.
_VERSION = 1
_PATCHES_IN_A_SPOT, _SHARPNESS = 16, 8
"""A spot is the mean of so many of the oddest patches, weighted by this power of their oddness."""


class CloseUp(NamedTuple):
    """An image in about its own shape, as a whole number of patches."""

    pixels: NDArray[np.uint8]
    grid: tuple[int, int]
    """Rows and columns of patches."""
    size: tuple[int, int]
    """The width and height of the upright image that it was made from."""

    @classmethod
    def of(cls, image: Image, size: tuple[int, int], patches: int, edge: int) -> "CloseUp":
        """It has at most that many patches, each `edge` pixels wide."""
        columns = min(max(round(math.sqrt(patches * size[0] / size[1])), 1), patches)
        rows = patches // columns
        resized = image.resize((columns * edge, rows * edge), Resampling.BICUBIC)
        return cls(np.asarray(resized), (rows, columns), size)

    @property
    def nbytes(self) -> int:
        return self.pixels.nbytes


@dataclass(frozen=True)
class Sampler:
    """Keeps `count` of an image's patches at random, or all if it has no more."""

    patches: int
    """How many an image is cut into."""
    count: int
    sees_examples: ClassVar = True

    @property
    def name(self) -> str:
        return f"v{_VERSION} {self.count} of {self.patches} patches"

    def key_for(self, key: str) -> str:
        return key

    def __call__(
        self, key: str, image: CloseUp, patches: Patches, tower: Tower
    ) -> dict[Detail, Vector]:
        chosen = np.random.default_rng(int(key[:8], 16)).permutation(patches.shape[1])
        return {Detail.SAMPLE: patches[:, np.resize(chosen, self.count)].astype(np.float32).ravel()}


@dataclass(frozen=True, eq=False)
class Bank:
    """Some patches of each of a few examples, its members."""

    patches: int
    """How many an image is cut into."""
    members: tuple[str, ...]
    """Their keys."""
    samples: NDArray[np.float16]
    """(members, layers, patches of each, width)."""
    related: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    """For each example, the members that it is not compared with: itself, and its group."""

    @classmethod
    def of(cls, sampler: Sampler, samples: Mapping[str, Vector]) -> "Bank":
        shape = len(samples), PATCH_LAYERS, sampler.count, -1
        rows = np.array([*samples.values()], np.float16).reshape(shape)
        return cls(sampler.patches, tuple(samples), rows)

    @property
    def sees_examples(self) -> bool:
        return bool(self.related)

    @cached_property
    def name(self) -> str:
        recipe = fingerprint(self.patches, self.members, self.samples.shape)
        return f"v{_VERSION} bank {recipe[:16]}"

    def key_for(self, key: str) -> str:
        return fingerprint(key, related) if (related := self.related.get(key)) else key

    def __call__(
        self, key: str, image: CloseUp, patches: Patches, tower: Tower
    ) -> dict[Detail, Vector]:
        related, rows = self.related.get(key), patches.astype(np.float32)
        known = _by_layer(np.delete(self.samples, related, 0)) if related else self._known
        distances = (1 - tower.nearest_cosines(rows, known)).clip(1e-3)
        oddness = np.exp(np.log(distances).mean(axis=0))
        oddest = np.argsort(-oddness, kind="stable")[:_PATCHES_IN_A_SPOT]
        spots = (oddness[oddest] / oddness.max()) ** _SHARPNESS @ rows[:, oddest]
        fine, coarse = spots / np.linalg.norm(spots, axis=1, keepdims=True)
        found = OddnessMap(oddness.reshape(image.grid), image.size).as_vector(self.patches)
        return {Detail.FINE_SPOT: fine, Detail.COARSE_SPOT: coarse, Detail.MAP: found}

    @cached_property
    def _known(self) -> Rows:
        return _by_layer(self.samples)


Lens = Sampler | Bank


def _by_layer(samples: NDArray[np.float16]) -> Rows:
    return np.concatenate([*samples], axis=1, dtype=np.float32)
