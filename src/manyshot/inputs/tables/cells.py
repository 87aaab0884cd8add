"""Text files and workbooks as rows of text."""

import csv
import io
import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import chain
from typing import TYPE_CHECKING, Any, TypeVar

from manyshot.core.errors import InputError
from manyshot.core.options import ReadSettings
from manyshot.core.paths import AnyPath, as_os_errors
from manyshot.images.signatures import has_image_suffix
from manyshot.inputs.containers import COLUMNAR_SUFFIXES
from manyshot.inputs.tables.vocabulary import kind_of
from manyshot.inputs.tree import open_file

if TYPE_CHECKING:
    from python_calamine import CalamineSheet


NumberedRow = tuple[int, list[str]]
"""The cells of a row that is not empty, with its line number."""
NumberedRows = list[NumberedRow]

SEPARATORS = ",;\t|"
JSON_SUFFIXES = (".jsonl", ".json")

_OPEN_QUOTE = "a quote is opened and not closed, which would hide the rows after it; close it"
_FENCE = "```"  # Around text pasted from a chat.
# Where the list separator is a semicolon, a spreadsheet also starts a cell after each of those.
_FORMULA = r"(?:^(?='*[=+\-@\t\r])|(?<=;)(?='*[=@]))"
_UNGUARDED, _GUARDED = re.compile(_FORMULA), re.compile(f"{_FORMULA}'")
_NUMBER = re.compile(r"[+-]?[0-9.]+(e[+-]?[0-9]+)?")

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods")

Content = TypeVar("Content")

TABLE_SUFFIXES = (".csv", ".tsv", ".txt", *COLUMNAR_SUFFIXES, *JSON_SUFFIXES, *WORKBOOK_SUFFIXES)


@contextmanager
def reading(path: AnyPath) -> Iterator[None]:
    """Turns a failure to read the file into a plain message."""
    try:
        with as_os_errors(path):
            yield
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text; save it as CSV UTF-8.") from None
    except OSError as error:
        cause = "there is no such file" if isinstance(error, FileNotFoundError) else error
        raise InputError(f"{path} cannot be read: {error.strerror or cause}.") from error


def read_lines(path: AnyPath) -> Iterator[str]:
    with reading(path), io.TextIOWrapper(open_file(path), encoding="utf-8-sig") as file:
        yield from file


def read_text(path: AnyPath) -> str:
    return "".join(read_lines(path))


def read_short_text(path: AnyPath, most: int, kind: str) -> str:
    """Refuses a file of over `most` characters without reading the rest."""
    with reading(path), io.TextIOWrapper(open_file(path), encoding="utf-8-sig") as file:
        text = file.read(most + 1)
    if len(text) > most:
        raise InputError(f"{path} has over {most:,} characters, which is the limit for {kind}.")
    return text


def split_rows(text: str, separator: str, path: AnyPath, strict: bool = True) -> NumberedRows:
    return list(split_lines(io.StringIO(text), separator, path, strict))


def split_lines(
    lines: Iterable[str], separator: str, path: AnyPath, strict: bool = True
) -> Iterator[NumberedRow]:
    """`strict` refuses a stray quote that swallows later rows. It is off to try a separator."""
    taken: list[str] = []

    def remembered() -> Iterator[str]:
        for line in lines:
            taken.append(line)
            yield line

    def numbered_rows() -> Iterator[NumberedRow]:
        for cells in reader:
            if strict and len(taken) > 1 and _swallows_rows(taken, separator):
                raise csv.Error
            taken.clear()
            yield reader.line_num, cells

    reader = csv.reader(remembered(), delimiter=separator, skipinitialspace=True)
    try:
        yield from tidy_rows(numbered_rows())
    except csv.Error as error:
        cause = error if len(taken) < 2 else _OPEN_QUOTE
        raise InputError(f"{path}, line {reader.line_num - len(taken) + 1}: {cause}.") from error


def tidy_rows(rows: Iterable[NumberedRow]) -> Iterator[NumberedRow]:
    """Without padding, guards against formulas, or rows that hold nothing."""
    for line, written in rows:
        cells = [unguarded(cell.rstrip("\0").strip()) for cell in written]
        if any(cells) and not (cells[0].startswith(_FENCE) and not any(cells[1:])):
            yield line, cells


def read_json_lines(path: AnyPath) -> Iterator[tuple[int, dict[str, Any]]]:
    """One object a line. A JSON array of them is read whole, and numbered by position."""
    numbered = enumerate(read_lines(path), 1)
    lines = (pair for pair in numbered if pair[1].strip() and not pair[1].startswith(_FENCE))
    if (first := next(lines, None)) is None:
        return
    lines_again = chain([first], lines)
    if first[1].lstrip().startswith("["):
        records = parsed_json("".join(text for _, text in lines_again))
        if not isinstance(records, list) or not all(isinstance(one, dict) for one in records):
            raise InputError(f"{path} must hold a JSON array of objects, or one on each line.")
        yield from enumerate(records, 1)
        return
    for line, text in lines_again:
        if not isinstance(record := parsed_json(text), dict):
            if line == first[0] and path.suffix.lower() == ".json":
                _require_json(path)
            raise InputError(f"{path}, line {line}: expected one JSON object on each line.")
        yield line, record


