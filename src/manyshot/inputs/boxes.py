"""From boxes as any source gives them to items, whose regions are pixels of the upright image."""

import math
from cmath import rect
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain, starmap
from types import MappingProxyType
from typing import Any, NamedTuple

from PIL import Image

from manyshot.core.errors import UnreadableImage
from manyshot.core.items import Item
from manyshot.core.options import ReadSettings
from manyshot.core.parts import Box, Kind, Part
from manyshot.core.paths import is_remote
from manyshot.core.streams import READERS, chunks, map_ahead
from manyshot.core.task import HUMAN, Labels, Status
from manyshot.core.wording import counted
from manyshot.images.decoding import opened, turn_to_upright, upright_size
from manyshot.images.view import HEADER_ONLY
from manyshot.inputs.labelled import LabelledRow
from manyshot.inputs.tables.doubts import is_trial, logger

Edges = tuple[float, float, float, float]
"""Left, top, right and bottom. They are NaN if the source has no numbers for them."""
Size = tuple[float, float]

CATEGORY, CONFIDENCE = "box_category", "box_confidence"
"""The columns that pass on what a source said of a box."""
LABELLED_BY = "labelled_by"
"""The key under which an export says who gave a box its label, where a format has none."""

NOT_NUMBERS: Edges = (math.nan,) * 4
_NO_COLUMNS: Mapping[str, str] = MappingProxyType({})
_SLACK = 0.02
_IMAGES_AT_ONCE = 16
_FAULTY = "%s has boxes that cannot be read for %s."
_RESIZED = "%s states another size for %s, so their boxes are scaled to fit."
_MISFIT = "%s states a size that does not fit for %s, so their boxes are taken as they are."
_T = Image.Transpose
# Whether each turn mirrors the stored image across and down, before any swap of its axes.
_MIRRORS = {
    _T.TRANSPOSE: (False, False), _T.ROTATE_270: (False, True),
    _T.ROTATE_90: (True, False), _T.TRANSVERSE: (True, True),
}  # fmt: skip


class Drawn(NamedTuple):
    """A box as its source gives it."""

    edges: Edges | None
    """None for a label that has no box, where others may."""
    names: Labels = ()
    in_shares: bool = False
    source: str = HUMAN
    confidence: float | None = None
    columns: Mapping[str, str] = _NO_COLUMNS
    time: float | None = None
    fault: str = ""
    record: Any = None
    """The source's own account of it, such as a COCO annotation."""


class Entry(NamedTuple):
    """An image as a source lists it."""

    image: str
    names: Labels | None = None
    """Of the whole image. None if nobody has labelled it, which is not to have no class."""
    source: str = HUMAN
    split: str = ""
    boxes: Sequence[Drawn] | None = None
    """None if nobody has looked for any."""
    size: tuple[Any, Any] = (None, None)
    """The width and height that the source states."""
    columns: Mapping[str, str] = _NO_COLUMNS


def sized(values: Any, per: float = 1) -> Edges:
    """Of x, y, width and height, in units of which `per` make one."""
    try:
        x, y, width, height = (number(value) / per for value in values)
    except (TypeError, ValueError):
        return NOT_NUMBERS
    return x, y, x + width, y + height


def bounds(values: Any, per: float = 1) -> Edges:
    """Of the corners of any shape, as x and y in turn or as lists of those."""
    try:
        flat = chain.from_iterable(v if isinstance(v, list | tuple) else [v] for v in values)
        numbers = [number(value) / per for value in flat]
    except TypeError:
        return NOT_NUMBERS
    if len(numbers) < 2 or len(numbers) % 2 or any(map(math.isnan, numbers)):
        return NOT_NUMBERS
    return min(numbers[::2]), min(numbers[1::2]), max(numbers[::2]), max(numbers[1::2])


def rotated(edges: Edges, degrees: float, pivot: complex) -> Edges:
    """The bounds of a box that is turned clockwise."""
    corners = (complex(x, y) - pivot for x in edges[::2] for y in edges[1::2])
    moved = (pivot + corner * rect(1, math.radians(degrees)) for corner in corners)
    return bounds((corner.real, corner.imag) for corner in moved)


def number(value: Any) -> float:
    """NaN if it is none."""
    try:
        return float(value.replace(",", ".") if isinstance(value, str) else value)
    except (TypeError, ValueError, OverflowError):
        return math.nan


