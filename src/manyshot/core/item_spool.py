"""A collection's items on disk, and what can be learned of them without making each `Item`."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import fields, replace
from functools import lru_cache
from operator import attrgetter
from pathlib import Path
from typing import Any

from manyshot.core.items import Item
from manyshot.core.parts import Part
from manyshot.core.scratch import Spool
from manyshot.core.streams import Mapped, chunks

_FIELDS = [field.name for field in fields(Item)]
_PART, _AS_FIELDS = _FIELDS.index("part"), attrgetter(*_FIELDS)
_as_folder = lru_cache(1024)(Path)


class ItemSpool(Spool[Item]):
    """Each reading makes a new `Item`. Only images that were given in memory stay there."""

    def __init__(self, items: Iterable[Item]) -> None:
        self._in_memory: list[Item] = []
        self.firsts: dict[object, Item] = {}
        """Of each variety."""
        super().__init__(items)

    @property
    def has_only_files(self) -> bool:
        return all(isinstance(item.content, Path) for item in self.firsts.values())

    def _pack(self, value: Item) -> Any:
        content, *others = _AS_FIELDS(value)
        self.firsts.setdefault((value.variety, type(content)), value)
        if isinstance(content, Path):  # To parse a whole path takes longer than all the rest.
            folder, separator, name = str(content).rpartition(os.sep)
            return (folder + separator, name), *others
        if value.is_in_memory:
            self._in_memory.append(value)
            return len(self._in_memory) - 1
        return content, *others

    def _unpack(self, packed: Any) -> Item:
        return self._in_memory[packed] if isinstance(packed, int) else _as_item(packed)


def varieties(items: Iterable[Item]) -> Iterable[Item]:
    """At least the first item of each `variety`."""
    return items.firsts.values() if isinstance(items, ItemSpool) else items


def names_and_parts(items: Iterable[Item]) -> Iterator[tuple[str, Part]]:
    if isinstance(items, ItemSpool) and items.has_only_files:
        return (("".join(packed[0]), packed[_PART]) for packed in items.packed())
    return ((item.name, item.part) for item in items)


def bare_chunks(items: Iterable[Item], size: int) -> Iterator[Sequence[Item]]:
    """Without their columns, to be sent to another machine. Each reading may make new items."""
    if isinstance(items, ItemSpool) and items.has_only_files:
        bare: Iterator[Any] = ((packed[0], {}, *packed[2:]) for packed in items.packed())
        return (Mapped(_as_item, some) for some in chunks(bare, size))
    return chunks((replace(item, columns={}) if item.columns else item for item in items), size)


def _as_item(packed: Any) -> Item:
    if isinstance(content := packed[0], tuple):
        content = _as_folder(content[0]) / content[1]
    return Item(content, *packed[1:])
