"""Rows of a summary, lined up in columns."""

from collections.abc import Iterator, Sequence
from typing import Any

Summary = dict[str, Any]

CLASSES_TO_LIST = 25


def table(rows: Sequence[Sequence[str]]) -> Iterator[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        yield ("  " + "  ".join(map(str.ljust, row, widths))).rstrip()
