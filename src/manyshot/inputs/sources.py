"""Items and labelled items, from folders, files, tables and Python objects."""

from __future__ import annotations

import logging
import os
import sys
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from PIL import Image

from manyshot.errors import InputError
from manyshot.inputs.listing import find_images, visible_entries
from manyshot.paths import AnyPath, as_os_errors, as_path, is_path, is_remote
from manyshot.scratch import Spool
from manyshot.tables.questions import answer_letter, read_question
from manyshot.tables.reading import (
    TABLE_SUFFIXES,
    Heading,
    Table,
    as_names,
    read_table,
    stream_table,
    table_from_frame,
)
from manyshot.task import HUMAN, Item, Question, Status

logger = logging.getLogger(__name__)

Source = Any
"""A path, PIL image or DataFrame, or several. Labelled, also `(image, label)` pairs, or a mapping
from class name to images."""

_NOT_CLASSES = ("image", "group", "status", "source", "confidence", "calibrated")
_MARKS = {"true": 1, "yes": 1, "false": 0, "no": 0, "": 0}
_DOUBTS = ("-1", "-1.0", "-1,0", "?", "na", "n/a", "#n/a", "nan", "null")


@dataclass(frozen=True)
class LabelledRow:
    """An item with its labels as written, before the task is known."""

    item: Item
    names: tuple[str, ...]
    place: str
    source: str = HUMAN
    status: Status = Status.OK
    joined: bool = False
    """The name came from one cell, so it may be several with `;` between them."""


@dataclass
class LabelledSet:
    """One source's rows, and the classes that it declares by folder or column."""

    name: str
    rows: list[LabelledRow] = field(default_factory=list)
    declared: list[str] = field(default_factory=list)


class SpooledItems(Spool[Item]):
    """Items on disk, but for images that were given in memory."""

    def __init__(self, source: Source) -> None:
        self._in_memory: list[Item] = []
        super().__init__(stream_items(source))

    def _pack(self, value: Item) -> Any:
        if isinstance(value.content, Image.Image):
            self._in_memory.append(value)
            return len(self._in_memory) - 1
        return super()._pack(value)

    def _unpack(self, packed: Any) -> Item:
        return self._in_memory[packed] if isinstance(packed, int) else super()._unpack(packed)


def read_items(source: Source) -> list[Item]:
    return list(stream_items(source))


def stream_items(source: Source) -> Iterator[Item]:
    for one in _each(source):
        if is_frame(one):
            table = table_from_frame(one)
            yield from map(partial(_row_item, table), table.lines, table.rows)
        elif _is_table_file(one):
            heading, records = stream_table(one)
            yield from (_row_item(heading, line, row) for line, row in records)
        elif is_path(one) and one.is_dir():
            yield from map(Item, find_images(one))
        elif is_path(one) or isinstance(one, Image.Image):
            yield Item(one)
        else:
            raise InputError(f"Expected a path, PIL image or DataFrame, not {type(one).__name__}.")


def read_labelled(source: Source) -> list[LabelledSet]:
    sets, given = [], LabelledSet("the given examples")
    for one in _each(source, pairs=True):
        if is_frame(one):
            sets.append(_labelled_table(table_from_frame(one)))
        elif _is_table_file(one):
            sets.append(_labelled_table(read_table(one)))
        elif is_path(one) and one.is_dir():
            sets.append(_class_folders(one))
        elif isinstance(one, Mapping):
            given.declared += (name for label in one for name in as_names(label))
            given.rows += (row for name in one for row in _pair(one[name], name))
        elif isinstance(one, tuple):
            given.rows += _pair(*one)
        else:
            raise InputError(
                f"{one} has no labels; give a folder of class folders, or an image,label table."
            )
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


def _is_single(source: object) -> bool:
    is_pixels = getattr(source, "dtype", None) is not None and getattr(source, "ndim", 0) > 1
    return is_pixels or isinstance(source, Mapping | bytes) or is_frame(source)


def is_frame(source: object) -> bool:
    pandas = sys.modules.get("pandas")
    return pandas is not None and isinstance(source, pandas.DataFrame)


