"""Renaming, merging or deleting a class in labels, in the table and in its record."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from manyshot.audit.prediction_file import TextRow
from manyshot.inputs.classes import split_label
from manyshot.review.rewriting import Draft
from manyshot.review.starting import NO_SOURCE
from manyshot.tables.predictions import DISPUTED, SCORE
from manyshot.task import HUMAN, Status
from manyshot.trust.record import CollectionRecord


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

    def touches(self, row: TextRow) -> bool:
        return self.label(row["label"]) != row["label"]

    def totals(self, by_class: Mapping[str, Any]) -> dict[str, Any]:
        totals = Counter[str]()
        for name, number in by_class.items():
            totals.update(dict.fromkeys(self.names([name]), number))
        return dict(totals)

    def applied_to(self, draft: Draft, keeps_confidence: bool) -> Draft:
        """Without `keeps_confidence`, the model chose among other classes than there now are."""
        scores = [c.removeprefix(SCORE) for c in draft.score_columns]
        columns = [SCORE + name for name in self.names(scores)]
        rows, written = [], draft.written.without_answers()
        for before in draft.rows:
            row = self._row(before)
            if keeps_confidence:
                row |= zip(columns, (before[c] for c in draft.score_columns), strict=True)
            else:
                row |= dict.fromkeys(["calibrated", *columns], "")
            if row["source"] != HUMAN and draft.written.has_answer(before):
                written.add_answer(row)
                written.add_cells(row, [DISPUTED] if written.has_column(DISPUTED) else [])
            rows.append(row)
        record = draft.record and self._record(draft.record, keeps_confidence)
        return Draft(rows, columns, record, written)

    def _row(self, before: TextRow) -> TextRow:
        row = before | {c: self.label(before[c]) for c in ("label", DISPUTED) if c in before}
        if row.get(DISPUTED) == row["label"]:
            row[DISPUTED] = ""
        if before["label"] and not row["label"] and not self.multi_label:
            row |= {"confidence": "", "status": Status.PENDING.value, "source": NO_SOURCE}
        return row

    def _record(self, record: CollectionRecord, keeps_confidence: bool) -> CollectionRecord:
        settings = record.settings
        changes = {
            "classes": self.names(record.classes),
            "label_counts": self.totals(record.label_counts),
            "mix": [*self.totals(dict(zip(record.classes, record.mix, strict=True))).values()],
            "settings": replace(
                settings,
                catch=self.names(settings.catch or ()) or None,
                class_mix=self.totals(settings.class_mix or {}) or None,
            ),
        }
        outdated: dict[str, Any] = {} if keeps_confidence else {"confusions": [], "runners_up": []}
        return record.model_copy(update=changes | outdated)
