"""Names that any file system can hold, and keep apart."""

import os
import re
from collections.abc import Sequence
from pathlib import PurePosixPath

from manyshot.core.class_tree import lineage
from manyshot.core.scratch import Scratch
from manyshot.inputs.class_names import fold

_MOST_BYTES = 255
_DEVICES = r"(?:CON|PRN|AUX|NUL|CONIN\$|CONOUT\$|(?:COM|LPT)[0-9¹²³]) *(?:\.|\Z)"
# What some system forbids, what would hide a folder or leave the output, and a % that would be
# taken for the start of a code.
_UNSAFE = re.compile(
    rf'[\x00-\x1f\x7f-\x9f/\\:*?"<>|]|\A\.|[. ]\Z|%(?=[0-9a-f]{{2}})|\A(?={_DEVICES}).',
    re.IGNORECASE,
)


def safe_name(name: str) -> str:
    """Percent-encoded, so that `urllib.parse.unquote` gives the name back."""
    return _UNSAFE.sub(lambda match: "".join(f"%{byte:02X}" for byte in match[0].encode()), name)


def class_folders(classes: Sequence[str], nested: bool = False) -> dict[str, str]:
    """A class that needs no number gets its name first, lest `Cat` take it from `cat-2`."""
    paths = [path for name in classes for path in lineage(name)] if nested else classes
    names, firsts = UniqueNames(), {fold(name): name for name in reversed(paths)}
    folders = dict[str, str]()
    for path in sorted(dict.fromkeys(paths), key=lambda p: (p.count("/"), firsts[fold(p)] != p)):
        above, _, own = path.rpartition("/") if nested else ("", "", path)
        holder = f"{folders[above]}/" if above else ""
        folders[path] = holder + names.take(holder, safe_name(own) or "%2F", has_suffix=False)
    return {name: folders[name] for name in classes}


class UniqueNames:
    """Hands out each name once in a folder, even where letter case makes no difference."""

    def __init__(self) -> None:
        self._taken = Scratch(
            "CREATE TABLE taken (path BLOB PRIMARY KEY, last INTEGER) WITHOUT ROWID"
        )

    def take(self, folder: str, wanted: str, has_suffix: bool = True) -> str:
        """The name, or for a repeat, the name with `-2` and so on. Too long a name is cut."""
        suffix = PurePosixPath(wanted).suffix if has_suffix else ""
        stem = wanted.removesuffix(suffix)
        name = plain = _fitted(stem, suffix)
        # Counting on from the last number keeps the time linear when one name recurs.
        if (number := self._last(folder, plain)) is not None:
            while self._last(folder, name) is not None:
                name = _fitted(stem, f"-{(number := number + 1)}{suffix}")
            self._note(folder, plain, number)
        self._note(folder, name, 1)
        return name

    def _last(self, folder: str, name: str) -> int | None:
        rows = list(self._taken.read("SELECT last FROM taken WHERE path = ?", _key(folder, name)))
        return int(rows[0][0]) if rows else None

    def _note(self, folder: str, name: str, last: int) -> None:
        self._taken.write(
            "INSERT OR REPLACE INTO taken VALUES (?, ?)", [(_key(folder, name), last)]
        )


def _key(folder: str, name: str) -> bytes:
    return fold(f"{folder}/{name}").encode(errors="surrogatepass")


def _fitted(stem: str, ending: str) -> str:
    if len(os.fsencode(stem + ending)) <= _MOST_BYTES:
        return stem + ending
    room = max(_MOST_BYTES - len(os.fsencode(ending)), 0)
    return os.fsencode(stem)[:room].decode(errors="ignore").rstrip(". ") + ending
