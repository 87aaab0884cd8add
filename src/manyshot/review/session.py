"""The rows of a review, and a person's decisions about them. The page knows a row by number."""

import logging
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

from manyshot.core.errors import InputError
from manyshot.core.items import Item, ItemId
from manyshot.core.options import Options
from manyshot.core.replacing import file_stamp
from manyshot.core.streams import Mapped
from manyshot.core.task import HUMAN, Example
from manyshot.core.wording import counted
from manyshot.inputs.class_names import ClassIndex
from manyshot.inputs.labelled import LabelledSet
from manyshot.inputs.listing import natural_order
from manyshot.inputs.sources import Source
from manyshot.inputs.task_setup import NO_CLASS, has_several_labels
from manyshot.jobs.value_range import with_a_range
from manyshot.labelers.factory import is_local
from manyshot.labels.audit import Audit
from manyshot.labels.certified import set_aside_if_void
from manyshot.labels.people import Cells, Content
from manyshot.labels.review_record import Step
from manyshot.labels.row import DISPUTED, Answer, Row, RowId
from manyshot.labels.table import LabelTable
from manyshot.providers.model import PROVIDERS
from manyshot.review.bursts import Bursts
from manyshot.review.given import Given
from manyshot.review.history import History, change_rows
from manyshot.review.renaming import Renaming
from manyshot.review.row_index import RowIndex, Show
from manyshot.store.database import store_folder

logger = logging.getLogger(__name__)

Json = dict[str, Any]

PAGE_SIZE = 48
_MOST_OF_A_BURST = 24


