"""The part of a file that an item is: a region of its picture, a moment of its clip, or both."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

REGION, TIME, KIND = "region", "time", "item_kind"
PART_COLUMNS = (REGION, TIME, KIND)
"""Those by which a table says what part of its file a row is about."""

_NUMBER = r"\s*([+-]?\d{1,12}(?:\.\d*)?)\s*"
_BOX = re.compile(rf"[\[(]?{_NUMBER},{_NUMBER},{_NUMBER},{_NUMBER}[\])]?")
_SECONDS = re.compile(r"\d{1,9}(?:[.,]\d*)?")
_CLIP_SUFFIXES = (
    ".3gp", ".asf", ".avi", ".flv", ".m2ts", ".m4v", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg",
    ".mts", ".webm", ".wmv",
)  # fmt: skip


class Box(NamedTuple):
    """In pixels of the upright image, from its top left corner."""

    x: int
    y: int
    width: int
    height: int

    @classmethod
    def between(cls, left: float, top: float, right: float, bottom: float) -> Box:
        """The nearest in whole pixels. Raises `ValueError` unless the edges are finite."""
        if not all(map(math.isfinite, edges := (left, top, right, bottom))):
            raise ValueError("a box's edges must be numbers")
        # The slack makes halves round one way, however a format spelt them.
        left, top, right, bottom = (math.floor(edge + 0.51) for edge in edges)
        return cls(left, top, right - left, bottom - top)

    @classmethod
    def parse(cls, cell: str) -> Box | None:
        if not (found := _BOX.fullmatch(cell)):
            return None
        x, y, width, height = map(float, found.groups())
        return cls.between(x, y, x + width, y + height)

    @property
    def corners(self) -> tuple[int, int, int, int]:
        return self.x, self.y, self.x + self.width, self.y + self.height

    @property
    def area(self) -> int:
        return max(self.width, 0) * max(self.height, 0)

    def moved(self, right: int, down: int) -> Box:
        return self._replace(x=self.x + right, y=self.y + down)

    def within(self, other: Box) -> Box:
        """What the two share, which has no area if they lie apart."""
        left, top, right, bottom = zip(self.corners, other.corners, strict=True)
        return Box.between(max(left), max(top), min(right), min(bottom))

    def overlap(self, other: Box) -> float:
        """Their intersection over their union."""
        shared = self.within(other).area
        return shared / max(self.area + other.area - shared, 1)

    def __str__(self) -> str:
        return ",".join(map(str, self))


class Kind(StrEnum):
    """What sort of item a row is about."""

    IMAGE = "image"
    BOX = "box"
    FIND = "find"
    """A box that manyshot found."""
    NO_BOX = "no box"
    """An image among boxes that has none. It keeps a row, and no labeler sees it."""
    TILE = "tile"
    CLIP = "clip"
    FRAME = "frame"


@dataclass(frozen=True)
class Part:
    """Equal for the same region and time, of whatever kind."""

    kind: Kind = field(default=Kind.IMAGE, compare=False)
    region: Box | None = None
    time: float | None = None
    """Seconds into a clip, to the millisecond."""
    fault: str = field(default="", compare=False)
    """Why its source's account of it is of no use. Its row is then unreadable."""

    @classmethod
    def in_cells(cls, cells: Mapping[str, object], file_name: str) -> Part:
        """Cells that name no part are the user's own, as a `region` of `Europe` is."""
        region, time, written = (_text(cells.get(name)) for name in PART_COLUMNS)
        box, kind = Box.parse(region), _KINDS.get(written.lower())
        is_frame = kind is not Kind.CLIP and _SECONDS.fullmatch(time) and is_clip(file_name)
        seconds = round(float(time.replace(",", ".")), 3) if is_frame else None
        if box:
            return cls(kind if kind in (Kind.FIND, Kind.TILE) else Kind.BOX, box, seconds)
        if kind in (Kind.BOX, Kind.FIND, Kind.TILE):
            return cls(kind, fault=f"its region {region!r} is not x,y,width,height")
        if kind is Kind.NO_BOX:
            return cls(kind, time=seconds)
        return cls(Kind.FRAME, time=seconds) if is_frame else WHOLE

    @property
    def is_whole(self) -> bool:
        """Whether it is the plain file, with nothing said of boxes."""
        return self.kind is Kind.IMAGE

    @property
    def is_boxed(self) -> bool:
        """Whether it comes from a source of boxes."""
        return self.kind in (Kind.BOX, Kind.FIND, Kind.NO_BOX)

    @property
    def cells(self) -> dict[str, str]:
        time = "" if self.time is None else as_seconds(self.time)
        return {REGION: str(self.region or ""), TIME: time, KIND: self.kind.value}

    def __str__(self) -> str:
        """What follows a file's name in a sentence."""
        time = "" if self.time is None else f" at {as_seconds(self.time)} s"
        return time + (f" in {self.region}" if self.region else "")


WHOLE = Part()
_KINDS = {kind.value: kind for kind in Kind}


def is_clip(file_name: str) -> bool:
    return file_name.lower().endswith(_CLIP_SUFFIXES)


def as_seconds(time: float) -> str:
    return f"{time:.3f}".rstrip("0").rstrip(".")


def _text(cell: object) -> str:
    return "" if cell is None else str(cell).strip()
