"""The table of labels, which every command and the review page read and write through."""

import logging
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from itertools import count, pairwise, takewhile
from pathlib import Path
from typing import Any

from manyshot.core.errors import InputError, ManyshotError
from manyshot.core.items import Item, ItemId, Member, RangeOption
from manyshot.core.paths import AnyPath, StrPath
from manyshot.core.replacing import file_stamp
from manyshot.core.scratch import Spool
from manyshot.core.task import HUMAN, Labels, Status
from manyshot.core.wording import counted
from manyshot.images.ranges import on_ranges
from manyshot.inputs.class_names import split_label
from manyshot.inputs.labelled import LabelledRow, LabelledSet
from manyshot.inputs.tables.headers import is_output
from manyshot.inputs.tables.locating import paths_from
from manyshot.inputs.tables.reading import stream_verbatim
from manyshot.inputs.tables.values import read_question
from manyshot.inputs.tables.vocabulary import placeholders_among
from manyshot.inputs.tables.writing import WRITTEN_SUFFIXES, write_table
from manyshot.inputs.task_setup import NO_CLASS, has_several_labels
from manyshot.labels.migration import WrittenCells
from manyshot.labels.people import (
    REPLACES,
    Cells,
    Content,
    DecisionFile,
    People,
    Spelling,
    as_replaced,
    unless_disputed,
)
from manyshot.labels.review_record import read_review
from manyshot.labels.row import (
    CERTIFIED,
    CONTENT_HASH,
    FLAGGED,
    MARKS,
    PARTS,
    PREDICTED,
    SCORE,
    Answer,
    Row,
    RowId,
    as_compared,
    as_number,
    content_hash,
    may_be_same_content,
)
from manyshot.trust.collection_record import read_record

logger = logging.getLogger(__name__)

IN_MEMORY = "<image "
"""How the name of an image that has no file starts."""

_UNNAMED_MODEL = "model"
_PATHS_TO_REMEMBER = 2**14


@dataclass(frozen=True)
class Sheet:
    """The rows and columns of a table of labels, wherever they are to be written."""

    columns: Sequence[str]
    rows: Iterable[Row]
    score_columns: Sequence[str] = ()
    types: Mapping[str, Any] = field(default_factory=dict)
    """Of the columns that came from a Parquet file."""

    def values(self) -> Iterator[list[Any]]:
        """Scores are about the model's label, so a person's has none."""
        for row in self.rows:
            is_human = row.cells["source"] == HUMAN
            scores = {name: None if is_human else row.number(name) for name in self.score_columns}
            yield list(map(row.with_cells(scores).cells.get, self.columns))

    def write(self, path: AnyPath) -> None:
        write_table(path, self.columns, self.values(), self.types)


