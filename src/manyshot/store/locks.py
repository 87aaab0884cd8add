"""Keeping two runs from doing the same paid work at once."""

import logging
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager

from manyshot.core.errors import StoreError
from manyshot.store.database import Store

logger = logging.getLogger(__name__)

_SECONDS_A_TRY = 0.2  # SQLite waits where Ctrl-C cannot reach it.
_HEX_DIGITS = 4  # So that the files are bounded in number. Two jobs seldom share one.


@contextmanager
def exclusively(store: Store, kind: str, key: str) -> Iterator[bool]:
    """Waits for any other holder, and gives whether it had to.

    The lock is a transaction on an empty SQLite file, which ends however its process does.
    """
    path, waited = store.folder / "locks" / f"{kind}-{key[:_HEX_DIGITS]}", False
    try:
        path.parent.mkdir(exist_ok=True)
        lock = sqlite3.connect(path, _SECONDS_A_TRY, isolation_level=None, check_same_thread=False)
    except (OSError, sqlite3.Error) as error:
        raise StoreError(f"The store in {store.folder} cannot be locked: {error}.") from error
    with closing(lock):
        while True:
            try:
                lock.execute("BEGIN EXCLUSIVE")
                break
            except sqlite3.Error as error:
                if error.sqlite_errorcode != sqlite3.SQLITE_BUSY:
                    raise StoreError(f"The lock {path} cannot be used: {error}.") from error
            if not waited:
                logger.info(
                    "Another run is doing this job. Waiting for it, so as not to pay twice."
                )
            waited = True
        yield waited
