"""Encoder features, kept by content."""

from collections.abc import Iterable, Mapping

import numpy as np
from numpy.typing import NDArray

from manyshot.store.damage import report
from manyshot.store.database import Store

Vector = NDArray[np.float32]

_LENGTH_TOLERANCE = 1e-3


class Features:
    """The vectors of one encoder. `encoder` names everything that would change them."""

    def __init__(self, store: Store, encoder: str) -> None:
        self._store = store
        self._encoder = encoder

    def load(self, keys: Iterable[str], units: int) -> dict[str, Vector]:
        """Each is `units` vectors of length 1, end to end, or else is damaged and left out.

        With no `units`, any finite numbers will do.
        """
        query = "SELECT CAST(vector AS BLOB) FROM features WHERE encoder = ? AND item = ?"
        with self._store.reading() as connection:
            stored = {
                key: vector
                for key in keys
                for (vector,) in connection.execute(query, (self._encoder, key))
            }
        sound = {key: blob for key, blob in stored.items() if _is_sound(blob, units)}
        if len(sound) < len(stored):
            report(self._store, "feature", "which is computed again")
        return {key: np.frombuffer(blob, dtype="<f4") for key, blob in sound.items()}

    def save(self, vectors: Mapping[str, Vector]) -> None:
        rows = [(self._encoder, key, v.astype("<f4").tobytes()) for key, v in vectors.items()]
        with self._store.writing() as connection:
            connection.executemany("INSERT OR REPLACE INTO features VALUES (?, ?, ?)", rows)


def _is_sound(blob: bytes, units: int) -> bool:
    if not blob or len(blob) % (4 * max(units, 1)):
        return False
    with np.errstate(all="ignore"):
        parts = np.frombuffer(blob, dtype="<f4").reshape(max(units, 1), -1)
        lengths = np.linalg.norm(parts, axis=1)
    return bool((abs(lengths - 1) < _LENGTH_TOLERANCE if units else np.isfinite(lengths)).all())
