"""Spreadsheet workbooks as rows of text."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, TypeVar

from manyshot.core.errors import InputError
from manyshot.core.paths import AnyPath
from manyshot.inputs.containers.tree import open_file
from manyshot.inputs.tables.cells import NumberedRows, reading, tidy_rows

if TYPE_CHECKING:
    from python_calamine import CalamineSheet

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods")

Content = TypeVar("Content")


def read_sheets(path: AnyPath) -> dict[str, NumberedRows]:
    """The sheets that are visible and not empty, by name."""
    from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

    with reading(path), open_file(path) as file:
        try:
            book = CalamineWorkbook.from_filelike(file)
            sheets = {
                sheet.name: _rows(book.get_sheet_by_name(sheet.name))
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
