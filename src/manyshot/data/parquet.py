"""Parquet files as rows."""

import io
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from manyshot.errors import InputError


def read_parquet(path: Path) -> list[dict[str, Any]]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        with path.open("rb") as file:
            table = pq.read_table(file)
    except (OSError, pa.ArrowException) as error:
        cause = getattr(error, "strerror", None) or "it is not a Parquet file"
        raise InputError(f"{path} cannot be read: {cause}.") from error
    rows: list[dict[str, Any]] = table.to_pylist()
    if rows and isinstance(rows[0].get("image"), bytes | dict):
        raise InputError(f"{path} holds the images themselves; its image column must hold paths.")
    return rows


def as_parquet(columns: Sequence[str], rows: Iterable[Sequence[Any]]) -> bytes:
    import pyarrow as pa
    import pyarrow.parquet as pq

    listed = list(rows)
    try:
        arrays = [pa.array([row[i] for row in listed]) for i in range(len(columns))]
    except UnicodeEncodeError as error:
        raise InputError(f"Parquet cannot hold {error.object!r}, which is not UTF-8.") from error
    # Only columns of numbers have empty cells, and one with nothing else must keep its type.
    typed = [array.cast(pa.float64()) if array.type == pa.null() else array for array in arrays]
    pq.write_table(pa.table(typed, names=list(columns)), sink := io.BytesIO())
    return sink.getvalue()
