"""Tables that give boxes in columns of numbers, or as JSON in a cell."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain, islice
from typing import Any, NamedTuple

from manyshot.core.errors import UnreadableImage
from manyshot.core.items import Item, ItemId
from manyshot.core.options import ReadSettings
from manyshot.core.paths import is_remote
from manyshot.core.task import Labels, Status
from manyshot.core.wording import abridged
from manyshot.images.decoding import upright_size
from manyshot.inputs.boxes import (
    NOT_NUMBERS,
    Drawn,
    Entry,
    as_boxes,
    bounds,
    box_items,
    number,
    sized,
)
from manyshot.inputs.label_cells import parsed_cell
from manyshot.inputs.label_columns import BOX_HEADINGS, holds_regions
from manyshot.inputs.labelled import LabelledRow
from manyshot.inputs.layouts.exports import studio_box
from manyshot.inputs.tables.cells import parsed_json
from manyshot.inputs.tables.doubts import logger
from manyshot.inputs.tables.headers import squash
from manyshot.inputs.tables.values import as_names
from manyshot.inputs.tables.vocabulary import heads_labels

_ROWS_TO_SEARCH = 300
_ROWS_TO_MEASURE = 30
_CONFIDENCES = ("confidence", "conf", "score")


class _Columns(NamedTuple):
    """Where a table has its boxes, by squashed headings."""

    headings: tuple[str, ...]
    are_corners: bool = False
    is_json: bool = False

    def boxes(self, cells: Mapping[str, str]) -> list[Drawn]:
        values = [cells.get(heading, "") for heading in self.headings]
        if self.is_json:
            return list(_in_json(values[0]))
        if len(values) == 1:
            values = re.findall(r"[^\s,;\[\](){}]+", values[0])
        left, top, right, bottom = edges = sized(values)
        corners = left, top, right - left, bottom - top
        return [Drawn(corners if self.are_corners else edges)] if any(values) else []

    def stated_size(self, cells: Mapping[str, str]) -> tuple[Any, Any]:
        start = "image" if "imagewidth" in cells or "width" in self.headings else ""
        return cells.get(f"{start}width"), cells.get(f"{start}height")


def boxed_items(name: str, items: Iterator[Item], settings: ReadSettings) -> Iterator[Item]:
    """A table's items, or else their boxes. Only a table that may have boxes is read whole."""
    read = list(islice(items, _ROWS_TO_SEARCH))
    if _box_columns(name, read, settings):
        read += items
        rows = [LabelledRow(item, _label_among(item.columns), name) for item in read]
        if boxed := boxed_entries(name, rows, settings):
            yield from box_items(name, boxed, settings)
            return
    yield from chain(read, items)


def boxed_entries(
    name: str, rows: Sequence[LabelledRow], settings: ReadSettings
) -> list[tuple[Entry, Item]] | None:
    """Each image with the boxes of its rows. None if the table is of whole images."""
    if not (columns := _box_columns(name, [row.item for row in rows], settings)):
        return None
    entries, images = dict[ItemId, Entry](), dict[ItemId, Item]()
    for row in rows:
        item, cells = row.item, _cells(row.item)
        own = {k: v for k, v in item.columns.items() if squash(k) not in columns.headings}
        images.setdefault(key := item.id, replace(item, columns=own))
        entry = entries.get(key) or Entry(
            item.name, None, row.source, size=columns.stated_size(cells)
        )
        found = columns.boxes(cells) or ([Drawn(None)] if row.names else [])
        if any(box.names for box in found):  # The row's label is then the whole image's.
            entry = entry._replace(names=row.names)
        boxes = [
            box._replace(
                names=box.names or row.names,
                source=row.source,
                confidence=box.confidence or _confidence(cells),
                columns=own,
            )
            for box in found
        ]
        is_done = boxes or row.status is Status.OK
        entries[key] = entry._replace(boxes=[*(entry.boxes or ()), *boxes]) if is_done else entry
    boxed = as_boxes(list(entries.values()), settings)
    return list(zip(boxed, images.values(), strict=True)) if boxed else None


