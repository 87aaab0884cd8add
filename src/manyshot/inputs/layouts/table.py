"""A table with a row for each image or question, and a label column or a 0/1 column a class."""

import logging
import sys
from collections.abc import Iterator
from functools import partial
from typing import Any

from manyshot.errors import InputError
from manyshot.inputs.labelled import LabelledRow, LabelledSet
from manyshot.items import Item
from manyshot.paths import AnyPath, is_path
from manyshot.tables.questions import answer_letter, read_question
from manyshot.tables.reading import (
    TABLE_SUFFIXES,
    Heading,
    Table,
    read_table,
    stream_table,
    table_from_frame,
)
from manyshot.task import HUMAN, Status

logger = logging.getLogger(__name__)

_NOT_CLASSES = ("image", "group", "status", "source", "confidence", "calibrated")
_MARKS = {"true": 1, "yes": 1, "false": 0, "no": 0, "": 0}
_DOUBTS = ("-1", "-1.0", "-1,0", "?", "na", "n/a", "#n/a", "nan", "null")


class TableFile:
    """CSV, TSV, JSON, Parquet or a workbook."""

    def accepts(self, source: object) -> bool:
        return is_path(source) and source.suffix.lower() in TABLE_SUFFIXES and not source.is_dir()

    def items(self, path: AnyPath) -> Iterator[Item]:
        heading, records = stream_table(path)
        return (_row_item(heading, line, row) for line, row in records)

    def labelled(self, path: AnyPath) -> LabelledSet:
        return _labelled_table(read_table(path))


class DataFrame:
    """The same from pandas, where a cell may also hold the image itself."""

    def accepts(self, source: object) -> bool:
        return is_frame(source)

    def items(self, frame: Any) -> Iterator[Item]:
        table = table_from_frame(frame)
        return map(partial(_row_item, table), table.lines, table.rows)

    def labelled(self, frame: Any) -> LabelledSet:
        return _labelled_table(table_from_frame(frame))


def is_frame(source: object) -> bool:
    pandas = sys.modules.get("pandas")
    return pandas is not None and isinstance(source, pandas.DataFrame)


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
        elif row["label"] and item.question:
            names = (answer_letter(item.question, row["label"], place),)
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
