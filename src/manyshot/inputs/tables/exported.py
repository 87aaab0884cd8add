"""Folders that `manyshot export` wrote. They hold no originals, and not only people's labels."""

import csv
import os
from pathlib import Path
from urllib.parse import unquote_to_bytes

from manyshot.core.paths import AnyPath
from manyshot.core.task import HUMAN
from manyshot.inputs.containers.tree import is_file, is_folder
from manyshot.inputs.tables.cells import read_lines

MANIFEST = ".manyshot-export.csv"
MANIFEST_COLUMNS = ("image", "source", "version")
"""Each file's path from the folder, percent-encoded, and who gave it that class."""
MANIFEST_VERSION = 1


def is_export(folder: AnyPath) -> bool:
    """Only of a folder on this machine, since a server would be asked once for each."""
    return isinstance(folder, Path) and is_file(folder / MANIFEST)


class Manifest:
    """Who put each file into its class's folder. Any other folder's files are a person's."""

    def __init__(self, folder: AnyPath) -> None:
        self._sources: dict[tuple[str, str], str] = {}
        for row in csv.DictReader(
            read_lines(folder / MANIFEST) if is_file(folder / MANIFEST) else ()
        ):
            holder, _, name = os.fsdecode(unquote_to_bytes(row.get("image") or "")).partition("/")
            self._sources[holder, name] = row.get("source") or HUMAN
        self._renamed = [f for f in {f for f, _ in self._sources} if not is_folder(folder / f)]

    def source_of(self, holder: str, name: str) -> str:
        """Moving a file to another class is a person's label, but renaming a class is not."""
        found = (self._sources.get((folder, name)) for folder in (holder, *self._renamed))
        return next(filter(None, found), HUMAN)
