"""Text files with an image's name on each line, then a space and its label."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial

from manyshot.images.signatures import has_image_suffix
from manyshot.tables.cells import NumberedRow
from manyshot.tables.settings import ReadSettings
from manyshot.tables.splits import kind_of

_WORD = re.compile(r"\S+")
_NUMBER = re.compile(r"-?\d+(\.\d+)?")


def line_splitter(
    top: Sequence[str], settings: ReadSettings
) -> Callable[[Iterable[str]], Iterator[NumberedRow]]:
    """For the list that starts with these lines. A name that is not first can hold no space."""
    name_first = is_name_first(settings)
    return partial(_split, name_first=name_first, into_columns=not name_first or _has_columns(top))


def is_name_first(settings: ReadSettings) -> bool:
    column = settings.image_column or ""
    return not column.isdecimal() or int(column) == 1


def _split(lines: Iterable[str], name_first: bool, into_columns: bool) -> Iterator[NumberedRow]:
    """A name runs to its extension, or without one, to the first space. `#` starts a remark."""
    for number, line in enumerate(lines, 1):
        words = list(_WORD.finditer(line))
        end = next((word for word in words if has_image_suffix(word[0])), None)
        if not words or (words[0][0].startswith(("#", "```")) and end is not words[0]):
            continue
        cut = (end if end and name_first else words[0]).end()
        name, rest = line[:cut].strip(), line[cut:].strip()
        yield number, [name, *(rest.split() if into_columns else filter(None, [rest]))]


def _has_columns(top: Iterable[str]) -> bool:
    """Whether the words after each name are not one label: numbers, headed, or with a split."""
    rows = [cells for _, cells in _split(top, name_first=True, into_columns=True)]
    first = next((at for at, cells in enumerate(rows) if has_image_suffix(cells[0])), None)
    body = rows[1 if first is None else first :]
    if len({*map(len, body)}) != 1:
        return False
    return (
        all(_NUMBER.fullmatch(word) for cells in body for word in cells[1:])
        or bool(first and len(rows[first - 1]) == len(body[0]))
        or all(kind_of(cells[-1]) for cells in body)
    )
