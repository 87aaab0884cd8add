"""The table that a run is about to replace, with its rows paired to the run's items."""

import json
import os
import pickle
from collections.abc import Iterator, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

from manyshot.errors import InputError
from manyshot.items import Item, ItemId
from manyshot.jobs.overwriting import would_lose
from manyshot.paths import AnyPath
from manyshot.scratch import Scratch
from manyshot.store.written import Row, WrittenCells, as_compared
from manyshot.tables.predictions import COLUMNS
from manyshot.tables.questions import read_question
from manyshot.tables.reading import stream_table
from manyshot.tables.verbatim import read_verbatim
from manyshot.task import Status
from manyshot.wording import counted

_NOT_AN_OUTPUT = "exists and is not an earlier output"
_IN_MEMORY = "<image "
# An image that is listed twice has two rows, which pair off in order.
_PAIRS = """
    CREATE TABLE pairs AS SELECT position, line
    FROM (SELECT position, id, row_number() OVER (PARTITION BY id ORDER BY position) n FROM items)
    JOIN (SELECT line, id, row_number() OVER (PARTITION BY id ORDER BY line) n FROM rows)
    USING (id, n)
"""


class EarlierOutput:
    """Raises `InputError` for a file that is no output. The rows wait on disk."""

    def __init__(self, path: AnyPath, items: Sequence[Item], store: Path) -> None:
        self.path = path
        self._resolve = lru_cache(1024)(os.path.realpath)
        self._scratch = scratch = Scratch(
            "CREATE TABLE items (position INTEGER PRIMARY KEY, id TEXT);"
            "CREATE TABLE rows (line INTEGER PRIMARY KEY, id TEXT, cells BLOB)"
        )
        try:
            table = read_verbatim(path)
            self.columns = table.columns
            self.first_column = "image" if "image" in table.columns else "question"
            if is_output := table.columns.keys() >= {self.first_column, *COLUMNS}:
                self._heading, _ = stream_table(path)
                rows = ((self._id_of_row(row), pickle.dumps(row)) for row in table.rows)
                scratch.write("INSERT INTO rows (id, cells) VALUES (?, ?)", rows)
        except InputError as error:
            raise would_lose(path, f"{_NOT_AN_OUTPUT} ({str(error).rstrip('.')})") from error
        if not is_output:
            is_human = "label" in self.columns and "source" not in self.columns
            raise would_lose(path, "holds human labels" if is_human else _NOT_AN_OUTPUT)
        scratch.write("INSERT INTO items VALUES (?, ?)", enumerate(map(self._id_of, items)))
        scratch.write(_PAIRS)
        scratch.write("CREATE INDEX by_position ON pairs (position)")
        self.written = WrittenCells.load(store, path, self.rows())

    def rows(self) -> Iterator[Row]:
        return self._select("SELECT cells FROM rows ORDER BY line")

    def paired(self) -> Iterator[Row]:
        """For each item its row, which is empty if it had none."""
        return self._select(
            "SELECT cells FROM items LEFT JOIN pairs USING (position) LEFT JOIN rows USING (line)"
            " ORDER BY position"
        )

    @property
    def unpaired(self) -> int:
        return self._scratch.count("rows") - self._scratch.count("pairs")

    def name_of(self, row: Row) -> str:
        return str(row[self.first_column] or "")

    def require_replaceable(self, keeps_labels: bool) -> None:
        """Refuse what the new table has no place for."""
        lost = "rows WHERE id NOT IN (SELECT id FROM items)"
        if self.unpaired and (count := self._scratch.count(lost)):
            name = self.name_of(next(self._select(f"SELECT cells FROM {lost}"))) or "a blank one"
            images = counted(count, self.first_column)
            raise would_lose(
                self.path, f"lists {images} that this run does not cover, such as {name}"
            )
        for row in self.rows():
            if (status := as_compared(row["status"])).lower() not in ("", *Status):
                raise would_lose(
                    self.path,
                    f"gives {self.name_of(row)} the status {status!r}, which only a column of "
                    "your own could keep",
                )
            if not keeps_labels and self.written.is_by_a_person(row):
                raise would_lose(self.path, f"holds human labels, such as for {self.name_of(row)}")

    def _select(self, query: str) -> Iterator[Row]:
        return (pickle.loads(cells) if cells else {} for (cells,) in self._scratch.read(query))

    def _id_of_row(self, row: dict[str, Any]) -> str:
        name = self.name_of(row).strip()
        if self.first_column == "question":
            text = {column: str(cell or "").strip() for column, cell in row.items()}
            return self._id_of(Item(read_question(text, str(self.path))))
        if not name or name.startswith(_IN_MEMORY):
            return json.dumps(name)
        return self._id_of(Item(self._heading.locate(name)))

    def _id_of(self, item: Item) -> str:
        """An image in memory is listed by a name that is no path."""
        if item.is_in_memory:
            return json.dumps(item.name)
        return json.dumps(ItemId.of_file(path, self._resolve) if (path := item.path) else item.id)
