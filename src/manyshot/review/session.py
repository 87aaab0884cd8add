"""The rows of a review, and a person's decisions about them. The page knows a row by number."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

from manyshot.audit.certified_file import set_aside_if_void
from manyshot.audit.human_labels import decision
from manyshot.audit.prediction_file import PredictionFile, TextRow, confidence_of, is_flagged
from manyshot.audit.review_record import Step
from manyshot.audit.sample import Audit, agree
from manyshot.errors import InputError
from manyshot.inputs.classes import ClassIndex, read_classes
from manyshot.inputs.labelled import LabelledSet
from manyshot.inputs.listing import natural_order
from manyshot.inputs.sources import Source, read_labelled
from manyshot.inputs.task_setup import NO_CLASS, has_several_labels
from manyshot.items import Item, ItemId
from manyshot.labelers.factory import is_local
from manyshot.options import Options
from manyshot.providers.model import PROVIDERS
from manyshot.review.bursts import Bursts
from manyshot.review.history import History, change_rows, revert_rows
from manyshot.review.renaming import Renaming
from manyshot.review.rewriting import can_restore, restore_table
from manyshot.review.row_index import RowIndex, Show
from manyshot.store.database import store_folder
from manyshot.tables.locating import paths_from
from manyshot.tables.predictions import DISPUTED
from manyshot.task import HUMAN, Status
from manyshot.trust.record import read_record
from manyshot.wording import counted

Json = dict[str, Any]

PAGE_SIZE = 48
_MOST_OF_A_BURST = 24


class Session:
    """One review of one table of predictions.

    The predictions come first, and the given examples take the numbers after them.
    """

    def __init__(self, predictions: Path, examples: Source, options: Options) -> None:
        if not is_local(options.model):
            raise InputError(
                "The review page refits its model, so it takes a local one, such as local:fast."
            )
        self.options, self.store = options, store_folder(options.store)
        self.predictions = PredictionFile(predictions, bands=options.bands)
        self.predictions.require_images()
        self.history = History(predictions)
        self._cell_for = paths_from(predictions.parent)
        self._given = list(map(self._as_rows, read_labelled(examples, options.reading)))
        self._listed = read_classes(options.classes) if options.classes else {}
        self.bursts = Bursts.given(self.predictions, options.reading)
        self._read()

    def reload(self) -> None:
        """After the table or its classes have changed. Every row keeps its number."""
        self.predictions = PredictionFile(self.predictions.path, bands=self.options.bands)
        self._read()

    def reload_audit(self) -> None:
        self.predictions.require_unchanged()
        self.audit = Audit(self.predictions)

    def mark_certified(self) -> None:
        if (certified := self.audit.certified()) is not None:
            self.row_index.certified[self.audit.numbers] = certified

    @property
    def classes(self) -> list[str]:
        rows = chain(self.example_rows(), self.decided.values())
        names = chain.from_iterable(map(self.row_index.names, {row["label"] for row in rows}))
        return sorted({*self.listed, *self.row_index.classes, *names}, key=natural_order)

    def image(self, number: int) -> Item:
        return self.predictions.item(self._row(number))

    def number_of(self, item: Item) -> int:
        return self._numbers[item.id][-1]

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
        for given in reversed(self._given):
            parts.insert(0, list(range(end - len(given), end)))
            end -= len(given)
        sets = (self.predictions.as_labelled(map(self.as_decided, part)) for part in parts)
        return [labelled for labelled in sets if labelled.rows]

    def overview(self, show: Show = "open") -> Json:
        counts, total, last = self.row_index.counts(show), self.row_index.total, self.history.last
        record = self.collection
        return {
            "table": self.predictions.path.name,
            "corrections": self.audit.corrections.path.name,
            "model": self.options.model,
            "multi_label": self.multi_label,
            "classes": [{"name": name, "count": counts[name]} for name in self.classes],
            "totals": {s: total(s) for s in ("open", "reviewed", "certified", "all", "examples")},
            "given": total("examples"),
            "predicted": len(self.audit.rows),
            "paid_for": self._paid_for,
            "audited": self.audit.terms is not None,
            "can_undo": last is not None,
            "undoes": last and last.summary,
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
        return {"cards": self.cards([number, *others][:_MOST_OF_A_BURST]), "total": 1 + len(others)}

    def decide(self, labels: dict[int, list[str]], is_check: bool = False) -> list[Json]:
        """Record a person's labels, as one step to undo. No labels means that no class fits."""
        index, rows = ClassIndex(self.classes), {}
        for number, names in labels.items():
            image = self._row(number)["image"]
            rows[self.predictions.id_of(image)] = decision(image, self.label(index, names))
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

    def clear(self, number: int) -> list[Json]:
        item_id = self.predictions.id_of(self._row(number)["image"])
        if item_id in self.audit.corrections.read():
            self._correct(
                Step(summary=f"the removal of {self._labels_of([number])}"), {item_id: None}
            )
        return self.cards([number])

    def undo(self, only_checks: bool = False) -> list[Json]:
        """`only_checks` is for the Audit tab, which could not show what else it took back."""
        if not (step := self.history.last) or (only_checks and not step.checks):
            return []
        if obstacle := self._obstacle_to_undoing(step):
            self.history.clear()
            raise InputError(f"Undo cannot take back {step.summary}: {obstacle}.")
        if step.renames_a_class:
            self.predictions.require_unchanged()
        if step.replacement:
            restore_table(self.predictions, step.replacement, self.store)
        revert_rows(self.audit.corrections, step.corrections, self.predictions)
        revert_rows(self.audit.checks, step.checks, self.predictions)
        if step.renames_a_class:
            del self.history.record.renamed[-1:]
        self.history.drop_last()
        if step.replacement or step.renames_a_class:
            self.reload()
            return []
        self._read_decisions()
        ids = (self.predictions.id_of(image) for image, _, _ in step.corrections)
        return self.cards([number for key in ids for number in self._numbers.get(key, ())])

    def label(self, index: ClassIndex, names: Sequence[str]) -> str:
        """The cell for these names, in the known spelling of each."""
        names = [index.find(name) or name.strip() for name in names]
        if not all(names) or (len(names) > 1 and not self.multi_label):
            raise InputError("An image takes one class, and a class needs a name.")
        if self.multi_label and any(";" in name for name in names):
            raise InputError("A class name cannot contain ';', which separates multiple labels.")
        return ";".join(names) or ("" if self.multi_label else NO_CLASS)

    def _obstacle_to_undoing(self, step: Step) -> str | None:
        if step.checks:
            self.reload_audit()
            closed = {self.audit.rows[index].image for index in self.audit.finished_sample()}
            if not self.audit.terms or any(image in closed for image, _, _ in step.checks):
                return "its round is over, and the first result stands"
        if step.replacement and not can_restore(self.predictions, step.replacement):
            return f"the table, or its copy {step.replacement.copy_name}, has changed since"
        if step.replacement and Audit(self.predictions).terms:
            return "that would void the audit of the present labels"
        return None

    def _correct(self, step: Step, rows: Mapping[ItemId, TextRow | None]) -> None:
        step.corrections = change_rows(self.audit.corrections, rows)
        self._read_decisions()
        self.history.add(step)

    def _read(self) -> None:
        self.audit, self.collection = Audit(self.predictions), read_record(self.predictions.path)
        set_aside_if_void(self.audit)
        self.rows = [*self.predictions.rows, *chain.from_iterable(self._given)]
        self.multi_label = self._is_multi_label()
        sources = Counter(row["source"] for row in self.predictions.rows if row["label"])
        self._paid_for = {
            name: rows for name, rows in sources.items() if name.partition(":")[0] in PROVIDERS
        }
        self.listed = self._listed
        """The classes of `--classes`, with their descriptions."""
        for old, new in self.history.record.renamed:
            self._rename_given(Renaming(old, new, self.multi_label))
        self._numbers = defaultdict(list)
        for number, row in enumerate(self.rows):
            self._numbers[self.predictions.id_of(row["image"])].append(number)
        self.row_index = RowIndex(self.rows, len(self.predictions.rows), self.multi_label)
        self._read_decisions()
        self.mark_certified()

    def _rename_given(self, renaming: Renaming) -> None:
        """In what no correction can mend: the listed classes, and model-labelled examples."""
        listed = self.listed.items()
        self.listed = {new: text for old, text in listed for new in renaming.names([old])}
        for number in range(len(self.predictions.rows), len(self.rows)):
            if (row := self.rows[number])["source"] != HUMAN and renaming.touches(row):
                label = renaming.label(row["label"]) or ("" if self.multi_label else NO_CLASS)
                self.rows[number] = row | decision(row["image"], label) | {"source": row["source"]}

    def _read_decisions(self) -> None:
        self.decided = {
            number: row
            for item_id, row in self.audit.human_labels().items()
            for number in self._numbers.get(item_id, ())
        }
        self.row_index.show_decisions({n: row["label"] for n, row in self.decided.items()})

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

    def _cell(self, item: Item) -> str:
        if not item.path:
            raise InputError("The review page shows images, not text questions.")
        return self._cell_for(item.path)

    def _as_rows(self, labelled: LabelledSet) -> list[TextRow]:
        return [
            decision(self._cell(row.item), ";".join(row.names))
            | {"source": row.source, "confidence": "", "group": row.item.group or ""}
            for row in labelled.rows
            if row.status is Status.OK
        ]

    def _is_multi_label(self) -> bool:
        """The answer is remembered, since later labels may no longer show it."""
        record = self.history.record
        if self.options.multi_label is not None:
            record.multi_label = self.options.multi_label
        elif self.collection and self.collection.multi_label:
            record.multi_label = True
        elif record.multi_label is None:
            rows = [*self.rows, *self.audit.human_labels().values()]
            distinct = {row["label"]: row for row in rows}.values()
            if has_several_labels(self.predictions.as_labelled(distinct).rows):
                record.multi_label = True
        return bool(record.multi_label)