def _exists(place: AnyPath) -> bool:
    if isinstance(place, Path):
        return os.path.lexists(place)
    try:
        with as_os_errors(place):
            return place.exists()
    except OSError as error:
        raise InputError(f"{place} cannot be reached: {error.strerror}.") from error


def _is_table_file(source: object) -> bool:
    return is_path(source) and source.suffix.lower() in TABLE_SUFFIXES and not source.is_dir()


def _pair(images: Source, label: Any) -> list[LabelledRow]:
    return [LabelledRow(item, as_names(label), item.name) for item in read_items(images)]


def _class_folders(folder: AnyPath) -> LabelledSet:
    found, loose = LabelledSet(str(folder)), 0
    for path in find_images(folder):
        name, *below = path.parts[len(folder.parts) :]
        if below:
            found.rows.append(LabelledRow(Item(path), (name.strip(),), str(folder / name)))
        else:
            loose += 1
    if not found.rows:
        raise InputError(f"{folder} has images but no class folders, such as {folder / 'cat'}.")
    if loose:
        logger.warning("Left out %d images that lie in %s outside any class folder.", loose, folder)
    found.declared = list(dict.fromkeys(row.names[0] for row in found.rows))
    inner = (entry for entry, is_folder in visible_entries(folder) if is_folder)
    if empty := [entry for entry in inner if entry.name.strip() not in found.declared]:
        logger.warning("%s has no images, so it is a class only if --classes lists it.", empty[0])
    return found


def _row_item(table: Heading, line: int, row: dict[str, Any]) -> Item:
    if "image" not in row:
        return Item(read_question(row, table.at_line(line)), row)
    image = row["image"]
    if image == "":
        raise InputError(f"{table.at_line(line)}: the image cell is empty.")
    columns = {name: value for name, value in row.items() if name != "image"}
    return Item(table.locate(image) if isinstance(image, str) else image, columns)


def _labelled_table(table: Table) -> LabelledSet:
    class_columns = [] if "label" in table.columns else _class_columns(table)
    statuses = {row.get("status", "").lower() for row in table.rows}
    is_output = statuses <= {"", *Status}
    found = LabelledSet(table.name, declared=class_columns)
    for line, row in zip(table.lines, table.rows, strict=True):
        item, place = _row_item(table, line, row), table.at_line(line)
        if class_columns:
            names = tuple(name for name in class_columns if _mark(row[name]))
        elif row["label"] and isinstance(item.content, Question):
            names = (answer_letter(item.content, row["label"], place),)
        else:
            names = (row["label"],) if row["label"] else ()
        source = row.get("source", "")
        status = Status((is_output and row.get("status", "").lower()) or Status.OK)
        if names and source.lower() == HUMAN:  # A failed row that a person has filled in.
            status = Status.OK
        source = HUMAN if source.lower() in ("", HUMAN) else source
        found.rows.append(LabelledRow(item, names, place, source, status, joined=not class_columns))
    models = [row.source for row in found.rows if row.source != HUMAN]
    if models and "status" not in table.columns:
        logger.warning(
            "%s gives %r as a source, so %d rows count as model-labelled; "
            "if people labelled them, rename that column.",
            *(table.name, models[0], len(models)),
        )
    return found


def _class_columns(table: Table) -> list[str]:
    """The 0/1 columns. One that is nearly so is an error, lest a class vanish."""
    classes = []
    for name in (column for column in table.columns if column not in _NOT_CLASSES):
        cells = [row[name] for row in table.rows]
        odd = [i for i, cell in enumerate(cells) if _mark(cell) not in (0, 1)]
        filled = sum(map(bool, cells))
        if not odd and filled:
            classes.append(name)
        elif odd and (len(odd) <= filled / 4 or all(cells[i].lower() in _DOUBTS for i in odd)):
            raise InputError(
                f"{table.place(odd[0])}: the column {name!r} holds {cells[odd[0]]!r}, not 0 or 1."
            )
    if not classes:
        raise InputError(
            f"{table.name} needs a label column, or a 0/1 column for each class; "
            f"it has {', '.join(table.columns)}."
        )
    return classes


def _mark(cell: str) -> float | None:
    try:
        return float(_MARKS.get(cell.lower(), cell.replace(",", ".")))
    except ValueError:
        return None
