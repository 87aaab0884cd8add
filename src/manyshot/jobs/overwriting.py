"""The care taken before an output replaces a file."""

import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar

from manyshot.errors import InputError
from manyshot.inputs.sources import stream_items
from manyshot.items import Item, ItemId
from manyshot.paths import AnyPath
from manyshot.replacing import check_writable
from manyshot.scratch import Scratch
from manyshot.tables.cells import WRITTEN_SUFFIXES
from manyshot.tables.predictions import COLUMNS
from manyshot.task import HUMAN

File = TypeVar("File", Path, AnyPath)

_NOT_AN_OUTPUT = "exists and is not an earlier output"


def check_output(
    path: AnyPath, items: Sequence[Item], inputs: Sequence[AnyPath], overwrite: bool
) -> None:
    """Refuse, before anything is spent, a path that cannot or should not be written."""
    check_writable(path.parent)
    if path.is_dir():
        raise InputError(f"{path} is a folder; name a file, such as {path / 'labels.csv'}.")
    if path.suffix.lower() not in WRITTEN_SUFFIXES:
        raise InputError(f"The output {path} must end in one of {', '.join(WRITTEN_SUFFIXES)}.")
    if path.exists() and not overwrite and (loss := _loss_by_replacing(path, items, inputs)):
        raise InputError(f"{path} {loss}; choose another output, or pass --overwrite.")


def check_replaceable(path: File, read: Callable[[File], object], overwrite: bool) -> None:
    """A file may replace one of its own kind, which is one that `read` accepts."""
    check_writable(path.parent)
    try:
        if path.exists() and not overwrite:
            read(path)
    except InputError as error:
        raise InputError(
            f"{path} holds something else; choose another output, or pass --overwrite."
        ) from error


def _loss_by_replacing(
    path: AnyPath, items: Sequence[Item], inputs: Sequence[AnyPath]
) -> str | None:
    if any(_is_same_file(path, given) for given in inputs):
        return "is an input of this run"
    if path.stat().st_size == 0:
        return None
    covered = Scratch("CREATE TABLE items (id TEXT)")
    covered.write("INSERT INTO items VALUES (?)", zip(map(_as_listed, items)))
    covered.write("CREATE INDEX by_id ON items (id)")
    lost, first_lost = 0, ""
    try:
        for row in stream_items(path):
            if row.columns.get("source", "").lower() in ("", HUMAN):
                return "holds human labels"
            if not row.columns.keys() >= {*COLUMNS}:
                return _NOT_AN_OUTPUT
            either = _as_listed(row), json.dumps(row.file.name if row.file else "")
            if not any(covered.read("SELECT 1 FROM items WHERE id IN (?, ?)", *either)):
                lost, first_lost = lost + 1, first_lost or row.name
    except InputError:
        return _NOT_AN_OUTPUT
    if lost:
        return f"lists {lost} images that this run does not cover, such as {first_lost}"
    return None


def _is_same_file(one: AnyPath, other: AnyPath) -> bool:
    if isinstance(one, Path) and isinstance(other, Path):
        return one.samefile(other)
    return str(one) == str(other)


def _as_listed(item: Item) -> str:
    """The id of its row when read back. An image in memory is listed by a name that is no path."""
    if item.is_in_memory:
        return json.dumps(item.name)
    return json.dumps(ItemId.of_file(item.path) if item.path else item.id)
