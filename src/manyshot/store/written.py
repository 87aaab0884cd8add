"""Hashes of the cells that were written into an output, by which a person's edit is told later.

They lie in `outputs/`, a file for each output's path, so that the database keeps its format.
"""

import hashlib
import logging
import re
import struct
import zlib
from array import array
from bisect import bisect_left
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from manyshot.errors import InputError
from manyshot.hashing import fingerprint
from manyshot.paths import AnyPath
from manyshot.replacing import replacing
from manyshot.task import HUMAN, Status

logger = logging.getLogger(__name__)

FORMAT_VERSION = 1
_HEADER = struct.Struct("<IIQ")
"""The version, a checksum of the hashes, and how many of them are of answers."""
_NUMBER = re.compile(r"[+-]?(?:\d+[.,]?\d*|[.,]\d+)(?:[eE][+-]?\d+)?")
_MOST_FOREIGN_SHARE = 0.25
_ROW, _CONFIDENCE, _ANSWER = ("source",), ("source", "confidence"), ("source", "label", "status")

Row = Mapping[str, Any]
"""An output's cells by column, as written or as read back."""


def as_compared(cell: Any) -> str:
    """Blind to what a spreadsheet changes by saving, such as `007` to `7` or `true` to `TRUE`."""
    text = "" if cell is None else " ".join(str(cell).split())
    if _NUMBER.fullmatch(text):
        return repr(float(text.replace(",", ".")))
    return text.lower() if text.lower() in ("true", "false") else text


class WrittenCells:
    """What manyshot last wrote into one table. A missing or damaged record knows no cell."""

    def __init__(self) -> None:
        self._answers, self._others = array("Q"), array("Q")

    @classmethod
    def load(cls, store: Path, table: AnyPath, rows: Iterable[Row]) -> "WrittenCells":
        """`rows` are the table's now. If another run has rewritten it, the record is void."""
        record = cls()
        with suppress(OSError, struct.error), _file(store, table).open("rb") as file:
            version, checksum, count = _HEADER.unpack(file.read(_HEADER.size))
            hashes = memoryview(file.read())
            if version == FORMAT_VERSION and zlib.crc32(hashes) == checksum:
                record._answers.frombytes(hashes[: 8 * count])
                record._others.frombytes(hashes[8 * count :])
        known = foreign = 0
        for row in filter(record._knows, rows if record._answers else ()):
            known, foreign = known + 1, foreign + (not record._has_confidence(row))
        return cls() if foreign > _MOST_FOREIGN_SHARE * known else record

    def save(self, store: Path, table: AnyPath) -> None:
        for hashes in filter(None, (self._answers, self._others)):
            np.frombuffer(hashes, np.uint64).sort()
        checksum, path = zlib.crc32(self._others, zlib.crc32(self._answers)), _file(store, table)
        try:
            path.unlink(missing_ok=True)  # No record is safer than the last table's.
            with replacing(path) as file:
                file.buffer.write(_HEADER.pack(FORMAT_VERSION, checksum, len(self._answers)))
                file.buffer.write(self._answers.tobytes())
                file.buffer.write(self._others.tobytes())
        except (OSError, InputError):
            logger.warning("The store in %s could not note what %s holds.", store, table)

    def without_answers(self) -> "WrittenCells":
        record = WrittenCells()
        record._others = self._others
        return record

    def add_answer(self, row: Row) -> None:
        self._answers.extend(_hash(row, *columns) for columns in (_ROW, _CONFIDENCE, _ANSWER))

    def add_cells(self, row: Row, columns: Iterable[str]) -> None:
        self._others.extend([_hash(row), *(_hash(row, column) for column in columns)])

    def add_columns(self, columns: Iterable[str]) -> None:
        self._others.extend(_digest([column]) for column in columns)

    def __bool__(self) -> bool:
        return bool(self._others)

    def has_answer(self, row: Row) -> bool:
        return _holds(self._answers, _hash(row, *_ANSWER))

    def has_row(self, row: Row) -> bool:
        return _holds(self._others, _hash(row))

    def has_cell(self, row: Row, column: str) -> bool:
        return _holds(self._others, _hash(row, column))

    def has_column(self, column: str) -> bool:
        return _holds(self._others, _digest([column]))

    def is_by_a_person(self, row: Row) -> bool:
        """Whether the row's label is certainly not a model's, even where its source says so."""
        label, status, source = (as_compared(row[name]) for name in ("label", "status", "source"))
        if not label and status.lower() not in (Status.OK, Status.UNKNOWN):
            return False
        if source.lower() in ("", HUMAN) or (label and status.lower() != Status.OK):
            return True
        return not self.has_answer(row) and self._knows(row) and self._has_confidence(row)

    def _knows(self, row: Row) -> bool:
        return _holds(self._answers, _hash(row, *_ROW))

    def _has_confidence(self, row: Row) -> bool:
        """The one that was written, or what a person puts beside a label of their own."""
        is_reset = as_compared(row["confidence"]) in ("", "1.0")
        return is_reset or _holds(self._answers, _hash(row, *_CONFIDENCE))


def _file(store: Path, table: AnyPath) -> Path:
    return store / "outputs" / fingerprint(str(table.resolve()))


def _hash(row: Row, *columns: str) -> int:
    name = row["image"] if "image" in row else row["question"]
    return _digest([as_compared(name), *columns, *(as_compared(row[one]) for one in columns)])


def _digest(texts: list[str]) -> int:
    text = "\0".join(texts).encode(errors="surrogatepass")
    return int.from_bytes(hashlib.blake2b(text, digest_size=8).digest())


def _holds(hashes: "array[int]", wanted: int) -> bool:
    place = bisect_left(hashes, wanted)
    return place < len(hashes) and hashes[place] == wanted
