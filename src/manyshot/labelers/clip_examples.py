"""Examples that are clips, as the frames that show what their labels say."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from manyshot.core.errors import UnreadableImage
from manyshot.core.items import Item
from manyshot.core.progress import Progress
from manyshot.core.streams import READERS, map_ahead
from manyshot.core.task import Example
from manyshot.images.motion import standing_out
from manyshot.images.video import frame_at
from manyshot.inputs.frames import frames_of
from manyshot.store import Store

if TYPE_CHECKING:
    from manyshot.labelers.local import LocalLabeler

logger = logging.getLogger(__name__)

_BACKGROUND_FRAMES = 3


def as_stills(
    examples: Sequence[Example],
    background: str | None,
    store: Store,
    local: LocalLabeler | None,
    progress: Progress,
) -> list[Example]:
    """A clip of the background gives a few frames. Any other gives one, as the rest may be empty.

    That is the frame least like all examples with other labels, to the small encoder of `local`.
    Without one, it is the frame least like the rest of its clip.
    """
    frames: dict[Example, list[Item]] = {}
    read = map_ahead(lambda example: (example, frames_of(example.item, store)), examples, READERS)
    for done, (example, some) in enumerate(read, 1):
        if sound := [frame for frame in some if not frame.part.fault]:
            frames[example] = sound
        else:
            logger.warning("The example %s is left out: %s.", example.item.name, some[0].part.fault)
        progress("Reading the examples' clips", done, len(examples))
    unsettled = [e for e, some in frames.items() if len(some) > 1 and {*e.labels} - {background}]
    chosen = _least_like_others(unsettled, frames, local, progress) if local and unsettled else {}
    for example in unsettled:
        times = [frame.part.time or 0 for frame in frames[example]]
        frame = chosen.get(example) or frame_at(example.item, standing_out(example.item, times))
        frames[example] = [frame]
    return [
        replace(example, item=frame)
        for example, some in frames.items()
        for frame in some[:: (len(some) - 1) // _BACKGROUND_FRAMES + 1]
    ]


def _least_like_others(
    clips: Sequence[Example],
    frames: dict[Example, list[Item]],
    local: LocalLabeler,
    progress: Progress,
) -> dict[Example, Item]:
    """Other classes' clips show the empty scene too, so this needs no background class."""
    from manyshot.labelers.local.views import unit

    pairs = [(number, frame) for number, some in enumerate(frames.values()) for frame in some]
    items, vectors = [frame for _, frame in pairs], {}
    with closing(local.encode(items, local.small_views[-1:], progress)) as encoded:
        for done, parts in enumerate(encoded):
            if not isinstance(parts, UnreadableImage):
                vectors[done] = parts[0]
            progress("Choosing the examples' frames", done + 1, len(items))
    if not vectors:
        return {}
    rows, positions = np.array([*vectors.values()], "f4"), np.array([*vectors])
    rows, owners = unit(rows - rows.mean(axis=0)), np.array([pairs[n][0] for n in vectors])
    numbers, chosen = {example: number for number, example in enumerate(frames)}, {}
    for clip in clips:
        is_own = owners == numbers[clip]
        is_other = np.array([{*clip.labels}.isdisjoint(other.labels) for other in frames])[owners]
        if is_own.any() and is_other.any():
            likeness = (rows[is_own] @ rows.T)[:, is_other].max(axis=1)
            chosen[clip] = items[positions[is_own][likeness.argmin()]]
    return chosen
