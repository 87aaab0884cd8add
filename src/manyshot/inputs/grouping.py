"""`--group-by`: giving each item the `group` of its column, its folder or its moment."""

import logging
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from itertools import chain, repeat, starmap

from PIL import ExifTags, Image

from manyshot.core.errors import InputError, UnreadableImage
from manyshot.core.items import Item, fingerprint
from manyshot.core.paths import AnyPath
from manyshot.core.scratch import Scratch
from manyshot.core.streams import READERS, map_ahead
from manyshot.core.task import Labels
from manyshot.core.wording import counted
from manyshot.images.decoding import opened
from manyshot.images.view import HEADER_ONLY
from manyshot.inputs.labelled import LabelledSet
from manyshot.inputs.tables.headers import squash

logger = logging.getLogger(__name__)

GROUP = "group"
_FOLDER = re.compile(r"folder|(?:folder|level)?[: ]?([1-9][0-9]*)")
_GAP = re.compile(r"(?:time:|gap:)?([0-9]*\.?[0-9]+) ?(s|sec|m|min|h|d)")
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400}
_EPOCH = datetime(1970, 1, 1)


def grouped_items(items: Sequence[Item], by: str, roots: Sequence[AnyPath]) -> Iterator[Item]:
    """Levels of folders count from the `roots`."""
    return starmap(
        with_group,
        zip(items, _said(_group_names(items, by, roots, None), by, "image"), strict=True),
    )


def group_rows(sets: Sequence[LabelledSet], by: str, roots: Sequence[AnyPath]) -> None:
    """A class's folder does not divide a group, since one scene can show several classes."""
    rows = [row for labelled in sets for row in labelled.rows]
    items = [row.item for row in rows]
    names = _group_names(items, by, roots, [row.names for row in rows])
    grouped = map(with_group, items, list(_said(names, by, "labelled image")))
    for labelled in sets:
        labelled.rows = [replace(row, item=next(grouped)) for row in labelled.rows]


def with_group(item: Item, name: str) -> Item:
    """A `group` column of the user's own that says otherwise is kept under another name."""
    columns, name = dict(item.columns), name or item.group or ""
    if columns.get(GROUP) not in (None, "", name):
        columns.setdefault(f"input_{GROUP}", columns[GROUP])
    grouped = replace(item, columns=columns | {GROUP: name})
    return grouped.keyed(key) if (key := vars(item).get("key")) else grouped


def require_groups(by: str | None, *lists: Iterable[Item]) -> None:
    if by and not any(item.group for item in chain(*lists)):
        raise InputError(
            f"--group-by {by} puts no image into a group. It takes a table's column, folder for "
            "each image's own folder, folder:N for a level, or a gap in capture time such as 30s."
        )


def _group_names(
    items: Sequence[Item], by: str, roots: Sequence[AnyPath], labels: Sequence[Labels] | None
) -> Iterable[str]:
    """Blank for an item that has no group. A column comes first, whatever its heading."""
    word = "" if items and _cell(items[0], by) is not None else by.strip().lower()
    if folder := _FOLDER.fullmatch(word):
        pairs = zip(items, labels or repeat(None), strict=False)
        return (_folder(item, own, roots, int(folder[1] or 0)) for item, own in pairs)
    if gap := _GAP.fullmatch(word):
        return _moments(items, float(gap[1]) * _SECONDS[gap[2][0]], by_folder=labels is None)
    return (_cell(item, by) or "" for item in items)


def _cell(item: Item, heading: str) -> str | None:
    alike = (cell for name, cell in item.columns.items() if squash(name) == squash(heading))
    return item.columns.get(heading, next(alike, None))


def _folder(item: Item, labels: Labels | None, roots: Sequence[AnyPath], level: int) -> str:
    """The way from the root to the item's own folder, or to the one at a level."""
    way = item.path.parts[:-1] if item.path else ()
    top = next((root.parts for root in roots if way[: len(root.parts)] == root.parts), None)
    depth = len(top or ())
    if len(way) < depth + max(level, 1) or (level and top is None):
        return ""
    way = way[: depth + level] if level else way
    if labels is None:
        return "/".join(way[depth if len(roots) == 1 else 0 :])
    is_a_class = way[-1].strip() in labels
    return (
        "" if is_a_class else "/".join(name for name in way[depth:] if name.strip() not in labels)
    )


def _moments(items: Sequence[Item], gap: float, by_folder: bool) -> Iterator[str]:
    """One camera's images stay in a group until it pauses for longer than the gap."""
    scratch = Scratch("CREATE TABLE shots (position INTEGER PRIMARY KEY, camera TEXT, time REAL)")

    def shot(item: Item) -> tuple[str, float | None]:
        camera, time = _capture(item)
        folder = str(item.path.parent) if by_folder and item.path else ""
        return fingerprint(camera, folder)[:6], time

    shots = enumerate(map_ahead(shot, items, READERS))
    scratch.write("INSERT INTO shots VALUES (?, ?, ?)", ((n, *found) for n, found in shots))
    yield from (
        name or ""
        for (name,) in scratch.read(
            "SELECT datetime(max(iif(pause <= ?, NULL, time)) OVER earlier, 'unixepoch')"
            " || ' camera ' || camera FROM (SELECT *, time - lag(time) OVER"
            " (PARTITION BY camera ORDER BY time) pause FROM shots)"
            " WINDOW earlier AS (PARTITION BY camera ORDER BY time) ORDER BY position",
            gap,
        )
    )


def _capture(item: Item) -> tuple[list[str], float | None]:
    """The camera, and the seconds on its clock, from the image's EXIF."""
    with suppress(UnreadableImage), opened(item, HEADER_ONLY) as image:
        if isinstance(image, Image.Image):
            exif, tags = image.getexif(), ExifTags.Base
            found = {**exif, **exif.get_ifd(ExifTags.IFD.Exif)}
            text = str(found.get(tags.DateTimeOriginal) or found.get(tags.DateTime))
            time = datetime.strptime(re.sub(r"\D", "", text)[:14], "%Y%m%d%H%M%S")
            camera = [str(found.get(tag)) for tag in (tags.Make, tags.Model, tags.BodySerialNumber)]
            return camera, (time - _EPOCH).total_seconds()
    return [], None


def _said(names: Iterable[str], by: str, noun: str) -> Iterator[str]:
    count = alone = 0
    for name in names:
        count, alone = count + 1, alone + (not name)
        yield name
    if alone:
        some = f"{alone:,} of the {counted(count, noun)}"
        logger.warning("--group-by %s finds no group for %s.", by, some)
