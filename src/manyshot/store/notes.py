"""Small JSON values that must outlive a run."""

import json
from typing import Any

from manyshot.core.errors import StoreError
from manyshot.store.database import DAMAGE, Store, parse, report
from manyshot.store.note_shapes import BATCH_JOBS, shape_of

_SELECT = "SELECT rowid, CAST(key AS BLOB), CAST(value AS BLOB) FROM notes WHERE topic = ?"


class Notes:
    """JSON values by key, under one topic. A damaged one is dropped, to be worked out again."""

    def __init__(self, store: Store, topic: str) -> None:
        self._store = store
        self._topic = topic

    def get(self, key: str) -> Any:
        return self._read(f"{_SELECT} AND key = ?", key).get(key)

    def all(self) -> dict[str, Any]:
        return self._read(f"{_SELECT} ORDER BY rowid")

    def put(self, key: str, value: Any) -> None:
        with self._store.writing() as connection:
            row = (self._topic, key, json.dumps(value))
            connection.execute("INSERT OR REPLACE INTO notes VALUES (?, ?, ?)", row)

    def delete(self, key: str) -> None:
        with self._store.writing() as connection:
            connection.execute("DELETE FROM notes WHERE topic = ? AND key = ?", (self._topic, key))

    def _read(self, query: str, *values: str) -> dict[str, Any]:
        kind, notes, damaged = self._topic.partition(":")[0], {}, []
        with self._store.reading() as connection:
            for rowid, key, value in connection.execute(query, (self._topic, *values)):
                try:
                    notes[key.decode()] = parse(value, shape_of(kind))
                except DAMAGE:
                    damaged.append((rowid,))
        if damaged:
            with self._store.writing() as connection:
                connection.executemany("DELETE FROM notes WHERE rowid = ?", damaged)
            if kind == BATCH_JOBS:
                raise StoreError(
                    f"The store in {self._store.folder} had a damaged note of an open batch job, "
                    "which cannot be collected; running again pays for its requests anew."
                )
            report(self._store, "note", "which is worked out again")
        return notes
