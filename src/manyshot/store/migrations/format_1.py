"""Format 1, of releases 3e9d757 and e4df528: features, answers, replies, the ledger, and notes."""

import sqlite3

_SCHEMA = """
CREATE TABLE features (
    encoder TEXT NOT NULL,
    item TEXT NOT NULL,
    vector BLOB NOT NULL,  -- little-endian float32
    PRIMARY KEY (encoder, item)
);

CREATE TABLE answers (
    recipe TEXT NOT NULL,
    item TEXT NOT NULL,
    status TEXT NOT NULL,
    labels TEXT NOT NULL,  -- a JSON list
    confidence REAL,
    reason TEXT NOT NULL,
    PRIMARY KEY (recipe, item)
) WITHOUT ROWID;

CREATE TABLE replies (
    recipe TEXT NOT NULL,
    items TEXT NOT NULL,  -- a JSON list, in the order asked
    text TEXT NOT NULL,  -- a JSON string
    stop TEXT NOT NULL,
    usage TEXT,  -- a JSON object
    seconds REAL,  -- null from a batch job
    received REAL NOT NULL DEFAULT (strftime('%s'))
);
CREATE INDEX replies_by_recipe ON replies (recipe);

CREATE TABLE ledger (
    id INTEGER PRIMARY KEY,
    job TEXT NOT NULL,
    dollars REAL NOT NULL,  -- the worst case, until it is settled
    settled INTEGER NOT NULL DEFAULT 0
);
CREATE INDEX ledger_by_job ON ledger (job, dollars);

CREATE TABLE notes (
    topic TEXT NOT NULL,
    key TEXT NOT NULL,
    value TEXT NOT NULL,
    PRIMARY KEY (topic, key)
);
"""


def upgrade(connection: sqlite3.Connection) -> None:
    # executescript() would commit, and let two first runs race.
    for statement in _SCHEMA.split(";\n"):
        connection.execute(statement)
