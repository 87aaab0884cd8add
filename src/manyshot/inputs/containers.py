"""Files that hold other files: zip and tar archives, and Parquet or Arrow files with images.

One that may have lost members is refused, so that none goes unnoticed.
"""

import bz2
import gzip
import io
import logging
import lzma
import posixpath
import tarfile
import threading
import weakref
import zipfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property, lru_cache
from itertools import islice
from pathlib import PureWindowsPath
from typing import Any, BinaryIO, cast

from manyshot.core.errors import ManyshotError
from manyshot.core.scratch import Scratch
from manyshot.images.signatures import format_of, has_image_suffix

logger = logging.getLogger(__name__)

_MOST_FOLDERS = 64
# A dataset may have hundreds of shards open, so each gets a small cache.
_SCHEMA = """
PRAGMA cache_size = -256;
CREATE TABLE entries (folder BLOB, name BLOB, member INTEGER, PRIMARY KEY (folder, name));
CREATE TABLE members (member INTEGER PRIMARY KEY, note)
"""

TAR_SUFFIXES = (".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tbz2", ".tar.xz", ".txz")

MOST_MEMBER_BYTES = 500_000_000
"""A member is held in memory while it is read."""

MOST_GROWTH = 200
"""How many times its own size a compressed tar may put on the disk, beyond one member's limit."""

