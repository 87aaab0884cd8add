"""Bringing a store to the present format. No other code knows what earlier formats were.

To change the format, add a module with an `upgrade(connection)`, and list it in `REVISIONS`.
A new store is made by running them all. A released module is never edited.
"""

import sqlite3

from manyshot.store.migrations import format_1, format_2, format_3

REVISIONS = (format_1, format_2, format_3)
FORMAT = len(REVISIONS)


def migrate(connection: sqlite3.Connection, version: int) -> None:
    """Run the revisions after `version`, within the caller's transaction: all of them, or none."""
    for number, revision in enumerate(REVISIONS[version:], version + 1):
        revision.upgrade(connection)
        connection.execute(f"PRAGMA user_version = {number}")
