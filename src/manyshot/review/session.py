"""The rows of a review, kept in step with its files. The page knows a row by number."""

import logging
import re
import threading
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path

import numpy as np

from manyshot.core.errors import InputError
from manyshot.core.items import Item, ItemId
from manyshot.core.options import Options
from manyshot.core.parts import TIME, Box, Kind, Part, is_clip
from manyshot.core.replacing import file_stamp
from manyshot.core.streams import Mapped
from manyshot.core.summary import Json
from manyshot.core.task import HUMAN, Example
from manyshot.core.wording import counted
from manyshot.inputs.labelled import LabelledSet
from manyshot.inputs.listing import natural_order
from manyshot.inputs.sources import Source
from manyshot.inputs.task_setup import has_several_labels
from manyshot.jobs.preparing import with_a_range
from manyshot.labelers.factory import is_local
from manyshot.labelers.interface import Closeness
from manyshot.labels.audit import Audit
from manyshot.labels.certified import set_aside_if_void
from manyshot.labels.people import Content, Decision, People
from manyshot.labels.row import ODDNESS, WHERE, Answer, Row
from manyshot.labels.table import FileHashes, LabelTable
from manyshot.providers.model import PROVIDERS
from manyshot.review.history import History, writing_alone
from manyshot.review.renaming import Renaming
from manyshot.review.row_index import Bursts, RowIndex, UnfamiliarGroups
from manyshot.review.starting import Given
from manyshot.review.tabs import ELSEWHERE, Revisions, Subject, View, Whole
from manyshot.stats.arrays import Indices
from manyshot.store.database import store_folder
from manyshot.trust.collection_record import record_path

logger = logging.getLogger(__name__)

_DIGIT_KEYS = 10
_BOX = re.compile(r"(\d{1,9}),(\d{1,9}),([1-9]\d{0,8}),([1-9]\d{0,8})")


