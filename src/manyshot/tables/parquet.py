"""Parquet files as rows, a batch at a time."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import islice
from typing import Any

from manyshot.errors import InputError
from manyshot.paths import AnyPath, as_os_errors

_BATCH_ROWS = 16_384


def parquet_columns(path: AnyPath) -> list[str]:
    import pyarrow as pa

    with _opened(path) as parquet:
        schema = parquet.schema_arrow
    holders = (pa.types.is_struct, pa.types.is_binary, pa.types.is_large_binary)
    if "image" in schema.names and any(holds(schema.field("image").type) for holds in holders):
        raise InputError(f"{path} holds the images themselves; its image column must hold paths.")
    return list(schema.names)


def read_parquet(path: AnyPath) -> Iterator[dict[str, Any]]:
    with _opened(path) as parquet:
        for batch in parquet.iter_batches(_BATCH_ROWS, use_threads=False):
            yield from batch.to_pylist()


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
def _opened(path: AnyPath) -> Iterator[Any]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        with as_os_errors(path), path.open("rb") as file:
            # Unbuffered, pyarrow reads a whole row group, which other writers make very large.
            yield pq.ParquetFile(file, buffer_size=2**20, pre_buffer=False)
    except (OSError, pa.ArrowException) as error:
        is_missing = isinstance(error, FileNotFoundError)
        cause = "there is no such file" if is_missing else "it is not a Parquet file"
        cause = getattr(error, "strerror", None) or cause
        raise InputError(f"{path} cannot be read: {cause}.") from error
