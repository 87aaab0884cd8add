"""The distinct items of a run in the order of asking, kept on disk."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

from manyshot.core.errors import UnreadableImage
from manyshot.core.items import Item, fingerprint, key_or_fault
from manyshot.core.scratch import Scratch
from manyshot.core.streams import READERS, chunks, map_ahead

logger = logging.getLogger(__name__)

_SLOW_TO_READ = 20_000
_SCHEMA = """
CREATE TABLE items (position INTEGER PRIMARY KEY, key TEXT, rank, fault BLOB);
CREATE TABLE queries (turn INTEGER PRIMARY KEY, key TEXT UNIQUE, position INTEGER, is_known)
"""


class DistinctItems:
    """One readable item for each content.

    A seed shuffles them, lest a sorted folder group its classes. None keeps their order.
    """

    def __init__(self, items: Sequence[Item], seed: int | None) -> None:
        if len(items) > _SLOW_TO_READ:
            logger.info("Reading %s files, for copies and earlier answers.", f"{len(items):,}")
        self._items = items
        self._scratch = scratch = Scratch(_SCHEMA)
        numbered = chunks(enumerate(items), 32)
        read = map_ahead(lambda some: [_row(*one, seed) for one in some], numbered, READERS)
        scratch.write("INSERT INTO items VALUES (?, ?, ?, ?)", chain.from_iterable(read))
        scratch.write("CREATE INDEX items_by_key ON items (key)")
        scratch.write(
            "INSERT INTO queries SELECT NULL, key, min(position), 0 FROM items"
            " WHERE key NOT NULL GROUP BY key ORDER BY min(rank)"
        )
        self._count = scratch.count("queries")

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[Item]:
        return self._items_where("true")

    def all_keys(self, only_pending: bool = False) -> Iterator[str]:
        query = "SELECT key FROM queries WHERE NOT (is_known AND ?) ORDER BY turn"
        return (key for (key,) in self._scratch.read(query, only_pending))

    def mark_known(self, keys: Iterable[str]) -> None:
        self._scratch.write("UPDATE queries SET is_known = 1 WHERE key = ?", zip(keys))

    def count_pending(self) -> int:
        return self._scratch.count("queries WHERE NOT is_known")

    def pending(self) -> Iterator[Item]:
        return self._items_where("NOT is_known")

    def item_of(self, key: str) -> Item | None:
        return next((self._items[position].keyed(key) for position in self.positions(key)), None)

    def positions(self, key: str) -> list[int]:
        rows = self._scratch.read("SELECT position FROM items WHERE key = ?", key)
        return [position for (position,) in rows]

    def unreadable(self) -> Iterator[tuple[int, str]]:
        """Each such item's position, and the reason."""
        rows = self._scratch.read("SELECT position, fault FROM items WHERE key IS NULL")
        return ((position, fault.decode()) for position, fault in rows)

    def _items_where(self, condition: str) -> Iterator[Item]:
        query = f"SELECT position, key FROM queries WHERE {condition} ORDER BY turn"
        return (self._items[position].keyed(key) for position, key in self._scratch.read(query))


def _row(position: int, item: Item, seed: int | None) -> tuple[object, ...]:
    """A file's regions stay together, from the top down, so that it is decoded once."""
    if isinstance(key := key_or_fault(item), UnreadableImage):
        return position, None, None, str(key).encode(errors="replace")
    region = item.part.region
    scene, height = (item.digest, f"{max(region.y, 0):012}") if region else (item.scene, "")
    rank = position if seed is None else fingerprint("query", seed, scene) + height + key
    return position, key, rank, None
