"""A clip as its frames: those that stand for it, or a row for each with `--every`."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from manyshot.core.errors import UnreadableImage
from manyshot.core.items import Item
from manyshot.core.parts import Kind, Part
from manyshot.core.streams import READERS, map_ahead
from manyshot.images.motion import changing_times
from manyshot.images.video import frame_at, sampled_times
from manyshot.store import Store
from manyshot.store.facts import KeptFrames


def frames_of(item: Item, store: Store | None = None) -> list[Item]:
    """A clip's sampled frames, without those in which nothing changed. Another item is its own.

    What cannot be read of a clip is a frame with a `fault`. The store spares a later run the
    decoding, and gives it the same frames, so that none is paid for twice.
    """
    if item.kind is not Kind.CLIP:
        return [item]
    try:
        digest = frame_at(item, 0).digest
        if kept := store and KeptFrames.read(store, digest):
            return [frame_at(item, time) for time in kept.times]
        found = dict(changing_times(item))
    except UnreadableImage as error:
        found = {0.0: str(error)}
    if store and not any(found.values()):
        KeptFrames(times=[*found]).save(store, digest)
    return [replace(item, part=Part(Kind.FRAME, None, *one)) for one in found.items()]


def frame_by_frame(items: Iterable[Item], every: float) -> Iterator[Item]:
    """Each clip gives way to its frames at that interval. One that cannot be read keeps its row."""

    def with_times(item: Item) -> tuple[Item, list[float]]:
        try:
            return item, sampled_times(item, every) if item.kind is Kind.CLIP else []
        except UnreadableImage:
            return item, []

    for item, times in map_ahead(with_times, items, READERS):
        yield from (frame_at(item, time) for time in times) if times else [item]
