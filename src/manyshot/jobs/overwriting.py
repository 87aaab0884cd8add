"""The care taken before an output replaces a file."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from pathlib import Path

from manyshot.errors import InputError
from manyshot.inputs.sources import stream_items
from manyshot.paths import AnyPath
from manyshot.replacing import check_writable
from manyshot.scratch import Scratch
from manyshot.tables.cells import WRITTEN_SUFFIXES
from manyshot.tables.predictions import COLUMNS
from manyshot.task import HUMAN, Item, Question

_NOT_AN_OUTPUT = "exists and is not an earlier output"


def check_output(
    path: AnyPath, items: Sequence[Item], inputs: Sequence[AnyPath], overwrite: bool
) -> None:
    """Refuse, before anything is spent, a path that cannot or should not be written."""
    check_writable(path.parent)
    if path.is_dir():
        raise InputError(f"{path} is a folder; name a file, such as {path / 'labels.csv'}.")
    if path.suffix.lower() not in WRITTEN_SUFFIXES:
        raise InputError(f"The output {path} must end in one of {', '.join(WRITTEN_SUFFIXES)}.")
    if path.exists() and not overwrite and (loss := _loss_by_replacing(path, items, inputs)):
        raise InputError(f"{path} {loss}; choose another output, or pass --overwrite.")


def check_replaceable(path: Path, read: Callable[[Path], object], overwrite: bool) -> None:
    """A file may replace one of its own kind, which is one that `read` accepts."""
    check_writable(path.parent)
    try:
        if path.exists() and not overwrite:
            read(path)
    except InputError as error:
        raise InputError(
            f"{path} holds something else; choose another output, or pass --overwrite."
        ) from error


def _loss_by_replacing(
    path: AnyPath, items: Sequence[Item], inputs: Sequence[AnyPath]
) -> str | None:
    if any(_is_same_file(path, given) for given in inputs):
        return "is an input of this run"
    if path.stat().st_size == 0:
        return None
    identify, covered = _identifier(), Scratch("CREATE TABLE places (place BLOB)")
    covered.write("INSERT INTO places VALUES (?)", zip(map(identify, items)))
    covered.write("CREATE INDEX by_place ON places (place)")
    lost, first_lost = 0, ""
    try:
        for row in stream_items(path):
            if row.columns.get("source", "").lower() in ("", HUMAN):
                return "holds human labels"
            if not row.columns.keys() >= {*COLUMNS}:
                return _NOT_AN_OUTPUT
            # An image that was given in memory is listed by a name that is no path.
            either = identify(row), _encoded(row.file.name if row.file else "")
            if not any(covered.read("SELECT 1 FROM places WHERE place IN (?, ?)", *either)):
                lost, first_lost = lost + 1, first_lost or row.name
    except InputError:
        return _NOT_AN_OUTPUT
    if lost:
        return f"lists {lost} images that this run does not cover, such as {first_lost}"
    return None


def _is_same_file(one: AnyPath, other: AnyPath) -> bool:
    if isinstance(one, Path) and isinstance(other, Path):
        return one.samefile(other)
    return str(one) == str(other)


def _identifier() -> Callable[[Item], bytes]:
    """Gives two items the same bytes when they are one file, question or image in memory."""
    resolved = lru_cache(1024)(lambda folder: str(folder.resolve()))

    def identify(item: Item) -> bytes:
        if isinstance(file := item.file, Path):
            return _encoded(f"{resolved(file.parent)}/{file.name}")
        return _encoded(item.key if isinstance(item.content, Question) else item.name)

    return identify


def _encoded(text: str) -> bytes:
    return text.encode(errors="surrogatepass")
