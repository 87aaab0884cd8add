"""Tables as people save them, read into rows by column."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, dropwhile, islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

from manyshot.core.errors import InputError
from manyshot.core.items import Member
from manyshot.core.options import PLAINLY, ReadSettings
from manyshot.core.paths import AnyPath
from manyshot.images.signatures import has_image_suffix
from manyshot.inputs.containers import COLUMNAR_SUFFIXES
from manyshot.inputs.tables.cells import (
    JSON_SUFFIXES,
    SEPARATORS,
    WORKBOOK_SUFFIXES,
    NumberedRow,
    is_name_first,
    line_splitter,
    only_sheet,
    read_json_lines,
    read_lines,
    read_sheets,
    split_lines,
)
from manyshot.inputs.tables.doubts import ways_with
from manyshot.inputs.tables.headers import (
    HEADINGS,
    ROWS_TO_SEARCH,
    NoImageColumn,
    are_types,
    is_output,
    is_rule,
    meanings,
    numbered,
    position_of,
    positions,
    with_header,
)
from manyshot.inputs.tables.locating import Locator
from manyshot.inputs.tables.values import (
    as_cell,
    parquet_columns,
    parquet_types,
    read_parquet,
    with_choice_columns,
)
from manyshot.inputs.tree import is_file

if TYPE_CHECKING:
    from pandas import DataFrame


_LINES_TO_SEARCH = 300
_FOLDER_NAMES = ("relativepath", "directory", "folder", "dir")
_TOTALS = ("total", "totals", "grand total", "sum")

Records = Iterator[tuple[int, dict[str, Any]]]
"""Rows by column, each with its line. Cells are text, except for the images themselves."""


@dataclass(frozen=True)
class Heading:
    """What is known of a table before its rows are read."""

    name: str
    header: tuple[str, ...]
    """A column that has a meaning goes by that here, such as `image` for `File name`."""
    written: tuple[str, ...]
    locator: Locator

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(filter(None, self.header))

    @cached_property
    def folder_column(self) -> str | None:
        """Camera-trap tools list a file's folder apart from its name."""
        return next((self.header[at] for at in positions(self.header, _FOLDER_NAMES)), None)

    def column_named(self, name: str) -> str | None:
        """The column that a flag names."""
        found = position_of(name, self.written)
        return None if found is None else self.header[found] or None

    def as_written(self, column: str) -> str:
        return self.written[self.header.index(column)]

    def at_line(self, line: int) -> str:
        return f"{self.name}, line {line}"

    def locate(self, cell: str) -> AnyPath | Member:
        """The file or member that a cell names. It may not exist."""
        return self.locator.locate(cell)


@dataclass(frozen=True)
class Table(Heading):
    """A table that has been read whole."""

    rows: list[dict[str, Any]]
    lines: list[int]

    def place(self, index: int) -> str:
        return self.at_line(self.lines[index])


def read_table(path: AnyPath, settings: ReadSettings = PLAINLY) -> Table:
    return whole(*stream_table(path, settings))


def stream_table(path: AnyPath, settings: ReadSettings = PLAINLY) -> tuple[Heading, Records]:
    """A fault in the header is raised at once, and one in a row when that row is reached.

    Only workbooks and JSON arrays are held in memory.
    """
    suffix = path.suffix.lower()
    if suffix in JSON_SUFFIXES:
        # Any line may bring a new key, so the file is read twice.
        rows = _as_rows(_keys(record for _, record in read_json_lines(path)), read_json_lines(path))
    elif suffix in COLUMNAR_SUFFIXES:
        columns = parquet_columns(path)
        keys = _keys(islice(read_parquet(path), 1)) if "question" in columns else []
        rows = _as_rows(keys or columns, enumerate(read_parquet(path), 1))
    elif suffix in WORKBOOK_SUFFIXES:
        rows = _sheet_rows(path, settings)
    else:
        rows = _separated_rows(path, settings)
    return _from_rows(str(path), path.parent, rows, settings)


def stream_verbatim(path: AnyPath) -> tuple[Heading, Records, dict[str, Any]]:
    """As `stream_table`, but losing nothing, so that the table can be written again.

    Cells of columns that have no meaning keep their types, and those of a Parquet file come too.
    """
    heading, records = stream_table(path, ReadSettings(keeps_unnamed=True))
    others = [name for name in heading.header if name not in HEADINGS and name in heading.written]
    if path.suffix.lower() == ".parquet":
        types = {name: kind for name, kind in parquet_types(path).items() if name in others}
        values: Records = enumerate(read_parquet(path), 1)
    elif path.suffix.lower() in JSON_SUFFIXES:
        types, values = {}, read_json_lines(path)
    else:
        return heading, records, {}

    def typed() -> Records:
        for line, row in records:
            record = next(record for at, record in values if at == line)
            yield line, row | {name: record.get(name) for name in others}

    return heading, typed(), types


def stream_frame(frame: DataFrame, settings: ReadSettings) -> tuple[Heading, Records]:
    if frame.index.dtype.kind not in "iu" and not positions(frame.columns, HEADINGS["image"]):
        frame = (frame if settings.image_column else frame.rename_axis("image")).reset_index()
    # One missing value turns a column of whole numbers into floats, and the class 1 into 1.0.
    gappy = frame.columns[frame.isna().any()]
    frame = frame.astype(frame[gappy].convert_dtypes().dtypes.to_dict())
    records = frame.astype(object).where(frame.notna(), None).to_dict("records")
    return stream_records("The DataFrame", records, settings)


