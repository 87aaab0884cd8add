"""An output read back with nothing guessed or dropped, so that it can be written again."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from manyshot.errors import InputError
from manyshot.paths import AnyPath
from manyshot.tables.cells import SEPARATORS, read_json_lines, read_lines, reading, split_lines

_BATCH_ROWS = 4096


@dataclass(frozen=True)
class Verbatim:
    """Cells keep their types. A column with no heading is named by its place, as `column 7`."""

    columns: dict[str, Any]
    """Each with its type in a Parquet file, or None."""
    rows: Iterator[dict[str, Any]]


def read_verbatim(path: AnyPath) -> Verbatim:
    suffix = path.suffix.lower()
    if suffix == ".parquet":
        with _parquet(path) as parquet:
            types = {field.name: field.type for field in parquet.schema_arrow}
        return Verbatim(types, _parquet_rows(path))
    if suffix == ".jsonl":
        blank = dict.fromkeys(key for _, record in read_json_lines(path) for key in record)
        return Verbatim(blank, (blank | record for _, record in read_json_lines(path)))
    # A spreadsheet may have saved it with another separator.
    separator = max(SEPARATORS, key=next(read_lines(path), "").count)

    def lines() -> Iterator[list[str]]:
        return (cells for _, cells in split_lines(read_lines(path), separator, path))

    named = {place: name for place, name in enumerate(next(lines(), [])) if name}
    filled = {place for cells in lines() for place, cell in enumerate(cells) if cell}
    names = {place: named.get(place, f"column {place + 1}") for place in sorted(filled)}
    if repeated := [name for name, count in Counter(names.values()).items() if count > 1]:
        raise InputError(f"{path} has two columns named {repeated[0]!r}.")
    next(body := lines(), None)
    rows = (
        {name: cells[place] if place < len(cells) else "" for place, name in names.items()}
        for cells in body
    )
    return Verbatim(dict.fromkeys(names.values()), rows)


def _parquet_rows(path: AnyPath) -> Iterator[dict[str, Any]]:
    with _parquet(path) as parquet:
        for batch in parquet.iter_batches(_BATCH_ROWS, use_threads=False):
            yield from batch.to_pylist()


@contextmanager
def _parquet(path: AnyPath) -> Iterator[Any]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        with reading(path), path.open("rb") as file:
            yield pq.ParquetFile(file, buffer_size=2**20, pre_buffer=False)
    except pa.ArrowException as error:
        raise InputError(f"{path} cannot be read: it is not a Parquet file.") from error
