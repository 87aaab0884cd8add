"""Tables as people save them: finding the separator, the header and the columns that matter."""

from __future__ import annotations

import io
import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

from PIL import Image

from manyshot.errors import InputError
from manyshot.images.signatures import has_image_suffix, looks_like_an_image
from manyshot.paths import AnyPath
from manyshot.tables.cells import (
    JSON_SUFFIXES,
    NumberedRow,
    NumberedRows,
    read_json_lines,
    read_lines,
    split_lines,
)
from manyshot.tables.locating import Locator
from manyshot.tables.parquet import parquet_columns, read_parquet
from manyshot.tables.questions import with_choice_columns
from manyshot.tables.workbook import WORKBOOK_SUFFIXES, only_sheet, read_sheets

if TYPE_CHECKING:
    from pandas import DataFrame

TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".parquet", *JSON_SUFFIXES, *WORKBOOK_SUFFIXES)
SEPARATORS = ",;\t|"

_ROWS_TO_SEARCH = 30
_LINES_TO_SEARCH = 300
_TOTALS = ("total", "totals", "grand total", "sum")
_IMAGE_NAMES = ("image", "imagepath", "imagefile", "path", "filepath", "file", "filename")
# Each column that has a meaning, with the headings that it goes by, best first.
_HEADINGS = {
    "image": (*_IMAGE_NAMES, "imagename", "images", "img"),
    "label": ("label", "labels", "class", "classname", "category"),
    "question": ("question",),
    "group": ("group",),
    "status": ("status",),
    "source": ("source",),
    "confidence": ("confidence",),
    "calibrated": ("calibrated",),
}


Records = Iterator[tuple[int, dict[str, Any]]]
"""Rows by column, each with its line. Cells are text, except for images in memory."""


@dataclass(frozen=True)
class Heading:
    """What is known of a table before its rows are read."""

    name: str
    folder: AnyPath
    columns: tuple[str, ...]

    def at_line(self, line: int) -> str:
        return f"{self.name}, line {line}"

    def locate(self, cell: str) -> AnyPath:
        """The file that a cell names. It may not exist."""
        return self._locator.locate(cell)

    @cached_property
    def _locator(self) -> Locator:
        return Locator(self.name, self.folder)


@dataclass(frozen=True)
class Table(Heading):
    """A table that has been read whole."""

    rows: list[dict[str, Any]]
    lines: list[int]

    def place(self, index: int) -> str:
        return self.at_line(self.lines[index])


def read_table(path: AnyPath) -> Table:
    return _whole(*stream_table(path))


def stream_table(path: AnyPath) -> tuple[Heading, Records]:
    """A fault in the header is raised at once, and one in a row when that row is reached.

    Only workbooks and JSON arrays are held in memory.
    """
    suffix = path.suffix.lower()
    if suffix in JSON_SUFFIXES:
        # Any line may bring a new key, so the file is read twice.
        rows = _as_rows(_keys(record for _, record in read_json_lines(path)), read_json_lines(path))
    elif suffix == ".parquet":
        columns = parquet_columns(path)
        keys = _keys(islice(read_parquet(path), 1)) if "question" in columns else []
        rows = _as_rows(keys or columns, enumerate(read_parquet(path), 1))
    else:
        rows = _sheet_rows(path) if suffix in WORKBOOK_SUFFIXES else _separated_rows(path)
    return _from_rows(str(path), path.parent, rows)


def table_from_frame(frame: DataFrame) -> Table:
    if frame.index.dtype.kind not in "iu" and _first_heading(frame.columns, "image") is None:
        frame = frame.rename_axis("image").reset_index()
    # One missing value turns a column of whole numbers into floats, and the class 1 into 1.0.
    gappy = frame.columns[frame.isna().any()]
    frame = frame.astype(frame[gappy].convert_dtypes().dtypes.to_dict())
    records = frame.astype(object).where(frame.notna(), None).to_dict("records")
    rows = _as_rows(_keys(records), enumerate(records, 1))
    return _whole(*_from_rows("The DataFrame", Path(), rows))


def squash(heading: object) -> str:
    return re.sub(r"[\s_-]", "", str(heading)).casefold()


def _whole(heading: Heading, records: Records) -> Table:
    table = Table(heading.name, heading.folder, heading.columns, [], [])
    for line, row in records:
        table.lines.append(line)
        table.rows.append(row)
    return table


def _separated_rows(path: AnyPath) -> Iterator[NumberedRow]:
    """From the header on. The separator is the one that gives the header most cells."""
    lines = read_lines(path)
    top = list(islice(lines, _LINES_TO_SEARCH))
    headers = {
        separator: found[0]
        for separator in SEPARATORS
        if (found := _with_header(list(islice(split_lines(top, separator, path), _ROWS_TO_SEARCH))))
    }
    if headers:
        separator = max(headers, key=lambda separator: len(headers[separator][1]))
        yield (header := headers[separator])
        rows = split_lines(chain(top, lines), separator, path)
        yield from (row for row in rows if row[0] > header[0])


