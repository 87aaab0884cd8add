"""Lists that live in temporary files, so that a run's memory does not grow with its rows."""

import pickle
import sqlite3
import weakref
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Generic, TypeVar, overload

from manyshot.core.errors import StoreError

Value = TypeVar("Value")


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
    """Each reading of a position gives a new copy of its value."""

    def __init__(self, values: Iterable[Value]) -> None:
        self._scratch = Scratch("CREATE TABLE spool (position INTEGER PRIMARY KEY, value BLOB)")
        rows = ((position, self._pack(value)) for position, value in enumerate(values))
        self._scratch.write("INSERT INTO spool VALUES (?, ?)", rows)
        self._length = self._scratch.count("spool")

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[Value]:
        rows = self._scratch.read("SELECT value FROM spool ORDER BY position")
        return (self._unpack(packed) for (packed,) in rows)

    @overload
    def __getitem__(self, position: int) -> Value: ...
    @overload
    def __getitem__(self, position: slice) -> list[Value]: ...
    def __getitem__(self, position: int | slice) -> Value | list[Value]:
        chosen = range(self._length)[position]
        if isinstance(chosen, range):
            return [self[one] for one in chosen]
        ((packed,),) = self._scratch.read("SELECT value FROM spool WHERE position = ?", chosen)
        return self._unpack(packed)

    def __setitem__(self, position: int, value: Value) -> None:
        row = (self._pack(value), position)
        self._scratch.write("UPDATE spool SET value = ? WHERE position = ?", [row])

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)

    def _pack(self, value: Value) -> Any:
        return pickle.dumps(value)

    def _unpack(self, packed: Any) -> Value:
        value: Value = pickle.loads(packed)
        return value