class Session:
    """One review of one table of predictions.

    The predictions come first, and the given examples take the numbers after them. Whoever
    uses it from a thread does so within a `turn`.
    """

    audit: Audit
    row_index: RowIndex
    groups: UnfamiliarGroups
    multi_label: bool
    _ids: list[ItemId]
    people: People
    _decisions_stamp: tuple[object, object]
    classes: list[str]

    def __init__(self, predictions: Path, examples: Source, options: Options) -> None:
        if not is_local(options.model):
            raise InputError(
                "The review page refits its model, so it takes a local one, such as local:fast."
            )
        self.path, self.options, self.store = predictions, options, store_folder(options.store)
        self.revisions, self.view, self._lock = Revisions(), View(), threading.Lock()
        self.edition = 0
        """Goes up whenever the rows get other numbers."""
        self._ids_before: list[ItemId] = []
        """Of the last edition's rows."""
        self._hashes: FileHashes = {}
        self._stamps, self.table = self._open_table()
        self.table.require_images()
        self.options = options = options.following(self.table.is_tree)
        self.history = History(predictions)
        self.given = Given(examples, options, self.table)
        self.bursts = Bursts.given(self.table, options.reading)
        self._read(self.table)
        self._choose_a_range()
        self._warn_of_renamed_examples()
        if options.multi_label is not None:
            with self.turn(writes=True):
                self.history.record.multi_label = options.multi_label
                self.history.save()

    # Keeping up with other tabs, and with the files

    @contextmanager
    def turn(self, view: View = ELSEWHERE, writes: bool = False) -> Iterator[None]:
        """Sole use of the session, which first reads whatever has changed on disk."""
        with self._lock, writing_alone(self.path) if writes else nullcontext():
            self.view = ELSEWHERE
            self._catch_up()
            self.view = view
            self.history.meet(view.tab)
            yield

    @contextmanager
    def turn_on_the_rows_of(self, edition: int) -> Iterator[None]:
        """To hand back slow work that knows rows by their numbers."""
        with self.turn():
            if self.edition != edition:
                raise InputError("The table's rows changed while the model worked; try again.")
            yield

    def require_fresh(self, *subjects: Subject) -> None:
        """Refuse a request whose tab has not seen the last change to one of these."""
        self.revisions.require_fresh(self.view, subjects)

    def reload(self) -> None:
        """After the table or its classes have changed."""
        ids, multi_label = self._ids, self.multi_label
        labels, classes, terms = self._peoples_labels(), self.classes, self.audit.terms
        stamps, table = self._open_table()
        table.require_images(present=False)
        bursts = Bursts.given(table, self.options.reading)
        self._read(table)
        self._stamps = stamps
        is_renumbered = ids != self._ids or multi_label != self.multi_label
        if is_renumbered or not self.bursts.are_guessed:
            self.bursts = bursts
        changed: list[Subject] = [Whole.AUDIT] if terms != self.audit.terms else []
        if is_renumbered:
            self.edition, self._ids_before = self.edition + 1, ids
            # Even the tab that did it may have further requests on their way, by the old numbers.
            self.revisions.note(ELSEWHERE, [Whole.ROWS])
        else:
            changed += {number for number, _ in labels ^ self._peoples_labels()}
        self._note(changed, classes)

    def renumbered(self, edition: int, numbers: list[int]) -> Json | None:
        """The present numbers of rows of this edition or the last. None for an older edition.

        A row that is gone has that of a row which its file has gained, if there is one.
        """
        if edition not in (self.edition, self.edition - 1):
            return None
        ids = self._ids if edition == self.edition else self._ids_before
        known, places = set(ids), list[int | None]()
        for number in numbers:
            if not 0 <= number < len(ids):
                raise InputError(f"There is no row {number}.")
            was_example, key = number >= len(ids) - sum(self.given.sizes), ids[number]
            same = [n for n in self.numbers_of(key) if self.is_example(n) == was_example]
            gained = (n for n in self._files.get(key.whole, ()) if self._ids[n] not in known)
            places.append(min(same, key=lambda n: abs(n - number)) if same else next(gained, None))
        return {"edition": self.edition, "numbers": places}

    def reload_audit(self) -> None:
        stamp, self.audit = file_stamp(self.audit.path), Audit(self.table)
        self._audit_stamp = stamp
        self._mark_certified()
        self._note([Whole.AUDIT], self.classes)

    def read_decisions(self) -> list[int]:
        """Apply those that are new or gone. Returns the rows that this changes, copies too."""
        stamps, people = self._decision_stamps(), self.table.people()
        changes, classes = people.changes_from(self.people), self.classes
        has_new_checks = stamps[1] != self._decisions_stamp[1]
        self.people, self._decisions_stamp = people, stamps
        changed = self._apply(changes)
        # The certificate is slow to work out, and a check changes it only by ending its round.
        if has_new_checks and (self.view is ELSEWHERE or not self.audit.unchecked()):
            self._mark_certified()
        self._note(changed, classes)
        return changed

    def remember_multi_label(self) -> None:
        """Before a step after which the table alone may no longer show it."""
        if self.multi_label:
            self.history.record.multi_label = True

    def show_bursts(self, bursts: Bursts) -> None:
        self.bursts = bursts
        self._note([], self.classes)

    def _catch_up(self) -> None:
        renamed = self.history.record.renamed
        has_new_record = self.history.catch_up()
        if self._table_stamps() != self._stamps or self.history.record.renamed != renamed:
            self.reload()
        if file_stamp(self.audit.path) != self._audit_stamp:
            self.reload_audit()
        if self._decision_stamps() != self._decisions_stamp:
            self.read_decisions()
        if has_new_record:
            self._assign_keys()
            self._note([], self.classes)

    def _note(self, changed: Iterable[Subject], classes_before: list[str]) -> None:
        subjects = list(changed)
        if classes_before != self.classes:
            subjects += [Whole.CLASSES, *{*classes_before} - {*self.classes}]
        self.revisions.note(self.view, subjects)

    def _table_stamps(self) -> tuple[object, ...]:
        return file_stamp(self.path), file_stamp(record_path(self.path))

    def _decision_stamps(self) -> tuple[object, object]:
        return file_stamp(self.table.corrections.path), file_stamp(self.table.checks.path)

    def _peoples_labels(self) -> set[tuple[int, Answer]]:
        return {(n, self.answer(n)) for n in range(len(self.rows)) if self.is_human(n)}

    # The rows

    def image(self, number: int) -> Item:
        return self.table.item(self.row(number))

    def part(self, number: int) -> Part:
        return self.id_of(number).part

    def kind(self, number: int) -> Kind:
        part = self.part(number)
        return Kind.CLIP if part.is_whole and is_clip(self.rows[number].name) else part.kind

    def time(self, number: int) -> float | None:
        """Of the frame that the row is about, or that decided the label of its clip."""
        is_a_clip = self.kind(number) is Kind.CLIP
        return self.rows[number].number(TIME) if is_a_clip else self.part(number).time

    def rows_of_file(self, number: int) -> list[int]:
        """Those about the same file as this one, among the table's rows or among the examples."""
        return self.rows_of(self.id_of(number).whole, self.is_example(number))

    def file_number(self, number: int) -> int:
        return self._files[self._ids[number].whole][0]

    def rows_of(self, file: ItemId, are_examples: bool = False) -> list[int]:
        return [n for n in self._files.get(file, ()) if self.is_example(n) == are_examples]

    def is_drawn(self, number: int) -> bool:
        """Whether it is a box that the table itself has from a person."""
        is_box = self.kind(number) is Kind.BOX and not self.is_example(number)
        return is_box and self.rows[number].written.source == HUMAN

    def box(self, number: int) -> Box | None:
        """That of a run's `where` column. A person's column may have the same name."""
        cell = self.row(number).text(WHERE) if WHERE in self.table.own_columns else ""
        return Box(*map(int, found.groups())) if (found := _BOX.fullmatch(cell)) else None

    def is_odd(self, number: int) -> bool | None:
        """Whether the row is odder than an ordinary image may be, if the run could tell."""
        oddness, threshold = self.row(number).number(ODDNESS), self.closeness.threshold
        return None if oddness is None or threshold is None else oddness > threshold

    @property
    def closeness(self) -> Closeness:
        """Of the run that wrote the table."""
        return (self.table.record and self.table.record.closeness) or Closeness()

    @property
    def has_oddness(self) -> bool:
        """Whether the run that wrote the table could say that no class fits."""
        return ODDNESS in self.table.own_columns

    def number_of(self, item: Item) -> int:
        """Of the last row about the item, which is the example if there is one."""
        return self._numbers[item.id][-1]

    def numbers_of(self, key: ItemId) -> list[int]:
        return self._numbers.get(key, [])

    def is_example(self, number: int) -> bool:
        return number >= len(self.table.rows)

    def answer(self, number: int) -> Answer:
        """The row's label, with any decision applied."""
        return self.decided.get(number) or self.undecided[number]

    def undecided_examples(self) -> set[ItemId]:
        numbers = range(len(self.table.rows), len(self.rows))
        return {self._ids[n] for n in numbers if n not in self.decided}

    def example_sets(self) -> list[LabelledSet]:
        """The given examples and the human rows, with every decision applied."""
        parts, end = [list(filter(self.is_human, range(len(self.table.rows))))], len(self.rows)
        for size in reversed(self.given.sizes):
            parts.insert(0, list(range(end - size, end)))
            end -= size
        rows = (map(self._as_decided, part) for part in parts)
        return [labelled for labelled in map(self.table.as_labelled, rows) if labelled.rows]

    def _looks_for_things(self, kinds: Sequence[Kind]) -> bool:
        if self.options.find is not None:
            return self.options.find
        if Kind.FIND in self.kinds or (self.table.record and self.table.record.finding):
            return True
        boxes = [number for number, kind in enumerate(kinds) if kind in (Kind.BOX, Kind.FIND)]
        are_given = any(not (self.is_example(n) or self.is_drawn(n)) for n in boxes)
        has_pictures = self.kinds & {Kind.IMAGE, Kind.CLIP, Kind.FRAME}
        return bool(boxes and has_pictures and not are_given and Kind.TILE not in self.kinds)

    def new_classes(self) -> list[str]:
        """Those that only the reviewer's decisions have, in the order in which they were made."""
        given = {*self.listed, *self.row_index.classes, *self.row_index.example_classes}
        return [name for name in self.row_index.classes_in_use() if name not in given]

    def open_groups(self) -> dict[int, Indices]:
        """The unfamiliar groups that await an answer, with their rows that are still to review."""
        dismissed = set(map(self.groups.holding_most_of, self.history.record.dismissed))
        left = {g: self.row_index.unreviewed(rows) for g, rows in self.groups.members.items()}
        return {g: rows for g, rows in left.items() if len(rows) > 1 and g not in dismissed}

    def _as_decided(self, number: int) -> Row:
        """With the hash of the picture that the person saw."""
        row = self.rows[number]
        return Row.of((self.people.applied_to(row) or row).cells, self.answer(number))

    def is_human(self, number: int) -> bool:
        return self.answer(number).source == HUMAN

    def id_of(self, number: int) -> ItemId:
        self.row(number)
        return self._ids[number]

    def name(self, number: int) -> str:
        return f"{self.row(number).name}{self.part(number)}".encode(errors="replace").decode()

    def row(self, number: int) -> Row:
        if not 0 <= number < len(self.rows):
            raise InputError(f"There is no row {number}.")
        return self.rows[number]

    # Reading the files

    def _open_table(self) -> tuple[tuple[object, ...], LabelTable]:
        stamps = self._table_stamps()
        table = LabelTable(
            self.path, bands=self.options.bands, store=self.store, hashes=self._hashes
        )
        table.value_range = self.options.value_range
        return stamps, table

    def _read(self, table: LabelTable) -> None:
        # What can fail comes first, so that a damaged file leaves the session as it was.
        stamps, audit_stamp = self._decision_stamps(), file_stamp(table.audit_path)
        audit, people, multi_label = Audit(table), table.people(), self._is_multi_label(table)
        set_aside_if_void(audit)
        self.table, self.audit, self.people, self.multi_label = table, audit, people, multi_label
        self._decisions_stamp, self._audit_stamp = stamps, audit_stamp
        renamings = [Renaming(*names, self.multi_label) for names in self.history.record.renamed]
        self.rows = [*table.rows, *self.given.rows(renamings)]
        self._ids = list(map(table.id_of, self.rows))
        self.undecided = list(map(self._before_any_decision, range(len(self.rows))))
        self.listed = self.given.classes(renamings)
        sources = Counter(a.source for a in self.undecided[: len(table.rows)] if a.label)
        self.paid_for = {s: rows for s, rows in sources.items() if s.partition(":")[0] in PROVIDERS}
        self._numbers = defaultdict[ItemId, list[int]](list)
        self._copies = defaultdict[Content, list[int]](list)
        self._files = defaultdict[ItemId, list[int]](list)
        for number, row in enumerate(self.rows):
            self._numbers[self._ids[number]].append(number)
            self._files[self._ids[number].whole].append(number)
            if row.content_hash:
                self._copies[table.content_of(row)].append(number)
        kinds = list(map(self.kind, range(len(self.rows))))
        self.kinds = {*kinds[: len(table.rows)]}
        self.looks_for_things = self._looks_for_things(kinds)
        """Whether Relabel does, where otherwise it labels the same rows again."""
        boxless = np.array([kind is Kind.NO_BOX for kind in kinds])
        self.row_index = RowIndex(
            self.rows, self.undecided, len(table.rows), self.multi_label, self.has_oddness, boxless
        )
        self.groups = UnfamiliarGroups(table)
        self.decided = dict[int, Answer]()
        self._apply(people.decisions.values())
        self._mark_certified()

    def _before_any_decision(self, number: int) -> Answer:
        """Pending, where a person labelled a file that has since been replaced."""
        edit = self.table.edit_of(row := self.rows[number])
        is_labelled = edit or self._ids[number] in self.people.decisions
        is_replaced = is_labelled and not self.is_example(number) and self.table.has_changed(row)
        return Answer() if is_replaced else edit or row.written

    def _apply(self, decisions: Iterable[Decision]) -> list[int]:
        """Work out anew the rows that these decisions bear on. Returns those that changed."""
        people, changed = self.people, []
        numbers = dict.fromkeys(
            number
            for decision in decisions
            for number in (*self.numbers_of(decision.key), *self._copies.get(decision.content, ()))
        )
        for number in numbers:
            if self.is_example(number):  # The page never changes its files, so a correction wins.
                standing = people.decisions.get(self._ids[number])
            else:
                standing = people.decision_on(row := self.rows[number])
                if standing and self.table.has_changed(people.applied_to(row) or row):
                    standing = None
            if (answer := standing.answer if standing else None) != self.decided.pop(number, None):
                changed.append(number)
                self.row_index.show_decision(number, answer)
            if answer:
                self.decided[number] = answer
        index = self.row_index
        names = {*self.listed, *index.classes, *index.classes_in_use()}
        self.classes = sorted(names, key=natural_order)
        if record := self.table.record:
            self.classes.sort(key=record.rank)
        self._assign_keys()
        return changed

    def _assign_keys(self) -> None:
        """A class keeps its digit for good, and that of a merged or deleted one stays idle."""
        record = self.history.record
        made = dict.fromkeys([*record.made_classes, *self.new_classes()])
        ranks = {name: rank for rank, name in enumerate(made, 1)}
        keyless = sorted(
            (name for name in self.classes if name not in record.keys),
            key=lambda name: ranks.get(name, 0),
        )
        holders, keys = {"", *self.classes, *(old for old, _ in record.renamed)}, list(record.keys)
        for place, name in enumerate(keys):
            if keyless and name not in holders:
                keys[place] = keyless.pop(0)
        record.keys = [*keys, *keyless][:_DIGIT_KEYS]

    def _mark_certified(self) -> None:
        certified = self.audit.certified()
        self.row_index.certified[self.audit.numbers] = False if certified is None else certified

    def _choose_a_range(self) -> None:
        """That of the run which wrote the table, or else the one that a run would choose."""
        table, record = self.table, self.table.record
        if record and self.options.value_range is None:
            self.options = self.options.changed(value_range=record.value_range or "own")
        examples = [Example(table.item(row), (row.written.label,)) for row in self.given.rows()]
        self.options = with_a_range(self.options, examples, Mapped(table.item, table.rows))
        table.value_range = self.options.value_range

    def _warn_of_renamed_examples(self) -> None:
        """Of those that no correction covers, since they were not given when it was done."""
        given = enumerate(self.given.rows(), len(self.table.rows))
        if renamed := [
            r.written.label for n, r in given if r != self.rows[n] and n not in self.decided
        ]:
            logger.warning(
                "An earlier review renamed or deleted the class %r, so the page does the same for "
                "%s. Rename them in your files too, or label will bring the class back.",
                *(renamed[0], counted(len(renamed), "example")),
            )

    def _is_multi_label(self, table: LabelTable) -> bool:
        """By the option, the table, or where nothing has recorded it, the examples."""
        if self.options.multi_label is not None:
            return self.options.multi_label
        if table.multi_label or table.record or self.history.record.multi_label is not None:
            return table.multi_label
        distinct = {row.written.label: row for row in self.given.rows()}.values()
        return has_several_labels(table.as_labelled(distinct).rows)
