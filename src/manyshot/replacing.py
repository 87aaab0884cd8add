"""Writing a file so that it is either whole or as it was."""

import io
import os
import secrets
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from manyshot.errors import InputError
from manyshot.paths import AnyPath, as_os_errors


@contextmanager
def replacing(path: AnyPath) -> Iterator[io.TextIOWrapper]:
    """A text file that takes the place of another only once it is whole and on disk."""
    try:
        if isinstance(path, Path):
            with _drafted(path.resolve()) as file:
                yield file
            return
        with tempfile.TemporaryDirectory() as folder:
            with _drafted(whole := Path(folder, "upload")) as file:
                yield file
            with as_os_errors(path):  # An object store shows an upload only once it is complete.
                path.fs.put_file(str(whole), path.path)
    except OSError as error:
        raise InputError(f"{path} cannot be written: {error.strerror or error}.") from error


def check_writable(folder: AnyPath) -> None:
    """Refuse, before anything is spent, a folder that files cannot be put into."""
    if not isinstance(folder, Path):
        probe = folder / _draft_name()
        try:
            with as_os_errors(folder):
                probe.write_bytes(b"")
        except OSError as error:
            raise InputError(f"{folder} cannot be written to: {error.strerror}.") from error
        with suppress(OSError), as_os_errors(folder):  # Some keys may write, and not delete.
            probe.unlink()
        return
    if folder.parts and len(folder.parts[0]) > 2 and folder.parts[0].endswith(":"):
        raise InputError("This output must be a path on this machine, not a URL.")
    resolved = folder.resolve()
    nearest = next(parent for parent in (resolved, *resolved.parents) if parent.exists())
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise InputError(f"{nearest} is not a folder that can be written to.")


@contextmanager
def _drafted(target: Path) -> Iterator[io.TextIOWrapper]:
    draft = target.with_name(_draft_name())
    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        with draft.open("w", encoding="utf-8", errors="surrogateescape", newline="") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def _draft_name() -> str:
    return f".manyshot-{secrets.token_hex(4)}.tmp"
