"""Items and labelled items, from folders, files, tables and Python objects."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from manyshot.errors import InputError
from manyshot.inputs.labelled import LabelledRow, LabelledSet
from manyshot.inputs.layouts import LAYOUTS
from manyshot.inputs.layouts.base import Layout
from manyshot.items import Item
from manyshot.paths import AnyPath, as_os_errors, as_path, is_path, is_remote
from manyshot.scratch import Spool
from manyshot.tables.reading import (
    as_names,
)
from manyshot.task import Example

Source = Any
"""Anything in one of `LAYOUTS`, or several. With labels, also `(image, label)` pairs, a mapping
from class name to images, or `Example`s."""


class SpooledItems(Spool[Item]):
    """Items on disk, but for images that were given in memory."""

    def __init__(self, source: Source) -> None:
        self._in_memory: list[Item] = []
        super().__init__(stream_items(source))

    def _pack(self, value: Item) -> Any:
        if value.is_in_memory:
            self._in_memory.append(value)
            return len(self._in_memory) - 1
        return super()._pack(value)

    def _unpack(self, packed: Any) -> Item:
        return self._in_memory[packed] if isinstance(packed, int) else super()._unpack(packed)


def read_items(source: Source) -> list[Item]:
    return list(stream_items(source))


def stream_items(source: Source) -> Iterator[Item]:
    for one in _each(source):
        yield from _layout_of(one).items(one)


def read_labelled(source: Source) -> list[LabelledSet]:
    sets, given = [], LabelledSet("the given examples")
    for one in _each(source, pairs=True):
        if isinstance(one, Example):
            given.rows.append(LabelledRow(one.item, one.labels, one.item.name, one.source))
        elif isinstance(one, Mapping):
            given.declared += (name for label in one for name in as_names(label))
            given.rows += (row for name in one for row in _pair(one[name], name))
        elif isinstance(one, tuple):
            given.rows += _pair(*one)
        else:
            sets.append(_layout_of(one).labelled(one))
    return [*sets, given] if given.rows else sets


def source_files(source: Source) -> list[AnyPath]:
    return [one for one in _each(source, pairs=True) if is_path(one) and one.is_file()]


def _each(source: Source, pairs: bool = False, nested: bool = False) -> Iterator[Any]:
    if isinstance(source, str | os.PathLike) or is_remote(source):
        if source == "" or not _exists(place := as_path(source)):
            raise InputError(f"There is no file or folder at {source or repr('')}.")
        yield place
    elif nested and isinstance(source, tuple | list) and len(source) == 2 and pairs:
        yield tuple(source)
    elif isinstance(source, Iterable) and not _is_single(source):
        for one in source:
            yield from _each(one, pairs, nested=True)
    elif source is not None:
        yield source


def _layout_of(source: object) -> Layout:
    for layout in LAYOUTS:
        if layout.accepts(source):
            return layout
    raise InputError(
        f"Expected a path, PIL image, image file's bytes or DataFrame, not {type(source).__name__}."
    )


def _is_single(source: object) -> bool:
    """Whether something that can be iterated over is one source, and not a list of them."""
    is_pixels = getattr(source, "dtype", None) is not None and getattr(source, "ndim", 0) > 1
    return is_pixels or isinstance(source, Mapping) or any(one.accepts(source) for one in LAYOUTS)


def _exists(place: AnyPath) -> bool:
    if isinstance(place, Path):
        return os.path.lexists(place)
    try:
        with as_os_errors(place):
            return place.exists()
    except OSError as error:
        raise InputError(f"{place} cannot be reached: {error.strerror}.") from error


def _pair(images: Source, label: Any) -> list[LabelledRow]:
    return [LabelledRow(item, as_names(label), item.name) for item in read_items(images)]