def guarded(value: Any) -> Any:
    """Keep a spreadsheet from running text as a formula."""
    if not isinstance(value, str):
        return str(value).lower() if isinstance(value, bool) else value
    is_plain = value[:1].isalnum() and ";" not in value  # The pattern is slow to say so.
    return value if is_plain or _NUMBER.fullmatch(value) else _UNGUARDED.sub("'", value)


def unguarded(cell: str) -> str:
    return _GUARDED.sub("", cell) if "'" in cell else cell


def parsed_json(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None


def line_splitter(
    top: Sequence[str], settings: ReadSettings
) -> Callable[[Iterable[str]], Iterator[NumberedRow]]:
    """For a list of an image's name, a space and its label, which starts with these lines.

    A name that is not first can hold no space.
    """
    name_first = is_name_first(settings)
    return partial(
        _split_list, name_first=name_first, into_columns=not name_first or _has_columns(top)
    )


def is_name_first(settings: ReadSettings) -> bool:
    column = settings.image_column or ""
    return not column.isdecimal() or int(column) == 1


def read_sheets(path: AnyPath) -> dict[str, NumberedRows]:
    """The sheets that are visible and not empty, by name."""
    from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

    with reading(path), open_file(path) as file:
        try:
            book = CalamineWorkbook.from_filelike(file)
            sheets = {
                sheet.name: _rows(book.get_sheet_by_name(sheet.name, load_merged_cells=True))
                for sheet in book.sheets_metadata
                if sheet.visible == SheetVisibleEnum.Visible
                and sheet.typ == SheetTypeEnum.WorkSheet
            }
        except CalamineError as error:
            raise InputError(
                f"{path} cannot be read: it is not a workbook, or it is damaged or has a password."
            ) from error
    return {name: rows for name, rows in sheets.items() if rows}


def only_sheet(path: AnyPath, fitting: Mapping[str, Content]) -> Content | None:
    if len(fitting) > 1:
        first, second, *_ = fitting
        raise InputError(
            f"{path} has a table on both the sheets {first!r} and {second!r}; "
            "hide or delete all but one."
        )
    return next(iter(fitting.values()), None)


def _require_json(path: AnyPath) -> None:
    try:
        json.loads(read_text(path))
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON, and may be cut short: {error}.") from error


def _swallows_rows(lines: list[str], separator: str) -> bool:
    """Whether a cell of several lines never ends, or ends only at another stray quote."""
    try:
        (cells,) = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    except csv.Error:
        return any(line.strip() for line in lines[1:])
    inner = (line.split(separator) for cell in cells for line in cell.split("\n")[1:])
    image = next((at for at, cell in enumerate(cells) if has_image_suffix(cell)), 0)
    return any(len(row) == len(cells) and has_image_suffix(row[image]) for row in inner)


def _split_list(
    lines: Iterable[str], name_first: bool, into_columns: bool
) -> Iterator[NumberedRow]:
    """A name runs to its extension, or without one, to the first space. `#` starts a remark."""
    for number, line in enumerate(lines, 1):
        words = list(re.finditer(r"\S+", line))
        end = next((word for word in words if has_image_suffix(word[0])), None)
        if not words or (words[0][0].startswith(("#", "```")) and end is not words[0]):
            continue
        cut = (end if end and name_first else words[0]).end()
        name, rest = line[:cut].strip(), line[cut:].strip()
        yield number, [name, *(rest.split() if into_columns else filter(None, [rest]))]


def _has_columns(top: Iterable[str]) -> bool:
    """Whether the words after each name are not one label: numbers, headed, or with a split."""
    rows = [cells for _, cells in _split_list(top, name_first=True, into_columns=True)]
    first = next((at for at, cells in enumerate(rows) if has_image_suffix(cells[0])), None)
    body = rows[1 if first is None else first :]
    if len({*map(len, body)}) != 1:
        return False
    return (
        all(_NUMBER.fullmatch(word) for cells in body for word in cells[1:])
        or bool(first and len(rows[first - 1]) == len(body[0]))
        or all(kind_of(cells[-1]) for cells in body)
    )


def _rows(sheet: "CalamineSheet") -> NumberedRows:
    grid = [list(map(_as_text, row)) for row in sheet.to_python(skip_empty_area=False)]
    # A cell merged downwards, such as one label beside ten images, belongs to each of its rows.
    for (top, column), (bottom, _) in sheet.merged_cell_ranges or ():
        for row in grid[top + 1 : bottom + 1]:
            row[column : column + 1] = grid[top][column : column + 1]
    return list(tidy_rows(enumerate(grid, 1)))


def _as_text(value: object) -> str:
    """A workbook stores 7 as 7.0, and shows 15 digits."""
    if isinstance(value, bool):
        return str(value).upper()
    return f"{value:.15g}" if isinstance(value, float) else str(value)
