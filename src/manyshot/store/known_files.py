"""Knowing a local file's key and digest without reading it again.

A file is known by its path, inode, size and times. The system sets its ctime at any change, and no
program can set that back, so a file that was replaced is read again.
"""

import os
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from manyshot.core.errors import UnreadableImage
from manyshot.core.items import Item, Member
from manyshot.core.streams import READERS, chunks, map_ahead
from manyshot.store.database import Store
from manyshot.store.packing import sealed, short_hash, unsealed

_NANOSECONDS_TO_SETTLE = 2 * 10**9
"""A second change within one tick of the clock would leave a younger file's ctime as it is."""
_COARSE_TICK = 10**7
"""File systems that count in such steps, such as FAT and sshfs, have no true ctime."""
_DIGEST_BYTES = 32
_READ_AT_ONCE = 16


class KnownFiles:
    """Gives items their keys and digests. Any thread may use it.

    Files that have passed some `check` are known apart from the others, under its name.
    """

    def __init__(
        self, store: Store, clock: Callable[[], int] | None = None, check: str = ""
    ) -> None:
        self._store, self._clock, self._check = store, clock or time.time_ns, check
        self._unsaved: list[tuple[bytes, bytes]] = []

    def identify(self, items: Sequence[Item]) -> None:
        """For a block of items. One that cannot be read raises when it is asked for its key."""

        def read_all(some: list[Item]) -> None:
            for item in some:
                with suppress(UnreadableImage):
                    self.read(item)

        self.recall(items)
        unknown = list(chunks((item for item in items if not item.is_hashed), _READ_AT_ONCE))
        list(map_ahead(read_all, unknown, READERS if len(unknown) > 1 else 0))
        self.save()

    def recall(self, items: Iterable[Item]) -> set[Item]:
        """For those whose files are as they were when an earlier run read them. None is opened."""
        waiting, found = dict[bytes, list[Item]](), set[Item]()
        for item in items:
            if not item.is_hashed and (stamp := self._stamp(item)):
                waiting.setdefault(stamp, []).append(item)
        query = "SELECT stamp, CAST(hashes AS BLOB) FROM files WHERE stamp"
        for stamp, blob in self._store.select_among(query, waiting):
            if hashes := unsealed(blob):
                key, digest = hashes[-_DIGEST_BYTES:].hex(), hashes[:_DIGEST_BYTES].hex()
                for item in waiting[stamp]:
                    if item.known_key in (None, key):
                        found.add(item.keyed(key, digest))
        return found

    def read(self, item: Item) -> Item:
        """As `noting`, and gives `item.fetched()`."""
        with self.noting(item):
            return item.fetched()

    @contextmanager
    def noting(self, item: Item) -> Iterator[None]:
        """Hashes it for `save` to keep, unless the block fails. Raises `UnreadableImage`."""
        # A hash that it has already may be of the file as it was before this stamp.
        stamp = None if item.known_key or item.known_digest else self._stamp(item)
        yield
        key, digest = item.key, item.digest
        if stamp and stamp == self._stamp(item):
            hashes = bytes.fromhex(digest if key == digest else digest + key)
            self._unsaved.append((stamp, sealed(hashes)))

    def save(self) -> None:
        if self._unsaved:
            with self._store.writing() as connection:
                rows = [self._unsaved.pop() for _ in range(len(self._unsaved))]
                connection.executemany("INSERT OR REPLACE INTO files VALUES (?, ?)", rows)

    def _stamp(self, item: Item) -> bytes | None:
        """Of its file and how that is shown. None if a change to the file might not change it."""
        file, member = item.content, None
        if isinstance(file, Member):
            file, member = file.container, file.name
        if not isinstance(file, Path) or os.name != "posix":  # On Windows, ctime is of creation.
            return None
        try:
            path, status = os.path.abspath(file), file.stat()  # noqa: PTH100 (speed)
        except (OSError, ValueError):
            return None
        changed = status.st_ctime_ns
        if not changed % _COARSE_TICK or self._clock() - changed < _NANOSECONDS_TO_SETTLE:
            return None
        state = path, member, status.st_ino, status.st_size, status.st_mtime_ns, changed
        return short_hash(f"{state} {item.showing}{self._check}")
