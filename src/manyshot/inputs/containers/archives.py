"""Zip and tar files. One that may have lost members is refused, so that none goes unnoticed."""

import bz2
import gzip
import io
import logging
import lzma
import tarfile
import threading
import weakref
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, BinaryIO, cast

from manyshot.core.errors import ManyshotError
from manyshot.images.signatures import has_image_suffix
from manyshot.inputs.containers.base import Container

logger = logging.getLogger(__name__)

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


class _Refusal(OSError):
    """Says why an archive or a member is not read, for a reason other than damage."""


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
            _check_listing(file, self._zip)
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


def _check_listing(file: BinaryIO, archive: zipfile.ZipFile) -> None:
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
        headers.check_end()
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

    def check_end(self) -> None:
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
