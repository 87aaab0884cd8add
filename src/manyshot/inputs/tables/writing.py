"""Writing a table as CSV, TSV, JSON Lines, Parquet or an Excel workbook."""

import csv
import json
import tempfile
import zipfile
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain, islice
from typing import IO, Any, cast

from manyshot.core.errors import InputError
from manyshot.core.paths import AnyPath
from manyshot.core.replacing import check_file, check_not_an_input, replacing
from manyshot.inputs.tables import values
from manyshot.inputs.tables.cells import guarded, unguarded

WRITTEN_SUFFIXES = (".csv", ".tsv", ".jsonl", ".parquet", ".xlsx")

_MOST_ROWS, _MOST_COLUMNS, _MOST_CHARACTERS = 2**20, 2**14, 2**15 - 1
# A workbook is a zip file, and any other program that saves it drops this comment.
_SIGNATURE = b"manyshot"


def check_output(path: AnyPath, inputs: Sequence[AnyPath], overwrite: bool, rows: int = 0) -> None:
    """Refuse, before anything is spent, a path that cannot take a table or is one of the inputs."""
    check_file(path)
    if path.is_dir():
        raise InputError(f"{path} is a folder; name a file, such as {path / 'labels.csv'}.")
    if path.suffix.lower() not in WRITTEN_SUFFIXES:
        raise InputError(f"The output {path} must end in one of {', '.join(WRITTEN_SUFFIXES)}.")
    if path.suffix.lower() == ".xlsx":
        require_room(rows=rows + 1)
    if not overwrite:
        check_not_an_input(path, inputs)


def write_table(
    path: AnyPath,
    columns: Sequence[str],
    rows: Iterable[Sequence[Any]],
    parquet_types: Mapping[str, Any] | None = None,
) -> None:
    """Replace the file atomically, in the format of its extension. None is an empty cell."""
    suffix = path.suffix.lower()
    with replacing(path) as file:
        if suffix == ".parquet":
            write_parquet(file.buffer, columns, rows, parquet_types or {})
        elif suffix == ".xlsx":
            write_workbook(cast(IO[bytes], file.buffer), columns, rows)
        elif suffix == ".jsonl":
            encode = json.JSONEncoder(default=str).encode  # JSON has no dates or decimals.
            file.writelines(encode(dict(zip(columns, row, strict=True))) + "\n" for row in rows)
        else:
            separator = "\t" if suffix == ".tsv" else ","
            writer = csv.writer(file, delimiter=separator, lineterminator="\n")
            writer.writerow(map(guarded, columns))
            writer.writerows(map(guarded, row) for row in rows)


def write_parquet(
    file: object, columns: Sequence[str], rows: Iterable[Sequence[Any]], types: Mapping[str, Any]
) -> None:
    """Write to a binary file. The first batch of rows sets the types that are not given."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    remaining = iter(rows)

    def as_array(cells: list[Any], kind: Any) -> Any:
        if kind is str:
            return pa.array([cell if cell is None else str(cell) for cell in cells], pa.string())
        return pa.array(cells, kind)

    def next_batch() -> Any:
        batch = list(islice(remaining, values.BATCH_ROWS))
        try:
            arrays = [as_array([r[i] for r in batch], types.get(c)) for i, c in enumerate(columns)]
        except UnicodeEncodeError as error:
            raise InputError(f"Parquet cannot hold {error.object!r}: it is not UTF-8.") from error
        # Only columns of numbers have empty cells, and one with nothing else must keep its type.
        typed = [array.cast(pa.float64()) if array.type == pa.null() else array for array in arrays]
        return pa.table(typed, names=list(columns))

    batch = next_batch()
    with pq.ParquetWriter(file, schema := batch.schema) as writer:
        while batch.num_rows:
            writer.write_table(batch.cast(schema))
            batch = next_batch()


def parquet_type(cells: Iterable[Any]) -> Any:
    """For a column of JSON values. It is `str` if they have nothing in common but their text."""
    import pyarrow as pa

    try:
        return pa.array(list(cells)).type
    except (pa.ArrowException, OverflowError, UnicodeEncodeError):
        return str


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
                        # Only what a reader would take for a guard needs one.
                        kept = text if unguarded(text) == text else guarded(text)
                        sheet.write_string(line, column, kept)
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
