"""The rows of a review, and a person's decisions about them. The page knows a row by number."""

import logging
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

from manyshot.audit.certified_file import set_aside_if_void
from manyshot.audit.human_labels import decision
from manyshot.audit.prediction_file import (
    PredictionFile,
    TextRow,
    confidence_of,
    file_stamp,
    is_flagged,
)
from manyshot.audit.review_record import Step
from manyshot.audit.sample import Audit, agree
from manyshot.errors import InputError
from manyshot.inputs.classes import ClassIndex
from manyshot.inputs.labelled import LabelledSet
from manyshot.inputs.listing import natural_order
from manyshot.inputs.sources import Source
from manyshot.inputs.task_setup import NO_CLASS, has_several_labels
from manyshot.items import Item, ItemId
from manyshot.jobs.value_range import with_a_range
from manyshot.labelers.factory import is_local
from manyshot.options import Options
from manyshot.providers.model import PROVIDERS
from manyshot.review.bursts import Bursts
from manyshot.review.given import Given
from manyshot.review.history import History, change_rows
from manyshot.review.renaming import Renaming
from manyshot.review.row_index import RowIndex, Show
from manyshot.store.database import store_folder
from manyshot.streams import Mapped
from manyshot.tables.predictions import DISPUTED
from manyshot.task import HUMAN, Example
from manyshot.trust.record import read_record
from manyshot.wording import counted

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
        self.options, self.store = options, store_folder(options.store)
        self.predictions = PredictionFile(predictions, bands=options.bands)
        self.predictions.require_images()
        self.history = History(predictions)
        self._given = Given(examples, options, self.predictions.beside("corrections.csv"))
        self.bursts = Bursts.given(self.predictions, options.reading)
        self._read()
        self._choose_a_range()
        self._warn_of_renamed_examples()
        if options.multi_label is not None:
            self.history.save()

    def reload(self) -> None:
        """After the table or its classes have changed. Every row keeps its number."""
        self.predictions = PredictionFile(self.predictions.path, bands=self.options.bands)
        self.predictions.value_range = self.options.value_range
        self._read()

    def reload_audit(self) -> None:
        """`manyshot certify`, or another review, may have gone on with it."""
        self._audit_stamp = file_stamp(self.audit.path)
        self.audit = Audit(self.predictions)
        self.read_decisions()
        self.mark_certified()

    def mark_certified(self) -> None:
        certified = self.audit.certified()
        self.row_index.certified[self.audit.numbers] = False if certified is None else certified

    def read_decisions(self) -> None:
        self.decided = {
            number: row
            for item_id, row in self.audit.human_labels().items()
            for number in self.numbers_of(item_id)
        }
        self.row_index.show_decisions({n: row["label"] for n, row in self.decided.items()})

    @property
    def classes(self) -> list[str]:
        rows = chain(self.example_rows(), self.decided.values())
        names = chain.from_iterable(map(self.row_index.names, {row["label"] for row in rows}))
        return sorted({*self.listed, *self.row_index.classes, *names}, key=natural_order)

    def image(self, number: int) -> Item:
        return self.predictions.item(self._row(number))

    def number_of(self, item: Item) -> int:
        return self._numbers[item.id][-1]

    def numbers_of(self, item_id: ItemId) -> list[int]:
        return self._numbers.get(item_id, [])

    def is_example(self, number: int) -> bool:
        return number >= len(self.predictions.rows)

    def as_decided(self, number: int) -> TextRow:
        return self.rows[number] | self.decided.get(number, {})

    def example_rows(self) -> Iterator[TextRow]:
        """The given examples, with every decision applied."""
        return map(self.as_decided, range(len(self.predictions.rows), len(self.rows)))

    def example_sets(self) -> list[LabelledSet]:
        """The given examples and the human rows, with every decision applied."""
        rows = enumerate(self.predictions.rows)
        parts = [[n for n, row in rows if n in self.decided or row["source"] == HUMAN]]
        end = len(self.rows)
        for size in reversed(self._given.sizes):
            parts.insert(0, list(range(end - size, end)))
            end -= size
        sets = (self.predictions.as_labelled(map(self.as_decided, part)) for part in parts)
        return [labelled for labelled in sets if labelled.rows]

    def overview(self, show: Show = "open") -> Json:
        if file_stamp(self.audit.path) != self._audit_stamp:
            self.reload_audit()
        counts, total, last = self.row_index.counts(show), self.row_index.total, self.history.last
        record, classes = self.collection, self.classes
        return {
            "table": self.predictions.path.name,
            "corrections": self.audit.corrections.path.name,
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
            image = self._row(number)["image"]
            rows[self.predictions.id_of(image)] = decision(image, self.label_cell(index, names))
        step = Step(summary="the last check" if is_check else self._labels_of([*labels]))
        if is_check:
            if not labels.keys() <= {self.audit.numbers[i] for i in self.audit.drawn}:
                raise InputError("Only the rows that were drawn can be checked.")
            if not labels.keys() <= {self.audit.numbers[i] for i in self.audit.unchecked()}:
                raise InputError("This image has been checked already, and its first check stands.")
            checks = {key: row | {"label": row["label"] or NO_CLASS} for key, row in rows.items()}
            step.checks = change_rows(self.audit.checks, checks)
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
        item_id = self.predictions.id_of(self._row(number)["image"])
        if item_id in self.audit.corrections.read():
            self._correct(
                Step(summary=f"the removal of {self._labels_of([number])}"), {item_id: None}
            )
        return self.cards([number])

    def label_cell(self, index: ClassIndex, names: Sequence[str]) -> str:
        """The cell for these names, in the known spelling of each."""
        names = [index.find(name) or name.strip() for name in names]
        if not all(names) or (len(names) > 1 and not self.multi_label):
            raise InputError("An image takes one class, and a class needs a name.")
        if self.multi_label and any(";" in name for name in names):
            raise InputError("A class name cannot contain ';', which separates multiple labels.")
        return ";".join(names) or ("" if self.multi_label else NO_CLASS)

    def _correct(self, step: Step, rows: Mapping[ItemId, TextRow | None]) -> None:
        step.corrections = change_rows(self.audit.corrections, rows)
        self.read_decisions()
        self.history.add(step)

    def _read(self) -> None:
        table = self.predictions
        self.audit, self.collection = Audit(table), read_record(table.path)
        self._audit_stamp = file_stamp(self.audit.path)
        set_aside_if_void(self.audit)
        self.multi_label = self._is_multi_label()
        renamings = [Renaming(*names, self.multi_label) for names in self.history.record.renamed]
        self.rows = [*table.rows, *self._given.rows(renamings)]
        self.listed = self._given.classes(renamings)
        sources = Counter(row["source"] for row in table.rows if row["label"])
        self._paid_for = {
            s: rows for s, rows in sources.items() if s.partition(":")[0] in PROVIDERS
        }
        self._numbers = defaultdict[ItemId, list[int]](list)
        for number, row in enumerate(self.rows):
            self._numbers[table.id_of(row["image"])].append(number)
        self.row_index = RowIndex(self.rows, len(table.rows), self.multi_label)
        self.read_decisions()
        self.mark_certified()

    def _choose_a_range(self) -> None:
        """That of the run which wrote the table, or else the one that a run would choose."""
        table, record = self.predictions, self.collection
        if record and self.options.value_range is None:
            self.options = self.options.changed(value_range=record.value_range or "own")
        examples = [Example(table.item(row), (row["label"],)) for row in self._given.rows()]
        self.options = with_a_range(self.options, examples, Mapped(table.item, table.rows))
        table.value_range = self.options.value_range

    def _warn_of_renamed_examples(self) -> None:
        """Of those that no correction covers, since they were not given when it was done."""
        given = enumerate(self._given.rows(), len(self.predictions.rows))
        if renamed := [r["label"] for n, r in given if r != self.rows[n] and n not in self.decided]:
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
            for label in dict.fromkeys(r["label"] for r in self.decided.values())
        )
        made = [*self.history.record.made_classes, *(n for n in chain(*decided) if n not in given)]
        ranks = {name: rank for rank, name in enumerate(dict.fromkeys(made), 1)}
        return sorted(classes, key=lambda name: ranks.get(name, 0))

    def _is_human(self, number: int) -> bool:
        return number in self.decided or self.rows[number]["source"] == HUMAN

    def _card(self, number: int, row: TextRow) -> Json:
        decided = self.decided.get(number)
        if decided:
            is_same = row["status"] == decided["status"] and agree(row["label"], decided["label"])
            state = "accepted" if is_same else "changed"
        elif self.is_example(number):
            state = "example"
        elif row["source"] == HUMAN:
            state = "accepted"
        else:
            state = "certified" if self.row_index.certified[number] else "open"
        return {
            "number": number,
            "file": self._file(number),
            "labels": self.row_index.names((decided or row)["label"]),
            "status": (decided or row)["status"],
            "was": self.row_index.names(row["label"]),
            "confidence": confidence_of(row),
            "state": state,
            "flagged": is_flagged(row),
            "disputed": self.row_index.names(row.get(DISPUTED, "")),
            "burst": len(self.bursts.of(number)),
        }

    def _file(self, number: int) -> str:
        return self._row(number)["image"].encode(errors="replace").decode()

    def _labels_of(self, numbers: list[int]) -> str:
        if len(numbers) == 1:
            return f"the label of {self._file(numbers[0])}"
        return counted(len(numbers), "label")

    def _row(self, number: int) -> TextRow:
        if not 0 <= number < len(self.rows):
            raise InputError(f"There is no row {number}.")
        return self.rows[number]

    def _is_multi_label(self) -> bool:
        """The answer is remembered, since later labels may no longer show it."""
        record = self.history.record
        if self.options.multi_label is not None:
            record.multi_label = self.options.multi_label
        elif self.collection and self.collection.multi_label:
            record.multi_label = True
        elif record.multi_label is None:
            rows = [
                *self.predictions.rows,
                *self._given.rows(),
                *self.audit.human_labels().values(),
            ]
            distinct = {row["label"]: row for row in rows}.values()
            if has_several_labels(self.predictions.as_labelled(distinct).rows):
                record.multi_label = True
        return bool(record.multi_label)
