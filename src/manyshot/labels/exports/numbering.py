"""Ids for what an export adds to a file, beside those that the file has."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import count
from typing import Any

from manyshot.inputs.class_names import ClassIndex


def unused_ids(taken: Iterable[Any], first: int = 1) -> Callable[[int], Any]:
    """Gives the nth, from 1. They are text if the file's are."""
    ids = list(taken)
    last = max((int(one) for one in map(str, ids) if one.isdecimal()), default=first - 1)
    kind = str if any(isinstance(one, str) for one in ids) else int
    return lambda number: kind(last + number)


def numbered(classes: Sequence[str], had: Mapping[Any, Any], first: int = 1) -> dict[str, Any]:
    """Each class's id: the file's own, however it spells the class, or else a new one."""
    known = {str(name): key for key, name in reversed([*had.items()])}
    index, new = ClassIndex(list(known)), map(unused_ids(had, first), count(1))
    return {name: known[found] if (found := index.find(name)) else next(new) for name in classes}
