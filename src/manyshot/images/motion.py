"""What changes in a clip, judged by small copies of its frames."""

from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress

import numpy as np
from numpy.typing import NDArray

from manyshot.core.errors import UnreadableImage
from manyshot.core.items import Item
from manyshot.images.video import playing, sampled_times
from manyshot.images.view import Undecoded

Glance = NDArray[np.float32]

_CELLS = 96
"""Along each edge. A cell averages noise away, and is smaller than any thing that a model sees."""
_LEAST_CHANGE = 10
"""In any one cell and colour, of 255."""
_MOST_REMEMBERED, _MOST_COMPARED = 8, 16


def changing_times(clip: Item) -> Iterator[tuple[float, str]]:
    """The sampled times whose frames differ somewhere from those kept lately, or else their faults.

    Raises `UnreadableImage` if no frame could be.
    """
    kept = deque[Glance](maxlen=_MOST_REMEMBERED)
    for time in sampled_times(clip):
        try:
            glance = _glance(clip, time)
        except UnreadableImage as error:
            yield time, str(error)
            continue
        if all(np.abs(glance - other).max() > _LEAST_CHANGE for other in kept):
            kept.append(glance)
            yield time, ""


def standing_out(clip: Item, among: Sequence[float] = ()) -> float:
    """The time whose frame is least like the usual one. By default, of a few spread evenly."""
    times = sampled_times(clip)
    times = times[:: len(times) // (_MOST_COMPARED + 1) + 1]
    if not (spread := dict(_glances(clip, times))):
        return (among or times)[0]
    usual = np.median([*spread.values()], axis=0)
    glances = _glances(clip, among) if among else spread.items()
    return max(glances, key=lambda one: np.square(one[1] - usual).sum())[0]


def open_clip(item: Item, time: float | None) -> Undecoded:
    """A frame. Where one picture must stand for a whole clip, it is the frame that stands out."""
    with playing(item) as clip:
        frame = clip.frame(time or 0)
    if time is not None:
        return Undecoded(frame.size, frame.upright)
    return Undecoded(frame.size, lambda: open_clip(item, standing_out(item)).render())


def _glances(clip: Item, times: Sequence[float]) -> Iterator[tuple[float, Glance]]:
    for time in times:
        with suppress(UnreadableImage):
            yield time, _glance(clip, time)


def _glance(clip: Item, time: float) -> Glance:
    """A change of exposure is no change of scene, so each colour's mean is taken away."""
    with playing(clip) as played:
        small = played.frame(time).decoded.to_ndarray(
            width=_CELLS, height=_CELLS, format="rgb24", interpolation="AREA"
        )
    return np.asarray(small - small.mean(axis=(0, 1)), np.float32)
