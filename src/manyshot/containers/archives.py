"""Zip and tar files."""

import logging
import lzma
import tarfile
import threading
import weakref
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, BinaryIO, cast

from manyshot.containers.base import Container

logger = logging.getLogger(__name__)

TAR_SUFFIXES = (".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tbz2", ".tar.xz", ".txz")

_DAMAGE = (zipfile.BadZipFile, tarfile.TarError, zlib.error, lzma.LZMAError, EOFError)
_ENCRYPTED = 0x1


class Zip(Container):
    """Members are read in place. The zipfile module holds the list of them in memory."""

    def __init__(self, file: BinaryIO) -> None:
        weakref.finalize(self, file.close)
        try:
            with _damage_as_os_error("it is not a zip file, or it is damaged or cut short"):
                self._zip = zipfile.ZipFile(file, metadata_encoding="utf-8")
        except UnicodeDecodeError as error:
            raise OSError(None, "its names are not UTF-8, so unpack it first") from error
        self._listed = [one for one in self._zip.infolist() if one.filename[-1:] not in "/\\"]
        if any(one.flag_bits & _ENCRYPTED for one in self._listed):
            raise OSError(None, "it has a password, so unpack it first")
        super().__init__((one.filename, number) for number, one in enumerate(self._listed))

    def _follow(self, note: int) -> bytes:
        try:
            with _damage_as_os_error("damaged in its archive"):
                return self._zip.read(self._listed[note])
        except NotImplementedError as error:
            raise OSError(None, "packed by a method that Python lacks; unpack it first") from error


class PlainTar(Container):
    """Members are read in place."""

    def __init__(self, file: BinaryIO, archive: tarfile.TarFile) -> None:
        weakref.finalize(self, file.close)
        self._file, self._turn = file, threading.Lock()
        super().__init__((one.name, f"{one.offset_data} {one.size}") for one in _files(archive))

    def _follow(self, note: str) -> bytes:
        offset, size = map(int, note.split())
        with self._turn:
            self._file.seek(offset)
            return self._file.read(size)


def open_tar(file: BinaryIO) -> Container:
    """A compressed one can only be read from its start, so it is unpacked to a temporary file."""
    with _damage_as_os_error("it is not a tar file, or it is damaged or cut short"):
        try:
            plain = tarfile.open(fileobj=file, mode="r:")  # noqa: SIM115 (the container keeps it)
        except tarfile.ReadError:
            file.seek(0)
        else:
            return PlainTar(file, plain)
        with file, tarfile.open(fileobj=file, mode="r:*") as archive:
            return Container(
                (one.name, cast(IO[bytes], archive.extractfile(one)).read())
                for one in _files(archive)
            )


def _files(archive: tarfile.TarFile) -> Iterator[tarfile.TarInfo]:
    """Links are left out, since they can lead anywhere."""
    links = 0
    for one in archive:
        links += one.islnk() or one.issym()
        if one.isfile():
            yield one
    if links:
        logger.warning("Left out %d links in a tar file; to use them, unpack it first.", links)


@contextmanager
def _damage_as_os_error(cause: str) -> Iterator[None]:
    try:
        yield
    except _DAMAGE as error:
        raise OSError(None, cause) from error
