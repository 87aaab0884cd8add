"""Parquet files that hold the images themselves, as Hugging Face datasets do."""

import io
from collections.abc import Iterator
from pathlib import PureWindowsPath
from typing import Any, BinaryIO

from manyshot.containers.base import Container
from manyshot.images.signatures import format_of

_IMAGES_AT_ONCE = 16


def open_parquet(file: BinaryIO) -> Any:
    import pyarrow.parquet as pq

    # Unbuffered, pyarrow reads a whole row group, which other writers make very large.
    return pq.ParquetFile(file, buffer_size=2**18, pre_buffer=False)


def unpack_images(file: BinaryIO) -> Container:
    """Parquet has no way to one row, so the images are copied to a temporary file."""
    import pyarrow as pa

    try:
        with file:
            parquet = open_parquet(file)
            return Container(
                (name, data)
                for column in image_columns(parquet)
                for name, data in images_in(parquet, column)
                if data is not None
            )
    except pa.ArrowException as error:
        raise OSError(None, "it is not a Parquet file, or it is damaged") from error


def image_columns(parquet: Any) -> list[str]:
    """Those of images' bytes, bare or in a `bytes` field beside a `path`."""
    import pyarrow as pa

    def holds_images(column: Any) -> bool:
        if pa.types.is_struct(column.type):
            return bool(column.type.get_field_index("bytes") >= 0)
        if column.type not in (pa.binary(), pa.large_binary(), pa.binary_view()):
            return False
        first: Any = next(parquet.iter_batches(_IMAGES_AT_ONCE, columns=[column.name]), [[]])
        return any(format_of(io.BytesIO(value.as_py() or b"")) for value in first[0])

    return [column.name for column in parquet.schema_arrow if holds_images(column)]


def images_in(parquet: Any, column: str) -> Iterator[tuple[str, bytes | None]]:
    """Each row's name as a member, with its bytes; or where it has none, its path and None."""
    batches = parquet.iter_batches(_IMAGES_AT_ONCE, columns=[column], use_threads=False)
    for row, value in enumerate(value for batch in batches for value in batch[0].to_pylist()):
        held = value if isinstance(value, dict) else {"bytes": value}
        data, path = held["bytes"], str(held.get("path") or "")
        if data is None:
            yield path, None
        elif name := PureWindowsPath(path).name:
            yield f"{column}/{row}-{name}", data
        else:
            yield f"{column}/{row}.{(format_of(io.BytesIO(data)) or 'bin').lower()}", data
