"""Finding the edits in a table from release 0.2.0, which has no `predicted` column.

That release kept hashes of the cells that it wrote, in the store's `outputs/`. They are read until
the table is next written, and then deleted.
"""

import hashlib
import struct
import zlib
from array import array
from bisect import bisect_left
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from manyshot.core.items import fingerprint
from manyshot.core.paths import AnyPath, StrPath
from manyshot.core.scratch import Spool
from manyshot.core.task import HUMAN
from manyshot.labels.row import PREDICTED, Row, as_compared
from manyshot.store.database import store_folder

_HEADER = struct.Struct("<IIQ")
"""The version, a checksum of the hashes, and how many of them are of answers."""
_MOST_FOREIGN_SHARE = 0.25


@dataclass(frozen=True)
class Migration:
    """The sorted hashes of what release 0.2.0 last wrote into one table."""

    file: Path
    answers: Sequence[int]
    others: Sequence[int]

    @classmethod
    def of(cls, table: AnyPath, store: StrPath | None) -> Self | None:
        file = store_folder(store) / "outputs" / fingerprint(str(table.resolve()))
        try:
            data = file.read_bytes()
            version, checksum, count = _HEADER.unpack_from(data)
        except (OSError, struct.error):
            return None
        if version != 1 or zlib.crc32(data[_HEADER.size :]) != checksum:
            return None
        hashes = array("Q", data[_HEADER.size :])
        return cls(file, hashes[:count], hashes[count:])

    def mark_edits(self, rows: list[Row] | Spool[Row]) -> bool:
        """Give edited rows the source human. False if some that differ may or may not be edits."""
        known = [self._is_as_sure(row) for row in rows if _has(self.answers, row, "source")]
        if len(known) < len(rows) / 2 or known.count(False) > _MOST_FOREIGN_SHARE * len(known):
            return False  # The hashes are of another run's table.
        is_certain = True
        for number in range(len(rows)):
            row = rows[number]
            is_known = _has(self.answers, row, "source")
            if not is_known or _has(self.answers, row, "source", "label", "status"):
                continue
            if self._is_as_sure(row):
                # An audit may have been drawn since the edit, and has it for the model's label.
                rows[number] = row.with_cells({"source": HUMAN, PREDICTED: row.cells["label"]})
            else:
                is_certain = False
        return is_certain

    def finish(self) -> None:
        self.file.unlink(missing_ok=True)

    def has_column(self, column: str) -> bool:
        return _holds(self.others, [column])

    def has_edits(self, column: str, rows: Iterable[Row]) -> bool:
        return any(_has(self.others, r) and not _has(self.others, r, column) for r in rows)

    def _is_as_sure(self, row: Row) -> bool:
        """With the confidence that was written, or what a person puts beside their own label."""
        is_reset = row.cells["confidence"] in (None, 1)
        return is_reset or _has(self.answers, row, "source", "confidence")


def _has(hashes: Sequence[int], row: Row, *columns: str) -> bool:
    cells = (as_compared(row.cells[column]) for column in columns)
    return _holds(hashes, [as_compared(row.name), *columns, *cells])


def _holds(hashes: Sequence[int], texts: list[str]) -> bool:
    text = "\0".join(texts).encode(errors="surrogatepass")
    wanted = int.from_bytes(hashlib.blake2b(text, digest_size=8).digest())
    place = bisect_left(hashes, wanted)
    return place < len(hashes) and hashes[place] == wanted