_TOO_LARGE = f"larger than the limit of {MOST_MEMBER_BYTES // 10**6} MB in an archive; unpack it"
_DAMAGED = "it is not a {} file, or it is damaged or cut short"
_ENCRYPTED = 0x1
_END_OF_ZIP = b"PK\x05\x06"
_LONGEST_END_OF_ZIP = 22 + 0xFFFF
_DECOMPRESSORS: dict[bytes, Callable[[BinaryIO], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ": lzma.open,
}

COLUMNAR_SUFFIXES = (".parquet", ".arrow")

_IMAGES_AT_ONCE = 16
_ARROW_STREAM = b"\xff\xff\xff\xff"


class Container:
    """Members by name, such as `cat/1.jpg`, each with a note of the way to its bytes.

    Here the note is the bytes themselves, which suits a file that can only be read from its start,
    or else words that say why they are not to be had.
    """

    def __init__(self, members: Iterable[tuple[str, Any]]) -> None:
        self._index = Scratch(_SCHEMA)
        add_folder = lru_cache(64)(lambda folder: self._add(folder, None))
        for number, (written, note) in enumerate(members):
            parts = [part for part in written.replace("\\", "/").split("/") if part.strip(".")]
            if ".." in written.replace("\\", "/").split("/") or not parts:
                logger.warning("Left out %s, whose name leads out of its archive.", written)
                continue
            if len(parts) > _MOST_FOLDERS + 1:
                raise OSError(None, f"its folders lie more than {_MOST_FOLDERS} deep")
            for depth in range(1, len(parts)):
                add_folder("/".join(parts[:depth]))
            self._add("/".join(parts), number)
            self._index.write("INSERT INTO members VALUES (?, ?)", [(number, note)])

    def entries(self, folder: str) -> Iterator[tuple[str, bool]]:
        """The names in a folder, each with whether it is a folder."""
        query = "SELECT name, member IS NULL FROM entries WHERE folder = ?"
        rows = self._index.read(query, _stored(folder))
        return ((name.decode(errors="surrogatepass"), bool(inner)) for name, inner in rows)

    def is_file(self, name: str) -> bool:
        return any(member is not None for member in self._members(name))

    def is_folder(self, name: str) -> bool:
        return not name or None in self._members(name)

    def read(self, name: str) -> bytes:
        """Raises `OSError`."""
        for member in self._members(name):
            for (note,) in self._index.read("SELECT note FROM members WHERE member = ?", member):
                return self._follow(note)
        raise FileNotFoundError(None, "No such file")

    def _follow(self, note: Any) -> bytes:
        if isinstance(note, str):
            raise OSError(None, note)
        return bytes(note)

    def _members(self, name: str) -> list[int | None]:
        query = "SELECT member FROM entries WHERE folder = ? AND name = ?"
        return [m for (m,) in self._index.read(query, *map(_stored, posixpath.split(name)))]

    def _add(self, name: str, member: int | None) -> None:
        row = (*map(_stored, posixpath.split(name)), member)
        self._index.write("INSERT OR REPLACE INTO entries VALUES (?, ?, ?)", [row])


class Zip(Container):
    """Members are read in place. The zipfile module holds the list of them in memory."""

    def __init__(self, file: BinaryIO) -> None:
        weakref.finalize(self, file.close)
        with _damage_as_os_error(_DAMAGED.format("zip")):
            try:
                self._zip = zipfile.ZipFile(file, metadata_encoding="utf-8")
            except UnicodeDecodeError as error:
                raise _Refusal(None, "its names are not UTF-8, so unpack it first") from error
            if any(one.flag_bits & _ENCRYPTED for one in self._zip.infolist()):
                raise _Refusal(None, "it has a password, so unpack it first")
            _require_whole_listing(file, self._zip)
        self._listed = [one for one in self._zip.infolist() if one.filename[-1:] not in "/\\"]
        super().__init__((one.filename, number) for number, one in enumerate(self._listed))

    def _follow(self, note: int) -> bytes:
        member = self._listed[note]
        if member.file_size > MOST_MEMBER_BYTES:
            raise OSError(None, _TOO_LARGE)
        with _damage_as_os_error("damaged in its archive"), self._zip.open(member) as file:
            return file.read(member.file_size + 1)  # No more, whatever the data would unpack to.


class PlainTar(Container):
    """Members are read in place."""

    def __init__(self, file: BinaryIO) -> None:
        weakref.finalize(self, file.close)
        self._file, self._turn = file, threading.Lock()
        super().__init__((one.name, f"{one.offset_data} {one.size}") for one in _files(file))

    def _follow(self, note: str) -> bytes:
        offset, size = map(int, note.split())
        if size > MOST_MEMBER_BYTES:
            raise OSError(None, _TOO_LARGE)
        with self._turn:
            self._file.seek(offset)
            return self._file.read(size)


def open_tar(file: BinaryIO) -> Container:
    """A compressed one can only be read from its start, so it is unpacked to a temporary file."""
    head, size = file.read(8), file.seek(0, io.SEEK_END)
    file.seek(0)
    for signature, decompress in _DECOMPRESSORS.items():
        if head.startswith(signature):
            with file, decompress(file) as stream:
                return Container(_unpacked(stream, MOST_MEMBER_BYTES + MOST_GROWTH * size))
    return PlainTar(file)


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


def _stored(name: str) -> bytes:
    return name.encode(errors="surrogatepass")


class _Refusal(OSError):
    """Says why an archive or a member is not read, for a reason other than damage."""


def _require_whole_listing(file: BinaryIO, archive: zipfile.ZipFile) -> None:
    """A zip's list of members has no checksum, and a wrong bit in it can hide some."""
    file.seek(max(file.seek(0, io.SEEK_END) - _LONGEST_END_OF_ZIP, 0))
    stated = int.from_bytes(file.read().rpartition(_END_OF_ZIP)[2][6:8], "little")
    if stated not in (len(archive.infolist()) & 0xFFFF, 0xFFFF):
        raise zipfile.BadZipFile
    for member in archive.infolist():
        # Opening compares the name with the member's own header. An image is opened later anyway.
        if not has_image_suffix(member.filename) or "/." in f"/{member.filename}":
            with suppress(NotImplementedError):
                archive.open(member).close()


def _unpacked(stream: BinaryIO, most_bytes: int) -> Iterator[tuple[str, bytes | str]]:
    for one in _files(stream):
        if one.offset_data + one.size > most_bytes:
            raise OSError(None, f"it unpacks to over {MOST_GROWTH} times its size; unpack it first")
        with _damage_as_os_error(_DAMAGED.format("tar")):
            stream.seek(one.offset_data)
            data = _TOO_LARGE if one.size > MOST_MEMBER_BYTES else stream.read(one.size)
        yield one.name, data


def _files(stream: BinaryIO) -> Iterator[tarfile.TarInfo]:
    """Links are left out, since they can lead anywhere."""
    links = 0
    with _damage_as_os_error(_DAMAGED.format("tar")):
        headers = _Headers(stream)
        with tarfile.open(fileobj=cast(BinaryIO, headers), mode="r:") as archive:
            for one in archive:
                links += one.islnk() or one.issym()
                if one.issparse():
                    raise _Refusal(None, "it holds sparse files, so unpack it first")
                if one.isfile():
                    yield one
        headers.require_end()
    if links:
        logger.warning("Left out %d links in a tar file; to use them, unpack it first.", links)


class _Headers:
    """The stream that tarfile lists. It takes a cut or damaged header for the archive's end."""

    _LONGEST_HEADER = 2**24
    _MOST_PADDING = tarfile.RECORDSIZE + tarfile.BLOCKSIZE

    def __init__(self, stream: BinaryIO) -> None:
        self._stream, self._last = stream, b""
        self.seek, self.tell = stream.seek, stream.tell

    def read(self, size: int) -> bytes:
        if not 0 <= size <= self._LONGEST_HEADER:
            raise tarfile.ReadError
        self._last = self._stream.read(size)
        return self._last

    def require_end(self) -> None:
        """A whole tar ends with a few blocks of zeros. Reading them also checks a compression."""
        rest = self._stream.read(self._MOST_PADDING + 1)
        if self._last != bytes(tarfile.BLOCKSIZE) or any(rest):
            raise tarfile.ReadError
        if len(rest) > self._MOST_PADDING:
            raise _Refusal(
                None,
                "it has a long run of zeros, as an unfinished download does; "
                "if it is whole, unpack it first",
            )


@contextmanager
def _damage_as_os_error(cause: str) -> Iterator[None]:
    try:
        yield
    except (_Refusal, ManyshotError):
        raise
    except NotImplementedError as error:
        raise OSError(None, "packed by a method that Python lacks; unpack it first") from error
    except MemoryError as error:
        raise OSError(None, "too large for the memory that is free") from error
    except Exception as error:  # Given wrong bits, the readers raise nearly every built-in type.
        raise OSError(None, cause) from error
