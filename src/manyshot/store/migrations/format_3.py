"""Format 3: features are packed, with checksums and short keys, and unchanged files are known."""

import re
import sqlite3

import numpy as np

from manyshot.store.packing import Vector, pack, short_hash

_SCHEMA = """
ALTER TABLE features RENAME TO old_features;

CREATE TABLE encoders (id INTEGER PRIMARY KEY, name TEXT NOT NULL UNIQUE);

CREATE TABLE features (
    encoder INTEGER NOT NULL,
    item BLOB NOT NULL,  -- a short hash of its key
    vector BLOB NOT NULL,
    PRIMARY KEY (item, encoder)  -- so that all of an image's are on one page of the index
);

CREATE TABLE files (
    stamp BLOB NOT NULL PRIMARY KEY,
    hashes BLOB NOT NULL  -- its digest, its key if that differs, and a checksum
) WITHOUT ROWID;
"""
_WAS_HALF = re.compile(r" (early|middle|sample|fine_spot|coarse_spot)$")
_IS_ROUGH = re.compile(
    r" (int8|bfloat16)( without registers)?( unmasked)?( early| middle| sample)?$"
)


def upgrade(connection: sqlite3.Connection) -> None:
    for statement in _SCHEMA.split(";\n"):
        connection.execute(statement)
    rows = connection.execute(
        "SELECT CAST(encoder AS BLOB), CAST(item AS BLOB), CAST(vector AS BLOB) FROM old_features"
        " ORDER BY rowid"
    )
    numbers: dict[str, int] = {}
    for encoder, item, blob in rows:
        name, key = encoder.decode(errors="replace"), item.decode(errors="replace")
        width = 2 if _WAS_HALF.search(name) else 4
        vector = np.frombuffer(b"" if len(blob) % width else blob, f"<f{width}").astype(np.float32)
        if _is_sound(vector, name):  # Any other is computed again.
            (packed,) = pack([vector], 8 if _IS_ROUGH.search(name) else 16 if width == 2 else 32)
            row = numbers.setdefault(name, len(numbers) + 1), short_hash(key), packed
            connection.execute("INSERT OR REPLACE INTO features VALUES (?, ?, ?)", row)
    connection.executemany("INSERT INTO encoders (name, id) VALUES (?, ?)", numbers.items())
    connection.execute("DROP TABLE old_features")


def _is_sound(vector: Vector, name: str) -> bool:
    """But for maps and lone numbers, each is some vectors of length 1, end to end."""
    with np.errstate(all="ignore"):
        units = float(vector @ vector)
    if not 0 < units < np.inf:
        return False
    return len(vector) == 1 or name.endswith(" map") or abs(units - round(units)) < 2e-3 * units
