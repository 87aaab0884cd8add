"""Encoder features, kept by content."""

from collections.abc import Iterable, Mapping

import numpy as np
from numpy.typing import NDArray

from manyshot.store.database import Store

Vector = NDArray[np.float32]

_LENGTH_TOLERANCE = 1e-3


class Features:
    """The vectors of one encoder. `encoder` names everything that would change them.

    With `half`, they are kept in 16 bits.
    """

    def __init__(self, store: Store, encoder: str, half: bool = False) -> None:
        self._type = np.dtype("<f2" if half else "<f4")
        self._store = store
        self._encoder = encoder

    def load(self, keys: Iterable[str], units: int, size: int = 0) -> dict[str, Vector]:
        """Each is `units` vectors of length 1, end to end, or else is damaged and left out.

        With no `units`, any finite numbers will do. A `size` is how many there must be.
        """
        query = "SELECT CAST(vector AS BLOB) FROM features WHERE encoder = ? AND item = ?"
        with self._store.reading() as connection:
            stored = {
                key: vector
                for key in keys
                for (vector,) in connection.execute(query, (self._encoder, key))
            }
        whole = (key for key, blob in stored.items() if not len(blob) % self._type.itemsize)
        with np.errstate(all="ignore"):
            read = {key: np.frombuffer(stored[key], self._type).astype(np.float32) for key in whole}
            sound = {k: v for k, v in read.items() if size in (0, len(v)) and _is_sound(v, units)}
        if len(sound) < len(stored):
            self._store.report_damage("feature", "which is computed again")
        return sound

    def save(self, vectors: Mapping[str, Vector]) -> None:
        rows = [(self._encoder, key, v.astype(self._type).tobytes()) for key, v in vectors.items()]
        with self._store.writing() as connection:
            connection.executemany("INSERT OR REPLACE INTO features VALUES (?, ?, ?)", rows)


def _is_sound(vector: Vector, units: int) -> bool:
    if not len(vector) or len(vector) % max(units, 1):
        return False
    lengths = np.linalg.norm(vector.reshape(max(units, 1), -1), axis=1)
    return bool((abs(lengths - 1) < _LENGTH_TOLERANCE if units else np.isfinite(lengths)).all())
