"""Files and folders, where a path may go on into a container, as `photos.zip/cat/1.jpg` does."""

import io
import logging
import os
import re
import threading
from collections.abc import Callable, Hashable, Iterator
from functools import lru_cache
from pathlib import Path
from typing import BinaryIO

from manyshot.core.errors import InputError
from manyshot.core.items import Member
from manyshot.core.paths import AnyPath, as_os_errors, open_local, open_remote, reach
from manyshot.inputs.containers import (
    COLUMNAR_SUFFIXES,
    TAR_SUFFIXES,
    Container,
    Zip,
    open_tar,
    unpack_images,
)

logger = logging.getLogger(__name__)

_ARCHIVES = (".zip", *TAR_SUFFIXES)
_CONTAINERS = (*_ARCHIVES, *COLUMNAR_SUFFIXES)
_GOES_INSIDE = re.compile(rf"(?:{'|'.join(map(re.escape, _CONTAINERS))})[/\\]", re.IGNORECASE)
_CLUTTER = {"__macosx", "@eadir", "$recycle.bin", "lost+found", "thumbs.db", "desktop.ini"}
_OPENERS: dict[str, Callable[[BinaryIO], Container]] = {
    ".zip": Zip,
    ".parquet": unpack_images,
    ".arrow": unpack_images,
}
_MOST_OPEN = 200
_MOST_NESTED = 4
_opening = threading.RLock()


class StoredMember(Member):
    """A member of an archive or a Parquet file."""

    def read(self) -> bytes:
        try:
            container = _container(self.container)
        except InputError as error:
            raise OSError(None, str(error).rstrip(".")) from error
        with as_os_errors(self.container):
            return container.read(self.name)


def content_at(path: AnyPath) -> AnyPath | Member:
    """What an item at this path has as its content. It may not exist."""
    if _GOES_INSIDE.search(str(path)):
        for parent in path.parents:
            if parent.name.lower().endswith(_CONTAINERS) and is_file(parent):
                return StoredMember(parent, "/".join(path.parts[len(parent.parts) :]))
    return path


def is_archive(path: AnyPath) -> bool:
    return path.name.lower().endswith(_ARCHIVES) and is_file(path)


def folder_name(folder: AnyPath) -> str:
    """Also of `.`, and of an archive, without its extension."""
    name = (Path(os.path.normpath(folder.absolute())) if isinstance(folder, Path) else folder).name
    endings = (end for end in _ARCHIVES if name.lower().endswith(end))
    return name[: len(name) - max(map(len, endings), default=0)].strip()


def is_file(path: AnyPath) -> bool:
    if isinstance(found := content_at(path), Member):
        return _container(found.container).is_file(found.name)
    try:
        if isinstance(path, Path):
            return path.is_file()
        # fsspec's own test takes any failure for a missing file.
        return bool(reach(path, lambda: path.fs.info(path.path))["type"] == "file")
    except OSError:  # Such as too long a name.
        return False


def is_folder(path: AnyPath) -> bool:
    """An archive is one too."""
    if is_archive(path):
        return True
    if isinstance(found := content_at(path), Member):
        return _container(found.container).is_folder(found.name)
    try:
        with as_os_errors(path):
            return path.is_dir()
    except OSError:
        return False


def open_file(path: AnyPath) -> BinaryIO:
    """Raises `OSError`."""
    if isinstance(found := content_at(path), Member):
        return io.BytesIO(found.read())
    return open_local(path) if isinstance(path, Path) else open_remote(path)


def entries(folder: AnyPath) -> Iterator[tuple[str, bool]]:
    """Names, each with whether it is a folder, but for what is hidden or left by a system."""
    if is_archive(folder):
        listed = _container(folder).entries("")
    elif isinstance(found := content_at(folder), Member):
        listed = _container(found.container).entries(found.name)
    else:
        listed = _local_entries(folder) if isinstance(folder, Path) else _remote_entries(folder)
    return (one for one in listed if one[0][0] != "." and one[0].lower() not in _CLUTTER)


def _local_entries(folder: Path) -> Iterator[tuple[str, bool]]:
    with os.scandir(folder) as listed:
        for entry in listed:
            target = Path(entry) if entry.is_symlink() else entry
            is_inner = target.is_dir()
            # A broken link gets its row, but a pipe is never opened.
            if is_inner or target.is_file() or not Path(entry).exists():
                yield entry.name, is_inner


def _remote_entries(folder: AnyPath) -> Iterator[tuple[str, bool]]:
    assert not isinstance(folder, Path)
    folder.fs.invalidate_cache(folder.path)
    for listed in folder.fs.ls(folder.path, detail=True):
        name = listed["name"].removeprefix(folder.path.rstrip("/")).strip("/")
        is_inner = listed["type"] == "directory"
        if "::" in name or (is_inner and not name):
            logger.warning("Left out %s, since fsspec cannot name // or ::.", listed["name"])
        elif name:  # Consoles make a folder by storing an empty object under its own name.
            yield name, is_inner
    folder.fs.invalidate_cache(folder.path)


def _container(path: AnyPath) -> Container:
    try:
        with _opening, as_os_errors(path):
            return _opened(path, _version(path))
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror or error}.") from error


@lru_cache(_MOST_OPEN)
def _opened(path: AnyPath, version: Hashable) -> Container:
    if len(_GOES_INSIDE.findall(str(path))) >= _MOST_NESTED:
        raise OSError(None, f"archives lie more than {_MOST_NESTED} deep, so unpack it first")
    opener = _OPENERS.get(path.suffix.lower(), open_tar)
    return opener(open_file(path))


def _version(path: AnyPath) -> Hashable:
    """Changes when a local file does. To ask a server would double the requests."""
    if isinstance(found := content_at(path), Member):
        return _version(found.container)
    if not isinstance(path, Path):
        return None
    status = path.stat()
    return status.st_dev, status.st_ino, status.st_mtime_ns, status.st_ctime_ns, status.st_size
