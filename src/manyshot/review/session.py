"""The rows of a review, and a person's decisions about them. The page knows a row by number."""

import logging
import re
import threading
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from itertools import chain
from pathlib import Path

import numpy as np

from manyshot.core.errors import InputError
from manyshot.core.items import Item, ItemId
from manyshot.core.options import Options
from manyshot.core.parts import TIME, Box, Kind, Part, is_clip
from manyshot.core.replacing import file_stamp
from manyshot.core.streams import Mapped
from manyshot.core.summary import Json
from manyshot.core.task import HUMAN, NO_CLASS, Example
from manyshot.core.wording import counted, useless_flags
from manyshot.inputs.class_names import ClassIndex
from manyshot.inputs.labelled import LabelledSet
from manyshot.inputs.listing import natural_order
from manyshot.inputs.sources import Source
from manyshot.inputs.task_setup import has_several_labels
from manyshot.jobs.preparing import with_a_range
from manyshot.labelers.factory import is_local
from manyshot.labelers.interface import Closeness
from manyshot.labels.audit import Audit
from manyshot.labels.certified import set_aside_if_void
from manyshot.labels.people import Cells, Content, Decision, People
from manyshot.labels.review_record import Step
from manyshot.labels.row import DISPUTED, ODDNESS, WHERE, Answer, Row
from manyshot.labels.table import FileHashes, LabelTable
from manyshot.providers.model import PROVIDERS
from manyshot.review.history import History, change_rows, writing_alone
from manyshot.review.renaming import Renaming
from manyshot.review.row_index import Bursts, Order, RowIndex, Show, UnfamiliarGroups
from manyshot.review.starting import Given
from manyshot.review.tabs import ELSEWHERE, Revisions, Subject, View, Whole
from manyshot.stats.arrays import Indices
from manyshot.store.database import store_folder
from manyshot.trust.collection_record import record_path

logger = logging.getLogger(__name__)

