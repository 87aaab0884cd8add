"""Renaming, merging or deleting a class in labels, in the table and in its record."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from manyshot.inputs.class_names import split_label
from manyshot.labels.row import DISPUTED, PREDICTED, SCORE, SURE_LABEL, Answer, Row
from manyshot.labels.table import LabelTable, Sheet
from manyshot.trust.collection_record import CollectionRecord


@dataclass(frozen=True)
class Renaming:
    """A `new` name that a class has already merges the two, and None deletes the `old`."""

    old: str
    new: str | None
    multi_label: bool

    def names(self, names: Iterable[str]) -> list[str]:
        renamed = (self.new if name == self.old else name for name in names)
        return list(dict.fromkeys(filter(None, renamed)))

    def label(self, label: str) -> str:
        names = split_label(label) if self.multi_label else [label]
        return ";".join(self.names(names)) if self.old in names else label

    def touches(self, answer: Answer) -> bool:
        return self.label(answer.label) != answer.label

    def totals(self, by_class: Mapping[str, Any]) -> dict[str, Any]:
        totals = Counter[str]()
        for name, number in by_class.items():
            totals.update(dict.fromkeys(self.names([name]), number))
        return dict(totals)

    def sheet(self, table: LabelTable, keeps_confidence: bool) -> Sheet:
        """Without `keeps_confidence`, the model chose among other classes than there now are."""
        before = table.score_columns
        scores = [SCORE + name for name in self.names(c.removeprefix(SCORE) for c in before)]

        def rescored(row: Row) -> Row:
            if keeps_confidence:
                return row.with_cells(dict(zip(scores, map(row.text, before), strict=True)))
            return row.with_cells({"calibrated": False, **dict.fromkeys(scores)})

        columns = [*(name for name in table.columns if name not in before), *scores]
        return Sheet(columns, [rescored(self.row(row)) for row in table.rows], scores, table.types)

    def row(self, before: Row) -> Row:
        # After a merge, the label alone might no longer show that it is a person's.
        row = before.with_label(before.edited) if before.edited else before
        cells = {
            c: self.label(row.text(c))
            for c in ("label", PREDICTED, DISPUTED, SURE_LABEL)
            if c in row.cells
        }
        if cells.get(DISPUTED) == cells["label"]:
            cells[DISPUTED] = ""
        is_emptied = row.written.label and not (cells["label"] or self.multi_label)
        return Row.of({**row.cells, **cells}, Answer()) if is_emptied else row.with_cells(cells)

    def record(self, record: CollectionRecord, keeps_confidence: bool) -> CollectionRecord:
        settings, close = record.settings, record.closeness
        changes = {
            "classes": self.names(record.classes),
            "label_counts": self.totals(record.label_counts),
            "mix": [*self.totals(dict(zip(record.classes, record.mix, strict=True))).values()],
            "closeness": close and replace(close, ordinary=tuple(self.names(close.ordinary))),
            "settings": replace(
                settings,
                catch=self.names(settings.catch or ()) or None,
                class_mix=self.totals(settings.class_mix or {}) or None,
            ),
        }
        outdated: dict[str, Any] = {} if keeps_confidence else {"confusions": [], "runners_up": []}
        return record.model_copy(update=changes | outdated)
