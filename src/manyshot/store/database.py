"""The SQLite file: where it lives, its version, and safe access from threads and processes."""

import os
import shutil
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.resources import files
from pathlib import Path
from typing import Self

from platformdirs import user_data_path

from manyshot.core.errors import StoreError

SCHEMA_VERSION = 1
_SECONDS_TO_WAIT_FOR_OTHER_RUNS = 120
_BYTES_TO_SPARE = 32_000_000


def store_folder(given: str | os.PathLike[str] | None) -> Path:
    chosen = given or os.environ.get("MANYSHOT_STORE") or user_data_path("manyshot")
    return Path(chosen).expanduser()


class Store:
    """The open SQLite file.

    One connection, shared by the modules beside this one, which each own their tables.
    """

    def __init__(self, folder: str | os.PathLike[str] | None = None) -> None:
        self.folder = store_folder(folder)
        self.damaged: set[str] = set()
        """The kinds of row that were found damaged, each of which is reported once."""
        self._lock = threading.RLock()
        with self._named_errors():
            self.folder.mkdir(parents=True, exist_ok=True)
            self._connection = sqlite3.connect(
                self.folder / "store.sqlite",
                timeout=_SECONDS_TO_WAIT_FOR_OTHER_RUNS,
                isolation_level=None,
                check_same_thread=False,
            )
        try:
            self._create_or_check_schema()
        except StoreError:
            self.close()
            raise

    @contextmanager
    def reading(self) -> Iterator[sqlite3.Connection]:
        with self._lock, self._named_errors():
            yield self._connection

    @contextmanager
    def writing(self) -> Iterator[sqlite3.Connection]:
        """A transaction that is on disk when the outermost block ends."""
        with self.reading() as connection:
            if connection.in_transaction:
                yield connection
                return
            with connection:
                connection.execute("BEGIN IMMEDIATE")
                yield connection

    def require_room(self) -> None:
        """Before work is started, so that what is under way can still be kept."""
        with self._named_errors():
            free = shutil.disk_usage(self.folder).free
        if free < _BYTES_TO_SPARE:
            raise StoreError(
                f"The disk of the store in {self.folder} is nearly full, with {free // 10**6} MB "
                "free; make room, and the same command goes on from here."
            )

    def close(self) -> None:
        with self._lock:
            self._connection.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _create_or_check_schema(self) -> None:
        with self.writing() as connection:
            (version,) = connection.execute("PRAGMA user_version").fetchone()
            if version > SCHEMA_VERSION:
                raise StoreError(
                    f"The store in {self.folder} has format {version}, from a newer manyshot; "
                    "upgrade, or choose another folder with --store."
                )
            if version == 0:
                schema = files(__package__).joinpath("schema.sql").read_text("utf-8")
                # executescript() would commit, and let two first runs race.
                for statement in schema.split(";\n"):
                    connection.execute(statement)
                connection.execute(f"PRAGMA user_version = {SCHEMA_VERSION}")

    @contextmanager
    def _named_errors(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.DatabaseError, OSError) as error:
            cause = getattr(error, "strerror", None) or error
            raise StoreError(f"The store in {self.folder} cannot be used: {cause}.") from error
