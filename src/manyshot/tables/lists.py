"""Text files with an image's name on each line, then a space and its label."""

import re
from collections.abc import Iterable, Iterator

from manyshot.images.signatures import has_image_suffix
from manyshot.tables.cells import NumberedRow

_WORD = re.compile(r"\S+")
_INTEGER = re.compile(r"-?\d+")


def split_at_spaces(lines: Iterable[str], into_columns: bool) -> Iterator[NumberedRow]:
    """A name runs to its extension, or without one, to the first space. `#` starts a remark."""
    for number, line in enumerate(lines, 1):
        words = list(_WORD.finditer(line))
        end = next((word for word in words if has_image_suffix(word[0])), None)
        if not words or (words[0][0].startswith(("#", "```")) and end is not words[0]):
            continue
        cut = (end or words[0]).end()
        name, rest = line[:cut].strip(), line[cut:].strip()
        yield number, [name, *(rest.split() if into_columns else filter(None, [rest]))]


def has_columns(top: Iterable[str]) -> bool:
    """Whether the names are all followed by as many numbers, which are then not one label."""
    rests = [cells[1:] for _, cells in split_at_spaces(top, into_columns=True)][1:]
    are_numbers = all(_INTEGER.fullmatch(word) for rest in rests for word in rest)
    return are_numbers and len({*map(len, rests)}) == 1