class Session:
    """One review of one table of predictions.

    The predictions come first, and the given examples take the numbers after them.
    """

    audit: Audit
    row_index: RowIndex

    def __init__(self, predictions: Path, examples: Source, options: Options) -> None:
        if not is_local(options.model):
            raise InputError(
                "The review page refits its model, so it takes a local one, such as local:fast."
            )
        self.path, self.options, self.store = predictions, options, store_folder(options.store)
        self.table = self._open_table()
        self.table.require_images()
        self.history = History(predictions)
        self._given = Given(examples, options, Path(str(self.table.corrections.path)))
        self.bursts = Bursts.given(self.table, options.reading)
        self._read()
        self._choose_a_range()
        self._warn_of_renamed_examples()
        if options.multi_label is not None:
            self.history.save()

    def reload(self) -> None:
        """After the table or its classes have changed. Every row keeps its number."""
        self.table = self._open_table()
        self._read()

    def reload_audit(self) -> None:
        """`manyshot certify`, or another review, may have gone on with it."""
        self._audit_stamp = file_stamp(self.audit.path)
        self.audit = Audit(self.table)
        self.read_decisions()
        self.mark_certified()

    def mark_certified(self) -> None:
        certified = self.audit.certified()
        self.row_index.certified[self.audit.numbers] = False if certified is None else certified

    def read_decisions(self) -> None:
        people, self.decided = self.table.people(), dict[int, Answer]()
        for key, decision in people.decisions.items():
            for number in (*self.numbers_of(key), *self._copies.get(decision.content, ())):
                # A correction always beats an example, whose files the page never changes.
                row, is_example = self.rows[number], self.is_example(number)
                if standing := decision if is_example else people.decision_on(row):
                    self.decided[number] = standing.answer
        self.row_index.show_decisions({n: answer.label for n, answer in self.decided.items()})

    @property
    def classes(self) -> list[str]:
        examples = map(self.answer, range(len(self.table.rows), len(self.rows)))
        labels = {answer.label for answer in chain(examples, self.decided.values())}
        names = chain.from_iterable(map(self.row_index.names, labels))
        return sorted({*self.listed, *self.row_index.classes, *names}, key=natural_order)

    def image(self, number: int) -> Item:
        return self.table.item(self._row(number))

    def number_of(self, item: Item) -> int:
        return self._numbers[RowId(item.id)][-1]

    def numbers_of(self, key: RowId) -> list[int]:
        return self._numbers.get(key, [])

    def is_example(self, number: int) -> bool:
        return number >= len(self.table.rows)

    def answer(self, number: int) -> Answer:
        """The row's label, with any decision applied."""
        return self.decided.get(number) or self._undecided[number]

    def undecided_examples(self) -> set[ItemId]:
        numbers = range(len(self.table.rows), len(self.rows))
        return {self.table.id_of(self.rows[n]).item for n in numbers if n not in self.decided}

    def example_sets(self) -> list[LabelledSet]:
        """The given examples and the human rows, with every decision applied."""
        parts, end = [list(filter(self._is_human, range(len(self.table.rows))))], len(self.rows)
        for size in reversed(self._given.sizes):
            parts.insert(0, list(range(end - size, end)))
            end -= size
        rows = ((Row.of(self.rows[n].cells, self.answer(n)) for n in part) for part in parts)
        return [labelled for labelled in map(self.table.as_labelled, rows) if labelled.rows]

    def overview(self, show: Show = "open") -> Json:
        if file_stamp(self.audit.path) != self._audit_stamp:
            self.reload_audit()
        counts, total, last = self.row_index.counts(show), self.row_index.total, self.history.last
        record, classes = self.table.record, self.classes
        return {
            "table": self.path.name,
            "corrections": self.table.corrections.path.name,
            "model": self.options.model,
            "multi_label": self.multi_label,
            "classes": [{"name": name, "count": counts[name]} for name in classes],
            "key_order": self.key_order(classes),
            "totals": {s: total(s) for s in ("open", "reviewed", "certified", "all", "examples")},
            "given": total("examples"),
            "predicted": len(self.audit.rows),
            "paid_for": self._paid_for,
            "audited": self.audit.terms is not None,
            "can_undo": last is not None,
            "undoes": last and last.summary,
            "undoes_a_check": bool(last and last.checks),
            "drift": record and record.drift,
            "strangest": [n for n in record.strangest if not self.is_example(n)] if record else [],
            "has_bursts": self.bursts.are_known,
        }

    def page(self, show: Show, name: str | None, surest_first: bool, offset: int) -> Json:
        chosen = self.row_index.select(show, name, surest_first)
        offset = max(0, offset if offset < len(chosen) else len(chosen) - PAGE_SIZE)
        numbers = chosen[offset : offset + PAGE_SIZE].tolist()
        return {"cards": self.cards(numbers), "offset": offset, "total": len(chosen)}

    def cards(self, numbers: list[int]) -> list[Json]:
        return [self._card(number, self._row(number)) for number in numbers]

    def burst(self, number: int) -> Json:
        """This row, and those of its burst that no person has labelled."""
        others = [n for n in self.bursts.of(number) if n != number and not self._is_human(n)]
        cards = self.cards([number, *others][:_MOST_OF_A_BURST])
        return {"cards": cards, "total": 1 + len(others), "is_guessed": self.bursts.are_guessed}

    def decide(self, labels: dict[int, list[str]], is_check: bool = False) -> list[Json]:
        """Record a person's labels, as one step to undo. No labels means that no class fits."""
        index, rows = ClassIndex(self.classes), {}
        for number, names in labels.items():
            key, answer = self._id_of(number), Answer.of_person(self.label_cell(index, names))
            rows[key] = self.table.correction(self.rows[self.numbers_of(key)[0]], answer)
        step = Step(summary="the last check" if is_check else self._labels_of([*labels]))
        if is_check:
            if not labels.keys() <= {self.audit.numbers[i] for i in self.audit.drawn}:
                raise InputError("Only the rows that were drawn can be checked.")
            if not labels.keys() <= {self.audit.numbers[i] for i in self.audit.unchecked()}:
                raise InputError("This image has been checked already, and its first check stands.")
            checks = {key: row | {"label": row["label"] or NO_CLASS} for key, row in rows.items()}
            step.checks = change_rows(self.table.checks, checks)
        self._correct(step, rows)
        if is_check and not self.audit.unchecked():
            self.history.clear()  # The result is about to show, and the first result stands.
        return self.cards([*labels])

    def accept(self, labels: dict[int, list[str]]) -> list[Json]:
        """As `decide`, but what a person decided since these labels were shown stands."""
        self.read_decisions()
        if undecided := {n: names for n, names in labels.items() if n not in self.decided}:
            self.decide(undecided)
        return self.cards([*labels])

    def clear(self, number: int) -> list[Json]:
        decision = self.table.people().decision_on(self._row(number))
        key = decision.key if decision else self._id_of(number)
        if key in self.table.corrections.read():
            self._correct(Step(summary=f"the removal of {self._labels_of([number])}"), {key: None})
        return self.cards([number])

    def label_cell(self, index: ClassIndex, names: Sequence[str]) -> str:
        """The cell for these names, in the known spelling of each."""
        names = [index.find(name) or name.strip() for name in names]
        if not all(names) or (len(names) > 1 and not self.multi_label):
            raise InputError("An image takes one class, and a class needs a name.")
        if self.multi_label and any(";" in name for name in names):
            raise InputError("A class name cannot contain ';', which separates multiple labels.")
        return ";".join(names) or ("" if self.multi_label else NO_CLASS)

    def _correct(self, step: Step, rows: Mapping[RowId, Cells | None]) -> None:
        step.corrections = change_rows(self.table.corrections, rows)
        self.read_decisions()
        self.history.add(step)

    def _open_table(self) -> LabelTable:
        table = LabelTable(self.path, bands=self.options.bands, store=self.store)
        table.value_range = self.options.value_range
        return table

    def _read(self) -> None:
        table = self.table
        self.audit = Audit(table)
        self._audit_stamp = file_stamp(self.audit.path)
        set_aside_if_void(self.audit)
        self.multi_label = self._is_multi_label()
        renamings = [Renaming(*names, self.multi_label) for names in self.history.record.renamed]
        self.rows = [*table.rows, *self._given.rows(renamings)]
        self._undecided = [table.edit_of(row) or row.written for row in self.rows]
        self.listed = self._given.classes(renamings)
        sources = Counter(a.source for a in self._undecided[: len(table.rows)] if a.label)
        self._paid_for = {
            s: rows for s, rows in sources.items() if s.partition(":")[0] in PROVIDERS
        }
        self._numbers = defaultdict[RowId, list[int]](list)
        self._copies = defaultdict[Content, list[int]](list)
        for number, row in enumerate(self.rows):
            self._numbers[table.id_of(row)].append(number)
            if row.content_hash:
                self._copies[table.content_of(row)].append(number)
        self.row_index = RowIndex(self.rows, self._undecided, len(table.rows), self.multi_label)
        self.read_decisions()
        self.mark_certified()

    def _choose_a_range(self) -> None:
        """That of the run which wrote the table, or else the one that a run would choose."""
        table, record = self.table, self.table.record
        if record and self.options.value_range is None:
            self.options = self.options.changed(value_range=record.value_range or "own")
        examples = [Example(table.item(row), (row.written.label,)) for row in self._given.rows()]
        self.options = with_a_range(self.options, examples, Mapped(table.item, table.rows))
        table.value_range = self.options.value_range

    def _warn_of_renamed_examples(self) -> None:
        """Of those that no correction covers, since they were not given when it was done."""
        given = enumerate(self._given.rows(), len(self.table.rows))
        if renamed := [
            r.written.label for n, r in given if r != self.rows[n] and n not in self.decided
        ]:
            logger.warning(
                "An earlier review renamed or deleted the class %r, so the page does the same for "
                "%s. Rename them in your files too, or label will bring the class back.",
                *(renamed[0], counted(len(renamed), "example")),
            )

    def key_order(self, classes: list[str]) -> list[str]:
        """The classes that were made on the page come last, so that none shifts a digit key."""
        given = {*self.listed, *self.row_index.classes, *self.row_index.example_classes}
        decided = (
            self.row_index.names(label)
            for label in dict.fromkeys(answer.label for answer in self.decided.values())
        )
        made = [*self.history.record.made_classes, *(n for n in chain(*decided) if n not in given)]
        ranks = {name: rank for rank, name in enumerate(dict.fromkeys(made), 1)}
        return sorted(classes, key=lambda name: ranks.get(name, 0))

    def _is_human(self, number: int) -> bool:
        return self.answer(number).source == HUMAN

    def _card(self, number: int, row: Row) -> Json:
        before, answer = self._undecided[number], self.answer(number)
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
            "file": self._file(number),
            "labels": self.row_index.names(answer.label),
            "status": answer.status,
            "was": self.row_index.names(before.label),
            "confidence": before.confidence,
            "state": state,
            "flagged": row.is_flagged,
            "disputed": self.row_index.names(row.text(DISPUTED)),
            "burst": len(self.bursts.of(number)),
        }

    def _id_of(self, number: int) -> RowId:
        return self.table.id_of(self._row(number))

    def _file(self, number: int) -> str:
        return self._row(number).name.encode(errors="replace").decode()

    def _labels_of(self, numbers: list[int]) -> str:
        if len(numbers) == 1:
            return f"the label of {self._file(numbers[0])}"
        return counted(len(numbers), "label")

    def _row(self, number: int) -> Row:
        if not 0 <= number < len(self.rows):
            raise InputError(f"There is no row {number}.")
        return self.rows[number]

    def _is_multi_label(self) -> bool:
        """The answer is remembered, since later labels may no longer show it."""
        record = self.history.record
        if self.options.multi_label is not None:
            record.multi_label = self.options.multi_label
        elif self.table.multi_label:
            record.multi_label = True
        elif record.multi_label is None and not self.table.record:
            distinct = {row.written.label: row for row in self._given.rows()}.values()
            record.multi_label = has_several_labels(self.table.as_labelled(distinct).rows) or None
        return bool(record.multi_label)
