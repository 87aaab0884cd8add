"""Example images with their boxes, and the windows in which an image is searched."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import product
from typing import NamedTuple, Self

import numpy as np

from manyshot.core.errors import UnreadableImage
from manyshot.core.items import Item, ItemId
from manyshot.core.parts import WHOLE, Box, Kind, Part
from manyshot.core.task import HUMAN, Example, Status
from manyshot.encoders.lenses import FEWEST_PATCHES
from manyshot.images.decoding import upright_size
from manyshot.inputs.labelled import LabelledRow

_PATCHES_ACROSS_A_THING = 2.2
"""Of one that is smaller than three in four. Time grows with the square of this."""
_SMALLEST_PATCH = 4
_WINDOW = 48
"""In patches. Attention makes a larger one slower, patch for patch."""
_MOST_OVERLAP = 1 / 3


@dataclass
class Scene:
    """An image, in which all that lies outside its boxes is background."""

    image: Item
    size: tuple[int, int]
    things: list[Example] = field(default_factory=list)
    rejected: list[Box] = field(default_factory=list)
    """Finds that a person said are nothing."""
    undecided: list[Box] = field(default_factory=list)
    """Finds that nobody has looked at, which teach nothing either way."""

    @property
    def boxes(self) -> list[Box]:
        frame = Box(0, 0, *self.size)
        return [box.within(frame) for one in self.things if (box := one.item.part.region)]


def scenes_in(examples: Sequence[Example], rows: Iterable[LabelledRow]) -> list[Scene]:
    """From the boxes among some examples, and the other `rows` of their sources.

    An image with no box is one if a person says so, or gave it a class that no box has.
    """
    things = [one for one in examples if is_a_thing(one)]
    boxed = {name for one in things for name in one.labels}
    empty = [e.item for e in examples if e.source == HUMAN and boxed.isdisjoint(e.labels)]
    others = defaultdict[ItemId, dict[Box, bool]](dict)
    for row in (r for r in rows if r.item.kind is not Kind.TILE and not r.item.part.fault):
        if is_nothing := row.source == HUMAN and row.status is Status.UNKNOWN:
            empty.append(row.item)
        if box := row.item.part.region:
            said = others[row.item.id.picture]
            said[box] = is_nothing or said.get(box, False)
    scenes: dict[ItemId, Scene] = {}
    for image in map(image_of, (*(one.item for one in things), *empty)):
        if image.id not in scenes and image.kind is not Kind.CLIP:
            with suppress(UnreadableImage):
                shown = replace(image, ranges=things[0].item.ranges)
                scenes[image.id] = Scene(shown, upright_size(image))
    for one in things:
        scenes[one.item.id.picture].things.append(one)
    for name, scene in scenes.items():
        scene.things.sort(key=lambda one: one.item.key)
        for box in sorted(others[name].keys() - {one.item.part.region for one in scene.things}):
            (scene.rejected if others[name][box] else scene.undecided).append(box)
    return sorted(scenes.values(), key=lambda scene: scene.image.key)


def is_a_thing(example: Example) -> bool:
    """A find is one only once a person has confirmed it."""
    kind = example.item.part.kind
    return kind is Kind.BOX or (kind is Kind.FIND and example.source == HUMAN)


def image_of(item: Item) -> Item:
    """The whole picture, or the frame, that an item is in."""
    time = item.part.time
    return replace(item, part=WHOLE if time is None else Part(Kind.FRAME, time=time))


class Window(NamedTuple):
    item: Item
    box: Box
    core: Box
    """Where a thing's middle must be to count here, since the next window also sees its edges."""


class Scale(NamedTuple):
    """How finely images are searched, in their own pixels."""

    patch: float
    """A patch's side, or 0 where things are so large that any image is one window of few."""
    overlap: float

    @classmethod
    def of(cls, scenes: Sequence[Scene]) -> Self:
        boxes = [(box, scene.size) for scene in scenes for box in scene.boxes]
        shares = [box.area / math.prod(size) for box, size in boxes]
        if np.quantile(shares, 0.25) * FEWEST_PATCHES >= _PATCHES_ACROSS_A_THING**2:
            return cls(0, 0)
        small = math.sqrt(np.quantile([box.area for box, _ in boxes], 0.25))
        patch = max(small / _PATCHES_ACROSS_A_THING, _SMALLEST_PATCH)
        patch = 2 ** (round(8 * math.log2(patch)) / 8)  # One more example seldom changes it.
        large = np.quantile([max(box[2:]) for box, _ in boxes], 0.95)
        return cls(patch, patch * min(math.ceil(large / patch) + 2, _WINDOW * _MOST_OVERLAP))

    def windows(self, image: Item, size: tuple[int, int]) -> list[Window]:
        across, down = map(self._spans, size)
        if len(across) == len(down) == 1:
            return [Window(image, Box(0, 0, *size), Box(0, 0, *size))]
        windows = []
        for (y, height, top, bottom), (x, width, left, right) in product(down, across):
            part = Part(Kind.TILE, box := Box(x, y, width, height), image.part.time)
            core = Box.between(left, top, right, bottom)
            windows.append(Window(replace(image, part=part), box, core))
        return windows

    def _spans(self, length: int) -> list[tuple[int, int, int, int]]:
        """Along one edge, each window's start and length, and its core's start and end."""
        step = _WINDOW * self.patch - self.overlap
        if not self.patch or (count := math.ceil((length - self.overlap) / step)) <= 1:
            return [(0, length, 0, length)]
        side = round((length - self.overlap) / count + self.overlap)
        starts = np.linspace(0, length - side, count).round().astype(int)
        ends = [0, *((starts[:-1] + starts[1:] + side) // 2).tolist(), length]
        return [(start, side, ends[n], ends[n + 1]) for n, start in enumerate(starts.tolist())]
