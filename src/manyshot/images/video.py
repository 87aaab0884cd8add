"""A clip's frames by their times. `playback.py` reads them, and is imported when a clip is met."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import datetime
from typing import TYPE_CHECKING

from manyshot.core.errors import ManyshotError, UnreadableImage, first_sentence, needs_extra
from manyshot.core.items import Item
from manyshot.core.parts import Kind, Part

if TYPE_CHECKING:
    from manyshot.images.playback import Clip

_FEWEST_SAMPLES = 10
_DATE_TAGS = ("datetimeoriginal", "com.apple.quicktime.creationdate", "creation_time", "date")
_FIRST_YEAR = 1971
"""A clock that was never set says 1904 or 1970."""


def frame_at(clip: Item, time: float) -> Item:
    return replace(clip, part=Part(Kind.FRAME, time=float(time)))


def sampled_times(clip: Item, every: float | None = None) -> list[float]:
    """Seconds from its first frame, with no frame twice. Raises `UnreadableImage`.

    By default they are a second apart, or closer in a short clip. If it is cut off, one last time
    stands for what is missing, and that frame is unreadable.
    """
    with playing(clip) as played:
        index = played.index
    every = every or min(max(math.floor(10 * index.seconds / _FEWEST_SAMPLES), 1), 10) / 10
    times, time = [], 0.0
    while time < index.seconds:
        times.append(time)
        steps = math.ceil(index.next_after(time) / every - 1e-9)
        time = max(round(steps * every, 3), index.next_after(time))
    return [*times, index.seconds] if index.is_cut else times


def length_of(item: Item) -> float:
    """The seconds of the clip that an item is or is in. A photo has none, nor a ruined clip."""
    if item.kind is Kind.CLIP or item.part.time is not None:
        with suppress(UnreadableImage), playing(item) as played:
            return played.index.seconds + played.index.missing
    return 0


def creation_time(clip: Item) -> datetime | None:
    """When it began, on the clock that its tags give, with no time zone. None if none says."""
    with suppress(UnreadableImage), playing(clip) as played:
        tags = {name.rpartition("/")[2].lower(): text for name, text in played.tags().items()}
        for text in filter(None, map(tags.get, _DATE_TAGS)):
            with suppress(ValueError):
                digits = "".join(filter(str.isdigit, text))[:14]
                if len(digits) == 14 and int(digits[:4]) >= _FIRST_YEAR:
                    return datetime.strptime(digits, "%Y%m%d%H%M%S")
    return None


@contextmanager
def playing(item: Item) -> Iterator[Clip]:
    """The clip that an item is, or is in. Any failure inside becomes `UnreadableImage`."""
    whole = frame_at(item, 0).whole
    try:
        with needs_extra("video", "Video"):
            from manyshot.images.playback import Clip
        with whole.open() as file:
            yield Clip(file, whole.digest)
    except ManyshotError as error:
        raise UnreadableImage(str(error).rstrip(".")) from error
    except Exception as error:  # FFmpeg's faults come as nearly every built-in type.
        cause = getattr(error, "strerror", None) or first_sentence(error)
        raise UnreadableImage(f"a damaged clip, or one of an unknown kind: {cause}") from error
