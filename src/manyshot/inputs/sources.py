"""Items and labelled items, from folders, files, tables and Python objects."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

from manyshot.core.errors import InputError
from manyshot.core.item_spool import ItemSpool, varieties
from manyshot.core.items import Item
from manyshot.core.options import PLAINLY, ReadSettings
from manyshot.core.paths import AnyPath, as_os_errors, as_path, is_path, is_remote
from manyshot.core.task import Example
from manyshot.core.wording import abridged
from manyshot.inputs.frames import frame_by_frame
from manyshot.inputs.grouping import group_rows, grouped_items
from manyshot.inputs.labelled import LabelledRow, LabelledSet
from manyshot.inputs.layouts import LAYOUTS, layout_of, read_as_written
from manyshot.inputs.layouts.folders import ways_nearby
from manyshot.inputs.layouts.tabular import is_dataset
from manyshot.inputs.plausibility import plausible
from manyshot.inputs.tables.doubts import NoLabels, logger
from manyshot.inputs.tables.headers import ROWS_TO_SEARCH
from manyshot.inputs.tables.locating import paths_from
from manyshot.inputs.tables.values import as_names
from manyshot.inputs.tiles import as_tile, tile_by_tile
from manyshot.inputs.tree import content_at, is_file, is_folder
from manyshot.inputs.trial_reads import with_advice

Source = Any
"""Anything in one of `LAYOUTS`, or several. With labels, also `(image, label)` pairs, a mapping
from class name to images, or `Example`s."""


class SpooledItems(ItemSpool):
    def __init__(self, source: Source, settings: ReadSettings = PLAINLY) -> None:
        super().__init__(stream_items(source, settings))


def read_items(source: Source, settings: ReadSettings = PLAINLY) -> list[Item]:
    return list(stream_items(source, settings))


def stream_items(source: Source, settings: ReadSettings = PLAINLY) -> Iterator[Item]:
    if settings.tile:
        wholes = stream_items(source, replace(settings, tile=None))
        yield from tile_by_tile(wholes, settings.tile, settings.overlap)
        return
    if settings.group_by:
        items = SpooledItems(source, replace(settings, group_by=None))
        yield from grouped_items(items, settings.group_by, _roots(source, settings))
        return
    if settings.every:
        yield from frame_by_frame(
            stream_items(source, replace(settings, every=None)), settings.every
        )
        return
    for one in each_source(source):
        layout, parsed = layout_of(one)
        with with_advice(_first_items, one, replace(settings, allow_unknown=True)):
            yield from (_with_bands(item, settings) for item in layout.items(parsed, settings))


def read_labelled(source: Source, settings: ReadSettings = PLAINLY) -> list[LabelledSet]:
    """Says, for each file or folder, where in it the labels were found."""
    sets, given = [], LabelledSet("the given examples")
    for one in each_source(source, pairs=True):
        if isinstance(one, Example):
            given.rows.append(LabelledRow(one.item, one.labels, one.item.name, one.source))
        elif isinstance(one, Mapping):
            given.declared += (name for label in one for name in as_names(label))
            given.rows += (row for name in one for row in _pair(one[name], name, settings))
        elif isinstance(one, tuple):
            given.rows += _pair(one[0], one[1], settings)
        else:
            sets.append(found := _plausible_labels(one, settings))
            found.rows = [replace(r, item=_with_bands(r.item, settings)) for r in found.rows]
            logger.info("%s: the labels come from %s.", found.name, found.origin)
    sets += [given] if given.rows else []
    if settings.group_by:
        group_rows(sets, settings.group_by, _roots(source, settings))
    for labelled in sets if settings.tile else ():
        labelled.rows = [replace(row, item=as_tile(row.item)) for row in labelled.rows]
    return sets


def read_truth(source: Source, settings: ReadSettings) -> list[LabelledSet]:
    """As `read_labelled`, but of a dataset with splits it takes the one that is held back."""
    return read_labelled(source, replace(settings, is_truth=True))


def source_files(source: Source) -> list[AnyPath]:
    return [path for path in source_paths(source) if path.is_file()]


def source_paths(source: Source) -> list[AnyPath]:
    return [one for one in each_source(source, pairs=True) if is_path(one)]


def names_of_inputs(images: Source, items: Iterable[Item], table: AnyPath) -> list[str]:
    """What an export starts from: a source of boxes, a package, or another tool's JSON."""
    is_rich = any(item.part.is_boxed or "mediaID" in item.columns for item in varieties(items))
    paths = (path for path in source_paths(images) if is_rich or path.suffix == ".json")
    return [*map(paths_from(table.parent), paths)]


def _plausible_labels(source: Any, settings: ReadSettings) -> LabelledSet:
    """A source that has no labels itself may have them beside it."""
    with with_advice(read_as_written, source, settings):
        try:
            return plausible(read_as_written(source, settings), settings)
        except NoLabels as doubt:
            doubt.ways += ways_nearby(source) if is_path(source) else []
            raise


def _first_items(source: Any, settings: ReadSettings) -> LabelledSet:
    """For a trial read of images to label, which need no classes."""
    layout, parsed = layout_of(source)
    items = islice(layout.items(parsed, settings), ROWS_TO_SEARCH)
    return LabelledSet("", [LabelledRow(item, ("",), "") for item in items], is_own=True)


def _roots(source: Source, settings: ReadSettings) -> list[AnyPath]:
    """The folders that were given, and those of the tables."""
    places = source_paths(source)
    roots = [as_path(settings.image_root)] if settings.image_root else []
    roots += (place if is_folder(place) else place.parent for place in places)
    return list(dict.fromkeys(roots))


def each_source(source: Source, pairs: bool = False, nested: bool = False) -> Iterator[Any]:
    if isinstance(source, str | os.PathLike) or is_remote(source):
        if source == "" or not _exists(place := as_path(source)):
            raise InputError(f"There is no file or folder at {source or repr('')}.")
        yield place
    elif isinstance(source, Mapping) and any(map(is_dataset, source.values())):
        raise InputError(f"That dataset has the splits {abridged(source)}; give one of them.")
    elif nested and isinstance(source, tuple | list) and len(source) == 2 and pairs:
        yield tuple(source)
    elif isinstance(source, Iterable) and not _is_single(source):
        for one in source:
            yield from each_source(one, pairs, nested=True)
    elif source is not None:
        yield source


def _with_bands(item: Item, settings: ReadSettings) -> Item:
    return replace(item, bands=settings.bands) if settings.bands else item


def _is_single(source: object) -> bool:
    """Whether something that can be iterated over is one source, and not a list of them."""
    is_grid = getattr(source, "dtype", None) is not None and getattr(source, "ndim", 0) > 1
    return is_grid or isinstance(source, Mapping) or any(one.accepts(source) for one in LAYOUTS)


def _exists(place: AnyPath) -> bool:
    if content_at(place) is not place:
        return is_file(place) or is_folder(place)
    if isinstance(place, Path):
        return os.path.lexists(place)
    try:
        with as_os_errors(place):
            return place.exists() or is_file(place)
    except OSError as error:
        raise InputError(f"{place} cannot be reached: {error.strerror}.") from error


def _pair(images: Source, label: Any, settings: ReadSettings) -> list[LabelledRow]:
    items = read_items(images, replace(settings, group_by=None, every=None, tile=None))
    return [LabelledRow(item, as_names(label), item.name) for item in items]
