"""Small JSON values that must outlive a run."""

import json
from typing import Any

from manyshot.store.database import Store


class Notes:
    """JSON values by key, under one topic."""

    def __init__(self, store: Store, topic: str) -> None:
        self._store = store
        self._topic = topic

    def get(self, key: str) -> Any:
        query = "SELECT value FROM notes WHERE topic = ? AND key = ?"
        with self._store.reading() as connection:
            row = connection.execute(query, (self._topic, key)).fetchone()
        return row and json.loads(row[0])

    def all(self) -> dict[str, Any]:
        query = "SELECT key, value FROM notes WHERE topic = ? ORDER BY rowid"
        with self._store.reading() as connection:
            return {k: json.loads(v) for k, v in connection.execute(query, (self._topic,))}

    def put(self, key: str, value: Any) -> None:
        with self._store.writing() as connection:
            row = (self._topic, key, json.dumps(value))
            connection.execute("INSERT OR REPLACE INTO notes VALUES (?, ?, ?)", row)

    def delete(self, key: str) -> None:
        with self._store.writing() as connection:
            connection.execute("DELETE FROM notes WHERE topic = ? AND key = ?", (self._topic, key))
