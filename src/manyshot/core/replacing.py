"""Writing a file or a folder so that it is either whole or as it was."""

import io
import os
import re
import secrets
import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import TypeVar

from manyshot.core.errors import InputError
from manyshot.core.paths import AnyPath, as_os_errors

File = TypeVar("File", Path, AnyPath)

_DRAFT = re.compile(r"\.manyshot-[0-9a-f]+\.tmp")


@contextmanager
def replacing(path: AnyPath) -> Iterator[io.TextIOWrapper]:
    """A text file that takes the place of another, and its mode, only once it is whole."""
    with _naming(path, "written"):
        if isinstance(path, Path):
            with _drafted(_resolved(path)) as file:
                yield file
            return
        with tempfile.TemporaryDirectory() as folder:
            with _drafted(whole := Path(folder, "upload")) as file:
                yield file
            with as_os_errors(path):  # An object store shows an upload only once it is complete.
                path.fs.put_file(str(whole), path.path)


@contextmanager
def filling(folder: Path) -> Iterator[Path]:
    """A hidden folder, whose files reach `folder` only once they are all made."""
    with _naming(folder, "written"):
        target = _resolved(folder)
        # One that exists stays, since it may be a mount point or someone's working directory.
        draft = (target if target.is_dir() else target.parent) / _draft_name()
        try:
            draft.mkdir(parents=True)
            yield draft
            _move(draft, target)
        finally:
            shutil.rmtree(draft, ignore_errors=True)


def is_empty(folder: Path) -> bool:
    """But for what a killed run left of its drafts."""
    return folder.is_dir() and all(_DRAFT.fullmatch(path.name) for path in folder.iterdir())


def copy_aside(path: AnyPath) -> AnyPath:
    """Copies `labels.csv` to `labels.before-1.csv`, or the next number that is free."""
    names = (path.with_name(f"{path.stem}.before-{n}{path.suffix}") for n in count(1))
    with _naming(path, "copied"), as_os_errors(path):
        copy = next(name for name in names if not name.exists())
        if isinstance(path, Path):
            shutil.copy2(path, str(copy))
        else:
            path.fs.cp_file(path.path, path.with_name(copy.name).path)
    return copy


def check_name(path: AnyPath) -> None:
    """Refuse a path that the file system cannot hold, such as one with too long a name."""
    if not isinstance(path, Path):
        return
    with _naming(path, "written"):
        whole = _resolved(path)
        nearest = _nearest(whole)
        # Below a missing folder, nothing would object to a name until it is made.
        for one in (whole, *(nearest / name for name in whole.relative_to(nearest).parts)):
            with suppress(FileNotFoundError, NotADirectoryError):
                one.stat()


def check_file(path: AnyPath) -> None:
    """Refuse, before anything is spent, a place that a file cannot be put in."""
    check_writable(path.parent)
    check_name(path)
    if isinstance(path, Path) and path.exists() and not (path.is_file() or path.is_dir()):
        raise InputError(f"{path} is a pipe or a device; name a file.")


def check_replaceable(path: File, read: Callable[[File], object], overwrite: bool) -> None:
    """A file may replace one of its own kind, which is one that `read` accepts."""
    check_file(path)
    try:
        if path.exists() and not overwrite:
            read(path)
    except InputError as error:
        raise would_lose(path, "holds something else") from error


def check_not_an_input(path: AnyPath, inputs: Sequence[AnyPath]) -> None:
    def is_same(other: AnyPath) -> bool:
        if isinstance(path, Path) and isinstance(other, Path):
            return path.samefile(other)
        return str(path) == str(other)

    if path.exists() and any(map(is_same, inputs)):
        raise would_lose(path, "is an input of this run")


def would_lose(path: AnyPath, what: str) -> InputError:
    return InputError(f"{path} {what}; choose another output, or pass --overwrite.")


def file_stamp(path: AnyPath) -> tuple[float, int] | None:
    """Changes when the file does. None if it is not there."""
    try:
        with as_os_errors(path):
            status = path.stat()
    except OSError:
        return None
    return getattr(status, "st_mtime_ns", None) or status.st_mtime, status.st_size


def check_writable(folder: AnyPath) -> None:
    """Refuse, before anything is spent, a folder that files cannot be put into."""
    if not isinstance(folder, Path):
        probe = folder / _draft_name()
        with _naming(folder, "written to"), as_os_errors(folder):
            probe.write_bytes(b"")
        with suppress(OSError), as_os_errors(folder):  # Some keys may write, and not delete.
            probe.unlink()
        return
    if folder.parts and len(folder.parts[0]) > 2 and folder.parts[0].endswith(":"):
        raise InputError("This output must be a path on this machine, not a URL.")
    check_name(folder)
    nearest = _nearest(_resolved(folder))
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise InputError(f"{nearest} is not a folder that can be written to.")


@contextmanager
def _naming(path: AnyPath, verb: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"{path} cannot be {verb}: {error.strerror or error}.") from error


@contextmanager
def _drafted(target: Path) -> Iterator[io.TextIOWrapper]:
    draft = target.with_name(_draft_name())
    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        with draft.open("w", encoding="utf-8", errors="surrogateescape", newline="") as file:
            _copy_permissions(target, draft)  # First, so that private rows are never exposed.
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def _copy_permissions(original: Path, draft: Path) -> None:
    """Whichever of the group, owner, mode and access lists this user and file system allow."""
    if not original.is_file():
        return
    status = original.stat()
    for owner, group in ((-1, status.st_gid), (status.st_uid, -1)) if os.name == "posix" else ():
        with suppress(OSError):
            os.chown(draft, owner, group)
    with suppress(OSError):
        shutil.copystat(original, draft)
        os.utime(draft)


def _move(source: Path, target: Path) -> None:
    if source.is_dir() and target.is_dir():
        for name in os.listdir(source):  # noqa: PTH208 (the folder shrinks meanwhile)
            _move(source / name, target / name)
    else:
        source.replace(target)


def _resolved(path: Path) -> Path:
    return Path(os.path.realpath(path))  # Path.resolve raises its own error for a loop of links.


def _nearest(path: Path) -> Path:
    return next(one for one in (path, *path.parents) if os.path.lexists(one))


def _draft_name() -> str:
    return f".manyshot-{secrets.token_hex(4)}.tmp"
