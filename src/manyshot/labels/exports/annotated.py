"""An export's rows image by image, as the formats that hold boxes have them."""

import logging
import os
import pickle
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from enum import IntEnum, auto
from pathlib import Path
from typing import NamedTuple

from manyshot.core.errors import InputError, UnreadableImage
from manyshot.core.items import Item
from manyshot.core.parts import TIME, WHOLE, Box, Kind, Part, is_clip
from manyshot.core.paths import AnyPath
from manyshot.core.scratch import Scratch
from manyshot.core.task import HUMAN, Labels
from manyshot.core.wording import counted
from manyshot.images.decoding import upright_size
from manyshot.inputs.boxes import CATEGORY, CONFIDENCE
from manyshot.labels.exports.exported_rows import (
    ExportedRows,
    Facts,
    Mishaps,
    says_nothing_is_there,
)
from manyshot.labels.row import NO_SOURCE, Row

logger = logging.getLogger(__name__)

BOXES = (Kind.BOX, Kind.FIND, Kind.NO_BOX)
STILLS = (*BOXES, Kind.IMAGE, Kind.TILE)
TRAP_MEDIA = (*BOXES, Kind.IMAGE, Kind.CLIP, Kind.FRAME)

_DIGITS = 8
"""Of a share of the image, which then leads back to the same pixel of any slide."""
_WHOLES = (Kind.IMAGE, Kind.CLIP)
_UNREADABLE = -1
_SCHEMA = """
    CREATE TABLE images (id TEXT UNIQUE, row BLOB, width INTEGER, height INTEGER);
    CREATE TABLE shapes (image INTEGER, part TEXT, says INTEGER, shape BLOB, UNIQUE (image, part));
    CREATE INDEX in_order ON shapes (image)
"""


class Says(IntEnum):
    """What a row tells an export."""

    LABEL = auto()
    NOTHING_THERE = auto()
    """A box that a person rejected, or an image that has none."""
    BOX_ONLY = auto()
    """A given box with no label to write."""
    NOTHING = auto()


class Shape(NamedTuple):
    """A row about an image, or about a part of it."""

    part: Part
    labels: Labels
    confidence: float | None
    source: str
    category: str
    """With `box_confidence`, what a detector said of a given box."""
    box_confidence: float | None

    @property
    def is_human(self) -> bool:
        return self.source == HUMAN


class Annotated(NamedTuple):
    """An image or a clip. Its shapes wait on disk, since a slide may have millions."""

    number: int
    item: Item
    size: tuple[int, int]
    """0 by 0 where nothing needs it."""
    split: str
    scratch: Scratch

    @property
    def path(self) -> AnyPath:
        assert self.item.path
        return self.item.path

    def shapes(self, *wanted: Says) -> Iterator[Shape]:
        """By default, those with a label."""
        listed = ", ".join(str(one.value) for one in wanted or [Says.LABEL])
        query = f"SELECT shape FROM shapes WHERE image = ? AND says IN ({listed}) ORDER BY rowid"
        return (pickle.loads(shape) for (shape,) in self.scratch.read(query, self.number))

    def decided(self) -> Iterator[Shape]:
        """Those that take the place of what an input file said. A rejected box has no labels."""
        shapes = self.shapes(Says.LABEL, Says.NOTHING_THERE)
        return (shape for shape in shapes if shape.part.kind is not Kind.NO_BOX)

    @property
    def is_finished(self) -> bool:
        """Whether each of its rows says what is there, or that nothing is."""
        return not any(self.shapes(Says.BOX_ONLY, Says.NOTHING))

    @property
    def is_known(self) -> bool:
        """If not, to list it with no shapes would wrongly call it empty."""
        return any(self.shapes()) or self.is_finished

    @property
    def source(self) -> str:
        """Who is to answer for it as a whole, which is a person only if they are for all of it."""
        said = [Says.LABEL, Says.NOTHING_THERE]
        shapes = self.shapes(*said if any(self.shapes(*said)) else Says)
        return next((shape.source for shape in shapes if not shape.is_human), HUMAN)

    def shares(self, region: Box | None) -> list[float]:
        """The left, top, width and height of what lies within the image, as shares of it."""
        if not region:
            return [0.0, 0.0, 1.0, 1.0]
        box = region.within(Box(0, 0, *self.size))
        return [round(one / whole, _DIGITS) for one, whole in zip(box, self.size * 2, strict=True)]


