"""Finding JSON objects in a model's text, in time linear in its length."""

import json
import re
from collections.abc import Iterator
from typing import Any

Pairs = list[tuple[str, Any]]

# An answer is all but flat. The bound also limits how many scans can cover one character.
_DEEPEST = 6
_START = re.compile(r'\{\s*"')
_PUNCTUATION = re.compile(r'\\.|[{}\[\]"]', re.DOTALL)


def objects_in(text: str) -> Iterator[Pairs]:
    """Every object, the inner ones too."""
    return (object_at(text, start.start()) for start in _START.finditer(text))


def object_at(text: str, start: int) -> Pairs:
    """The fields of the object that starts here, in order and with any repeats.

    Only a closed object has any, so a reply that was cut off is never patched into a label.
    """
    if not _START.match(text, start) or (end := _end(text, start)) is None:
        return []
    try:
        # On a slice, because each error counts the lines of the whole text before it.
        pairs: Pairs = json.loads(text[start:end], object_pairs_hook=_Object).pairs
    except ValueError:
        return []
    return pairs


class _Object(dict[str, Any]):
    """An object that remembers a key that came twice."""

    def __init__(self, pairs: Pairs) -> None:
        super().__init__(pairs)
        self.pairs = pairs


def _end(text: str, start: int) -> int | None:
    depth, in_string = 0, False
    for mark in _PUNCTUATION.finditer(text, start):
        if mark[0] == '"':
            in_string = not in_string
        elif not in_string:
            depth += 1 if mark[0] in "{[" else -1
            if depth > _DEEPEST or mark[0].startswith("\\"):
                return None
            if depth == 0:
                return mark.end()
    return None
