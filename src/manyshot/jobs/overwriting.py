"""The care taken before an output replaces a file."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar

from manyshot.errors import InputError
from manyshot.paths import AnyPath
from manyshot.replacing import check_file
from manyshot.tables.cells import WRITTEN_SUFFIXES

File = TypeVar("File", Path, AnyPath)


def check_output(path: AnyPath, inputs: Sequence[AnyPath], overwrite: bool) -> None:
    """Refuse, before anything is spent, a path that cannot take a table or is one of the inputs."""
    check_file(path)
    if path.is_dir():
        raise InputError(f"{path} is a folder; name a file, such as {path / 'labels.csv'}.")
    if path.suffix.lower() not in WRITTEN_SUFFIXES:
        raise InputError(f"The output {path} must end in one of {', '.join(WRITTEN_SUFFIXES)}.")
    if not overwrite and path.exists() and any(_is_same_file(path, given) for given in inputs):
        raise would_lose(path, "is an input of this run")


def check_replaceable(path: File, read: Callable[[File], object], overwrite: bool) -> None:
    """A file may replace one of its own kind, which is one that `read` accepts."""
    check_file(path)
    try:
        if path.exists() and not overwrite:
            read(path)
    except InputError as error:
        raise would_lose(path, "holds something else") from error


def would_lose(path: AnyPath, what: str) -> InputError:
    return InputError(f"{path} {what}; choose another output, or pass --overwrite.")


def _is_same_file(one: AnyPath, other: AnyPath) -> bool:
    if isinstance(one, Path) and isinstance(other, Path):
        return one.samefile(other)
    return str(one) == str(other)
