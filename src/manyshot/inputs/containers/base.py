"""What every kind of container has: an index of its members, kept on disk."""

import logging
import posixpath
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import Any

from manyshot.core.scratch import Scratch

logger = logging.getLogger(__name__)

_MOST_FOLDERS = 64
# A dataset may have hundreds of shards open, so each gets a small cache.
_SCHEMA = """
PRAGMA cache_size = -256;
CREATE TABLE entries (folder BLOB, name BLOB, member INTEGER, PRIMARY KEY (folder, name));
CREATE TABLE members (member INTEGER PRIMARY KEY, note)
"""


class Container:
    """Members by name, such as `cat/1.jpg`, each with a note of the way to its bytes.

    Here the note is the bytes themselves, which suits a file that can only be read from its start,
    or else words that say why they are not to be had.
    """

    def __init__(self, members: Iterable[tuple[str, Any]]) -> None:
        self._index = Scratch(_SCHEMA)
        add_folder = lru_cache(64)(lambda folder: self._add(folder, None))
        for number, (written, note) in enumerate(members):
            parts = [part for part in written.replace("\\", "/").split("/") if part.strip(".")]
            if ".." in written.replace("\\", "/").split("/") or not parts:
                logger.warning("Left out %s, whose name leads out of its archive.", written)
                continue
            if len(parts) > _MOST_FOLDERS + 1:
                raise OSError(None, f"its folders lie more than {_MOST_FOLDERS} deep")
            for depth in range(1, len(parts)):
                add_folder("/".join(parts[:depth]))
            self._add("/".join(parts), number)
            self._index.write("INSERT INTO members VALUES (?, ?)", [(number, note)])

    def entries(self, folder: str) -> Iterator[tuple[str, bool]]:
        """The names in a folder, each with whether it is a folder."""
        query = "SELECT name, member IS NULL FROM entries WHERE folder = ?"
        rows = self._index.read(query, _stored(folder))
        return ((name.decode(errors="surrogatepass"), bool(inner)) for name, inner in rows)

    def is_file(self, name: str) -> bool:
        return any(member is not None for member in self._members(name))

    def is_folder(self, name: str) -> bool:
        return not name or None in self._members(name)

    def read(self, name: str) -> bytes:
        """Raises `OSError`."""
        for member in self._members(name):
            for (note,) in self._index.read("SELECT note FROM members WHERE member = ?", member):
                return self._follow(note)
        raise FileNotFoundError(None, "No such file")

    def _follow(self, note: Any) -> bytes:
        if isinstance(note, str):
            raise OSError(None, note)
        return bytes(note)

    def _members(self, name: str) -> list[int | None]:
        query = "SELECT member FROM entries WHERE folder = ? AND name = ?"
        return [m for (m,) in self._index.read(query, *map(_stored, posixpath.split(name)))]

    def _add(self, name: str, member: int | None) -> None:
        row = (*map(_stored, posixpath.split(name)), member)
        self._index.write("INSERT OR REPLACE INTO entries VALUES (?, ?, ?)", [row])


def _stored(name: str) -> bytes:
    return name.encode(errors="surrogatepass")
