"""The rounds of a team's job, remembered so that a later run asks about the same images."""

from collections.abc import Iterator, Sequence

from manyshot.core.items import Item, fingerprint, key_or_fault
from manyshot.core.scratch import Scratch
from manyshot.store import Store
from manyshot.store.notes import Notes


class PastRounds:
    """Each round depends on the last, so one more image or another share would change them all."""

    def __init__(self, store: Store, job: str, items: Sequence[Item]) -> None:
        self._notes, self._items = Notes(store, f"rounds:{job}"), items
        self._rounds = list(self._notes.all().values())

    def __iter__(self) -> Iterator[list[int]]:
        """The positions that each round's images have now."""
        if not self._rounds:
            return
        places = Scratch("CREATE TABLE places (key TEXT, position INTEGER, UNIQUE (key, position))")
        keys = enumerate(map(key_or_fault, self._items))
        places.write(
            "INSERT INTO places VALUES (?, ?)", ((k, n) for n, k in keys if isinstance(k, str))
        )
        for noted in self._rounds:
            query = "SELECT position FROM places WHERE key = ?"
            yield [position for key in noted for (position,) in places.read(query, key)]

    def add(self, positions: Sequence[int]) -> None:
        keys = dict.fromkeys(self._items[position].key for position in positions)
        self._notes.put(fingerprint(list(keys)), list(keys))
