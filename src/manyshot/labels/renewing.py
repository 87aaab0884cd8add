"""Writing a run's table over the last one, keeping people's work and the rows it did not reach."""

import json
import logging
import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property, lru_cache
from itertools import compress, starmap
from typing import Self

from manyshot.core.errors import InputError
from manyshot.core.items import Item, ItemId
from manyshot.core.paths import AnyPath, StrPath
from manyshot.core.replacing import copy_aside, file_stamp, would_lose
from manyshot.core.scratch import Scratch, Spool
from manyshot.core.task import HUMAN, Status
from manyshot.core.wording import abridged, counted
from manyshot.inputs.class_names import split_label
from manyshot.inputs.tables.locating import paths_from
from manyshot.inputs.tables.writing import was_saved_elsewhere
from manyshot.labels.people import Cells
from manyshot.labels.predictions import PredictedRows
from manyshot.labels.row import (
    CONTENT_HASH,
    ODDNESS,
    PREDICTED,
    SCORE,
    STATUSES,
    SURE_LABEL,
    WHERE,
    Row,
    RowSpool,
    as_compared,
    content_hash,
    may_be_same_content,
    out_of_the_way,
)
from manyshot.labels.table import LabelTable, Sheet

logger = logging.getLogger(__name__)

_AS_KEY = json.JSONEncoder(default=str).encode
_NOT_AN_OUTPUT = "exists and is not an earlier output"
# What has the same key pairs off in order, since an image that is listed twice has two rows.
_PAIR_OFF = """
    INSERT INTO pairs SELECT position, line
    FROM (SELECT position, key, row_number() OVER (PARTITION BY key ORDER BY position) n FROM items)
    JOIN (SELECT line, key, row_number() OVER (PARTITION BY key ORDER BY line) n FROM rows)
    USING (key, n)
"""
_UNPAIRED_ROWS = "rows WHERE line NOT IN (SELECT line FROM pairs)"
_LOST_ROWS = "lost WHERE line NOT IN (SELECT line FROM pairs)"