PAGE_SIZE = 48
MOST_AT_ONCE = 24
"""How many images are shown side by side, to get one label."""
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
    _people: People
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
        changes, classes = people.changes_from(self._people), self.classes
        has_new_checks = stamps[1] != self._decisions_stamp[1]
        self._people, self._decisions_stamp = people, stamps
        changed = self._apply(changes)
        # The certificate is slow to work out, and a check changes it only by ending its round.
        if has_new_checks and (self.view is ELSEWHERE or not self.audit.unchecked()):
            self._mark_certified()
        self._note(changed, classes)
        return changed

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
        return {(n, self.answer(n)) for n in range(len(self.rows)) if self._is_human(n)}

    # The rows

    def image(self, number: int) -> Item:
        return self.table.item(self._row(number))

    def part(self, number: int) -> Part:
        return self._id_of(number).part

    def kind(self, number: int) -> Kind:
        part = self.part(number)
        return Kind.CLIP if part.is_whole and is_clip(self.rows[number].name) else part.kind

    def time(self, number: int) -> float | None:
        """Of the frame that the row is about, or that decided the label of its clip."""
        is_a_clip = self.kind(number) is Kind.CLIP
        return self.rows[number].number(TIME) if is_a_clip else self.part(number).time

    def rows_of_file(self, number: int) -> list[int]:
        """Those about the same file as this one, among the table's rows or among the examples."""
        return self.rows_of(self._id_of(number).whole, self.is_example(number))

    def rows_of(self, file: ItemId, are_examples: bool = False) -> list[int]:
        return [n for n in self._files.get(file, ()) if self.is_example(n) == are_examples]

    def is_drawn(self, number: int) -> bool:
        """Whether it is a box that the table itself has from a person."""
        is_box = self.kind(number) is Kind.BOX and not self.is_example(number)
        return is_box and self.rows[number].written.source == HUMAN

    def box(self, number: int) -> Box | None:
        """That of a run's `where` column. A person's column may have the same name."""
        cell = self._row(number).text(WHERE) if WHERE in self.table.own_columns else ""
        return Box(*map(int, found.groups())) if (found := _BOX.fullmatch(cell)) else None

    def is_odd(self, number: int) -> bool | None:
        """Whether the row is odder than an ordinary image may be, if the run could tell."""
        oddness, threshold = self._row(number).number(ODDNESS), self.closeness.threshold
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
        return self._last_number[item.id]

    def numbers_of(self, key: ItemId) -> list[int]:
        return self._numbers.get(key, [])

    def is_example(self, number: int) -> bool:
        return number >= len(self.table.rows)

    def answer(self, number: int) -> Answer:
        """The row's label, with any decision applied."""
        return self.decided.get(number) or self._undecided[number]

    def undecided_examples(self) -> set[ItemId]:
        numbers = range(len(self.table.rows), len(self.rows))
        return {self._ids[n] for n in numbers if n not in self.decided}

    def example_sets(self) -> list[LabelledSet]:
        """The given examples and the human rows, with every decision applied."""
        parts, end = [list(filter(self._is_human, range(len(self.table.rows))))], len(self.rows)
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
        return Row.of((self._people.applied_to(row) or row).cells, self.answer(number))

    def _is_human(self, number: int) -> bool:
        return self.answer(number).source == HUMAN

    def _id_of(self, number: int) -> ItemId:
        self._row(number)
        return self._ids[number]

    def name(self, number: int) -> str:
        return f"{self._row(number).name}{self.part(number)}".encode(errors="replace").decode()

    def _labels_of(self, numbers: list[int]) -> str:
        if len(numbers) == 1:
            return f"the label of {self.name(numbers[0])}"
        return counted(len(numbers), "label")

    def _row(self, number: int) -> Row:
        if not 0 <= number < len(self.rows):
            raise InputError(f"There is no row {number}.")
        return self.rows[number]

    # What the page shows

    def overview(self, show: Show = "open") -> Json:
        counts, total = self.row_index.counts(show), self.row_index.total
        record, classes = self.table.record, self.classes
        last = self.history.last_of(self.view.tab)
        return {
            "table": self.path.name,
            "attribute": next((one.name for one in self.options.attribute), None),
            "corrections": self.table.corrections.path.name,
            "model": self.options.model,
            "multi_label": self.multi_label,
            "classes": [{"name": name, "count": counts[name]} for name in classes],
            "key_order": [n if n in classes else None for n in self.history.record.keys],
            "edition": self.edition,
            "totals": {s: total(s) for s in ("open", "reviewed", "certified", "all", "examples")},
            "given": total("examples"),
            "predicted": len(self.audit.rows),
            "paid_for": self._paid_for,
            "audited": self.audit.terms is not None,
            "can_undo": last is not None,
            "undoes": last and last.summary,
            "undoes_a_check": bool(last and last.checks),
            "flagged": len(flagged := self.row_index.flagged),
            "flagged_to_review": len(self.row_index.unreviewed(flagged)),
            "useless_flags": useless_flags(len(flagged), len(self.table.rows)),
            "drift": record and record.drift,
            "groups": [{"group": g, "images": len(rows)} for g, rows in self.open_groups().items()],
            "has_bursts": self.bursts.are_known,
            "has_oddness": self.has_oddness,
            "oddness_threshold": self.closeness.threshold,
            "has_maps": bool(self.closeness.maps),
            "looks_for_things": self.looks_for_things,
            "has_boxes": bool(self.kinds & {Kind.BOX, Kind.FIND}),
        }

    def page(self, show: Show, name: str | None, order: Order, offset: int) -> Json:
        chosen = self.row_index.select(show, name, order)
        offset = max(0, offset if offset < len(chosen) else len(chosen) - PAGE_SIZE)
        numbers = chosen[offset : offset + PAGE_SIZE].tolist()
        return {"cards": self.cards(numbers), "offset": offset, "total": len(chosen)}

    def cards(self, numbers: list[int]) -> list[Json]:
        return [self._card(number, self._row(number)) for number in numbers]

    def burst(self, number: int) -> Json:
        """This row, and those of its burst that no person has labelled."""
        others = [n for n in self.bursts.of(number) if n != number and not self._is_human(n)]
        cards = self.cards([number, *others][:MOST_AT_ONCE])
        return {"cards": cards, "total": 1 + len(others), "is_guessed": self.bursts.are_guessed}

    def _card(self, number: int, row: Row) -> Json:
        before, answer, kind = self._undecided[number], self.answer(number), self.kind(number)
        beside = self.rows_of_file(number) if self.part(number).is_whole else []
        if number in self.decided:
            state = "accepted" if answer.agrees_with(before) else "changed"
        elif self.is_example(number):
            state = "example"
        elif answer.source == HUMAN:
            state = "accepted"
        else:
            state = "certified" if self.row_index.certified[number] else "open"
        return {
            "number": number,
            "file": self.name(number),
            "file_number": self._files[self._ids[number].whole][0],
            "kind": kind,
            "region": self.part(number).region,
            "time": self.time(number),
            "is_example": self.is_example(number),
            "is_drawn": self.is_drawn(number),
            "boxes": sum(self.kind(n) is Kind.BOX for n in beside),
            "labels": self.row_index.names(answer.label),
            "status": answer.status,
            "was": self.row_index.names(before.label),
            "confidence": before.confidence,
            "state": state,
            "flagged": row.is_flagged,
            "disputed": self.row_index.names(row.text(DISPUTED)),
            "unfamiliar": row.unfamiliar,
            "oddness": row.number(ODDNESS) if self.has_oddness else None,
            "where": self.box(number),
            "burst": len(self.bursts.of(number)),
        }

    # Decisions

    def decide(self, labels: dict[int, list[str]], is_check: bool = False) -> list[Json]:
        """Record a person's labels, as one step to undo. No labels means that no class fits.

        Returns the cards of these rows, and then of any copies that change with them.
        """
        if is_check:  # It is made blind, so it rests on no label that the tab has shown.
            self._require_unchecked(labels)
        else:
            self.require_fresh(*labels)
        self.require_fresh(*chain.from_iterable(labels.values()))
        index, rows = ClassIndex(self.classes, self.table.is_tree), {}
        for number, names in labels.items():
            if names and self.kind(number) is Kind.NO_BOX:
                raise InputError(
                    "This image has no box. Enlarge it, and draw one around the thing."
                )
            key, answer = self._id_of(number), Answer.of_person(self.label_cell(index, names))
            rows[key] = self.table.correction(self.rows[self.numbers_of(key)[0]], answer)
        step = Step(summary="the last check" if is_check else self._labels_of([*labels]))
        if is_check:
            checks = {key: row | {"label": row["label"] or NO_CLASS} for key, row in rows.items()}
            step.checks = change_rows(self.table.checks, checks)
        if any(len(names) != 1 for names in labels.values()):
            self.remember_multi_label()
        cards = self._correct(step, rows, labels)
        if is_check and not self.audit.unchecked():
            self.history.clear()  # The result is about to show, and the first result stands.
        return cards

    def accept(self, labels: dict[int, list[str]]) -> list[Json]:
        """As `decide`, but a decision that this tab made after showing these labels stands."""
        self.require_fresh(*labels)
        undecided = {n: names for n, names in labels.items() if n not in self.decided}
        changed = [card["number"] for card in self.decide(undecided)] if undecided else []
        return self.cards(list(dict.fromkeys([*labels, *changed])))

    def clear(self, number: int) -> list[Json]:
        self.require_fresh(number)
        decision = self._people.decision_on(self._row(number))
        key = decision.key if decision else self._id_of(number)
        if key not in self.table.corrections.read():
            return self.cards([number])
        step = Step(summary=f"the removal of {self._labels_of([number])}")
        return self._correct(step, {key: None}, [number])

    def remember_multi_label(self) -> None:
        """Before a step after which the table alone may no longer show it."""
        if self.multi_label:
            self.history.record.multi_label = True

    def label_cell(self, index: ClassIndex, names: Sequence[str]) -> str:
        """The cell for these names, in the known spelling of each."""
        names = [index.find(name) or name.strip() for name in names]
        if not all(names) or (len(names) > 1 and not self.multi_label):
            raise InputError("An image takes one class, and a class needs a name.")
        # Elsewhere, one such name would make the whole table look multi-label.
        if any(";" in name and (self.multi_label or not index.find(name)) for name in names):
            way = "" if self.multi_label else " To give several, start again with --multi-label."
            raise InputError(f"A class's name cannot contain ';', which separates labels.{way}")
        return ";".join(names) or ("" if self.multi_label else NO_CLASS)

    def _require_unchecked(self, numbers: Iterable[int]) -> None:
        audit = self.audit
        if not {*numbers} <= {audit.numbers[i] for i in audit.drawn}:
            raise InputError("Only the rows that were drawn can be checked.")
        if not {*numbers} <= {audit.numbers[i] for i in audit.unchecked()}:
            raise InputError("This image has been checked already, and its first check stands.")

    def _correct(
        self, step: Step, rows: Mapping[ItemId, Cells | None], numbers: Iterable[int]
    ) -> list[Json]:
        step.corrections = change_rows(self.table.corrections, rows)
        changed = self.read_decisions()
        self.history.add(step, [self.view.tab])
        return self.cards(list(dict.fromkeys([*numbers, *changed])))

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
        self.table, self.audit, self._people, self.multi_label = table, audit, people, multi_label
        self._decisions_stamp, self._audit_stamp = stamps, audit_stamp
        renamings = [Renaming(*names, self.multi_label) for names in self.history.record.renamed]
        self.rows = [*table.rows, *self.given.rows(renamings)]
        self._ids = list(map(table.id_of, self.rows))
        self._undecided = list(map(self._before_any_decision, range(len(self.rows))))
        self.listed = self.given.classes(renamings)
        sources = Counter(a.source for a in self._undecided[: len(table.rows)] if a.label)
        self._paid_for = {
            s: rows for s, rows in sources.items() if s.partition(":")[0] in PROVIDERS
        }
        self._numbers = defaultdict[ItemId, list[int]](list)
        self._copies = defaultdict[Content, list[int]](list)
        self._files = defaultdict[ItemId, list[int]](list)
        self._last_number = {key: number for number, key in enumerate(self._ids)}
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
            self.rows, self._undecided, len(table.rows), self.multi_label, self.has_oddness, boxless
        )
        self.groups = UnfamiliarGroups(table)
        self.decided = dict[int, Answer]()
        self._apply(people.decisions.values())
        self._mark_certified()

    def _before_any_decision(self, number: int) -> Answer:
        """Pending, where a person labelled a file that has since been replaced."""
        edit = self.table.edit_of(row := self.rows[number])
        is_labelled = edit or self._ids[number] in self._people.decisions
        is_replaced = is_labelled and not self.is_example(number) and self.table.has_changed(row)
        return Answer() if is_replaced else edit or row.written

    def _apply(self, decisions: Iterable[Decision]) -> list[int]:
        """Work out anew the rows that these decisions bear on. Returns those that changed."""
        people, changed = self._people, []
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
