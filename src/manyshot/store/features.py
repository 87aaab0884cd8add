"""Encoder features, kept by content."""

from collections.abc import Collection, Mapping

from manyshot.store.database import Store
from manyshot.store.packing import Bits, pack, short_hash, unpack
from manyshot.store.packing import Vector as Vector


class Features:
    """The vectors of one encoder. `encoder` names everything that would change them."""

    def __init__(self, store: Store, encoder: str, bits: Bits = 32) -> None:
        self._store, self._encoder, self._bits = store, encoder, bits

    def load(self, keys: Collection[str]) -> dict[str, Vector]:
        """Any that is damaged is left out."""
        if (number := self._number()) is None:
            return {}
        wanted = {short_hash(key): key for key in keys}
        query = f"SELECT item, CAST(vector AS BLOB) FROM features WHERE encoder = {number} AND item"
        rows = self._store.select_among(query, wanted)
        vectors = unpack((wanted[item], blob) for item, blob in rows)
        if len(vectors) < len(rows):
            self._store.report_damage("feature", "which is computed again")
        return vectors

    def save(self, vectors: Mapping[str, Vector]) -> None:
        packed = [*zip(map(short_hash, vectors), pack(vectors.values(), self._bits), strict=True)]
        with self._store.writing() as connection:
            connection.execute("INSERT OR IGNORE INTO encoders (name) VALUES (?)", [self._encoder])
            statement = f"INSERT OR REPLACE INTO features VALUES ({self._number()}, ?, ?)"
            connection.executemany(statement, packed)

    def _number(self) -> int | None:
        with self._store.reading() as connection:
            rows = connection.execute("SELECT id FROM encoders WHERE name = ?", [self._encoder])
            return next((number for (number,) in rows.fetchall()), None)
