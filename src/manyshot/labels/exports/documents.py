"""Writing a JSON document whose long lists are never held in memory."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from manyshot.core.replacing import replacing


def write_json(path: Path, document: Any) -> None:
    with replacing(path) as file:
        file.writelines(in_pieces(document))
        file.write("\n")


def in_pieces(value: Any) -> Iterator[str]:
    """An iterator becomes a list, with a line for each of its values."""
    if isinstance(value, Iterator):
        yield "["
        for number, one in enumerate(value):
            yield ",\n" if number else "\n"
            yield from in_pieces(one)
        yield "\n]"
    elif isinstance(value, dict) and any(isinstance(one, Iterator) for one in value.values()):
        for number, (key, one) in enumerate(value.items()):
            yield f"{', ' if number else '{'}{json.dumps(key)}: "
            yield from in_pieces(one)
        yield "}"
    else:
        yield json.dumps(value)
