"""`--group-by`: giving each item the `group` of its column, its folder or its moment."""

import logging
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import accumulate, chain, repeat

from manyshot.core.errors import InputError
from manyshot.core.items import Item, fingerprint
from manyshot.core.paths import AnyPath
from manyshot.core.scratch import Scratch
from manyshot.core.task import Labels
from manyshot.core.wording import counted
from manyshot.images.video import length_of
from manyshot.inputs.capture import TIMESTAMP, captures
from manyshot.inputs.labelled import LabelledSet
from manyshot.inputs.tables.headers import squash

logger = logging.getLogger(__name__)

GROUP = "group"
FOLDER = re.compile(r"folder|(?:folder|level)?[:_ ]?([1-9][0-9]*)")
GAP = re.compile(r"(?:time:|gap:)?([0-9]*\.?[0-9]+) ?(s|sec|m|min|h|d)")
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400}
# A file that names no camera, as a clip seldom does, belongs to one that is in the same place.
_MOMENTS = """
    SELECT coalesce(max(iif(pause <= ?, NULL, time)) OVER earlier || ' camera ' || code, ''), time
    FROM (
        SELECT *, substr(camera, 1, 6) code, start - max(start + length) OVER (
            PARTITION BY camera ORDER BY time ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING
        ) pause FROM (
            SELECT n, time, strftime('%s', time) start, length,
                coalesce(camera, min(camera) OVER (PARTITION BY place), place) camera FROM shots
        )
    )
    WINDOW earlier AS (PARTITION BY camera ORDER BY time) ORDER BY n
"""

_Group = tuple[str, Mapping[str, str]]
"""Its name, which is blank for an item that has none, and the item's cells that come with it."""


def grouped_items(items: Sequence[Item], by: str, roots: Sequence[AnyPath]) -> Iterator[Item]:
    """Groups by folder or time also give each level of folders, below the `roots`, a column."""
    has_levels = _is_worked_out(items, by) and _cell(items[0], folder_heading(1)) is None
    groups = _said(_groups(items, by, roots, None), by, "image")
    for item, (name, cells) in zip(items, groups, strict=True):
        yield with_group(item, name, {**cells, **(_levels(item, roots) if has_levels else {})})


def group_rows(sets: Sequence[LabelledSet], by: str, roots: Sequence[AnyPath]) -> None:
    """A class's folder does not divide a group, since one scene can show several classes."""
    rows = [row for labelled in sets for row in labelled.rows]
    items = [row.item for row in rows]
    groups = _said(_groups(items, by, roots, [row.names for row in rows]), by, "labelled image")
    grouped = map(with_group, items, [name for name, _ in groups])
    for labelled in sets:
        labelled.rows = [replace(row, item=next(grouped)) for row in labelled.rows]


def with_group(item: Item, name: str, more: Mapping[str, str] | None = None) -> Item:
    """A `group` column of the user's own that says otherwise is kept under another name."""
    columns, name = dict(item.columns), name or item.group or ""
    if columns.get(GROUP) not in (None, "", name):
        columns.setdefault(f"input_{GROUP}", columns[GROUP])
    columns[GROUP] = name
    columns |= {new: cell for new, cell in (more or {}).items() if _cell(item, new) is None}
    grouped = replace(item, columns=columns)
    return grouped.keyed(key, item.known_digest) if (key := item.known_key) else grouped


def folder_heading(level: int) -> str:
    return f"folder_{level}"


def require_groups(by: str | None, *lists: Iterable[Item]) -> None:
    if by and not any(item.group for item in chain(*lists)):
        raise InputError(
            f"--group-by {by} puts no image into a group. It takes a table's column, folder for "
            "each image's own folder, folder:N for a level, or a gap in capture time such as 30s."
        )


def _is_worked_out(items: Sequence[Item], by: str) -> bool:
    """A column comes first, whatever its heading."""
    is_a_way = any(way.fullmatch(by.strip().lower()) for way in (FOLDER, GAP))
    return is_a_way and bool(items) and _cell(items[0], by) is None


def _groups(
    items: Sequence[Item], by: str, roots: Sequence[AnyPath], labels: Sequence[Labels] | None
) -> Iterable[_Group]:
    word = by.strip().lower() if _is_worked_out(items, by) else ""
    if folder := FOLDER.fullmatch(word):
        pairs = zip(items, labels or repeat(None), strict=False)
        return ((_folder(item, own, roots, int(folder[1] or 0)), {}) for item, own in pairs)
    if gap := GAP.fullmatch(word):
        return _moments(items, float(gap[1]) * _SECONDS[gap[2][0]], by_folder=labels is None)
    return ((_cell(item, by) or "", {}) for item in items)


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


def _levels(item: Item, roots: Sequence[AnyPath]) -> dict[str, str]:
    """Folders that were given side by side, as by `cameras/*`, are themselves the first level."""
    if not (path := item.path):
        return {}
    tops = [root.parts for root in roots]
    if len(tops) > 1 and len({top[:-1] for top in tops}) == 1 and all(tops):
        tops = [tops[0][:-1]]
    way = next((path.parts[len(top) : -1] for top in tops if path.parts[: len(top)] == top), ())
    if way and way[0] in ("..", path.anchor):  # A table may list images that are not below it.
        return {}
    ways = accumulate(way, "{}/{}".format)
    return {folder_heading(level): cell for level, cell in enumerate(ways, 1)}


def _moments(items: Sequence[Item], gap: float, by_folder: bool) -> Iterator[_Group]:
    """One camera's images stay in a group until it pauses for longer than the gap."""
    scratch = Scratch("CREATE TABLE shots (n INTEGER PRIMARY KEY, place, camera, time, length)")

    def shots() -> Iterator[tuple[str, str | None, str | None, float]]:
        for item, (time, camera, place) in zip(items, captures(items), strict=True):
            where = [str(item.path.parent) if by_folder and item.path else "", *place]
            named = fingerprint(camera, *where) if camera else None
            length = length_of(item) if time else 0
            yield fingerprint(*where), named, str(time) if time else None, length

    scratch.write("INSERT INTO shots VALUES (NULL, ?, ?, ?, ?)", shots())
    yield from ((name, {TIMESTAMP: time or ""}) for name, time in scratch.read(_MOMENTS, gap))


def _said(groups: Iterable[_Group], by: str, noun: str) -> Iterator[_Group]:
    count = alone = 0
    for group in groups:
        count, alone = count + 1, alone + (not group[0])
        yield group
    if alone:
        some = f"{alone:,} of the {counted(count, noun)}"
        logger.warning("--group-by %s finds no group for %s.", by, some)
