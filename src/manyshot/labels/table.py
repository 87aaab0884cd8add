"""The table of labels, which every command and the review page read and write through."""

import logging
import os
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from itertools import count, starmap, takewhile
from pathlib import Path
from typing import Any

from manyshot.core.errors import InputError, ManyshotError
from manyshot.core.items import Item, ItemId, Member, Question, RangeOption, version_of
from manyshot.core.parts import KIND, PART_COLUMNS, WHOLE, Part
from manyshot.core.paths import AnyPath, StrPath
from manyshot.core.replacing import copy_aside, file_stamp
from manyshot.core.scratch import Spool
from manyshot.core.task import HUMAN, NO_CLASS, Labels, Status
from manyshot.core.wording import counted
from manyshot.images.ranges import on_ranges
from manyshot.inputs.boxes import CATEGORY, CONFIDENCE
from manyshot.inputs.class_names import split_label
from manyshot.inputs.labelled import LabelledRow, LabelledSet
from manyshot.inputs.tables.headers import is_output, positions, squash
from manyshot.inputs.tables.locating import paths_from
from manyshot.inputs.tables.reading import stream_verbatim
from manyshot.inputs.tables.values import question_columns, read_question
from manyshot.inputs.tables.vocabulary import placeholders_among
from manyshot.inputs.tables.writing import WRITTEN_SUFFIXES, parquet_type, write_table
from manyshot.inputs.task_setup import has_several_labels
from manyshot.labels.migration import Migration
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
    DISPUTED,
    FLAGGED,
    MARKS,
    ODDNESS,
    PREDICTED,
    SCORE,
    STATUSES,
    SURE_LABEL,
    UNFAMILIAR,
    Answer,
    Row,
    RowSpool,
    as_compared,
    as_number,
    as_share,
    content_hash,
    may_be_same_content,
    out_of_the_way,
)
from manyshot.trust.collection_record import read_record, write_record

logger = logging.getLogger(__name__)

IN_MEMORY = "<image "
"""How the name of an image that has no file starts."""

FileHashes = dict[str, tuple[object, str]]
"""By an image's name, its file's stamp, and its content hash as of that stamp."""

