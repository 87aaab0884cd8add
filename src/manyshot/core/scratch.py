"""Lists that live in temporary files, so that a run's memory does not grow with its rows."""

import pickle
import sqlite3
import threading
import weakref
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Generic, TypeVar, overload

from manyshot.core.errors import StoreError
from manyshot.core.streams import chunks

Value = TypeVar("Value")

_BLOCK = 64
"""Enough values to share the cost of a query and a pickle, and few enough to read for just one."""
_OPEN_BLOCKS = 5


class Scratch:
    """A private SQLite database. It reaches the disk only when it outgrows 2 MB of cache."""

    def __init__(self, schema: str) -> None:
        self._connection = sqlite3.connect("", isolation_level=None, check_same_thread=False)
        self._fault = ""
        weakref.finalize(self, self._connection.close)
        self._connection.executescript(f"PRAGMA journal_mode = OFF; {schema}; BEGIN")

    def write(self, statement: str, rows: Iterable[Sequence[Any]] | None = None) -> None:
        with self._intact():
            if rows is None:
                self._connection.execute(statement)
            else:
                self._connection.executemany(statement, rows)

    def read(self, query: str, *values: Any) -> Iterator[Any]:
        with self._intact():
            # `yield from` would close the cursor, which fails if the database closed first.
            for row in self._connection.execute(query, values):  # noqa: UP028
                yield row

    def count(self, rows: str) -> int:
        return int(next(self.read(f"SELECT count(*) FROM {rows}"))[0])

    @contextmanager
    def _intact(self) -> Iterator[None]:
        """A failed write undoes earlier ones, so nothing is read after it."""
        if not self._fault:
            try:
                yield
                return
            except sqlite3.OperationalError as error:
                self._fault = str(error)
        raise StoreError(
            f"A temporary file cannot be written: {self._fault}; make room, or set TMPDIR."
        )


class Spool(Sequence[Value], Generic[Value]):
    """A list in blocks, of which the latest few stay in memory.

    To change a value, set its position to a new one. Any thread may read it.
    """

    def __init__(self, values: Iterable[Value]) -> None:
        self._scratch = Scratch("CREATE TABLE spool (number INTEGER PRIMARY KEY, block BLOB)")
        self._open: dict[int, list[Any]] = {}
        self._changed, self._lock, self._length = set[int](), threading.Lock(), 0
        for number, block in enumerate(chunks(map(self._pack, values), _BLOCK)):
            self._save(number, block)
            self._length += len(block)

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[Value]:
        return map(self._unpack, self.packed())

    def packed(self) -> Iterator[Any]:
        for number in range(-(-self._length // _BLOCK)):
            with self._lock:
                block = self._block(number)
            yield from block

    @overload
    def __getitem__(self, position: int) -> Value: ...
    @overload
    def __getitem__(self, position: slice) -> list[Value]: ...
    def __getitem__(self, position: int | slice) -> Value | list[Value]:
        chosen = range(self._length)[position]
        if isinstance(chosen, range):
            return [self[one] for one in chosen]
        with self._lock:
            packed = self._block(chosen // _BLOCK)[chosen % _BLOCK]
        return self._unpack(packed)

    def __setitem__(self, position: int, value: Value) -> None:
        number, place = divmod(position, _BLOCK)
        with self._lock:
            self._block(number)[place] = self._pack(value)
            self._changed.add(number)

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)

    def _block(self, number: int) -> list[Any]:
        if number not in self._open:
            if len(self._open) >= _OPEN_BLOCKS:
                if (oldest := next(iter(self._open))) in self._changed:
                    self._save(oldest, self._open[oldest])
                    self._changed.remove(oldest)
                del self._open[oldest]
            ((block,),) = self._scratch.read("SELECT block FROM spool WHERE number = ?", number)
            self._open[number] = pickle.loads(block)
        return self._open[number]

    def _save(self, number: int, block: list[Any]) -> None:
        self._scratch.write("REPLACE INTO spool VALUES (?, ?)", [(number, pickle.dumps(block))])

    def _pack(self, value: Value) -> Any:
        """What is pickled in its place."""
        return value

    def _unpack(self, packed: Any) -> Value:
        value: Value = packed
        return value
