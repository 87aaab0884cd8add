"""Several attributes of the same images: an ordinary table for each, and one that joins them.

The joined table is only a view. What was last written to it is kept beside it, so that a person's
edits can be told from it, and passed on to the attributes' own tables.
"""

import json
import logging
import pickle
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, groupby, islice
from operator import itemgetter
from pathlib import Path
from typing import Any, Self

from manyshot.core.errors import InputError
from manyshot.core.grades import Attribute
from manyshot.core.parts import PART_COLUMNS, Part
from manyshot.core.paths import AnyPath
from manyshot.core.replacing import copy_aside, file_stamp
from manyshot.core.scratch import Scratch
from manyshot.core.task import HUMAN, Status
from manyshot.core.wording import abridged, counted
from manyshot.inputs.tables.headers import is_output, squash
from manyshot.inputs.tables.reading import stream_verbatim
from manyshot.inputs.tables.writing import WRITTEN_SUFFIXES, was_saved_elsewhere, write_table
from manyshot.labels.row import (
    CERTIFIED,
    CONTENT_HASH,
    FLAGGED,
    ODDNESS,
    PREDICTED,
    Answer,
    Row,
    RowSpool,
    as_compared,
    as_share,
    out_of_the_way,
)
from manyshot.labels.table import LabelTable, Sheet
from manyshot.trust.collection_record import read_record

logger = logging.getLogger(__name__)

_BESIDE_A_LABEL = ("confidence", "source", "status", FLAGGED, ODDNESS, CERTIFIED)
_OF_A_RUN = {*map(squash, (*Answer._fields, *_BESIDE_A_LABEL, PREDICTED, CONTENT_HASH))}
_ROUNDING = 0.0051  # Of a confidence that a spreadsheet saved with two decimals.
FORMAT_VERSION = 1
R_BLANK = "NA"
"""What R writes for a cell that was not filled."""


@dataclass(frozen=True)
class Joined:
    """A row for each item, with a column for each attribute and the user's own columns."""

    columns: list[str]
    rows: Sequence[Row]
    origins: dict[str, tuple[str, str]]
    """For each column, the attribute that it comes from, and its name in that one's table."""
    types: dict[str, Any]

    @classmethod
    def of(cls, sheets: Mapping[str, Sheet]) -> Self:
        """The sheets are a run's, so the user's columns are those after the content hash."""
        lines, failing = Lines(), set[str]()
        for name, sheet in sheets.items():
            lines.add(name, sheet.rows)
        for rows in lines:
            failing.update(name for name, row in rows.items() if not row.written.is_ok)
        first, answers, theirs = dict[str, str](), dict[str, tuple[str, str]](), dict[str, str]()
        for name, sheet in sheets.items():
            end = sheet.columns.index(CONTENT_HASH)
            own = {*sheet.columns[:end], *{CERTIFIED} & {*sheet.columns}}
            own -= set() if name in failing else {"status"}
            first = first or {c: name for c in ("image", *PART_COLUMNS) if c in own}
            answers[name] = name, "label"
            answers |= {f"{name}_{c}": (name, c) for c in _BESIDE_A_LABEL if c in own}
            for column in sheet.columns[end + 1 :]:
                if column not in (CERTIFIED, *sheet.score_columns):
                    theirs.setdefault(column, name)
        origins = {column: (name, column) for column, name in first.items()}
        origins |= {new: answers[old] for new, old in out_of_the_way([*answers], first).items()}
        origins |= {n: (theirs[old], old) for n, old in out_of_the_way([*theirs], origins).items()}

        def joined(rows: dict[str, Row]) -> Row:
            cells = {}
            for new, (name, old) in origins.items():
                is_shared = old in first or old in theirs
                row = rows.get(name, next(iter(rows.values())) if is_shared else Row({}))
                cells[new] = row.cells.get(old)
            return Row(cells)

        types = {new: sheets[name].types.get(old) for new, (name, old) in origins.items()}
        types = {name: kind for name, kind in types.items() if kind}
        return cls([*origins], RowSpool(map(joined, lines)), origins, types)

    def write(self, path: AnyPath) -> None:
        values = ([*row.cells.values()] for row in self.rows)
        write_table(path, self.columns, values, self.types)