def as_boxes(entries: Sequence[Entry], settings: ReadSettings) -> list[Entry] | None:
    """The entries, unless their source is to be read as labels of whole images.

    It is if it has any such labels. Those that only lack a box are, if they are half of all, or
    if one of them, such as `empty`, never has a box.
    """
    drawn = [box for entry in entries for box in entry.boxes or ()]
    boxed = {name for box in drawn if box.edges for name in box.names}
    bare = [box for box in drawn if not box.edges]
    are_few = 2 * len(bare) < len(drawn) and all(boxed >= {*box.names} for box in bare)
    by_default = are_few and not any(entry.names for entry in entries)
    if len(bare) == len(drawn) or not (by_default if settings.boxes is None else settings.boxes):
        return None
    return [
        one._replace(boxes=one.boxes and [b for b in one.boxes if b.edges or boxed & {*b.names}])
        for one in entries
    ]


def as_whole(entry: Entry, settings: ReadSettings) -> Entry:
    """With the names of its boxes as its own, by people if any are."""
    named = [box for box in entry.boxes or () if box.names and is_kept(box, settings)]
    named = [box for box in named if box.source == HUMAN] or named
    names = tuple(dict.fromkeys(name for box in named for name in box.names))
    return entry._replace(names=names, source=named[0].source) if names else entry


def box_rows(
    name: str, located: Iterable[tuple[Entry, Item]], settings: ReadSettings
) -> Iterator[tuple[Entry, list[LabelledRow]]]:
    """A row for each box of each image, or one for an image that has none."""
    counts, first, is_tried = Counter[str](), dict[str, str](), is_trial.get()

    def measured(entry: Entry, item: Item) -> tuple[Entry, Item, list[Drawn], "_Picture"]:
        kept = [box for box in entry.boxes or () if is_kept(box, settings)]
        # An image with no box needs no size, and a trial fetches none.
        is_read = bool(kept) and not (is_tried and is_remote(item.path))
        return entry, item, kept, _Picture.of(item, entry, is_read)

    some = chunks(located, _IMAGES_AT_ONCE)
    read = map_ahead(lambda chunk: list(starmap(measured, chunk)), some, READERS)
    for entry, item, kept, picture in chain.from_iterable(read):
        placed = _distinct([(box, picture.part_of(box)) for box in kept])
        counts.update(unsure=len(entry.boxes or ()) - len(kept), repeated=len(kept) - len(placed))
        fault = next((part.fault for _, part in placed if not part.region), "")
        for remark, cause in ((picture.remark, ""), (fault and _FAULTY, f" ({fault})")):
            counts[remark] += 1
            first.setdefault(remark, entry.image + cause)
        place = f"{name}, at {entry.image}"
        rows = [_row(item, place, box, part) for box, part in placed]
        status = Status.PENDING if entry.boxes is None else Status.UNKNOWN
        nothing = replace(item, part=Part(Kind.NO_BOX))
        yield entry, rows or [LabelledRow(nothing, (), place, entry.source, status)]
    if counts["unsure"]:
        logger.info(
            "Left out %s of %s with a confidence below %g, which --min-box-confidence sets.",
            *(counted(counts["unsure"], "box"), name, _least(settings)),
        )
    if counts["repeated"]:
        logger.info("Left out %s of %s.", counted(counts["repeated"], "repeated box"), name)
    for remark in filter(None, first):
        logger.warning(remark, name, f"{counted(counts[remark], 'image')}, such as {first[remark]}")


def box_items(
    name: str, located: Iterable[tuple[Entry, Item]], settings: ReadSettings
) -> Iterator[Item]:
    """As `box_rows`, but a box that has two labels is still one item."""
    boxes = bare = 0
    for _, rows in box_rows(name, located, settings):
        items = {row.item.part: row.item for row in rows}.values()
        has_none = rows[0].item.kind is Kind.NO_BOX
        boxes, bare = boxes + len(items) - has_none, bare + has_none
        yield from items
    some = counted(boxes, "box"), counted(bare, "image")
    logger.info("%s gives %s to label, and %s with none.", name, *some)


def parts_of(entry: Entry, item: Item) -> list[Part]:
    """One for each of the entry's boxes, even those that get no row."""
    return list(map(_Picture.of(item, entry).part_of, entry.boxes or ()))


