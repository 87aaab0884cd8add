"""What a person can see and decide on the page. A row is known to it by number only."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

from manyshot.audit.human_labels import HumanLabels, decision
from manyshot.audit.prediction_file import PredictionFile, TextRow, confidence_of
from manyshot.audit.sample import Audit, agree
from manyshot.containers.tree import is_folder
from manyshot.errors import InputError
from manyshot.inputs.classes import ClassIndex, read_classes
from manyshot.inputs.labelled import LabelledSet
from manyshot.inputs.listing import natural_order
from manyshot.inputs.sources import Source, read_items, read_labelled
from manyshot.inputs.task_setup import NO_CLASS, has_several_labels
from manyshot.items import Item, ItemId
from manyshot.jobs.certify import certify, final_rows
from manyshot.jobs.overwriting import check_output
from manyshot.labelers.factory import is_local
from manyshot.options import Options
from manyshot.replacing import check_name
from manyshot.review.row_index import RowIndex, Show
from manyshot.tables.locating import paths_from
from manyshot.tables.parquet import holds_images
from manyshot.tables.predictions import PredictionTable
from manyshot.tables.settings import PLAINLY, ReadSettings
from manyshot.task import HUMAN, Prediction, Status

Json = dict[str, Any]
Changes = Mapping[ItemId, TextRow | None]

PAGE_SIZE = 48
_AUDIT_ROWS_TO_PRELOAD = 4


def is_unlabelled(path: Path) -> bool:
    """Whether this holds the images themselves, and is no table of predictions."""
    return is_folder(path) or (path.suffix.lower() == ".parquet" and holds_images(path))


def start_table(folder: Path, output: Path, settings: ReadSettings = PLAINLY) -> Path:
    """A table of pending rows for a folder, unless an earlier review already made it."""
    items = read_items(folder, settings)
    check_name(output)
    if not output.exists():
        check_output(output, [], overwrite=False)
        PredictionTable(items, [Prediction(Status.PENDING)] * len(items), "none").write(output)
    elif {item.id for item in read_items(output)} != {item.id for item in items}:
        raise InputError(f"{output} lists other images than {folder}; choose another with -o.")
    return output


class Session:
    """One review of one table of predictions.

    The predictions come first, and the given examples take the numbers after them.
    """

    def __init__(self, predictions: Path, examples: Source, options: Options) -> None:
        if not is_local(options.model):
            raise InputError(
                "The review page refits its model, so it takes a local one, such as local:fast."
            )
        self.options = options
        self._cell_for = paths_from(predictions.parent)
        self.given = read_labelled(examples, options.reading)
        self._listed = list(read_classes(options.classes)) if options.classes else []
        self._history: list[tuple[list[int], list[tuple[HumanLabels, Changes]]]] = []
        self.load(PredictionFile(predictions, bands=options.bands))
        self.predictions.require_images()

    def load(self, predictions: PredictionFile) -> None:
        self.predictions, self.audit = predictions, Audit(predictions)
        self._example_rows = [self._as_rows(labelled) for labelled in self.given]
        self.rows = [*predictions.rows, *chain.from_iterable(self._example_rows)]
        self._numbers = defaultdict(list)
        for number, row in enumerate(self.rows):
            self._numbers[predictions.id_of(row["image"])].append(number)
        self.multi_label = self._is_multi_label()
        self.row_index = RowIndex(predictions.rows, self.multi_label)
        self._read_decisions()
        self._mark_certified()

    @property
    def classes(self) -> list[str]:
        rows = chain(*self._example_rows, self._decided.values())
        names = chain.from_iterable(map(self.row_index.names, {row["label"] for row in rows}))
        return sorted({*self._listed, *self.row_index.classes, *names}, key=natural_order)

    def image(self, number: int) -> Item:
        return self.predictions.item(self._row(number))

    def number_of(self, item: Item) -> int:
        return self._numbers[item.id][-1]

    def example_sets(self) -> list[LabelledSet]:
        """The given examples and the human rows, with every decision applied."""
        decided = self.audit.human_labels()
        own = [
            r
            for n, r in enumerate(self.predictions.rows)
            if n in self._decided or r["source"] == HUMAN
        ]
        sets = [
            self.predictions.as_labelled(
                row | decided.get(self.predictions.id_of(row["image"]), {}) for row in rows
            )
            for rows in (*self._example_rows, own)
        ]
        return [labelled for labelled in sets if labelled.rows]

    def overview(self, show: Show = "open") -> Json:
        counts = self.row_index.counts(show)
        return {
            "table": self.predictions.path.name,
            "corrections": self.audit.corrections.path.name,
            "model": self.options.model,
            "multi_label": self.multi_label,
            "classes": [{"name": name, "count": counts[name]} for name in self.classes],
            "totals": {
                s: self.row_index.total(s) for s in ("open", "reviewed", "certified", "all")
            },
            "given": len(self.rows) - len(self.predictions.rows),
            "predicted": len(self.audit.rows),
            "audited": self.audit.terms is not None,
            "can_undo": bool(self._history),
        }

    def page(self, show: Show, name: str | None, surest_first: bool, offset: int) -> Json:
        chosen = self.row_index.select(show, name, surest_first)
        offset = max(0, offset if offset < len(chosen) else len(chosen) - PAGE_SIZE)
        numbers = chosen[offset : offset + PAGE_SIZE].tolist()
        return {"cards": self.cards(numbers), "offset": offset, "total": len(chosen)}

    def cards(self, numbers: list[int]) -> list[Json]:
        return [self._card(number, self._row(number)) for number in numbers]

    def decide(self, labels: dict[int, list[str]], is_check: bool = False) -> list[Json]:
        """Record a person's labels, as one step to undo. No labels means that no class fits."""
        index, rows = ClassIndex(self.classes), {}
        for number, names in labels.items():
            image = self._row(number)["image"]
            rows[self.predictions.id_of(image)] = decision(image, self._label(index, names))
        tables: list[tuple[HumanLabels, Changes]] = [(self.audit.corrections, rows)]
        if is_check:
            if not labels.keys() <= {self.audit.numbers[i] for i in self.audit.drawn}:
                raise InputError("Only the rows that were drawn can be checked.")
            if not labels.keys() <= {self.audit.numbers[i] for i in self.audit.unchecked()}:
                raise InputError("This image has been checked already, and its first check stands.")
            tables.append(
                (self.audit.checks, {item_id: _as_check(row) for item_id, row in rows.items()})
            )
        cards = self._change(list(labels), tables)
        if is_check and not self.audit.unchecked():
            self._history.clear()  # The result is about to show, and the first result stands.
        return cards

    def clear(self, number: int) -> list[Json]:
        item_id = self.predictions.id_of(self._row(number)["image"])
        return self._change([number], [(self.audit.corrections, {item_id: None})])

    def undo(self, only_checks: bool = False) -> list[Json]:
        """`only_checks` is for the Audit tab, which could not show what else it took back."""
        if not self._history:
            return []
        numbers, tables = self._history[-1]
        if only_checks and all(table.path != self.audit.checks.path for table, _ in tables):
            return []
        for table, before in tables:
            table.change(before)
        self._history.pop()
        self._read_decisions()
        return self.cards(numbers)

    def open_audit(self, max_error: float, per_class: bool, draw: int | None = None) -> Json:
        """As `manyshot certify`, which may also have drawn a sample since the page last looked."""
        self.predictions.require_unchanged()
        self.audit = Audit(self.predictions)
        if terms := self.audit.terms:
            max_error, per_class = terms.max_error, terms.per_class
        if draw is not None:
            self._history.clear()  # Undo on the Audit tab must not reach rows that it cannot show.
        summary = certify(self.audit, max_error, draw, per_class, self.options.seed)
        self._mark_certified()
        return summary | {"void": self.audit.is_void} | self.audit_queue()

    def audit_queue(self) -> Json:
        """Numbers alone: the checker sees no label, confidence or file name."""
        waiting = self.audit.unchecked()
        return {
            "checked": len(self.audit.drawn) - len(waiting),
            "queue": [self.audit.numbers[index] for index in waiting[:_AUDIT_ROWS_TO_PRELOAD]],
        }

    def _change(self, numbers: list[int], tables: list[tuple[HumanLabels, Changes]]) -> list[Json]:
        self._history.append((numbers, [(table, table.change(rows)) for table, rows in tables]))
        self._read_decisions()
        return self.cards(numbers)

    def _read_decisions(self) -> None:
        self._decided = {
            number: row
            for item_id, row in self.audit.human_labels().items()
            for number in self._numbers.get(item_id, ())
        }
        count = len(self.predictions.rows)
        self.row_index.show_decisions(
            {n: r["label"] for n, r in self._decided.items() if n < count}
        )

    def _mark_certified(self) -> None:
        if self.audit.terms:
            self.row_index.certified[:] = [row["certified"] for row in final_rows(self.audit)]

    def _card(self, number: int, row: TextRow) -> Json:
        decided = self._decided.get(number)
        if decided:
            is_same = row["status"] == decided["status"] and agree(row["label"], decided["label"])
            state = "accepted" if is_same else "changed"
        elif number >= len(self.predictions.rows):
            state = "example"
        elif row["source"] == HUMAN:
            state = "accepted"
        else:
            state = "certified" if self.row_index.certified[number] else "open"
        return {
            "number": number,
            "file": row["image"].encode(errors="replace").decode(),
            "labels": self.row_index.names((decided or row)["label"]),
            "status": (decided or row)["status"],
            "was": self.row_index.names(row["label"]),
            "confidence": confidence_of(row),
            "state": state,
        }

    def _label(self, index: ClassIndex, names: Sequence[str]) -> str:
        names = [index.find(name) or name.strip() for name in names]
        if not all(names) or (len(names) > 1 and not self.multi_label):
            raise InputError("An image takes one class, and a class needs a name.")
        if self.multi_label and any(";" in name for name in names):
            raise InputError("A class name cannot contain ';', which separates multiple labels.")
        return ";".join(names) or ("" if self.multi_label else NO_CLASS)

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
        if self.options.multi_label is not None:
            return self.options.multi_label
        rows = [*self.rows, *self.audit.human_labels().values()]
        distinct = {row["label"]: row for row in rows}
        return has_several_labels(self.predictions.as_labelled(distinct.values()).rows)


def _as_check(row: TextRow) -> TextRow:
    return row | {"label": row["label"] or NO_CLASS}
