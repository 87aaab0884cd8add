"""A cache of the values that were used last, for any number of threads."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Generic, TypeVar

Value = TypeVar("Value")


@dataclass
class _Entry(Generic[Value]):
    making: threading.Lock = field(default_factory=threading.Lock)
    made: tuple[Value] | None = None
    weight: int = 0


class Recent(Generic[Value]):
    """Holds up to `count` values that weigh up to `weight` together, and always the latest."""

    def __init__(self, count: int, weight: int, weigh: Callable[[Value], int]) -> None:
        self._count, self._room, self._weigh = count, weight, weigh
        self._entries = OrderedDict[Hashable, _Entry[Value]]()
        self._weight = 0
        self._lock = threading.Lock()

    def get(self, key: Hashable, make: Callable[[], Value], room: int | None = None) -> Value:
        """Threads that want the same value wait for the one that makes it.

        `room` stands in for the weight that may be held, if this value is new.
        """
        with self._lock:
            entry = self._entries.get(key) or self._entries.setdefault(key, _Entry())
            self._entries.move_to_end(key)
        with entry.making:
            if entry.made is None:
                weight = 0
                try:
                    weight = self._weigh(value := make())
                    entry.made = (value,)
                finally:
                    self._admit(key, entry, weight, room or self._room)
            return entry.made[0]

    def clear(self) -> None:
        with self._lock:
            self._entries.clear()
            self._weight = 0

    def _admit(self, key: Hashable, latest: _Entry[Value], weight: int, room: int) -> None:
        entries = self._entries
        with self._lock:
            self._weight += weight - entries.pop(key, latest).weight
            latest.weight, entries[key] = weight, latest
            while len(entries) > 1 and (len(entries) > self._count or self._weight > room):
                self._weight -= entries.popitem(last=False)[1].weight
