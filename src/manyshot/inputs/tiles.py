"""`--tile`: each whole image gives way to those of its tiles that are not blank."""

import logging
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import groupby, product
from pathlib import Path

from manyshot.core.errors import InputError, UnreadableImage
from manyshot.core.items import ALL_BLANK, Item
from manyshot.core.parts import Box, Kind, Part
from manyshot.core.streams import CORES, READERS, chunks, map_ahead
from manyshot.core.wording import counted
from manyshot.images.decoding import is_blank, upright_size

logger = logging.getLogger(__name__)

MOST_TILES = 1_000_000
"""Of one image."""

_TILES_AT_ONCE = 16
_SOUND, _BLANK, _DAMAGED = range(3)


@dataclass(frozen=True, eq=False)
class _Grid:
    """An image's tiles, row by row. With none, the item stays as it is."""

    item: Item
    columns: Iterable[int] = ()
    rows: Iterable[int] = ()
    size: tuple[int, int] = (0, 0)

    def __iter__(self) -> Iterator[Item]:
        for y, x in product(self.rows, self.columns):
            yield _with_part(self.item, Box(x, y, *self.size))


def tile_by_tile(items: Iterable[Item], edge: int, overlap: float) -> Iterator[Item]:
    """An image that has no tile to label keeps one row, which says why."""
    step, counts = max(round(edge * (1 - overlap)), 1), Counter[str]()
    grids = map_ahead(lambda item: _grid_of(item, edge, step), items, READERS)
    tasks = ((grid, some) for grid in grids for some in _batches(grid))
    looks = map_ahead(lambda task: (task[0], [*map(_look_at, task[1])]), tasks, CORES)
    for grid, batches in groupby(looks, lambda look: look[0]):
        verdicts, cause = bytearray(), ""
        for verdict, fault in (one for _, some in batches for one in some):
            verdicts.append(verdict)
            cause = cause or fault
        counts.update(images=bool(verdicts), tiles=len(verdicts), blank=verdicts.count(_BLANK))
        if _SOUND in verdicts:
            yield from (tile for tile, one in zip(grid, verdicts, strict=True) if one != _BLANK)
        else:
            yield _with_part(grid.item, fault=cause or ALL_BLANK) if verdicts else grid.item
    if counts["images"]:
        skipped = f"skipped {counts['blank']:,} as blank" if counts["blank"] else "none is blank"
        images, tiles = counted(counts["images"], "image"), counted(counts["tiles"], "tile")
        logger.info("Cut %s into %s; %s.", images, tiles, skipped)


def as_tile(item: Item) -> Item:
    """A row's own region, shown exactly. An item without one stays as it is."""
    return replace(item, part=replace(item.part, kind=Kind.TILE)) if item.part.region else item


def _grid_of(item: Item, edge: int, step: int) -> _Grid:
    if item.question:
        raise InputError("A question is about a whole image; leave out --tile.")
    if item.kind not in (Kind.IMAGE, Kind.FRAME) or item.part.fault:
        return _Grid(as_tile(item))
    item = item.as_it_is_now()
    try:
        # Any tile reads the whole file: too slow for a refusal, but it spares a second download.
        is_near = isinstance(item.content, Path)
        width, height = upright_size(item if is_near else _with_part(item, Box(0, 0, 1, 1)))
    except UnreadableImage as error:
        return _Grid(_with_part(item, fault=str(error)))
    columns, rows = _starts(width, edge, step), _starts(height, edge, step)
    if (count := len(columns) * len(rows)) > MOST_TILES:
        raise InputError(
            f"{item.name} would have {count:,} tiles, and the limit for an image is "
            f"{MOST_TILES:,}; use a larger --tile{' or less --overlap' * (step < edge)}."
        )
    return _Grid(item, columns, rows, (min(edge, width), min(edge, height)))


def _starts(length: int, edge: int, step: int) -> list[int]:
    """The last tile is moved back, to end where the image does."""
    return [*range(0, length - edge, step), max(length - edge, 0)]


def _batches(grid: _Grid) -> Iterable[list[Item]]:
    return chunks(grid, _TILES_AT_ONCE) if grid.rows else [[]]


def _look_at(tile: Item) -> tuple[int, str]:
    try:
        return _BLANK if is_blank(tile) else _SOUND, ""
    except UnreadableImage as error:
        return _DAMAGED, str(error)


def _with_part(item: Item, region: Box | None = None, fault: str = "") -> Item:
    return replace(item, part=Part(Kind.TILE, region, item.part.time, fault))