class AttributeTables:
    """The joined table at `path`, such as `labels.csv`, and those such as `labels-stress.csv`."""

    def __init__(self, path: AnyPath) -> None:
        self.path, self._written = path, path.parent / f"{path.name}.attributes.jsonl"
        self.names: list[str] = []
        self.missing: list[AnyPath] = []
        self._origins: dict[str, tuple[str, str]] = {}
        # A run with no attributes may have overwritten it since.
        if file_stamp(self._written) and not (file_stamp(path) and is_output(_columns(path))):
            self._origins = next(self._as_written())
            names = dict.fromkeys(name for name, _ in self._origins.values())
            self.names = [name for name in names if self.path_of(name).exists()]
            self.missing = [self.path_of(name) for name in names if name not in self.names]

    @classmethod
    def up_to_date(cls, path: AnyPath) -> Self:
        """With any edits of the joined table passed on. An ordinary table has no `names`."""
        if (tables := cls(path)).names and file_stamp(path) and tables._pass_on_edits():
            tables.rewrite()
        return tables

    def path_of(self, name: str) -> AnyPath:
        return self.path.with_stem(f"{self.path.stem}-{_as_name(name)}")

    def rewrite(self, more: Iterable[str] = ()) -> None:
        """Join the tables as they now are, with people's labels, and with any `more` attributes."""
        by_file = {self.path_of(name): name for name in (*self.names, *more)}
        self.names = [name for file, name in by_file.items() if file.exists()]
        if not self.names:
            return
        tables = {name: LabelTable(self.path_of(name), on_disk=True) for name in self.names}
        joined = Joined.of({name: one.sheet(one.final_rows()) for name, one in tables.items()})
        if file_stamp(self.path) and was_saved_elsewhere(self.path):
            logger.warning("%s as you saved it is now %s.", self.path, copy_aside(self.path))
        joined.write(self.path)
        cells = ({name: row.text(name) for name in joined.columns} for row in joined.rows)
        lines = ((FORMAT_VERSION, one) for one in chain([joined.origins], cells))
        write_table(self._written, ["version", "cells"], lines)
        self._origins = joined.origins

    def _as_written(self) -> Iterator[dict[str, Any]]:
        """Where each column comes from, and then each row."""
        try:
            with self._written.open(encoding="utf-8") as file:
                for line in map(json.loads, chain([file.readline()], file)):
                    if line["version"] != FORMAT_VERSION:
                        raise ValueError(line["version"])
                    yield line["cells"]
        except (ValueError, KeyError, TypeError):
            raise InputError(
                f"{self._written} is damaged, or comes from a newer manyshot. Move it and "
                f"{self.path} away, and run label again, which keeps each attribute's corrections."
            ) from None

    def _pass_on_edits(self) -> bool:
        """A label becomes a correction. The user's own cells go into every attribute's table."""
        labels, theirs, unplaced = self._edits()
        if not (labels or theirs or unplaced):
            return False
        for name in self.names:
            table = LabelTable(self.path_of(name), on_disk=True)
            # With several labels to an image, none is an answer.
            corrections, status = {}, Status.OK if table.multi_label else ""
            for row in table.rows:
                label = labels.pop((name, _key(row)), None)
                if label is not None and (answer := Answer.typed(label.strip(), status)):
                    corrections[table.id_of(row)] = table.correction(row, answer)
            table.corrections.change(corrections)
            if theirs:
                rows = (row.with_cells(theirs.get(_key(row), {})) for row in table.rows)
                table.replace(table.sheet(rows, [*chain.from_iterable(theirs.values())]))
            if corrections:
                edited = counted(len(corrections), "edited label")
                logger.info("Passed on %s from %s to %s.", edited, self.path, table.path)
        if unplaced := unplaced + len(labels):
            logger.warning(
                "Did not take %s from %s, which is older than the last run or review, or whose "
                "attribute's table lacks the row. It is now %s.",
                *(counted(unplaced, "label"), self.path, copy_aside(self.path)),
            )
        return True

    def _edits(self) -> tuple[dict[tuple[str, str], str], dict[str, dict[str, str]], int]:
        """Labels by attribute and row, the user's cells by row, and how many labels are stale."""
        lines, labels, theirs = Lines(), {}, defaultdict[str, dict[str, str]](dict)
        heading, records, _ = stream_verbatim(self.path)
        renamed = {squash(name): name for name in self._origins if name not in heading.written}
        written = {column: heading.as_written(column) or column for column in heading.columns}
        names = {c: renamed.get(squash(name), name) for c, name in written.items()}
        names |= {"image": "image"}
        lines.add("then", map(Row, islice(self._as_written(), 1, None)))
        lines.add("now", (Row({names[c]: one[c] for c in written}) for _, one in records))
        stale = 0
        for rows in (rows for rows in lines if "now" in rows):
            then, now = rows.get("then"), rows["now"]
            if then is None:
                raise InputError(
                    f"{self.path} lists {now.name}, which its run did not label; take "
                    "that row out, or delete the table to have it written again."
                )
            for column in now.cells:
                if as_compared(then.text(column)) == as_compared(text := now.text(column)):
                    continue
                added = f"input_{column}" if squash(column) in _OF_A_RUN else column
                name, old = self._origins.get(column, ("", added))
                if old == "label" and _is_stale(name, then, now):
                    stale += 1
                elif old == "label":
                    labels[name, _key(now)] = "" if text == R_BLANK else text
                elif not (old in _BESIDE_A_LABEL and column.endswith(f"{name}_{old}")):
                    theirs[_key(now)][old] = text
        return labels, theirs, stale


