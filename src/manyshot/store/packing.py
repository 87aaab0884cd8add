"""Vectors as the store's bytes: the numbers, a byte for how many bits each has, and a checksum.

Stores and their migrations depend on these bytes. Never change them, but add another width.
"""

import hashlib
import zlib
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from typing import Literal, TypeVar

import numpy as np
from numpy.typing import NDArray

Vector = NDArray[np.float32]
Bits = Literal[8, 16, 32]
Key = TypeVar("Key")

_RUN = 128
"""In 8 bits, so many numbers share a scale, and a huge one blurs only the others of its run."""
_TYPES = {
    8: np.dtype([("least", "<f2"), ("step", "<f2"), ("steps", "u1", _RUN)]),
    16: np.dtype("<f2"),
    32: np.dtype("<f4"),
}
_CHECKSUM_BYTES = 4
_CHECKSUM_OF_SEALED = 0x2144DF1C  # Any bytes have this CRC when their own is put after them.


def sealed(data: bytes) -> bytes:
    return data + zlib.crc32(data).to_bytes(_CHECKSUM_BYTES, "little")


def unsealed(blob: bytes) -> bytes:
    """Empty if it is damaged."""
    return blob[:-_CHECKSUM_BYTES] if zlib.crc32(blob) == _CHECKSUM_OF_SEALED else b""


def pack(vectors: Collection[Vector], bits: Bits) -> Iterator[bytes]:
    """Those that are not made of whole runs, such as a lone number, get 32 bits in place of 8."""
    if bits == 8 and any(len(vector) % _RUN for vector in vectors):
        bits = 32
    numbers, end = np.concatenate([np.empty(0, np.float32), *vectors]), 0
    stored = _in_steps(numbers.reshape(-1, _RUN)) if bits == 8 else numbers.astype(_TYPES[bits])
    for vector in vectors:
        start, end = end, end + len(vector) // (_RUN if bits == 8 else 1)
        yield sealed(stored[start:end].tobytes() + bytes([bits]))


def unpack(blobs: Iterable[tuple[Key, bytes]]) -> dict[Key, Vector]:
    """Without any that is damaged. They are slices of one array, so copy one to keep it long."""
    by_bits, vectors = defaultdict[int, dict[Key, bytes]](dict), {}
    for key, blob in blobs:
        if data := unsealed(blob):
            by_bits[data[-1]][key] = data[:-1]
    for bits, sound in by_bits.items():
        stored, end = np.frombuffer(b"".join(sound.values()), _TYPES[bits]), 0
        numbers = _from_steps(stored) if bits == 8 else stored.astype(np.float32)
        for key, data in sound.items():
            start, end = end, end + len(data) // stored.itemsize
            vectors[key] = numbers[start:end].ravel()
    return vectors


def _in_steps(rows: Vector) -> NDArray[np.void]:
    runs = np.empty(len(rows), _TYPES[8])
    runs["least"] = rows.min(axis=1)
    above = rows - runs["least"][:, None]
    runs["step"] = np.maximum(above.max(axis=1) / 255, np.finfo(np.float16).smallest_subnormal)
    runs["steps"] = np.rint(above / runs["step"][:, None]).clip(0, 255)
    return runs


def _from_steps(runs: NDArray[np.void]) -> Vector:
    rows = runs["steps"].astype(np.float32)
    rows *= runs["step"].astype(np.float32)[:, None]
    rows += runs["least"].astype(np.float32)[:, None]
    return rows


def short_hash(text: str) -> bytes:
    """What a row is found by."""
    return hashlib.blake2b(text.encode(), digest_size=16).digest()
