"""The SQLite file: where it lives, safe access from threads and processes, and damaged rows."""

from __future__ import annotations

import json
import logging
import os
import shutil
import sqlite3
import threading
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any, Self, TypeVar

from platformdirs import user_data_path
from pydantic import BaseModel, TypeAdapter

from manyshot.core.errors import StoreError
from manyshot.core.streams import chunks
from manyshot.store.migrations import FORMAT, migrate

logger = logging.getLogger(__name__)

Shape = TypeVar("Shape", bound=BaseModel)

_SECONDS_TO_WAIT_FOR_OTHER_RUNS = 120
_BYTES_TO_SPARE = 32_000_000
_BYTES_QUICKLY_MIGRATED = 100_000_000
_PAGE_BYTES = 8192  # Smaller pages are a fifth empty, and larger ones slow each commit.
_VALUES_IN_A_QUERY = 500
_LEFT_LARGE = set[Path]()
"""A run opens its store many times, and a vacuum may take minutes to fail."""


DAMAGE = (ValueError, TypeError, RecursionError)
"""What reading a damaged row raises."""


_SECONDS_A_TRY = 0.2  # SQLite waits where Ctrl-C cannot reach it.
_HEX_DIGITS = 4  # So that the files are bounded in number. Two jobs seldom share one.


class Store:
    """The open SQLite file.

    One connection, shared by the modules beside this one, which each own their tables.
    """

    def __init__(self, folder: str | os.PathLike[str] | None = None) -> None:
        self.folder = store_folder(folder)
        self.recipes_in_use: set[str] = set()
        """Those that this run asks under, and so collects the batch jobs of."""
        self.closing = ExitStack()
        """What must last for as long as the store is open."""
        self._warnings: set[str] = set()
        self._lock = threading.RLock()
        with self.named_errors():
            self.folder.mkdir(parents=True, exist_ok=True)
            self._connection = sqlite3.connect(
                self.folder / "store.sqlite",
                timeout=_SECONDS_TO_WAIT_FOR_OTHER_RUNS,
                isolation_level=None,
                check_same_thread=False,
            )
        try:
            self._migrate()
        except BaseException:
            self.close()
            raise

    @contextmanager
    def reading(self) -> Iterator[sqlite3.Connection]:
        with self._lock, self.named_errors():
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

    def select_among(self, query: str, values: Iterable[bytes]) -> list[Any]:
        """The rows that have one of the values in the column that the query ends with."""
        with self.reading() as connection:
            return [
                row
                for some in chunks(values, _VALUES_IN_A_QUERY)
                for row in connection.execute(f"{query} IN ({','.join('?' * len(some))})", some)
            ]

    def require_room(self) -> None:
        """Before work is started, so that what is under way can still be kept."""
        with self.named_errors():
            free = shutil.disk_usage(self.folder).free
        if free < _BYTES_TO_SPARE:
            raise StoreError(
                f"The disk of the store in {self.folder} is nearly full, with {free // 10**6} MB "
                "free; make room, and the same command goes on from here."
            )

    def warn_once(self, message: str) -> None:
        if message not in self._warnings:
            self._warnings.add(message)
            logger.warning("%s", message)

    def report_damage(self, kind: str, remedy: str) -> None:
        self.warn_once(f"The store in {self.folder} has a damaged {kind}, {remedy}.")

    def close(self) -> None:
        with self._lock:
            self._connection.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: Any) -> None:
        with closing(self):
            self.closing.__exit__(*error)

    def _migrate(self) -> None:
        with self.reading() as connection:
            connection.execute(f"PRAGMA page_size = {_PAGE_BYTES}")  # For a new file, or a vacuum.
            connection.execute("PRAGMA secure_delete = FAST")  # Else a dropped table is rewritten.
        with self.writing() as connection:
            version, page_bytes, pages = (
                connection.execute(f"PRAGMA {name}").fetchone()[0]
                for name in ("user_version", "page_size", "page_count")
            )
            if version > FORMAT:
                raise StoreError(
                    f"The store in {self.folder} has format {version}, from a newer manyshot; "
                    "upgrade, or choose another folder with --store."
                )
            is_old = page_bytes != _PAGE_BYTES and self.folder not in _LEFT_LARGE
            if (is_old or version < FORMAT) and page_bytes * pages > _BYTES_QUICKLY_MIGRATED:
                logger.info(
                    "Upgrading the store in %s, once. That may take a minute a gigabyte.",
                    self.folder,
                )
            migrate(connection, version)
        if is_old:
            try:
                connection.execute("VACUUM")
            except sqlite3.DatabaseError as error:  # It is whole, and the next run tries again.
                _LEFT_LARGE.add(self.folder)
                self.warn_once(f"The store in {self.folder} cannot be made smaller: {error}.")

    @contextmanager
    def named_errors(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.DatabaseError, OSError) as error:
            cause = getattr(error, "strerror", None) or error
            raise StoreError(f"The store in {self.folder} cannot be used: {cause}.") from error


def store_folder(given: str | os.PathLike[str] | None) -> Path:
    chosen = given or os.environ.get("MANYSHOT_STORE") or user_data_path("manyshot")
    return Path(chosen).expanduser()


def parse(stored: bytes, shape: TypeAdapter[Any]) -> Any:
    """The JSON as it was stored, if it has that shape. Raises one of `DAMAGE`.

    Cells are selected as blobs, since text that is not UTF-8 would fail the whole query.
    """
    value = json.loads(stored.decode())
    shape.validate_python(value)
    return value


def load(shape: type[Shape], stored: bytes) -> Shape:
    """Raises one of `DAMAGE`. Pydantic's own JSON would refuse names that are not UTF-8."""
    return shape.model_validate(json.loads(stored.decode()))


def dump(value: BaseModel) -> str:
    return json.dumps(value.model_dump())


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
