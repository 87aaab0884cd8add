"""What rows can be counted by: a column, or a folder, date or sequence that is worked out."""

import re
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from manyshot.core.errors import InputError
from manyshot.core.scratch import Spool
from manyshot.core.streams import Mapped
from manyshot.core.wording import abridged
from manyshot.inputs.capture import captures
from manyshot.inputs.grouping import FOLDER, GAP, GROUP, folder_heading, grouped_items
from manyshot.inputs.tables.headers import position_of
from manyshot.labels.row import Row
from manyshot.labels.table import LabelTable

GROUPS = (GROUP, "eventID")
"""The columns that name a table's own groups. The second is Camtrap DP's."""
_PERIODS = {"year": (0, 4), "month": (0, 7), "day": (0, 10), "date": (0, 10), "hour": (11, 13)}
"""Where each lies in a time such as `2024-05-01 21:14:05`."""


class RowValues(NamedTuple):
    heading: str
    of: Callable[[int, Row], str]
    """The value of a row, given with its number."""
    time_of: Callable[[int, Row], str] | None = None
    """The row's capture time, if the values are periods."""


def row_values(table: LabelTable, name: str) -> RowValues:
    """A column comes first, whatever its heading."""
    word, items = name.strip().lower(), Mapped(table.item, table.rows)
    folder = FOLDER.fullmatch(word)
    level = int(folder[1] or 0) if folder else 0
    for heading in (name, folder_heading(level)) if level else GROUPS if word == GROUP else [name]:
        if (position := position_of(heading, table.columns)) is not None:
            column = table.columns[position]
            return RowValues(column, lambda _, row: row.text(column))  # noqa: B023
    if word in _PERIODS:
        times = (str(one.time or "") for one in captures(items))
        time_of, period = _worked_out(table, word, times, "a capture time").of, _PERIODS[word]
        return RowValues(word, lambda *row: time_of(*row)[slice(*period)], time_of)
    if GAP.fullmatch(word):
        groups = (item.group or "" for item in grouped_items(items, word, ()))
        return _worked_out(table, word, groups, "a capture time")
    if folder:
        heading = folder_heading(level) if level else word
        return _worked_out(table, heading, _folders(table, level), "such a folder")
    hint = "You can also give folder, folder:N, year, month, day or hour."
    if word == GROUP:
        hint = "Say what a group is with --group-by, as in --group-by 60s."
    raise InputError(
        f"{table.path} has no column {name!r}; it has {abridged(table.columns)}. {hint}"
    )


def _worked_out(table: LabelTable, heading: str, values: Iterable[str], need: str) -> RowValues:
    if not any(kept := Spool(values)):
        raise InputError(f"{table.path} has no column {heading!r}, and no image has {need}.")
    return RowValues(heading, lambda number, _: kept[number])


def _folders(table: LabelTable, level: int) -> Iterator[str]:
    """Level 1 is where the images' paths first differ, or else the one folder that has them."""
    ways = Mapped(lambda row: re.split(r"[/\\]", row.name)[:-1], table.rows)
    shared, deepest = ways[0] if ways else [], 0
    for way in ways:
        while way[: len(shared)] != shared:
            shared = shared[:-1]
        deepest = max(deepest, len(way))
    top = max(min(len(shared), deepest - 1), 0)
    for way in ways:
        yield "/".join(way[top:][: level or None]) if len(way) >= top + level else ""
