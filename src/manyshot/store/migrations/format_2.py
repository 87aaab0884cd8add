"""Format 2: format 1's notes become records of jobs, open batch jobs, uploads and facts."""

import json
import sqlite3
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from manyshot.core.items import fingerprint

_SCHEMA = """
CREATE TABLE jobs (
    key TEXT NOT NULL PRIMARY KEY,
    record TEXT NOT NULL,  -- a JobRecord
    recipe TEXT  -- the one that it last had an answer under
);
CREATE INDEX jobs_by_recipe ON jobs (recipe);

CREATE TABLE batch_jobs (
    tag TEXT NOT NULL PRIMARY KEY,
    recipe TEXT NOT NULL,
    job TEXT,
    record TEXT NOT NULL  -- a BatchJob
);

CREATE TABLE uploads (
    recipe TEXT NOT NULL,
    handle TEXT NOT NULL,
    picture TEXT NOT NULL,
    time REAL NOT NULL,
    PRIMARY KEY (recipe, handle)
);

CREATE TABLE facts (
    kind TEXT NOT NULL,
    key TEXT NOT NULL,
    value TEXT NOT NULL,  -- a Fact
    PRIMARY KEY (kind, key)
);
"""
_PARTS_OF_A_RECORD = {
    "bursts": "bursts",
    "context": "context",
    "shortlists": "shortlists",
    "tuned": "tuning",
}

Records = defaultdict[str, dict[str, Any]]


def upgrade(connection: sqlite3.Connection) -> None:
    for statement in _SCHEMA.split(";\n"):
        connection.execute(statement)
    records: Records = defaultdict(dict)
    notes = connection.execute(
        "SELECT CAST(topic AS BLOB), CAST(key AS BLOB), CAST(value AS BLOB) FROM notes"
        " ORDER BY rowid"
    ).fetchall()
    for topic, raw_key, value in notes:
        kind, _, owner = topic.decode(errors="replace").partition(":")
        key = raw_key.decode(errors="replace")
        try:
            _convert(connection, records, kind, owner, key, json.loads(value))
        except (ValueError, TypeError, LookupError, AttributeError, RecursionError):
            # A damaged note is worked out again, but a paid batch job must not vanish unreported.
            if kind == "batch-jobs":
                connection.execute("INSERT INTO batch_jobs VALUES (?, ?, NULL, '')", (key, owner))
    rows = ((key, json.dumps(record)) for key, record in records.items())
    connection.executemany("INSERT INTO jobs (key, record) VALUES (?, ?)", rows)
    connection.execute("DROP TABLE notes")


def key_of_a_migrated_sizing(
    whole_prompt: str, limits: Sequence[int | None], batch_size: int | None, shots: int | None
) -> str:
    """Where `upgrade` leaves a prompt's sizing, since a hash does not tell whose job it is.

    `whole_prompt` is the key of the prompt with every example. `limits` begins with the most
    images, bytes, context tokens, prompt tokens and tokens a minute.
    """
    named = (*limits[:3], *filter(None, limits[3:5]))
    return fingerprint(fingerprint(whole_prompt, named, batch_size), shots)


def _convert(
    connection: sqlite3.Connection, records: Records, kind: str, owner: str, key: str, note: Any
) -> None:
    """The kinds that only said which release had begun a job are dropped."""
    if kind in _PARTS_OF_A_RECORD:
        records[key][_PARTS_OF_A_RECORD[kind]] = note
    elif kind == "rounds":
        records[owner].setdefault("rounds", []).append(note)
    elif kind == "fitted":
        records[fingerprint(key, None)].setdefault("sizing", {"shots": note})
    elif kind == "refitted":
        (grid, mixed), shots, batch_size = note["packing"], note["shots"], note["batch_size"]
        sizing = {"shots": shots, "grid": grid, "mixed": mixed, "batch_size": batch_size}
        records[key] |= {"sizing": sizing, "prompts": note["earlier"]}
    elif kind == "batch-jobs":
        requests = {name: _request(request) for name, request in note["requests"].items()}
        batch = {"tag": key, "id": note["id"], "since": note["since"], "recipe": owner}
        record = json.dumps(batch | {"requests": requests})
        connection.execute("INSERT INTO batch_jobs VALUES (?, ?, NULL, ?)", (key, owner, record))
    elif kind == "batch-uploads":
        upload = (owner, key, str(note["picture"]), float(note["time"]))
        connection.execute("INSERT OR IGNORE INTO uploads VALUES (?, ?, ?, ?)", upload)
    elif fact := _fact(kind, note):
        connection.execute("INSERT INTO facts VALUES (?, ?, ?)", (kind, key, json.dumps(fact)))


def _request(noted: dict[str, Any]) -> dict[str, Any]:
    """Release 3e9d757 had no spot checks."""
    queries = zip(noted["keys"], noted["questions"], strict=True)
    slots = [{"key": key, "question": _question(question)} for key, question in queries]
    for place, key, question, expected in noted.get("checks", ()):
        check = {"key": key, "question": _question(question), "expected": expected}
        slots.insert(place, check | {"is_check": True})
    return {"slots": slots, "ticket": [*noted["ticket"], 1, 1][:4]}


def _question(noted: Any) -> dict[str, Any] | None:
    return {"text": noted[0], "choices": noted[1]} if noted else None


def _fact(kind: str, note: Any) -> Any:
    if kind == "tokens":
        return dict(zip(("tokens", "width", "height", "exact_at"), note, strict=False))
    if kind == "encoder-folders":
        return {"path": note}
    return note if kind == "limits" else None
