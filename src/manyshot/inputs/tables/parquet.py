"""Parquet and Arrow files as rows, a batch at a time."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import islice
from typing import Any

from manyshot.core.errors import InputError
from manyshot.core.paths import AnyPath, as_os_errors
from manyshot.inputs.containers.parquet import Columns, image_in
from manyshot.inputs.containers.tree import StoredMember, open_file
from manyshot.inputs.tables.values import class_names, with_class_names

COLUMNAR_SUFFIXES = (".parquet", ".arrow")

_BATCH_ROWS = 16_384


def parquet_columns(path: AnyPath) -> list[str]:
    with _opened(path) as columns:
        return list(columns.schema.names)


def parquet_types(path: AnyPath) -> dict[str, Any]:
    with _opened(path) as columns:
        return {field.name: field.type for field in columns.schema}


def holds_images(path: AnyPath) -> bool:
    with _opened(path) as columns:
        return bool(columns.of_images)


def read_parquet(path: AnyPath) -> Iterator[dict[str, Any]]:
    """An image that the file holds comes as a member, and a numbered class by its name."""
    with _opened(path) as columns:
        names = _class_names(columns.schema.metadata or {})
        for row, record in enumerate(columns.records(_BATCH_ROWS)):
            for column in columns.of_images:
                name, data = image_in(column, row, record[column])
                record[column] = name if data is None else StoredMember(path, name)
            yield with_class_names(record, names)


def _class_names(metadata: dict[bytes, bytes]) -> dict[str, list[str]]:
    try:
        return class_names(json.loads(metadata[b"huggingface"])["info"]["features"])
    except (LookupError, TypeError, ValueError, AttributeError):
        return {}


def write_parquet(
    file: object, columns: Sequence[str], rows: Iterable[Sequence[Any]], types: Mapping[str, Any]
) -> None:
    """Write to a binary file. The first batch of rows sets the types that are not given."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    remaining = iter(rows)

    def next_batch() -> Any:
        batch = list(islice(remaining, _BATCH_ROWS))
        try:
            arrays = [pa.array([r[i] for r in batch], types.get(c)) for i, c in enumerate(columns)]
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


@contextmanager
def _opened(path: AnyPath) -> Iterator[Columns]:
    import pyarrow as pa

    try:
        with as_os_errors(path), open_file(path) as file:
            yield Columns(file)
    except (OSError, pa.ArrowException) as error:
        is_missing = isinstance(error, FileNotFoundError)
        kind = "an Arrow" if path.suffix.lower() == ".arrow" else "a Parquet"
        cause = "there is no such file" if is_missing else f"it is not {kind} file"
        cause = getattr(error, "strerror", None) or cause
        raise InputError(f"{path} cannot be read: {cause}.") from error