class AnnotatedImages:
    """In the table's order. Rows of other `kinds` are left out, and refused if they are all.

    An image is measured if it has a region, or with `sized`, and left out if it cannot be.
    """

    def __init__(
        self, rows: ExportedRows, format: str, kinds: Collection[Kind], sized: bool = False
    ) -> None:
        rows.table.require_images(present=False)
        self._rows, self._scratch, self._sized = rows, Scratch(_SCHEMA), sized
        self.kinds: set[Kind] = set()
        self.unreadable, self._unlabelled = Mishaps(), Mishaps()
        others = Counter[Kind]()
        for row in rows.every_row:
            part = rows.table.part_of(row)
            if (kind := _kind(part, row)) in kinds:
                self.kinds.add(kind)
                self._add(row, replace(part, kind=kind) if kind in _WHOLES else part)
            else:
                others[kind] += 1
                rows.leave_out(row)
        what = " or ".join(f"whole {k}s" if k in _WHOLES else f"{k}s" for k in others)
        if not self.kinds:
            raise InputError(
                f"{format} has no place for labels of {what}; "
                "export them as a table or as class folders."
            )
        if not any(self):
            raise InputError(f"None of the images can be read, such as {self.unreadable.first}.")
        if others:
            left_out = counted(others.total(), "row")
            logger.warning("Left out %s, since %s has no place for %s.", left_out, format, what)

    def __iter__(self) -> Iterator[Annotated]:
        query = "SELECT rowid, row, width, height FROM images WHERE width != ? ORDER BY rowid"
        for number, packed, width, height in self._scratch.read(query, _UNREADABLE):
            split = self._rows.split_of(row := pickle.loads(packed))
            yield Annotated(number, self._whole(row), (width, height), split, self._scratch)

    def summary(self) -> Facts:
        """Call it once they are written."""
        self.unreadable.warn("Left out %s that cannot be read, such as %s.", "image")
        self._unlabelled.warn("There is no label to write for %s, such as %s.", "row")
        are_human = Counter(shape.is_human for image in self for shape in image.shapes())
        return {"labels": are_human.total(), "human": are_human[True]}

    def _add(self, row: Row, part: Part) -> None:
        number, width, height = self._image_of(row, self._sized or bool(part.region))
        if width == _UNREADABLE:
            self._rows.leave_out(row)
            return
        answer, box, is_withheld = row.written, part.region, self._rows.withholds(row)
        is_sound = not (part.fault or (box and not box.within(Box(0, 0, width, height)).area))
        source = NO_SOURCE if answer.source == HUMAN and not row.edited else answer.source
        if answer.is_ok and is_sound and not is_withheld:
            says = Says.LABEL
        elif says_nothing_is_there(row, part) and not is_withheld:
            says = Says.NOTHING_THERE
        else:
            says = Says.BOX_ONLY if part.kind is Kind.BOX and is_sound else Says.NOTHING
            self._unlabelled.add(f"{row.name}{part}")
        name = str(part)
        if part.kind is Kind.CLIP:
            part = replace(part, time=row.number(TIME))
        labels = self._rows.labels_of(row) if says is Says.LABEL else ()
        detected = row.text(CATEGORY), row.number(CONFIDENCE)
        shape = Shape(part, labels, answer.confidence, source, *detected)
        cells = number, name, says.value, pickle.dumps(shape)
        self._scratch.write("INSERT OR IGNORE INTO shapes VALUES (?, ?, ?, ?)", [cells])

    def _image_of(self, row: Row, sized: bool) -> tuple[int, int, int]:
        """Its number and size."""
        key, write = ascii(self._rows.table.id_of(row).whole), self._scratch.write
        write("INSERT OR IGNORE INTO images VALUES (?, ?, 0, 0)", [(key, pickle.dumps(row))])
        query = "SELECT rowid, width, height FROM images WHERE id = ?"
        ((number, width, height),) = self._scratch.read(query, key)
        if sized and not width:
            try:
                width, height = upright_size(self._whole(row))
            except UnreadableImage as error:
                self.unreadable.add(f"{row.name}: {error}")
                width = height = _UNREADABLE
            write("UPDATE images SET width = ?, height = ? WHERE id = ?", [(width, height, key)])
        return number, width, height

    def _whole(self, row: Row) -> Item:
        return replace(self._rows.table.item(row), part=WHOLE)


def common_folder(paths: Iterable[AnyPath]) -> Path | None:
    """The folder that holds all those which are on this machine."""
    common, last = None, None
    for path in paths:
        if isinstance(path, Path) and path.parent != last:
            last, whole = path.parent, absolute(path.parent)
            common = Path(os.path.commonpath([common or whole, whole]))
    return common


def absolute(path: Path) -> Path:
    return Path(os.path.abspath(path))  # noqa: PTH100 (links are not followed)


def _kind(part: Part, row: Row) -> Kind:
    """A box in a frame needs a format that has frames. A label on `no box` is the whole file's."""
    is_whole = part.is_whole or (part.kind is Kind.NO_BOX and bool(row.written.label))
    if is_clip(row.name):
        return Kind.CLIP if is_whole and part.time is None else Kind.FRAME
    return Kind.IMAGE if is_whole else part.kind
