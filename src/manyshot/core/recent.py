"""A cache of the values that were used last, for any number of threads."""

import threading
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
        self._entries: dict[Hashable, _Entry[Value]] = {}
        self._lock = threading.Lock()

    def get(self, key: Hashable, make: Callable[[], Value]) -> Value:
        """Threads that want the same value wait for the one that makes it."""
        with self._lock:
            entry = self._entries[key] = self._entries.pop(key, _Entry())
        with entry.making:
            if entry.made is None:
                try:
                    entry.made = (make(),)
                    entry.weight = self._weigh(entry.made[0])
                finally:
                    self._trim(entry)
            return entry.made[0]

    def _trim(self, latest: _Entry[Value]) -> None:
        with self._lock:
            weight = sum(entry.weight for entry in self._entries.values())
            for key, entry in list(self._entries.items()):
                if len(self._entries) <= self._count and weight <= self._room:
                    break
                if entry is not latest:
                    weight -= self._entries.pop(key).weight
