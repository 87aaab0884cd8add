"""Where a file is: a path on this machine, or an fsspec URL such as `s3://bucket/key`."""

import io
import os
import re
import stat
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http import HTTPStatus
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, TypeAlias, TypeGuard, TypeVar, Union
from urllib.parse import unquote_to_bytes

from manyshot.core.errors import InputError, ManyshotError

if TYPE_CHECKING:
    from upath import UPath

StrPath = str | os.PathLike[str]
AnyPath: TypeAlias = Union[Path, "UPath"]
Answer = TypeVar("Answer")

PAUSES = (1, 2, 4, 8, 16)
"""Seconds before each new try of a busy web server that does not say how long to wait."""

_LONGEST_PAUSE = 60
# S3's codes for a forbidden file and an archived one. Other kinds of storage give no code.
_ONE_FILE_DENIED = ("AccessDenied", "InvalidObjectState", None)
_SERVER_IS_BUSY = (HTTPStatus.TOO_MANY_REQUESTS, HTTPStatus.SERVICE_UNAVAILABLE)
_URL = re.compile(r"([A-Za-z][A-Za-z0-9+]+)://")


def as_path(given: "str | os.PathLike[str] | UPath") -> AnyPath:
    if is_remote(given):
        return given
    assert isinstance(given, str | os.PathLike)
    if not (url := _URL.match(text := os.fspath(given))):
        return Path(os.path.expanduser(text))  # noqa: PTH111 (a file's name may start with ~)
    if url[1].lower() == "file":
        return _local(text[url.end() :])
    from upath import UPath

    try:
        path = UPath(url[1].lower() + text[url.end(1) :])
        _ = path.fs
    except ImportError as error:
        raise ManyshotError(f"{url[0]} needs another package. {error}.") from error
    except Exception as error:  # A file system that opens an archive raises what that does.
        cause = getattr(error, "strerror", None) or str(error).rstrip(".")
        raise InputError(f"{text} cannot be used: {cause}.") from error
    return path


def is_url(text: str) -> bool:
    return _URL.match(text) is not None


def is_remote(value: object) -> TypeGuard["UPath"]:
    upath = sys.modules.get("upath")
    return upath is not None and not isinstance(value, Path) and isinstance(value, upath.UPath)


def is_path(value: object) -> TypeGuard[AnyPath]:
    return isinstance(value, Path) or is_remote(value)


def open_local(path: Path) -> BinaryIO:
    """Raises `OSError` for a pipe or device, which could keep a reader waiting for ever."""
    mode = path.stat().st_mode
    if not (stat.S_ISREG(mode) or stat.S_ISDIR(mode)):
        raise OSError(None, "it is a pipe or a device, not a file")
    return path.open("rb")


def open_remote(path: "UPath") -> BinaryIO:
    """For reading parts of a large file. Its reads raise as `reach` does."""
    return io.BufferedReader(_RemoteFile(path))


def download(path: "UPath") -> bytes:
    """The whole file. Raises as `reach` does."""
    return bytes(reach(path, lambda: path.fs.cat_file(path.path)))


def reach(path: "UPath", ask: Callable[[], Answer]) -> Answer:
    """Ask a file's storage for something, and again after a pause if a web server is busy.

    Raises `OSError` for a fault of this one file, which costs one row, and `ManyshotError` for one
    of its storage, which must stop the run since every later file would meet it.
    """
    pauses = iter(PAUSES)
    with as_os_errors(path):
        while True:
            try:
                return ask()
            except Exception as error:
                if _is_about_one_file(path, fault := _told_in_full(path, error)):
                    raise
                if not (busy := _busy_reply(fault)) or (pause := next(pauses, None)) is None:
                    raise ManyshotError(
                        f"{path} cannot be reached: {_cause(busy or fault)}."
                    ) from error
                asked = str((busy.headers or {}).get("Retry-After"))
                time.sleep(min(int(asked), _LONGEST_PAUSE) if asked.isdecimal() else pause)


@contextmanager
def as_os_errors(path: AnyPath) -> Iterator[None]:
    """Each kind of storage has its own errors, for a missing key or a dead server alike."""
    try:
        yield
    except Exception as error:
        if isinstance(path, Path) or isinstance(error, ManyshotError | UnicodeError):
            raise
        raise OSError(None, _cause(error)) from error


class _RemoteFile(io.RawIOBase):
    def __init__(self, path: "UPath") -> None:
        self._path = path
        self._file: Any = reach(path, lambda: path.open("rb"))

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        return int(self._file.seek(offset, whence))

    def tell(self) -> int:
        return int(self._file.tell())

    def readinto(self, buffer: Any) -> int:
        return int(reach(self._path, lambda: self._file.readinto(buffer)))


def _cause(error: Exception) -> str:
    if isinstance(error, FileNotFoundError):
        return "No such file"
    return str(error).rstrip(".") or type(error).__name__


def _told_in_full(path: "UPath", error: Exception) -> Exception:
    """s3fs asks with HEAD first, whose reply has no body to tell a dead key from a denied file."""
    if _s3_code(error) in ("400", "403"):
        try:
            path.fs.cat_file(path.path, start=0, end=1)
        except Exception as told:
            return told
    return error


def _is_about_one_file(path: "UPath", error: Exception) -> bool:
    if path.protocol.startswith("http"):  # A list of web addresses has many servers, some dead.
        return not _busy_reply(error)
    if isinstance(error, PermissionError):
        return _s3_code(error) in _ONE_FILE_DENIED
    return isinstance(error, FileNotFoundError | IsADirectoryError | UnicodeError)


def _busy_reply(error: Exception) -> Any:
    """aiohttp's error, which fsspec may have wrapped. Other storage retries by itself."""
    errors = (error, error.__cause__)
    return next((one for one in errors if getattr(one, "status", None) in _SERVER_IS_BUSY), None)


def _s3_code(error: Exception) -> str | None:
    response = getattr(error.__cause__, "response", None)
    return response.get("Error", {}).get("Code") if isinstance(response, dict) else None


def _local(address: str) -> Path:
    path = os.fsdecode(unquote_to_bytes(address.removeprefix("localhost")))
    return Path(path.removeprefix("/") if os.name == "nt" else path)