def _is_stale(attribute: str, then: Row, now: Row) -> bool:
    """Whether the row has another answer than the one last written, as a copy left open has."""
    sources = [row.text(f"{attribute}_source").lower() for row in (then, now)]
    was, sure = (as_share(row.text(f"{attribute}_confidence")) for row in (then, now))
    if sources[1] != sources[0]:
        return sources[1] not in ("", HUMAN) and (sources[0] == HUMAN or sure != was)
    return was is not None and sure is not None and sure < 1 and abs(sure - was) > _ROUNDING


class Lines:
    """Several tables' rows, on disk, lined up by what they are about."""

    def __init__(self) -> None:
        self._scratch = Scratch("CREATE TABLE rows (key TEXT, source TEXT, cells BLOB)")

    def add(self, source: str, rows: Iterable[Row]) -> None:
        packed = ((_key(row), source, pickle.dumps(row.cells)) for row in rows)
        self._scratch.write("INSERT INTO rows VALUES (?, ?, ?)", packed)

    def __iter__(self) -> Iterator[dict[str, Row]]:
        # An image that is listed twice has two rows in each table, which pair off in order.
        found = self._scratch.read("""
            SELECT min(line) OVER (PARTITION BY key, n) start, source, cells FROM (
                SELECT rowid line, *, row_number() OVER (PARTITION BY key, source ORDER BY rowid) n
                FROM rows
            ) ORDER BY start, line
        """)
        for _, together in groupby(found, itemgetter(0)):
            yield {source: Row(pickle.loads(cells)) for _, source, cells in together}


def _key(row: Row) -> str:
    return json.dumps([row.name, str(Part.in_cells(row.cells, row.name))])


def _columns(path: AnyPath) -> Sequence[str]:
    return stream_verbatim(path)[0].columns


def _as_name(attribute: str) -> str:
    """For a file or folder."""
    return re.sub(r"\W+", "_", attribute.lower())


def attribute_of(table: AnyPath) -> str | None:
    """The attribute that this is the own table of, if any. The joined table's edits reach it."""
    stem = table.stem
    for end in (at for at, letter in enumerate(stem) if letter == "-" and at):
        tables = AttributeTables(table.with_stem(stem[:end]))
        if name := next((name for name in tables.names if tables.path_of(name) == table), None):
            AttributeTables.up_to_date(tables.path)
            return name
    return None


def place_for(attribute: str, output: AnyPath) -> AnyPath:
    """A table of its own beside the one that was named, or a folder inside that folder."""
    is_table = output.suffix.lower() in WRITTEN_SUFFIXES
    return AttributeTables(output).path_of(attribute) if is_table else output / _as_name(attribute)


def one_table(path: Path, given: Sequence[Attribute]) -> tuple[Path, tuple[Attribute, ...]]:
    """For what takes one attribute at a time: its table, and the attribute as it was run."""
    (name, table), *others = tables_for(path, given).items()
    if others:
        raise InputError(
            f"This takes one attribute of {path} at a time; choose "
            f"{' or '.join([name, *dict(others)])} with --attribute."
        )
    record = read_record(table)
    grades = tuple(record.classes) if record and record.ordered else ()
    return table, (Attribute(name, grades),) if name else tuple(given)


def tables_for(path: Path, given: Sequence[Attribute]) -> dict[str, Path]:
    """Those of the given attributes, or of all. An ordinary table is itself, under no name."""
    if gone := AttributeTables(path).missing:
        raise InputError(f"{gone[0]}, a part of {path}, is missing; put it back, or label again.")
    if not (tables := AttributeTables.up_to_date(path)).names:
        if (own := attribute_of(path)) and given and squash(own) != squash(given[0].name):
            raise InputError(f"{path} is the table of {own!r}, and not of {given[0].name!r}.")
        return {"": path}
    known = {squash(name): name for name in tables.names}
    if missing := next((one.name for one in given if squash(one.name) not in known), None):
        raise InputError(f"{path} has no attribute {missing!r}; it has {abridged(tables.names)}.")
    names = [known[squash(one.name)] for one in given] or tables.names
    return {name: Path(str(tables.path_of(name))) for name in names}
