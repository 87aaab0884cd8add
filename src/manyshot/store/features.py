"""Encoder features, kept by content."""

from collections.abc import Iterable, Mapping

import numpy as np
from numpy.typing import NDArray

from manyshot.store.database import Store

Vector = NDArray[np.float32]


class Features:
    """The vectors of one encoder. `encoder` names everything that would change them."""

    def __init__(self, store: Store, encoder: str) -> None:
        self._store = store
        self._encoder = encoder

    def load(self, keys: Iterable[str]) -> dict[str, Vector]:
        query = "SELECT vector FROM features WHERE encoder = ? AND item = ?"
        with self._store.reading() as connection:
            return {
                key: np.frombuffer(vector, dtype="<f4")
                for key in keys
                for (vector,) in connection.execute(query, (self._encoder, key))
            }

    def save(self, vectors: Mapping[str, Vector]) -> None:
        rows = [(self._encoder, key, v.astype("<f4").tobytes()) for key, v in vectors.items()]
        with self._store.writing() as connection:
            connection.executemany("INSERT OR REPLACE INTO features VALUES (?, ?, ?)", rows)
