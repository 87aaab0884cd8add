"""Where a file is: a path on this machine, or an fsspec URL such as `s3://bucket/key`."""

import os
import re
import stat
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO, TypeAlias, TypeGuard, Union
from urllib.parse import unquote_to_bytes

from manyshot.errors import InputError, ManyshotError, UnreadableImage

if TYPE_CHECKING:
    from upath import UPath

StrPath = str | os.PathLike[str]
AnyPath: TypeAlias = Union[Path, "UPath"]

_BAD_CREDENTIALS = (
    "ExpiredToken", "InvalidAccessKeyId", "InvalidToken", "SignatureDoesNotMatch",
    "TokenRefreshRequired",
)  # fmt: skip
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


def download(path: "UPath") -> bytes:
    """A fault of one file raises `UnreadableImage`. One of its whole storage stops the run."""
    try:
        with as_os_errors(path):
            return bytes(path.fs.cat_file(path.path))
    except OSError as error:
        cause = error.strerror or ""
        # A list of web addresses has many servers, some of them dead.
        if path.protocol.startswith("http") or _is_about_one_file(error.__cause__):
            raise UnreadableImage(cause) from error
        raise ManyshotError(f"{path} cannot be reached: {cause}.") from error


@contextmanager
def as_os_errors(path: AnyPath) -> Iterator[None]:
    """Each kind of storage has its own errors, for a missing key or a dead server alike."""
    try:
        yield
    except Exception as error:
        if isinstance(path, Path) or isinstance(error, ManyshotError | UnicodeError):
            raise
        is_missing = isinstance(error, FileNotFoundError)
        cause = "No such file" if is_missing else str(error).rstrip(".") or type(error).__name__
        raise OSError(None, cause) from error


def _is_about_one_file(error: BaseException | None) -> bool:
    if not isinstance(error, OSError) or isinstance(error, ConnectionError | TimeoutError):
        return False
    # s3fs raises the same error for a dead key as for one forbidden file; S3's own code differs.
    response = getattr(error.__cause__, "response", None)
    code = response.get("Error", {}).get("Code") if isinstance(response, dict) else None
    return code not in _BAD_CREDENTIALS


def _local(address: str) -> Path:
    path = os.fsdecode(unquote_to_bytes(address.removeprefix("localhost")))
    return Path(path.removeprefix("/") if os.name == "nt" else path)