class LastTable:
    """The table that a run is about to replace, with its rows paired to the run's items."""

    def __init__(self, table: LabelTable, items: Sequence[Item]) -> None:
        self.table, self._items = table, items
        self._resolve = lru_cache(1024)(os.path.realpath)
        self._scratch = Scratch(
            "CREATE TABLE items (position INTEGER PRIMARY KEY, key TEXT);"
            "CREATE TABLE rows (line INTEGER PRIMARY KEY, key TEXT);"
            "CREATE TABLE pairs (position INTEGER PRIMARY KEY, line INTEGER UNIQUE)"
        )
        self._length = len(items)
        if self._lists_the_same():
            self._scratch.write("INSERT INTO pairs VALUES (?1, ?1)", zip(range(len(items))))
        else:
            self._pair(enumerate(map(self._id_of, items)), enumerate(map(table.id_of, table.rows)))
        self._scratch.write(
            f"CREATE TABLE lost AS SELECT line FROM {_UNPAIRED_ROWS}"
            " AND key NOT IN (SELECT key FROM items)"
        )
        self._let_parts_go()
        # Each of these reads more files than the one before.
        for pair in (self._pair_by_content, self.follow_pictures):
            if self._scratch.count(_LOST_ROWS):
                pair(lambda position: content_hash(items[position]))

    def _lists_the_same(self) -> bool:
        """Whether the rows name the items, in order, as a run would. Then no path is resolved."""
        table, cell_for = self.table, paths_from(self.table.path.parent)
        return len(table.rows) == self._length and all(
            item.path
            and not (item.question or table.questions)
            and (cell_for(item.path), item.part) == (row.name, table.part_of(row))
            for item, row in zip(self._items, table.rows, strict=True)
        )

    def _let_parts_go(self) -> None:
        """A file's rows may come and go, as finds do, unless a person has labelled them."""
        table, self._gone = self.table, 0
        if not self._scratch.count(_LOST_ROWS):
            return
        self._scratch.write("CREATE TABLE files (key TEXT PRIMARY KEY)")
        files = (ascii(self._id_of(item).whole) for item in self._items)
        self._scratch.write("INSERT OR IGNORE INTO files VALUES (?)", zip(files))
        people, query = table.people(), "SELECT 1 FROM files WHERE key = ?"
        for (line,) in Spool(self._scratch.read(f"SELECT line FROM {_LOST_ROWS}")):
            file = ascii(table.id_of(row := table.rows[line]).whole)
            if [*self._scratch.read(query, file)] and not people.label_of(row):
                self._scratch.write("DELETE FROM lost WHERE line = ?", [(line,)])
                self._gone += not any(map(row.text, self._peoples_columns))

    @cached_property
    def _peoples_columns(self) -> set[str]:
        table = self.table
        passed = table.record.input_hashes if table.record else ()
        return {*table.columns} - {*table.own_columns, *table.score_columns, *passed}

    @classmethod
    def at(cls, path: AnyPath, items: Sequence[Item], store: StrPath | None) -> Self:
        """Raises `InputError` for a file that is no output."""
        try:
            table = LabelTable(path, on_disk=True, store=store)
        except InputError as error:
            raise would_lose(path, f"{_NOT_AN_OUTPUT} ({str(error).rstrip('.')})") from error
        if not table.is_output:
            raise would_lose(path, _NOT_AN_OUTPUT if table.names_sources else "holds human labels")
        return cls(table, items)

    @property
    def unpaired(self) -> int:
        return len(self.table.rows) - self._scratch.count("pairs") - self._gone

    def paired(self) -> Iterator[Row | None]:
        """For each item its row, if it had one."""
        pairs = self._scratch.read("SELECT position, line FROM pairs ORDER BY position")
        position, line = next(pairs, (None, 0))
        for wanted in range(self._length):
            yield self.table.rows[line] if position == wanted else None
            position, line = next(pairs, (None, 0)) if position == wanted else (position, line)

    def follow_pictures(self, hash_at: Callable[[int], str]) -> None:
        """Where files have taken one another's names, pair rows and items by their content."""
        pairs = self._scratch.read("SELECT position, line FROM pairs")
        olds = self.table.rows
        changed = Spool(
            (position, line)
            for position, line in pairs
            if not may_be_same_content(hash_at(position), olds[line].content_hash)
        )
        self._scratch.write("DELETE FROM pairs WHERE position = ? AND line = ?", changed)
        self._pair_by_content(hash_at)
        self._scratch.write("INSERT OR IGNORE INTO pairs VALUES (?, ?)", changed)

    def require_replaceable(self, keeps_labels: bool) -> None:
        """Refuse what the new table has no place for."""
        table = self.table
        if count := self._scratch.count(_LOST_ROWS):
            (line,) = next(self._scratch.read(f"SELECT line FROM {_LOST_ROWS}"))
            row = table.rows[line]
            noun = "question" if table.questions else "row" if table.parts else "image"
            images, name = counted(count, noun), f"{row.name}{table.part_of(row)}"
            raise would_lose(
                table.path, f"lists {images} that this run does not cover, such as {name}"
            )
        for row in table.rows:
            if (status := row.written.status) not in STATUSES:
                raise would_lose(
                    table.path,
                    f"gives {row.name} the status {status!r}, which only a column of your own "
                    "could keep",
                )
            if not keeps_labels and row.edited:
                raise would_lose(table.path, f"holds human labels, such as for {row.name}")

    def _pair(
        self, items: Iterable[tuple[int, object]], rows: Iterable[tuple[int, object]]
    ) -> None:
        for name, keys in (("items", items), ("rows", rows)):
            self._scratch.write(f"DELETE FROM {name}")
            keyed = ((number, _AS_KEY(key)) for number, key in keys if key)
            self._scratch.write(f"INSERT INTO {name} VALUES (?, ?)", keyed)
        self._scratch.write(_PAIR_OFF)

    def _pair_by_content(self, hash_at: Callable[[int], str]) -> None:
        """Pair the rows that are left over with items that are left over."""
        left = Spool(self._left_over("position", self._length))
        lines = Spool(self._left_over("line", len(rows := self.table.rows)))
        self._pair(
            ((n, (h := hash_at(n)) and (h, self._items[n].part)) for n in left),
            ((n, rows[n].content_hash and self.table.content_of(rows[n])) for n in lines),
        )

    def _left_over(self, side: str, length: int) -> Iterator[int]:
        start = 0
        for (paired,) in self._scratch.read(f"SELECT {side} FROM pairs ORDER BY {side}"):
            yield from range(start, paired)
            start = paired + 1
        yield from range(start, length)

    def _id_of(self, item: Item) -> ItemId:
        """An image in memory is listed by a name that is no path."""
        if item.is_in_memory:
            return ItemId(item.name, part=item.part).asked(item.question)
        if not item.file:
            return item.id
        return (
            ItemId.of_file(item.file, self._resolve)._replace(part=item.part).asked(item.question)
        )


