"""Replies as they arrived, and the answers read from them."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass

from manyshot.store.database import Store
from manyshot.task import Prediction, Status
from manyshot.usage import Usage


@dataclass(frozen=True)
class PastReply:
    """A reply as it was stored."""

    keys: Sequence[str]
    """The items, in the order asked."""
    text: str
    stop: str
    usage: Usage | None
    seconds: float | None

    @property
    def queries(self) -> int:
        return len(self.keys)


class Answers:
    """What one recipe has been told. A recipe is everything that could change an answer."""

    def __init__(self, store: Store, recipe: str) -> None:
        self._store = store
        self._recipe = recipe

    def load(self, keys: Iterable[str]) -> dict[str, Prediction]:
        query = "SELECT status, labels, confidence, reason FROM answers WHERE recipe=? AND item=?"
        with self._store.reading() as connection:
            return {
                key: Prediction(Status(status), tuple(json.loads(labels)), sure, reason=reason)
                for key in keys
                for status, labels, sure, reason in connection.execute(query, (self._recipe, key))
            }

    def save(self, predictions: Mapping[str, Prediction]) -> None:
        """A failure never replaces an answer, which another run may have saved meanwhile."""
        rows = [
            (self._recipe, key, p.status.value, json.dumps(p.labels), p.confidence, p.reason)
            for key, p in predictions.items()
        ]
        with self._store.writing() as connection:
            connection.executemany(
                "INSERT INTO answers VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT DO UPDATE"
                " SET (status, labels, confidence, reason) = (excluded.status, excluded.labels,"
                " excluded.confidence, excluded.reason) WHERE status NOT IN ('ok', 'unknown')",
                rows,
            )

    def delete(self, keys: Iterable[str]) -> None:
        rows = [(self._recipe, key) for key in keys]
        with self._store.writing() as connection:
            connection.executemany("DELETE FROM answers WHERE recipe=? AND item=?", rows)

    def save_reply(
        self, keys: Sequence[str], text: str, stop: str, usage: Usage | None, seconds: float | None
    ) -> None:
        counts = usage and json.dumps(asdict(usage))
        with self._store.writing() as connection:
            connection.execute(
                "INSERT INTO replies (recipe, items, text, stop, usage, seconds)"
                " VALUES (?, ?, ?, ?, ?, ?)",
                (self._recipe, json.dumps(keys), json.dumps(text), stop, counts, seconds),
            )

    def replies(self) -> list[PastReply]:
        query = (
            "SELECT items, text, stop, usage, seconds FROM replies WHERE recipe=? ORDER BY rowid"
        )
        with self._store.reading() as connection:
            return [
                PastReply(
                    json.loads(keys),
                    json.loads(text),
                    stop,
                    usage and Usage(**json.loads(usage)),
                    seconds,
                )
                for keys, text, stop, usage, seconds in connection.execute(query, (self._recipe,))
            ]
