"""Looking closely: what is kept of an image's patches, which are far too many to store.

A `Sampler` keeps a few of an example's patches. A `Bank` of those stands for what is ordinary, and
keeps of any image how far each patch is from it, and what the furthest patches look like: the
image's spot. Where some classes are not ordinary, their examples' spots guide that choice. A
`Spotter` was taught by boxes, and keeps where the things are.
"""

import math
import zlib
from collections.abc import Mapping
from dataclasses import astuple, dataclass, field
from functools import cached_property
from typing import ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL.Image import Image, Resampling

from manyshot.core.items import fingerprint
from manyshot.encoders.oddness_map import OddnessMap
from manyshot.encoders.tower import Detail, Patches, Rows, Tower
from manyshot.store.features import Vector

# Raise this when a lens would keep other vectors of the same image.
_VERSION = 1
FEWEST_PATCHES = 24 * 24
"""That a `Spotter` cuts an image into."""
_LAYER_SHARES = np.array([0.4, 0.6], np.float32)
"""In a patch's distance. The earlier layer sees finer things, and more of the lighting."""
_PATCHES_IN_A_SPOT, _SHARPNESS = 16, 8
"""A spot is the mean of so many of the oddest patches, weighted by this power of their oddness."""
_PULL_OF_GUIDES = 1.25
_PEAK, _BACKGROUND, _WEIGHT_OF_BACKGROUND = 0.005, 0.92, 0.4
"""An image's peak is the mean of this share of its patches, less a part of this quantile of them.
So a picture that is a little unusual all over, as in other light, is less odd than one spot."""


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


@dataclass(frozen=True)
class Recipe:
    """What a bank is made of. Examples go by their keys."""

    patches: int
    """How many an image is cut into."""
    members: tuple[str, ...]
    """The ordinary examples that it has patches of."""
    of_each: int
    guides: tuple[str, ...] = ()
    """The examples whose spots show which odd patches matter."""


@dataclass(frozen=True, eq=False)
class Bank:
    """Some patches of each of a few ordinary examples, and perhaps the spots of many examples."""

    recipe: Recipe
    samples: NDArray[np.float16]
    """(members, layers, patches of each, width)."""
    spots: NDArray[np.float16] = field(default_factory=lambda: np.zeros(0, np.float16))
    """(guides, layers, width)."""
    are_ordinary: NDArray[np.bool_] = field(default_factory=lambda: np.zeros(0, bool))
    """(guides,). An ordinary example's spot is something odd that does not matter."""
    related: Mapping[str, frozenset[str]] = field(default_factory=dict)
    """For each example, those that it is not compared with: itself, and its group."""

    @property
    def patches(self) -> int:
        return self.recipe.patches

    @property
    def sees_examples(self) -> bool:
        return bool(self.related)

    @cached_property
    def name(self) -> str:
        # The spots also depend on the examples' groups, which the recipe does not hold.
        spots = [zlib.crc32(self.spots.tobytes())] if self.recipe.guides else []
        made_of = fingerprint(astuple(self.recipe), self.are_ordinary.tolist(), *spots)
        return f"v{_VERSION} bank {made_of[:16]}"

    def key_for(self, key: str) -> str:
        return fingerprint(key, sorted(related)) if (related := self.related.get(key)) else key

    def __call__(
        self, key: str, image: CloseUp, patches: Patches, tower: Tower
    ) -> dict[Detail, Vector]:
        related, rows = [*self.related.get(key, ())], patches.astype(np.float32)
        known = self._known
        if 0 < (is_apart := np.isin(self.recipe.members, related)).sum() < len(is_apart):
            known = _by_layer(self.samples[~is_apart])
        logs = _LAYER_SHARES @ np.log((1 - tower.nearest_cosines(rows, known)).clip(1e-3))
        oddest = np.sort(logs)[-max(2, round(_PEAK * len(logs))) :]
        peak = oddest.mean() - _WEIGHT_OF_BACKGROUND * np.quantile(logs, _BACKGROUND)
        is_fair = ~np.isin(self.recipe.guides, related)
        sides = is_fair & ~self.are_ordinary, is_fair & self.are_ordinary
        if all(side.any() for side in sides):
            odd, ordinary = (_likeness(rows, self.spots[side], tower) for side in sides)
            logs += _PULL_OF_GUIDES * (odd - ordinary)
        chosen = np.argsort(-logs, kind="stable")[:_PATCHES_IN_A_SPOT]
        spots = np.exp(_SHARPNESS * (logs[chosen] - logs.max())) @ rows[:, chosen]
        fine, coarse = spots / np.linalg.norm(spots, axis=1, keepdims=True)
        found = OddnessMap(np.exp(logs).reshape(image.grid), image.size, peak)
        spot_map = found.as_vector(self.patches)
        return {Detail.FINE_SPOT: fine, Detail.COARSE_SPOT: coarse, Detail.MAP: spot_map}

    @cached_property
    def _known(self) -> Rows:
        return _by_layer(self.samples)


@dataclass(frozen=True, eq=False)
class Spotter:
    """Keeps a map of how likely each patch is to be in the middle of a thing."""

    patch: float
    """A patch's side in the image's own pixels, or 0 to cut any image into the fewest."""
    weights: NDArray[np.float32]
    """For each of the nine patches around one, and then a bias."""
    sees_examples: ClassVar = False

    @cached_property
    def name(self) -> str:
        return f"v{_VERSION} spotter {fingerprint(self.patch, self.weights.tolist())[:16]}"

    def patches_in(self, size: tuple[int, int]) -> int:
        columns, rows = (round(side / self.patch) if self.patch else 0 for side in size)
        return max(columns * rows, FEWEST_PATCHES)

    def key_for(self, key: str) -> str:
        return key

    def __call__(
        self, key: str, image: CloseUp, patches: Patches, tower: Tower
    ) -> dict[Detail, Vector]:
        grid = side_by_side(patches, image.grid).astype(np.float32)
        votes = np.einsum("rcw,nw->rcn", grid, self.weights[:-1].reshape(9, -1))
        odds = sum(one[..., n] for n, one in enumerate(neighbourhoods(votes))) + self.weights[-1]
        found = OddnessMap(np.exp(-np.logaddexp(0, -odds)), image.size)
        return {Detail.MAP: found.as_vector(odds.size)}


Lens = Sampler | Bank | Spotter


def side_by_side(patches: Patches, grid: tuple[int, int]) -> NDArray[np.float16]:
    """(rows, columns, width of all the layers)."""
    return patches.transpose(1, 0, 2).reshape(*grid, -1)


def neighbourhoods(grid: Rows) -> list[Rows]:
    """The grid moved nine ways, row by row, so that each patch meets itself and its neighbours."""
    padded, (rows, columns) = np.pad(grid, ((1, 1), (1, 1), (0, 0)), "edge"), grid.shape[:2]
    return [padded[y : y + rows, x : x + columns] for y in range(3) for x in range(3)]


def _by_layer(samples: NDArray[np.float16]) -> Rows:
    return np.concatenate([*samples], axis=1, dtype=np.float32)


def _likeness(rows: Rows, spots: NDArray[np.float16], tower: Tower) -> Rows:
    """Each patch's highest cosine with one of the spots, over the layers together."""
    joined = spots.reshape(1, len(spots), -1).astype(np.float32)
    return np.asarray(tower.nearest_cosines(np.hstack([*rows])[None], joined)[0] / len(rows))