def write_run(
    run: PredictedRows, path: AnyPath, last: LastTable | None = None, overwrite: bool = False
) -> Sheet:
    """Write a run's table with what it keeps of the last one, and return it as written."""
    new = run.sheet(path.parent)
    if not last:
        (sheet := Sheet(new.columns, RowSpool(new.rows), new.score_columns)).write(path)
        return sheet
    renewal = Renewal(run, rows := RowSpool(new.rows), last, overwrite)
    if renewal.has_changed_files:
        last.follow_pictures(lambda position: rows[position].content_hash)
        renewal = Renewal(run, rows, last, overwrite)
    if not overwrite and (losses := renewal.losses()):
        logger.warning("%s So %s as it was is now %s.", " ".join(losses), path, copy_aside(path))
    last.table.corrections.change(renewal.corrections)
    last.table.replace(renewal.sheet)
    renewal.mention()
    return renewal.sheet


class Renewal:
    """A run's rows merged with the last table's. With `overwrite`, only unreached rows are kept."""

    def __init__(
        self, run: PredictedRows, rows: Iterable[Row], last: LastTable, overwrite: bool = False
    ) -> None:
        self._run, self._last, self._table, self._overwrite = run, last, last.table, overwrite
        self._people, types = last.table.people(), last.table.types
        self._passed = {} if overwrite else self._passed_columns()
        self._added = {} if overwrite else self._added_columns()
        self._is_audited = bool(file_stamp(last.table.audit_path))
        record = last.table.record
        self._classes = {*record.classes, *run.task.classes} if record else set()
        self._editable = self._editable_columns()
        self._kept, self._replaced = Counter[str](), Counter[str]()
        self.has_changed_files = False
        self.corrections: dict[ItemId, Cells | None] = {}
        """The changes that keep people's corrections true of the new table."""
        self.sheet = Sheet(
            [*run.own_columns, *run.passed, *self._added, *run.score_columns],
            RowSpool(starmap(self._renewed, zip(rows, last.paired(), strict=True))),
            run.score_columns,
            {new: types[old] for new, old in self._added.items() if old in types},
        )

    def _passed_columns(self) -> dict[str, str]:
        """What the last table calls the input's columns, which give way to a run's own."""
        table, passed = self._table, self._run.passed
        theirs = {*table.columns} - {*table.own_columns}
        renamed = out_of_the_way(list(passed.values()), table.own_columns)
        then = {given: old for old, given in renamed.items()}
        olds = {new: new if new in theirs else then[given] for new, given in passed.items()}
        return {new: old for new, old in olds.items() if old in theirs}

    def _added_columns(self) -> dict[str, str]:
        """Those that no run wrote, by their new names. Scores go with their labels."""
        run, table = self._run, self._table
        scores = {SCORE + name for name in (*table.classes, *run.task.classes)}
        ours = {*table.own_columns, *self._passed.values(), *scores}
        added = [name for name in table.columns if name not in ours]
        return out_of_the_way(added, [*run.own_columns, *run.passed])

    def _editable_columns(self) -> list[str]:
        """The input's columns that are as they were, so that a cell that differs was edited."""
        if not self._passed:
            return []
        # The input may have gained rows, or the table lost some.
        run = self._run
        hashes = [run.input_hashes, run.hashes_over(compress(run.items, self._last.paired()))]
        return [
            name
            for name, old in self._passed.items()
            if self._table.may_have_edits_in(old, [one[name] for one in hashes])
        ]

    def _renewed(self, new: Row, old: Row | None) -> Row:
        same = old if old and may_be_same_content(old.content_hash, new.content_hash) else None
        is_unreached = new.written.status == Status.PENDING
        if same and not new.content_hash:  # The file is missing, perhaps only for now.
            new = new.with_cells({CONTENT_HASH: same.content_hash})
        if old and (self._added or self._passed):
            new = new.with_cells({name: old.cells[given] for name, given in self._added.items()})
            new = self._with_edited_cells(new, old)
        if old:
            self.has_changed_files |= not same
            self._replaced["files"] += not same and bool(old.edited)
            self._replaced["classes"] += not old.edited and self._names_no_class(old)
        if same and is_unreached and same.written.status != Status.PENDING:
            self._kept["unreached"] += not same.edited
            kept = (*same.written._fields, PREDICTED, *self._run.score_columns)
            seen = (
                {ODDNESS, WHERE, SURE_LABEL} & {*self._run.own_columns} & {*self._table.own_columns}
            )
            new = new.with_cells({name: same.cells.get(name) for name in (*kept, *seen)})
        elif same and not (self._table.shows_edits or same.edited):
            is_changed = as_compared(same.written.label) != as_compared(new.written.label)
            self._replaced["labels"] += is_changed and bool(same.written.label)
        if not self._overwrite:
            new = self._with_edited_label(new, same)
        if old:
            for key, correction in self._people.carried_over(old, new).items():
                # A name that one picture has left may be the one that another has taken.
                self.corrections[key] = correction or self.corrections.get(key)
        return new

    def _names_no_class(self, old: Row) -> bool:
        """Whether no run gave this answer, as after find and replace over the whole table."""
        label, known = old.cells[PREDICTED], self._classes
        return bool(known) and label not in known and not known.issuperset(split_label(label))

    def _with_edited_label(self, new: Row, old: Row | None) -> Row:
        is_an_example = new.written.source == HUMAN and not new.is_relabelled
        edit = (old and old.edited) or self._table.edit_of_a_copy(new)
        # A row that only repeats an example follows it.
        if not edit or (is_an_example and not (old and old.is_relabelled)):
            return new
        self._kept["labels"] += 1
        if self._is_audited and old and old.predicted.is_ok:
            # The audit is about the model's label and confidence, and is void without either.
            edit = edit._replace(confidence=new.predicted.confidence)
        return new.with_label(edit)

    def _with_edited_cells(self, new: Row, old: Row) -> Row:
        old = Row({name: old.cells[then] for name, then in self._passed.items()})
        differing = [
            n for n in self._passed if as_compared(old.cells[n]) != as_compared(new.cells[n])
        ]
        edited = {name: old.text(name) for name in differing if name in self._editable}
        self._kept["cells"] += len(edited)
        self._replaced["cells"] += sum(bool(old.text(n)) for n in differing if n not in edited)
        return new.with_cells(edited)

    def losses(self) -> list[str]:
        """A sentence for each way in which the new table may drop a person's work."""
        path, replaced, dropped = self._table.path, self._replaced, self._last.unpaired
        causes = {
            f"The model's label replaces a person's for {counted(replaced['files'], 'file')} "
            "that changed afterwards": replaced["files"],
            f"The input changes {counted(replaced['cells'], 'cell')}": replaced["cells"],
            f"This run changes {counted(replaced['labels'], 'label')}, and with no {PREDICTED} "
            "column nothing shows whether a person gave them": replaced["labels"],
            f"This run replaces {counted(replaced['classes'], 'label')} whose {PREDICTED} cell "
            "names no class, so a person may have changed both": replaced["classes"],
            f"This run drops {counted(dropped, 'row')} of a repeated or changed file, "
            "or of a find that is gone": dropped,
            "The new workbook has only the table's values": was_saved_elsewhere(path),
        }
        return [f"{cause}." for cause, is_so in causes.items() if is_so]

    def mention(self) -> None:
        counts, path = self._kept, self._table.path
        kept = [
            counts["labels"] and f"{counted(counts['labels'], 'label')} (with the source human)",
            counts["cells"] and counted(counts["cells"], "edited cell"),
            self._added and f"{counted(len(self._added), 'column')} ({abridged(self._added)})",
        ]
        if any(kept):
            listed = ", ".join(map(str, filter(None, kept)))
            logger.info("Kept from %s, as a person's work: %s.", path, listed)
        if counts["unreached"]:
            rows = counted(counts["unreached"], "row")
            logger.warning("For %s that it did not reach, %s keeps the last run's.", rows, path)