class _Picture(NamedTuple):
    """How the boxes of one image map to its upright pixels."""

    size: Size | None
    """Upright. None if it is neither read nor stated."""
    stated: Size | None = None
    """What the boxes' pixels are of, if that is another size."""
    turn: Image.Transpose | None = None
    """If the boxes are of the image as it is stored, on its side."""
    in_shares: bool = False
    remark: str = ""
    fault: str = ""

    @classmethod
    def of(cls, item: Item, entry: Entry, is_read: bool = True) -> "_Picture":
        width, height = map(number, entry.size)
        stated = (width, height) if 0 < width < math.inf and 0 < height < math.inf else None
        ends = [box.edges[2:] for box in entry.boxes or () if box.edges and sum(box.edges[2:]) > 0]
        # Nobody means a box within the first pixel.
        in_shares = bool(ends) and all(max(end) <= 1 + _SLACK for end in ends)
        if not is_read:
            return cls(stated, in_shares=in_shares)
        try:
            size = upright_size(item)
            if stated is None or stated == size:
                return cls(size, in_shares=in_shares)
            is_alike = _same_shape(stated, size)
            is_on_side = not is_alike and _same_shape(stated[::-1], size)
            if is_on_side and (turn := _turn(item)):
                return cls(size, stated, turn, in_shares)
        except UnreadableImage as error:
            return cls(stated, in_shares=in_shares, fault=str(error))
        # The image was resized, unless the boxes show that the stated size is a slip.
        held, held_here = (
            sum(x <= w + 1 and y <= h + 1 for x, y in ends) for w, h in (stated, size)
        )
        if not is_on_side and held + is_alike > held_here:
            return cls(size, stated, in_shares=in_shares, remark="" if in_shares else _RESIZED)
        return cls(size, in_shares=in_shares, remark="" if in_shares else _MISFIT)

    def part_of(self, box: Drawn) -> Part:
        region, fault = None, box.fault or "its box is missing, or is not numbers"
        edges, in_shares = box.edges or NOT_NUMBERS, box.in_shares or self.in_shares
        if self.size and (in_shares or self.stated):
            edges = self._upright(edges, (1, 1) if in_shares or not self.stated else self.stated)
        elif in_shares and not any(map(math.isnan, edges)):
            return Part(Kind.BOX, time=box.time, fault=self.fault or "its size is not known")
        with suppress(ValueError):
            region, fault = Box.between(*edges), box.fault
            if self.size and (inside := region.within(Box.between(0, 0, *self.size))).area:
                region = inside
        return Part(Kind.BOX, region, box.time, fault)

    def _upright(self, edges: Edges, of: Size) -> Edges:
        assert self.size
        spans = [(edges[axis] / of[axis], edges[axis + 2] / of[axis]) for axis in (0, 1)]
        if self.turn is not None:
            mirrors = zip(spans, _MIRRORS[self.turn], strict=True)
            spans = [(1 - b, 1 - a) if mirrored else (a, b) for (a, b), mirrored in mirrors][::-1]
        (left, right), (top, bottom), (width, height) = *spans, self.size
        return left * width, top * height, right * width, bottom * height


def _same_shape(one: Size, other: Size) -> bool:
    return math.isclose(one[0] * other[1], one[1] * other[0], rel_tol=_SLACK)


def _turn(item: Item) -> Image.Transpose | None:
    """Only a turn that swaps the sides can be told from a stated size."""
    with opened(item, HEADER_ONLY) as header:
        turn = turn_to_upright(header) if isinstance(header, Image.Image) else None
    return turn if turn in _MIRRORS else None


def _least(settings: ReadSettings) -> float:
    """By default, MegaDetector's usual threshold."""
    return 0.2 if settings.min_box_confidence is None else settings.min_box_confidence


def is_kept(box: Drawn, settings: ReadSettings) -> bool:
    return not (box.confidence is not None and box.confidence < _least(settings))


def _distinct(placed: list[tuple[Drawn, Part]]) -> list[tuple[Drawn, Part]]:
    """Of the same box twice a detector means the likelier, but a person may mean both labels."""
    best: dict[object, tuple[Drawn, Part]] = {}
    for box, part in placed:
        same = part, box.names if box.confidence is None and part.region else None
        if same not in best or (box.confidence or 0) > (best[same][0].confidence or 0):
            best[same] = box, part
    return list(best.values())


def _row(image: Item, place: str, box: Drawn, part: Part) -> LabelledRow:
    said = {CATEGORY: ";".join(box.names)} if box.names else {}
    said |= {} if box.confidence is None else {CONFIDENCE: f"{box.confidence:g}"}
    item = replace(image, columns={**image.columns, **said, **box.columns}, part=part)
    status = Status.OK if box.names and part.region else Status.PENDING
    return LabelledRow(item, box.names if part.region else (), place, box.source, status)