def stream_records(
    name: str,
    records: Iterable[Mapping[Any, Any]],
    settings: ReadSettings,
    folder: AnyPath | None = None,
) -> tuple[Heading, Records]:
    """Of a list of records, or of a stream of those that all have the same keys.

    Paths count from the `folder`, or else from the working folder.
    """
    remaining = iter(records)
    first = list(remaining if isinstance(records, list) else islice(remaining, 1))
    rows = _as_rows(_keys(first), enumerate(chain(first, remaining), 1))
    return _from_rows(name, folder or Path(), rows, settings)


def whole(heading: Heading, records: Records) -> Table:
    table = Table(heading.name, heading.header, heading.written, heading.locator, [], [])
    for line, row in records:
        table.lines.append(line)
        table.rows.append(row)
    return table


def _separated_rows(path: AnyPath, settings: ReadSettings) -> Iterator[NumberedRow]:
    """From the header on. The separator is the one that gives the header most cells."""
    lines = read_lines(path)
    top = list(islice(lines, _LINES_TO_SEARCH))
    headers = {
        separator: found[0]
        for separator in SEPARATORS
        for some in [split_lines(top, separator, path, strict=False)]
        if (found := with_header(list(islice(some, ROWS_TO_SEARCH)), settings))
        if found[0][1] != ["1"] or is_name_first(settings)
    }
    if headers:
        separator = max(headers, key=lambda separator: _merit(headers[separator][1]))
        header, rows = headers[separator], split_lines(chain(top, lines), separator, path)
    else:
        split = line_splitter(top, settings)
        first = list(islice(split(top), ROWS_TO_SEARCH))
        found = with_header(first, settings)
        if not (found or (first and path.suffix.lower() == ".txt")):
            return
        header = (found or numbered(first))[0]
        rows = split(chain(top, lines))
    yield header
    yield from (row for row in rows if row[0] > header[0])


def _merit(header: list[str]) -> float:
    """Many columns with no headings may be names cut to pieces."""
    return 1.5 if header[:3] == ["1", "2", "3"] else len(header)


def _sheet_rows(path: AnyPath, settings: ReadSettings) -> Iterator[NumberedRow]:
    """From the header on, of the one sheet with a table. Notes may also have the word image."""
    sheets = read_sheets(path).items()
    headed = {name: found for name, rows in sheets if (found := with_header(rows, settings))}
    listing = {
        name: rows
        for name, rows in headed.items()
        if any(has_image_suffix(cell) for _, cells in rows[:ROWS_TO_SEARCH] for cell in cells)
    }
    return iter(only_sheet(path, listing or headed) or [])


def _keys(records: Iterable[Mapping[Any, Any]]) -> list[Any]:
    return list(dict.fromkeys(key for record in records for key in with_choice_columns(record)))


def _as_rows(
    keys: list[Any], records: Iterable[tuple[int, Mapping[Any, Any]]]
) -> Iterator[NumberedRow]:
    yield 0, list(map(str, keys))
    for line, record in records:
        flat = with_choice_columns(record)
        yield line, [as_cell(flat.get(key)) for key in keys]


def _from_rows(
    name: str, folder: AnyPath, rows: Iterator[NumberedRow], settings: ReadSettings
) -> tuple[Heading, Records]:
    if (first := next(rows, None)) is None:
        raise NoImageColumn(
            f"{name} has no header with an image column, such as image,label.",
            ways_with("image_column", ["1"]),
        )
    _, written = first
    top = list(dropwhile(lambda row: are_types(row[1]), islice(rows, ROWS_TO_SEARCH)))
    header = meanings(name, written, [cells for _, cells in top], settings)
    images = [c[header.index("image") :][:1] for _, c in top] if "image" in header else []
    sample = [cell for cell in chain(*images) if isinstance(cell, str) and cell]
    locator = Locator(name, folder, sample, None if is_output(written) else settings)
    if settings.keeps_unnamed:
        header = [title or f"column {number}" for number, title in enumerate(header, 1)]
    heading = Heading(name, tuple(header), tuple(written), locator)
    # A header may be repeated on each page, or merged over two rows.
    known = [column for column, title in enumerate(header) if title in HEADINGS]
    body = (
        (line, cells)
        for line, cells in chain(top, rows)
        if _differs(cells, [], range(len(cells))) and _differs(cells, written, known)
    )
    return heading, _records(heading, folder, body)


def _differs(cells: list[Any], other: list[str], columns: Sequence[int]) -> bool:
    """A cell that is missing is empty, and one that is an image is like no other."""
    for at in columns:
        cell, compared = (row[at] if at < len(row) else "" for row in (cells, other))
        if not isinstance(cell, str) or cell != compared:
            return True
    return False


def _records(heading: Heading, folder: AnyPath, body: Iterable[NumberedRow]) -> Records:
    header = heading.header
    padding = [""] * len(header)
    for line, cells in body:
        if any(cells[len(header) :]):
            raise InputError(
                f"{heading.at_line(line)}: {len(cells)} cells under {len(header)} headings; "
                "put quotes around a value that contains the separator."
            )
        # Only the image column keeps images. Those of another, such as masks, have no text.
        row = {
            column: cell if column == "image" or isinstance(cell, str) else ""
            for column, cell in zip(header, cells + padding, strict=False)
            if column
        }
        if not _is_decoration(folder, row):
            yield line, row


def _is_decoration(folder: AnyPath, row: dict[str, Any]) -> bool:
    """A row of dashes, or of totals."""
    if not isinstance(image := row.get("image"), str):
        return False
    if image.lower().rstrip(":") in _TOTALS:
        return not (is_file(folder / image) or is_file(folder / "images" / image))
    return not image.strip("-:") and is_rule(row.values())
