"""Parquet and Arrow files that hold the images themselves, as Hugging Face datasets do."""

import io
from collections.abc import Iterator
from functools import cached_property
from itertools import islice
from pathlib import PureWindowsPath
from typing import Any, BinaryIO

from manyshot.images.signatures import format_of
from manyshot.inputs.containers.base import Container

_IMAGES_AT_ONCE = 16
_ARROW_STREAM = b"\xff\xff\xff\xff"


class Columns:
    """A Parquet file, or an Arrow stream such as `save_to_disk` writes."""

    def __init__(self, file: BinaryIO) -> None:
        import pyarrow.parquet as pq

        self._file, self._parquet = file, None
        if file.read(len(_ARROW_STREAM)) != _ARROW_STREAM:
            # Unbuffered, pyarrow reads a whole row group, which other writers make very large.
            self._parquet = pq.ParquetFile(file, buffer_size=2**18, pre_buffer=False)
        self.schema = self._parquet.schema_arrow if self._parquet else self._stream().schema

    @cached_property
    def of_images(self) -> list[str]:
        """The columns of images' bytes, bare or in a `bytes` field beside a `path`."""
        return [column.name for column in self.schema if self._holds_images(column)]

    def records(self, at_once: int) -> Iterator[dict[str, Any]]:
        """Fewer are held at once if they have images."""
        return self._records(_IMAGES_AT_ONCE if self.of_images else at_once)

    def _records(self, at_once: int) -> Iterator[dict[str, Any]]:
        parquet = self._parquet
        batches = parquet.iter_batches(at_once, use_threads=False) if parquet else self._stream()
        return (record for batch in batches for record in batch.to_pylist())

    def _stream(self) -> Any:
        import pyarrow as pa

        self._file.seek(0)
        return pa.ipc.open_stream(self._file)

    def _holds_images(self, column: Any) -> bool:
        import pyarrow as pa

        if pa.types.is_struct(column.type):
            return bool(column.type.get_field_index("bytes") >= 0)
        if column.type not in (pa.binary(), pa.large_binary(), pa.binary_view()):
            return False
        first = islice(self._records(_IMAGES_AT_ONCE), _IMAGES_AT_ONCE)
        return any(format_of(io.BytesIO(record[column.name] or b"")) for record in first)


def unpack_images(file: BinaryIO) -> Container:
    """Neither format has a way to one row, so the images are copied to a temporary file."""
    import pyarrow as pa

    try:
        with file:
            columns = Columns(file)
            images = (
                image_in(column, row, record[column])
                for row, record in enumerate(columns.records(_IMAGES_AT_ONCE))
                for column in columns.of_images
            )
            return Container((name, data) for name, data in images if data is not None)
    except pa.ArrowException as error:
        raise OSError(None, "it is not a Parquet or Arrow file, or it is damaged") from error


def image_in(column: str, row: int, cell: Any) -> tuple[str, bytes | None]:
    """A cell's name as a member, with its bytes; or where it has none, its path and None."""
    held = cell if isinstance(cell, dict) else {"bytes": cell}
    data, path = held["bytes"], str(held.get("path") or "")
    if data is None:
        return path, None
    if name := PureWindowsPath(path).name:
        return f"{column}/{row}-{name}", data
    return f"{column}/{row}.{(format_of(io.BytesIO(data)) or 'bin').lower()}", data