def _box_columns(name: str, items: Sequence[Item], settings: ReadSettings) -> _Columns | None:
    """Numbers that lie outside their images are the user's own, as a crop's place in a slide is."""
    if (
        not items
        or settings.boxes is False
        or any(i.question or not i.part.is_whole for i in items)
    ):
        return None
    for item in items:
        if found := [heading for heading, cell in item.columns.items() if holds_regions(cell)]:
            return _Columns((squash(found[0]),), is_json=True)
    ways = [_Columns(*way) for way in BOX_HEADINGS if _cells(items[0]).keys() >= {*way[0]}]
    fits = {way: _share_inside(way, items) for way in ways}
    best = max(ways, key=fits.__getitem__, default=None)
    if best and fits[best] < 0.5 and not settings.boxes:
        logger.warning(
            "The numbers under %s in %s do not lie within their images, so they are not taken for "
            "boxes; if they are, pass --boxes.",
            *(abridged(best.headings), name),
        )
        return None
    return best


def _share_inside(columns: _Columns, items: Sequence[Item]) -> float:
    """An image may have been turned or resized."""
    filled = ((item, box.edges) for item in items for box in columns.boxes(_cells(item)))
    inside = []
    for item, edges in islice(filled, _ROWS_TO_MEASURE):
        size = math.inf, math.inf
        with suppress(UnreadableImage):
            size = size if is_remote(item.path) else upright_size(item)
        left, top, right, bottom = edges or NOT_NUMBERS
        sizes = (sorted(map(number, one)) for one in (size, columns.stated_size(_cells(item))))
        near, far = sorted((right - 1, bottom - 1))
        inside.append(
            left < right and top < bottom and any(near <= a and far <= b for a, b in sizes)
        )
    return sum(inside) / len(inside) if inside else 1


def _label_among(columns: Mapping[str, str]) -> Labels:
    cells = (cell for heading, cell in columns.items() if heads_labels(heading))
    return as_names(next((cell for cell in cells if not holds_regions(cell)), None))


def _in_json(cell: str) -> Iterator[Drawn]:
    """As Label Studio, VIA and Hugging Face write them. The last has a list for each key."""
    text = f"[{cell.replace('};{', '},{')}]" if cell.startswith("{") else cell
    records = parsed_json(text) or parsed_cell(text)
    for record in records if isinstance(records, list) else ():
        if not (record and isinstance(record, dict)):
            continue
        many = record.get("bbox")
        if isinstance(many, list) and all(isinstance(one, list) for one in many):
            lists = {k: v for k, v in record.items() if isinstance(v, list) and len(v) == len(many)}
            yield from (_box({k: v[at] for k, v in lists.items()}) for at in range(len(many)))
        else:
            yield _box(record)


def _box(record: dict[str, Any]) -> Drawn:
    if any(key.endswith("labels") for key in record):
        return studio_box(record, (record.get("original_width"), record.get("original_height")))
    if "all_points_x" in record:
        edges = bounds(zip(record["all_points_x"], record.get("all_points_y", ()), strict=False))
    elif "points" in record:
        edges = bounds(record["points"])
    else:
        plain = map(record.get, ("x", "y", "width", "height"))
        edges = sized(record.get("bbox") or record.get("bounding_box") or plain)
    keys = sorted(filter(heads_labels, record), key=lambda key: not isinstance(record[key], str))
    return Drawn(edges, as_names(record[keys[0]]) if keys else (), confidence=_confidence(record))


def _confidence(cells: Mapping[str, Any]) -> float | None:
    return next((number(cells[n]) for n in _CONFIDENCES if cells.get(n) not in (None, "")), None)


def _cells(item: Item) -> dict[str, str]:
    return {squash(name): cell for name, cell in item.columns.items()}
