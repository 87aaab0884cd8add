"""Writing a table as an Excel workbook."""

import tempfile
import zipfile
from collections.abc import Iterable, Sequence
from itertools import chain
from typing import IO, Any

from manyshot.core.errors import InputError
from manyshot.core.paths import AnyPath

_MOST_ROWS, _MOST_COLUMNS, _MOST_CHARACTERS = 2**20, 2**14, 2**15 - 1
# A workbook is a zip file, and any other program that saves it drops this comment.
_SIGNATURE = b"manyshot"


def write_workbook(file: IO[bytes], columns: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Text stays text, whatever it looks like."""
    from xlsxwriter import Workbook

    settings = {"constant_memory": True, "nan_inf_to_errors": True, "use_zip64": True}
    with tempfile.TemporaryFile() as draft:
        with Workbook(draft, settings) as book:
            sheet = book.add_worksheet()
            sheet.freeze_panes(1, 0)
            for line, row in enumerate(chain([columns], rows)):
                for column, cell in enumerate(row):
                    if isinstance(cell, int | float):
                        sheet.write(line, column, cell)
                    elif cell is not None and (text := str(cell)):
                        require_room(line + 1, len(row), len(text))
                        sheet.write_string(line, column, text)
        with zipfile.ZipFile(draft, "a") as archive:
            archive.comment = _SIGNATURE
        draft.seek(0)
        file.writelines(draft)


def require_room(rows: int = 0, columns: int = 0, characters: int = 0) -> None:
    if rows > _MOST_ROWS or columns > _MOST_COLUMNS or characters > _MOST_CHARACTERS:
        raise InputError(
            f"A workbook holds at most {_MOST_ROWS:,} rows, {_MOST_COLUMNS:,} columns and "
            f"{_MOST_CHARACTERS:,} characters in a cell; write a .csv or .parquet table."
        )


def was_saved_elsewhere(path: AnyPath) -> bool:
    """Whether this is a workbook that may hold more than its values, such as formulas."""
    if path.suffix.lower() != ".xlsx":
        return False
    with path.open("rb") as file, zipfile.ZipFile(file) as archive:
        return archive.comment != _SIGNATURE
