"""One range of values for a whole task, so that a hot image stays brighter than a cold one.

It is taken from a few images and rounded outward, so that one more seldom changes it. A change
gives every deep image a new key, and they would be encoded and paid for again.
"""

import heapq
import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import BinaryIO

import numpy as np
from PIL import Image

from manyshot.core.errors import UnreadableImage
from manyshot.core.items import Item, RangeOption, Ranges, ValueRanges, fingerprint
from manyshot.core.recent import Recent
from manyshot.core.streams import READERS, Mapped, map_ahead
from manyshot.core.terminal import quietly
from manyshot.images.decoding import (
    Decoder,
    is_deep,
    opened,
    read_header,
    rendered,
    shade_all,
    taking_turns,
)
from manyshot.images.depth import Range
from manyshot.images.view import EVERY_KIND, HEADER_ONLY, Measuring

IMAGES_TO_MEASURE = 96
_FEWEST_OF_A_CLASS = 3
_IMAGES_TO_GLANCE_AT = 16
_OUTLYING_SHARE = 0.1
_STEPS = 4


def as_ranges(option: RangeOption) -> Ranges:
    if isinstance(option, tuple):
        return {EVERY_KIND: option}
    return option if isinstance(option, dict) else {}


def on_ranges(item: Item, option: RangeOption) -> Item:
    ranges = as_ranges(option)
    return replace(item, ranges=_TaskRanges(ranges)) if ranges else item


def all_on_ranges(items: Sequence[Item], option: RangeOption) -> Sequence[Item]:
    """As they are asked for, since a collection's items stay on disk."""
    return Mapped(partial(on_ranges, option=option), items) if as_ranges(option) else items


def ranges_of_classes(classes: Sequence[Sequence[Item]]) -> Ranges:
    """From the examples of each class. Empty if none has more than 8 bits."""
    count = max(IMAGES_TO_MEASURE // max(len(classes), 1), _FEWEST_OF_A_CLASS)
    return _measured(heapq.nsmallest(count, items, _by_content) for items in classes)


def ranges_of_collection(items: Sequence[Item]) -> Ranges:
    """From a sample that adding images leaves mostly as it is."""
    glanced = (items[n] for n in range(0, len(items), len(items) // _IMAGES_TO_GLANCE_AT + 1))
    if not _measured([glanced]):
        return {}
    return _measured([heapq.nsmallest(IMAGES_TO_MEASURE, items, _by_name)])


class _TaskRanges(ValueRanges):
    def apply_to(self, image: BinaryIO | Image.Image) -> bool:
        try:
            with quietly():
                header = (
                    image if isinstance(image, Image.Image) else read_header(image, HEADER_ONLY)
                )
                return is_deep(header)
        except Exception:  # Decoding will say what is wrong with it.
            return True


def _own_ranges(item: Item, decoder: Decoder) -> Ranges:
    """A region's are those of its whole picture, so that all the regions of a file share them."""
    view = Measuring(item.bands, verifies_data=False)
    if item.image:
        with suppress(UnreadableImage), opened(item, view) as header:
            if is_deep(header) and item.part.region:
                shade_all(item, view)
            elif is_deep(header):
                with taking_turns(header, decoder):
                    rendered(header, view)
    return view.found


def _measured(classes: Iterable[Iterable[Item]]) -> Ranges:
    numbered = [(number, item) for number, items in enumerate(classes) for item in items]
    decoder, known = Decoder(), Recent[Ranges](len(numbered), 1, lambda _: 0)

    def measure(item: Item) -> Ranges:
        return known.get(item.id.picture, partial(_own_ranges, item, decoder))

    each = map_ahead(measure, (item for _, item in numbered), READERS)
    found = defaultdict[str, dict[int, list[Range]]](dict)
    for (number, _), ranges in zip(numbered, each, strict=True):
        for kind, own in ranges.items():
            found[kind].setdefault(number, []).append(own)
    return {kind: _rounded(*_spanning([*found[kind].values()])) for kind in sorted(found)}


def _spanning(classes: Sequence[Sequence[Range]]) -> Range:
    """Covers most images of every class, and any other that is not far outside those."""
    cores = []
    for ranges in classes:
        lows, highs = np.sort(ranges, axis=0).T
        outliers = math.ceil(len(ranges) * _OUTLYING_SHARE) if len(ranges) > 2 else 0
        cores += [lows[outliers], highs[-1 - outliers]]
    low, high = min(cores), max(cores)
    ends = np.concatenate([np.ravel(ranges) for ranges in classes])
    near = ends[(ends >= low - (high - low)) & (ends <= high + (high - low))]
    return float(near.min()), float(near.max())


def _rounded(low: float, high: float) -> Range:
    """Outward, to multiples of a power of two that is about a quarter of the span."""
    step = 2.0 ** round(math.log2((high - low or 1) / _STEPS))
    low = math.floor(low / step) * step
    return low, max(math.ceil(high / step) * step, low + step)


def _by_content(item: Item) -> str:
    try:
        return item.digest
    except UnreadableImage:
        return ""


def _by_name(item: Item) -> str:
    """The content would have to be read, for every image."""
    return (
        fingerprint(item.path.name, *filter(None, [str(item.part)]))
        if item.path
        else _by_content(item)
    )