class LabelTable:
    """A table of labels on disk, from manyshot or any other tool, with the files beside it.

    `rows` are as the table has them, and `people` says which labels a person has given them.
    With no `source` column, a model made the table.
    """

    def __init__(
        self,
        path: AnyPath,
        *,
        on_disk: bool = False,
        bands: tuple[int, ...] | None = None,
        store: StrPath | None = None,
    ) -> None:
        """`on_disk` keeps the rows out of memory. `store` matters to a table from release 0.2.0."""
        if path.is_dir() or path.suffix.lower() not in WRITTEN_SUFFIXES:
            raise InputError(f"{path} is not a table of labels, such as labels.csv.")
        self.path, self.bands, self._stamp = path, bands, file_stamp(path)
        self.record = read_record(path)
        self.value_range: RangeOption = self.record.value_range if self.record else None
        self._resolve = lru_cache(_PATHS_TO_REMEMBER)(os.path.realpath)
        self._id_of_image = lru_cache(_PATHS_TO_REMEMBER)(self._find_id)
        self._hashes: dict[str, tuple[object, str]] = {}
        self._heading, records, types = stream_verbatim(path)
        given = self._heading.columns
        self.first_column = "image" if "image" in given else "question"
        self.is_output, self.names_sources = is_output(given), "source" in given
        self.written_by_0_2 = None if CONTENT_HASH in given else WrittenCells.load(store, path)
        # An older table may have passed on an input's column of that name.
        is_ours = CONTENT_HASH in given or ("source", PREDICTED) in pairwise(given)
        self.has_predicted = self.is_output and PREDICTED in given and is_ours
        self.has_predicted &= not self.written_by_0_2
        if "label" not in given:
            raise InputError(f"{path} needs rows with an image and a label.")
        rows = (self._row(*record) for record in records)
        self.rows: list[Row] | Spool[Row] = Spool(rows) if on_disk else list(rows)
        is_migrated = self.written_by_0_2 and self.written_by_0_2.mark_edits(self.rows)
        self.shows_edits = self.has_predicted or bool(is_migrated)
        """Whether a label that a person changed is known for theirs, whatever its source says."""
        self.classes = self._respell()
        self.own_columns = self._own_columns(given)
        """Those that say what a row is about, and what the run made of it."""
        self.parts = [name for name in self.own_columns if name in PARTS]
        others = (self._renamed(name) for name in given if not self._is_left_out(name))
        self.columns = list(dict.fromkeys([*self.own_columns, *others]))
        ours = (*self.own_columns, *self.score_columns)
        self.types = {name: types[name] for name in self.columns if name in types.keys() - ours}

    # Reading

    def _row(self, line: int, given: Mapping[str, Any]) -> Row:
        row = Row({self._renamed(name): cell for name, cell in given.items()})
        label, sure = row.text("label").strip(), row.number("confidence")
        if row.text("confidence") and (sure is None or not 0 <= sure <= 1):
            raise InputError(f"{self._heading.at_line(line)}: the confidence is not from 0 to 1.")
        if not row.name.strip():
            raise InputError(f"{self._heading.at_line(line)}: the image cell is empty.")
        status = row.text("status").lower() or (Status.OK if label else Status.PENDING).value
        source = row.text("source") if self.names_sources else _UNNAMED_MODEL
        source = HUMAN if source.lower() in ("", HUMAN) else source
        if self.has_predicted:
            predicted = row.text(PREDICTED).strip()
        else:  # No model labels a row that it failed on.
            has_failed = status in list(Status) and status != Status.OK
            predicted = "" if source == HUMAN or has_failed else label
        answer = Answer(label, sure, row.text("calibrated").lower() == "true", status, source)
        cells: dict[str, Any] = {self.first_column: row.name.strip(), PREDICTED: predicted}
        if row.text(FLAGGED).lower() in ("true", "false"):
            cells[FLAGGED] = row.is_flagged
        return row.with_cells(answer._asdict() | cells | {CONTENT_HASH: row.content_hash})

    def _renamed(self, column: str) -> str:
        return f"input_{column}" if column == PREDICTED and not self.has_predicted else column

    def _respell(self) -> list[str]:
        """Give each label its class's spelling. Returns the classes, people's own too."""
        pairs = dict.fromkeys((row.cells[PREDICTED], row.cells["label"]) for row in self.rows)
        predicted, labels = ({pair[side]: None for pair in pairs} for side in (0, 1))
        known = self.record.classes if self.record else _names_in(predicted)
        spelling = Spelling(known)
        spelt = {label: spelling(label) for label in predicted | labels}
        spelt |= dict.fromkeys(
            placeholders_among([*known, *filter(None, labels)]) - {*known, *predicted}, NO_CLASS
        )
        if any(label != new for label, new in spelt.items()):
            for number in range(len(self.rows)):
                row = self.rows[number]
                cells = {name: spelt[row.cells[name]] for name in ("label", PREDICTED)}
                self.rows[number] = row.with_cells(cells)
        return list(
            dict.fromkeys([*known, *_names_in(one for one in spelt.values() if one != NO_CLASS)])
        )

    def _own_columns(self, given: Sequence[str]) -> list[str]:
        """A run writes them before the content hash. Further on, their names are anyone's."""
        start = given.index(PREDICTED if self.has_predicted else "source") if self.is_output else -1
        names = (*PARTS, *MARKS) if CONTENT_HASH in given else MARKS
        more = list(takewhile(names.__contains__, given[start + 1 :]))
        if self.written_by_0_2:
            more = list(filter(self.written_by_0_2.has_column, more))
        return [self.first_column, *Answer._fields, PREDICTED, *more, CONTENT_HASH]

    def _is_left_out(self, column: str) -> bool:
        """A certificate is about the labels that it came with, so it is never passed on."""
        if column == CERTIFIED:
            return all(as_compared(row.cells[column]) in ("true", "false") for row in self.rows)
        is_unnamed = not self._heading.as_written(column)
        return is_unnamed and not any(row.text(column) for row in self.rows)

    @cached_property
    def score_columns(self) -> list[str]:
        """Those that `--scores` wrote, which belong to the labels beside them."""
        names = [name for name in self.columns if name.startswith(SCORE)]
        if self.record:
            names = [name for name in names if name.removeprefix(SCORE) in self.record.classes]
        if not names:
            return []
        scored = {name.removeprefix(SCORE) for name in names}
        labels = {row.cells[PREDICTED] for row in self.rows if row.cells["source"] != HUMAN}
        is_whole = all(label in scored or scored >= {*split_label(label)} for label in labels)
        cells = filter(None, (row.text(name) for row in self.rows for name in names))
        return names if is_whole and None not in map(as_number, cells) else []

    @cached_property
    def multi_label(self) -> bool:
        """As the run or the review page recorded it, or else as the labels show."""
        if self.record and self.record.multi_label:
            return True
        if (in_review := read_review(self.path).multi_label) is not None:
            return in_review
        firsts = {} if self.record else {row.cells["label"]: row for row in self.rows}
        return has_several_labels(self.as_labelled(firsts.values()).rows)

    def names(self, label: str) -> Labels:
        """The classes in a label's cell."""
        return names_in_cell(label, self.multi_label)

    def require_unchanged(self) -> None:
        if file_stamp(self.path) != self._stamp:
            raise InputError(f"{self.path} has changed since it was read; run the command again.")

    # What a row is about

    def require_images(self, present: bool = True) -> None:
        """Refuse a table of questions, or with `present`, one of images that are all missing."""
        if self.first_column != "image" or not self.rows:
            raise InputError(f"{self.path} needs rows with an image and a label.")
        if present and not any(_is_there(self.locate(row)) for row in self.rows):
            raise InputError(
                f"None of the images in {self.path} is there, such as "
                f"{self.item(self.rows[0]).name}; paths count from the table's folder."
            )

    def locate(self, row: Row) -> AnyPath | Member:
        return self._heading.locate(row.name)

    def item(self, row: Row) -> Item:
        columns = {name: row.text(name) for name in row.cells}
        return on_ranges(Item(self.locate(row), columns, self.bands), self.value_range)

    def id_of(self, row: Row) -> RowId:
        """Of a row of this table, or of one beside it."""
        parts = tuple(as_compared(row.cells.get(name)) for name in self.parts)
        if "image" in row.cells:
            return RowId(self._id_of_image(row.name), parts)
        cells = {name: row.text(name).strip() for name in row.cells}
        return RowId(Item(read_question(cells, str(self.path))).id, parts)

    def identity(self, row: Row) -> Cells:
        """The cells by which a file beside the table names the row."""
        return {name: row.text(name) for name in ("image", *self.parts)}

    def content_of(self, row: Row) -> Content:
        return (row.content_hash, *(as_compared(row.cells.get(name)) for name in self.parts))

    def hash_now(self, row: Row) -> str:
        """The content hash of what the row's file holds at this moment."""
        if self.first_column != "image" or row.name.startswith(IN_MEMORY):
            return ""
        try:
            item = Item(self.locate(row))
        except ManyshotError:
            return ""
        stamp = file_stamp(item.file) if isinstance(item.file, Path) else None
        if row.name not in self._hashes or self._hashes[row.name][0] != stamp:
            self._hashes[row.name] = stamp, content_hash(item)
        return self._hashes[row.name][1]

    def _find_id(self, image: str) -> ItemId:
        if image.startswith(IN_MEMORY):
            return ItemId(image)
        try:
            if isinstance(content := self._heading.locate(image), Member):
                return Item(content).id
            return ItemId.of_file(content, self._resolve)
        except ManyshotError:  # Labels can be certified where their images cannot be reached.
            return ItemId(image)

    # People's labels

    @cached_property
    def corrections(self) -> DecisionFile:
        columns = ["image", "label", "status", "source", *self.parts, REPLACES, CONTENT_HASH]
        return DecisionFile(self.beside("corrections.csv"), columns, self.id_of)

    @cached_property
    def checks(self) -> DecisionFile:
        return DecisionFile(self.beside("checks.csv"), ["image", "label", *self.parts], self.id_of)

    def people(self) -> People:
        return People(self)

    def edit_of(self, row: Row) -> Answer | None:
        """The label that a person put into this row, or else into that of a copy."""
        return row.edited or self.edit_of_a_copy(row)

    def edit_of_a_copy(self, row: Row) -> Answer | None:
        return self._edits.get(self.content_of(row))

    def correction(self, row: Row, answer: Answer, given_to: str = "") -> Cells:
        """The line in the corrections that gives a row a person's answer.

        `given_to` is the hash of the image that they saw, if it may not be the one now on disk.
        """
        return self.identity(row) | {
            "label": answer.label,
            "status": answer.status,
            "source": HUMAN,
            REPLACES: as_replaced(self.edit_of(row)),
            CONTENT_HASH: given_to or self.hash_now(row),
        }

    def final_rows(self) -> Iterator[Row]:
        """The rows with people's labels in place of the model's.

        Where the file has changed since a person labelled it, the row is pending.
        """
        people, changed = self.people(), []
        for row in self.rows:
            if not (final := people.applied_to(row)):
                yield row
            elif not final.content_hash or may_be_same_content(
                final.content_hash, self.hash_now(row)
            ):
                yield final
            else:
                changed.append(row.name)
                yield Row.of(row.cells, Answer())
        if changed:
            logger.warning(
                "Left out a person's label for %s that changed afterwards, such as %s.",
                *(counted(len(changed), "file"), changed[0]),
            )

    def as_labelled(self, rows: Iterable[Row]) -> LabelledSet:
        """The rows that have a label, in the form that tasks and examples are made from."""
        labelled = [
            LabelledRow(
                self.item(row), (a.label,) if a.label else (), row.name, a.source, joined=True
            )
            for row in rows
            if (a := row.answer).is_ok
        ]
        return LabelledSet(str(self.path), labelled)

    @cached_property
    def _edits(self) -> dict[Content, Answer]:
        edits = ((row, edit) for row in self.rows if row.content_hash and (edit := row.edited))
        return unless_disputed((self.content_of(row), edit, edit) for row, edit in edits)

    # Writing

    def beside(self, ending: str) -> AnyPath:
        return self.path.with_name(f"{self.path.stem}.{ending}")

    def unused_name(self, kind: str, suffix: str) -> AnyPath:
        return next(p for n in count(1) if not (p := self.beside(f"{kind}-{n}{suffix}")).exists())

    def sheet(self, rows: Iterable[Row], more: Sequence[str] = ()) -> Sheet:
        """Other rows, under this table's columns and any `more`."""
        return Sheet([*dict.fromkeys([*self.columns, *more])], rows, self.score_columns, self.types)

    def replace(self, sheet: Sheet) -> None:
        """Write the table anew, unless someone else has done so since it was read."""
        self.require_unchanged()
        sheet.write(self.path)
        if self.written_by_0_2:
            self.written_by_0_2.file.unlink(missing_ok=True)

    def copy_to(self, path: Path, rows: Iterable[Row], more: Sequence[str] = ()) -> None:
        """Write rows of this table to another, with paths that start from that one's folder."""
        if str(path.parent.resolve()) != str(self.path.parent.resolve()):
            cell_for = paths_from(path.parent)
            rows = (r.with_cells({"image": cell_for(self.item(r).path or path)}) for r in rows)
        self.sheet(rows, more).write(path)


def names_in_cell(label: str, multi_label: bool) -> Labels:
    if multi_label:
        return tuple(dict.fromkeys(split_label(label)))
    return (label,) if label else ()


def _names_in(labels: Iterable[str]) -> list[str]:
    """Whole and in parts, since `;` may or may not stand between classes."""
    return [
        *dict.fromkeys(name for label in labels for name in (label, *split_label(label)) if name)
    ]


def _is_there(content: AnyPath | Member) -> bool:
    return Item(content).weight() > 0 if isinstance(content, Member) else content.is_file()