def _sheet_rows(path: AnyPath) -> Iterator[NumberedRow]:
    """From the header on, of the one sheet with a table. Notes may also have the word image."""
    headed = {
        name: found for name, rows in read_sheets(path).items() if (found := _with_header(rows))
    }
    listing = {
        name: rows
        for name, rows in headed.items()
        if any(has_image_suffix(cell) for _, cells in rows[:_ROWS_TO_SEARCH] for cell in cells)
    }
    return iter(only_sheet(path, listing or headed) or [])


def _with_header(rows: NumberedRows) -> NumberedRows:
    """The rows from the header on, without any title above it. Empty if there is no header."""
    top = [cells for _, cells in rows[:_ROWS_TO_SEARCH]]
    names = (*_HEADINGS["image"], "question")
    named = [i for i, cells in enumerate(top) if any(squash(cell) in names for cell in cells)]
    listing = next((i for i, cells in enumerate(top) if any(map(has_image_suffix, cells))), None)
    if named := [i for i in named if listing is None or i < listing]:
        return rows[max(named, key=lambda i: sum(map(bool, top[i]))) :]
    if listing is None:
        return []
    # No known heading, as in the ManyICL layout: the image column is the one with file names.
    first = top[listing]
    column = next(i for i, cell in enumerate(first) if has_image_suffix(cell))
    above = [cells for cells in top[:listing] if not _is_rule(cells)]
    if above and len(above[-1]) >= len(first):
        header = list(above[-1])
    elif len(first) <= 2:
        header = ["label"] * len(first)
    else:
        return []
    header[column] = "image"
    return [(rows[listing][0] - 1, header), *rows[listing:]]


def _is_rule(cells: list[str]) -> bool:
    return not "".join(cells).strip("-:")


def _keys(records: Iterable[Mapping[Any, Any]]) -> list[Any]:
    return list(dict.fromkeys(key for record in records for key in with_choice_columns(record)))


def _as_rows(
    keys: list[Any], records: Iterable[tuple[int, Mapping[Any, Any]]]
) -> Iterator[NumberedRow]:
    yield 0, list(map(str, keys))
    for line, record in records:
        flat = with_choice_columns(record)
        yield line, [_as_cell(flat.get(key)) for key in keys]


def as_names(value: Any) -> tuple[str, ...]:
    """A Python value as text: none for a missing one, and several for a collection."""
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, list | tuple | set | frozenset):
        return tuple(name for one in value for name in as_names(one))
    if isinstance(value, float) and math.isnan(value):
        return ()
    return () if value is None or not str(value).strip() else (str(value).strip(),)


def _as_cell(value: Any) -> Any:
    if isinstance(value, str):
        return value.rstrip("\0").strip()
    is_file = isinstance(value, bytes) and looks_like_an_image(io.BytesIO(value))
    return value if is_file or isinstance(value, Image.Image) else ";".join(as_names(value))


def _from_rows(name: str, folder: AnyPath, rows: Iterator[NumberedRow]) -> tuple[Heading, Records]:
    if (first := next(rows, None)) is None:
        raise InputError(f"{name} has no header with an image column, such as image,label.")
    _, written = first
    header = list(written)
    for meaning in _HEADINGS:
        if (found := _first_heading(written, meaning)) is not None:
            header[found] = meaning
    if "image" not in header and "question" not in header:
        raise InputError(f"{name} has no image column; it has {', '.join(written) or 'nothing'}.")
    if repeated := [h for h, count in Counter(filter(None, header)).items() if count > 1]:
        raise InputError(f"{name} has two columns named {repeated[0]!r}.")
    heading = Heading(name, folder, tuple(filter(None, header)))
    # A header may be repeated on each page, or merged over two rows.
    known = [column for column, title in enumerate(header) if title in _HEADINGS]
    body = (
        (line, cells)
        for line, cells in rows
        if any(cells) and any(cells[at : at + 1] != written[at : at + 1] for at in known)
    )
    return heading, _records(heading, header, body)


def _records(heading: Heading, header: list[str], body: Iterable[NumberedRow]) -> Records:
    padding = [""] * len(header)
    for line, cells in body:
        if any(cells[len(header) :]):
            raise InputError(
                f"{heading.at_line(line)}: {len(cells)} cells under {len(header)} headings; "
                "put quotes around a value that contains the separator."
            )
        row = dict(zip(header, cells + padding, strict=False))
        row.pop("", None)
        if not _is_decoration(heading, row):
            yield line, row


def _is_decoration(heading: Heading, row: dict[str, Any]) -> bool:
    """A row of dashes, or of totals."""
    if not isinstance(image := row.get("image"), str):
        return False
    if image.lower().rstrip(":") in _TOTALS:
        return not heading.locate(image).is_file()
    return not image.strip("-:") and _is_rule(list(map(str, row.values())))


def _first_heading(header: Iterable[object], meaning: str) -> int | None:
    squashed = [squash(heading) for heading in header]
    return next((squashed.index(name) for name in _HEADINGS[meaning] if name in squashed), None)