_UNNAMED_MODEL = "model"
_OUR_HEADINGS = {squash(name): name for name in (PREDICTED, CONTENT_HASH)}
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
            cells, is_human = row.cells, row.cells["source"] == HUMAN
            if names := self.score_columns:
                cells = {**cells, **{n: None if is_human else row.number(n) for n in names}}
            yield list(map(cells.get, self.columns))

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
        hashes: FileHashes | None = None,
    ) -> None:
        """`on_disk` keeps the rows out of memory. Only a migration reads the `store`.

        Whoever reads a table many times can keep its `hashes`, so that no image is read again.
        """
        if path.is_dir() or path.suffix.lower() not in WRITTEN_SUFFIXES:
            raise InputError(f"{path} is not a table of labels, such as labels.csv.")
        self.path, self.bands, self._stamp = path, bands, file_stamp(path)
        self.record = read_record(path)
        self.value_range: RangeOption = self.record.value_range if self.record else None
        self._resolve = lru_cache(_PATHS_TO_REMEMBER)(os.path.realpath)
        self._id_of_image = lru_cache(_PATHS_TO_REMEMBER)(self._find_id)
        self._hashes: FileHashes = {} if hashes is None else hashes

        self._heading, records, self._types = stream_verbatim(path)
        given = [_OUR_HEADINGS.get(squash(name), name) for name in self._heading.columns]
        if "label" not in given and any(name.endswith("_source") for name in given):
            raise InputError(
                f"{path} has no label column. If it joins attributes, give the table that label "
                "wrote, under its first name and with the files that were beside it."
            )
        if "label" not in given:
            raise InputError(f"{path} needs rows with an image and a label.")
        self.first_column = "image" if "image" in given else "question"
        self.questions = question_columns(given)
        """The columns of each row's own question, if the rows have them."""
        self.is_output, self.names_sources = is_output(given), "source" in given
        self._migration = None if CONTENT_HASH in given else Migration.of(path, store)
        self.has_predicted = not self._migration and _has_our_predicted(given)
        self._names = self._names_of(self._heading.columns)
        if UNFAMILIAR in self._names and UNFAMILIAR not in self._after_the_answer:
            # It is a person's column, and must not be read as groups.
            renamed = out_of_the_way(list(self._names), [UNFAMILIAR])
            self._names |= {old: new for new, old in renamed.items() if new != old}

        self._label_pairs: dict[tuple[str, str], None] = {}
        """Each distinct `predicted` and `label`, noted while reading, to spare another pass."""
        rows = starmap(self._row, records)
        self.rows: list[Row] | Spool[Row] = RowSpool(rows) if on_disk else list(rows)
        self.shows_edits = self.has_predicted and not self._fill_if_cleared()
        """Whether a label that a person changed is known for theirs, whatever its source says."""
        self.classes = self._respell()
        if self._migration:
            self.shows_edits = self._migration.mark_edits(self.rows)

    # Reading

    def _names_of(self, headings: Sequence[str]) -> dict[str, str]:
        """What each column goes by. Ours are known however a spreadsheet has spelt them."""
        names = {heading: heading for heading in headings}
        for name in (PREDICTED, CONTENT_HASH):
            if self.has_predicted and name not in names:
                names |= {headings[at]: name for at in positions(headings, [squash(name)])}
        if PREDICTED in names and not self.has_predicted:
            names[PREDICTED] = f"input_{PREDICTED}"
        return names

    def _row(self, line: int, given: Mapping[str, Any]) -> Row:
        cells = dict(zip(self._names.values(), given.values(), strict=True))
        row = Row(cells)
        label, sure = row.text("label").strip(), as_share(confidence := row.text("confidence"))
        if confidence and (sure is None or not 0 <= sure <= 1):
            raise InputError(f"{self._heading.at_line(line)}: the confidence is not from 0 to 1.")
        name = row.text(self.first_column).strip()
        if not (name or self.questions):
            raise InputError(f"{self._heading.at_line(line)}: the image cell is empty.")
        status = row.text("status").lower() or (Status.OK if label else Status.PENDING).value
        source = row.text("source") if self.names_sources else _UNNAMED_MODEL
        source = HUMAN if source.lower() in ("", HUMAN) else source
        if self.has_predicted:
            predicted = row.text(PREDICTED).strip()
        else:  # No model labels a row that it failed on.
            has_failed = status in STATUSES and status != Status.OK
            predicted = "" if source == HUMAN or has_failed else label
        is_calibrated = row.text("calibrated").lower() == "true"
        cells.update(zip(Answer._fields, (label, sure, is_calibrated, status, source), strict=True))
        cells[self.first_column], cells[PREDICTED] = name, predicted
        cells[CONTENT_HASH] = row.content_hash.lower()
        if FLAGGED in cells and row.text(FLAGGED).lower() in ("true", "false"):
            cells[FLAGGED] = row.is_flagged
        if UNFAMILIAR in cells:
            cells[UNFAMILIAR] = row.unfamiliar
        if ODDNESS in self._after_the_answer:
            cells[ODDNESS] = row.number(ODDNESS)
        self._label_pairs[predicted, label] = None
        return row

    def _fill_if_cleared(self) -> bool:
        """Whether `predicted` was emptied, which counts as deleting it and not as edits."""
        has_answers = self.record and any(self.record.label_counts.values())
        if not has_answers or any(predicted for predicted, _ in self._label_pairs):
            return False
        for number in range(len(self.rows)):
            answer = (row := self.rows[number]).written
            if answer.is_ok and answer.source != HUMAN:
                self.rows[number] = row.with_cells({PREDICTED: answer.label})
                self._label_pairs[answer.label, answer.label] = None
        return True

    def _respell(self) -> list[str]:
        """Give each label its class's spelling. Returns the classes, people's own too."""
        predicted, labels = ({pair[side]: None for pair in self._label_pairs} for side in (0, 1))
        known = self.record.classes if self.record else _names_in(predicted)
        spelling = Spelling(known, bool(self.record and self.record.multi_label), self.is_tree)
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

    @cached_property
    def columns(self) -> list[str]:
        others = (name for given, name in self._names.items() if not self._is_left_out(given))
        return list(dict.fromkeys([*self.own_columns, *others]))

    @cached_property
    def own_columns(self) -> list[str]:
        """Those that say what a row is about, and what the run made of it."""
        more = self._after_the_answer
        return [self.first_column, *Answer._fields, PREDICTED, *more, CONTENT_HASH]

    @cached_property
    def parts(self) -> list[str]:
        """The columns in which a run said which part of its file a row is about."""
        return [name for name in self._after_the_answer if name in PART_COLUMNS]

    @cached_property
    def _after_the_answer(self) -> list[str]:
        """A run's further columns come before the content hash. After it, names are anyone's."""
        if not self.is_output:
            return []
        given = list(self._names.values())
        start = given.index(PREDICTED if self.has_predicted else "source") + 1
        # Release 0.2.0 had only the two.
        marks = (*MARKS, SURE_LABEL) if self.has_predicted else (FLAGGED, DISPUTED)
        names = (*PART_COLUMNS, *marks) if {CONTENT_HASH, KIND} <= {*given} else marks
        found = takewhile(names.__contains__, given[start:])
        return [name for name in found if not self._migration or self._migration.has_column(name)]

    @cached_property
    def types(self) -> dict[str, Any]:
        """Of the columns that came from a Parquet file, and that no run wrote."""
        types = {self._names.get(given, given): kind for given, kind in self._types.items()}
        theirs = types.keys() - {*self.own_columns, *self.score_columns}
        return {name: types[name] for name in self.columns if name in theirs}

    @cached_property
    def columns_about_files(self) -> list[str]:
        """The user's columns that never differ among the rows of an image, such as its site."""
        ours, firsts = (
            {*self.own_columns, *self.score_columns, CATEGORY, CONFIDENCE},
            dict[str, Row](),
        )
        names = [name for name in self.columns if name not in ours]
        for row in self.rows if names else ():
            first = firsts.setdefault(row.name, row)
            names = [name for name in names if row.text(name) == first.text(name)]
        return names

    def _is_left_out(self, column: str) -> bool:
        """A certificate is about the labels that it came with, so it is never passed on."""
        if column == CERTIFIED:
            return all(as_compared(row.cells[column]) in ("true", "false") for row in self.rows)
        is_unnamed = not self._heading.as_written(column)
        return is_unnamed and not any(row.text(column) for row in self.rows)

    def may_have_edits_in(self, column: str, input_hashes: Collection[str]) -> bool:
        """Whether a cell that differs from the input's is an edit, given that column's hashes."""
        if self._migration:
            return self._migration.has_edits(column, self.rows)
        return bool(self.record and self.record.input_hashes.get(column) in input_hashes)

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

    @property
    def is_tree(self) -> bool:
        """Whether its classes are paths. Without a record, its columns tell."""
        return self.record.is_tree if self.record else SURE_LABEL in self.own_columns

    def names(self, label: str) -> Labels:
        """The classes in a label's cell."""
        return names_in_cell(label, self.multi_label)

    @cached_property
    def tells_no_class(self) -> bool:
        """Whether the run measured oddness, so that `unknown` is an answer like any label."""
        is_multi_label = self.record.multi_label if self.record else self.multi_label
        return ODDNESS in self.own_columns and not is_multi_label

    def model_answer(self, row: Row) -> Answer:
        """As `Row.predicted`, but a row that was too odd for any class is labelled `NO_CLASS`."""
        if self.tells_no_class and not row.cells[PREDICTED] and row.cells[ODDNESS] is not None:
            return Answer(NO_CLASS, status=Status.OK.value)
        return row.predicted

    @property
    def is_stale(self) -> bool:
        """Whether the file has been written since it was read."""
        return file_stamp(self.path) != self._stamp

    def require_unchanged(self) -> None:
        if self.is_stale:
            raise InputError(f"{self.path} has changed since it was read; run the command again.")

    # What a row is about

    def require_images(self, present: bool = True) -> None:
        """Refuse a table of questions, or with `present`, one of images that are all missing."""
        if self.questions:
            raise InputError(f"{self.path} answers questions, and this needs images with classes.")
        if not self.rows:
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
        image, question = self.locate(row) if row.text("image") else None, self._question_of(row)
        item = Item(image, columns, self.bands, part=self.part_of(row), question=question)
        return on_ranges(item, self.value_range)

    def part_of(self, row: Row) -> Part:
        """Of a row of this table, or of one beside it, which may have columns that this lacks."""
        is_plain = row.cells.keys().isdisjoint(PART_COLUMNS)
        return WHOLE if is_plain else Part.in_cells(row.cells, row.name)

    def id_of(self, row: Row) -> ItemId:
        """Of a row of this table, or of one beside it."""
        file = self._id_of_image(row.name) if row.text("image") else Item(None).id
        return file._replace(part=self.part_of(row)).asked(self._question_of(row))

    def _question_of(self, row: Row) -> Question | None:
        if not (self.questions and (names := question_columns(row.cells))):
            return None
        return read_question({name: row.text(name).strip() for name in names}, str(self.path))

    def identity(self, row: Row) -> Cells:
        """The cells by which a file beside the table names the row."""
        cells = {name: row.text(name) for name in ("image", *self.parts, *self.questions)}
        part = self.part_of(row)
        return cells if part.is_whole else cells | {n: c for n, c in part.cells.items() if c}

    def content_of(self, row: Row) -> Content:
        return row.content_hash, self.part_of(row)

    def hash_now(self, row: Row) -> str:
        """The content hash of what the row's file holds at this moment."""
        if not row.text("image") or row.name.startswith(IN_MEMORY):
            return ""
        try:
            item = Item(self.locate(row), question=self._question_of(row))
        except ManyshotError:
            return ""
        stamp = version_of(item.content)
        name = row.name + (item.question.key if item.question else "")
        if name not in self._hashes or self._hashes[name][0] != stamp:
            self._hashes[name] = stamp, content_hash(item)
        return self._hashes[name][1]

    def has_changed(self, row: Row) -> bool:
        """Whether the row's file now holds something else than was labelled."""
        then = row.content_hash
        return bool(then) and not may_be_same_content(then, self.hash_now(row))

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
        return self._edits.get(self.content_of(row)) if self._edits else None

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
            elif self.has_changed(final):
                changed.append(row.name)
                yield Row.of(row.cells, Answer())
            else:
                yield final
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

    @property
    def audit_path(self) -> AnyPath:
        return self.beside("audit.json")

    def unused_name(self, kind: str, suffix: str) -> AnyPath:
        return next(p for n in count(1) if not (p := self.beside(f"{kind}-{n}{suffix}")).exists())

    def sheet(self, rows: Iterable[Row], more: Sequence[str] = ()) -> Sheet:
        """Other rows, under this table's columns and any `more`."""
        return Sheet([*dict.fromkeys([*self.columns, *more])], rows, self.score_columns, self.types)

    def widened(self, parts: Collection[str]) -> Sheet:
        """The table with these of `PART_COLUMNS` too. A person's of the same name is renamed."""
        if not (new := [name for name in parts if name not in self.parts]):
            return self.sheet(self.rows)
        own = [name for name in self.own_columns if name not in self.parts]
        after = own.index(PREDICTED) + 1
        own[after:after] = [name for name in PART_COLUMNS if name in (*self.parts, *new)]
        theirs = out_of_the_way([n for n in self.columns if n not in self.own_columns], new)

        def widen(row: Row) -> Row:
            item = self.item(row)
            said = item.part.cells | {KIND: item.kind.value}
            moved = {name: row.cells[old] for name, old in theirs.items()}
            return row.with_cells(moved | {name: said[name] for name in new})

        types = {name: self.types[old] for name, old in theirs.items() if old in self.types}
        return Sheet([*own, *theirs], map(widen, self.rows), self.score_columns, types)

    def replace(self, sheet: Sheet) -> None:
        """Write the table anew, unless someone else has done so since it was read."""
        self.require_unchanged()
        sheet.write(self.path)
        if self._migration:
            self._migration.finish()

    def keep_a_copy(self) -> AnyPath:
        """Copy the table and its record to a new name, under which its edits are still known."""
        copy = self.path.with_name(copy_aside(self.path).name)
        if self._migration:
            self.sheet(self.rows).write(copy)
        if self.record:
            write_record(copy, self.record)
        return copy

    def copy_to(self, path: Path, rows: Iterable[Row], more: Sequence[str] = ()) -> None:
        """Write rows of this table to another, with paths that start from that one's folder."""
        if str(path.parent.resolve()) != str(self.path.parent.resolve()):
            cell_for = paths_from(path.parent)
            rows = (r.with_cells({"image": cell_for(self.item(r).path or path)}) for r in rows)
        sheet = self.sheet(rows, more)
        if (self.path.suffix.lower(), path.suffix.lower()) == (".jsonl", ".parquet"):
            theirs = [n for n in self.columns if n not in (*self.own_columns, *self.score_columns)]
            types = {n: parquet_type(row.cells[n] for row in self.rows) for n in theirs}
            sheet = replace(sheet, types=types)
        sheet.write(path)


def certified_path(table: AnyPath) -> AnyPath:
    return table.with_name(f"{table.stem}.certified{table.suffix}")


def names_in_cell(label: str, multi_label: bool) -> Labels:
    if multi_label:
        return tuple(dict.fromkeys(split_label(label)))
    return (label,) if label else ()


def _has_our_predicted(columns: Sequence[str]) -> bool:
    """An input's column of that name would come later, in a table that has no content hash."""
    if PREDICTED not in columns:
        return False
    return CONTENT_HASH in columns or (
        is_output(columns) and columns.index(PREDICTED) <= columns.index("source") + 1
    )


def _names_in(labels: Iterable[str]) -> list[str]:
    """Whole and in parts, since `;` may or may not stand between classes."""
    return [
        *dict.fromkeys(name for label in labels for name in (label, *split_label(label)) if name)
    ]


def _is_there(content: AnyPath | Member) -> bool:
    return Item(content).weight() > 0 if isinstance(content, Member) else content.is_file()
