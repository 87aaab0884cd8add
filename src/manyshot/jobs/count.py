"""The `count` job: how many images truly have each class, overall and by a column."""

import logging
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from manyshot.core.errors import InputError
from manyshot.core.paths import AnyPath, StrPath
from manyshot.core.replacing import check_replaceable
from manyshot.core.summary import Json
from manyshot.core.wording import abridged
from manyshot.inputs.listing import natural_order
from manyshot.inputs.tables.headers import position_of
from manyshot.inputs.tables.writing import check_output, write_table
from manyshot.labels.audit import Audit
from manyshot.labels.checked_sample import CheckedSample
from manyshot.labels.row import MARKS, PREDICTED, SCORE, Answer
from manyshot.labels.table import LabelTable
from manyshot.report.count_report import count_report, count_rows, require_counts
from manyshot.report.folder import places_for, require_report_folder, write_report
from manyshot.stats.mix import Basis
from manyshot.trust.collection_record import CollectionRecord
from manyshot.trust.counting import Answers, Correction, Count, rounded

logger = logging.getLogger(__name__)

_MOST_PARTS = 10_000
_UNCOUNTED_TO_NAME = 100


@dataclass
class _Part:
    """The rows that share a value of the column, or all of them."""

    said: Counter[str] = field(default_factory=Counter)
    known: Counter[str] = field(default_factory=Counter)
    """By a person's labels."""
    answers: Answers = field(default_factory=Counter)
    """Of the rows that no person labelled."""
    outside_audit: Counter[str] = field(default_factory=Counter)
    audited: list[int] = field(default_factory=list)


def count_job(
    predictions: Path,
    by: str | None,
    output: AnyPath | None,
    overwrite: bool,
    store: StrPath | None = None,
) -> Json:
    table = LabelTable(predictions, on_disk=True, store=store)
    written, folder = places_for(output, "counts.csv")
    if written:
        check_output(written, [predictions], overwrite)
        check_replaceable(written, require_counts, overwrite)
    if folder:
        require_report_folder(folder, overwrite)
    counter = ClassCounter(table, by and _heading(table, by))
    summary = counter.summary()
    if folder:
        report = count_report(summary, counter.uncounted_images)
        summary["report"] = str(write_report(report, folder, overwrite))
    if written:
        rows = count_rows(summary)
        write_table(written, list(rows[0]), ([*row.values()] for row in rows))
        summary["output"] = str(written)
    return summary


class ClassCounter:
    """By an audit's checks if there are any; else by the record; else as labelled."""

    def __init__(self, table: LabelTable, by: str | None = None) -> None:
        self._table, self._by, self._record, self._audit = table, by, table.record, Audit(table)
        if self._audit.is_void:
            logger.warning(
                "The labels changed after the audit's draw, so its checks are no sample."
            )
        sample = self._audit.finished_sample()
        self._sample = CheckedSample(self._audit, sample) if sample else None
        self._whole, self._parts = _Part(), defaultdict[str, _Part](_Part)
        self._uncounted, self._is_calibrated = Counter[str](), True
        self.uncounted_images = defaultdict[str, list[str]](list)
        """The first few of each status."""
        self._read()

    def summary(self) -> Json:
        whole, record = self._whole, self._record
        names = {*(record.classes if record else ()), *whole.said, *whole.known}
        if not names:
            raise InputError(f"{self._table.path} has no labels to count.")
        classes = sorted(names, key=natural_order)
        fault = None if self._sample else self._why_not_corrected()
        values = sorted(self._parts, key=natural_order)
        parts = [whole, *map(self._parts.__getitem__, values)]
        if self._sample:
            method, found = "checks", self._by_checks(self._sample, parts, classes)
        elif record and not fault:
            method, found = "confusions", self._by_confusions(record, parts, classes)
        else:
            method, found = "labels", [_as_labelled(part, classes) for part in parts]
        counts = list(map(_within_what_is_known, parts, found))
        return {
            "predictions": str(self._table.path),
            "items": len(self._table.rows),
            "labelled": len(self._table.rows) - self._uncounted.total(),
            "uncounted": dict(self._uncounted),
            "cost_usd": None,
            "method": method,
            "not_corrected_because": fault,
            "checks": self._sample.size if self._sample else 0,
            "confidence": 0.95,
            "counts": counts[0],
            "column": self._by,
            "by": dict(zip(values, counts[1:], strict=True)),
        }

    def _read(self) -> None:
        people, index = self._table.people(), 0
        for row in self._table.rows:
            final, predicted = people.applied_to(row), row.predicted
            person = final.written if final else None
            if final and self._table.has_changed(final):  # An audit still covers the model's label.
                person, predicted = None, predicted if self._sample else Answer()
            if not (person or predicted.is_ok):
                self._uncounted[predicted.status] += 1
                if self._uncounted[predicted.status] <= _UNCOUNTED_TO_NAME:
                    self.uncounted_images[predicted.status].append(row.name)
                continue
            self._is_calibrated &= bool(person) or predicted.calibrated
            for part in (self._whole, *([self._parts[row.text(self._by)]] if self._by else [])):
                self._add(part, predicted, person, index if predicted.is_ok else None)
            index += predicted.is_ok
            if len(self._parts) > _MOST_PARTS:
                raise InputError(f"The column {self._by!r} has more than {_MOST_PARTS:,} values.")

    def _add(
        self, part: _Part, predicted: Answer, person: Answer | None, index: int | None
    ) -> None:
        names = self._table.names((person or predicted).label)
        part.said.update(names)
        if person:
            part.known.update(names)
        else:
            part.answers[names, rounded(predicted.confidence or 0)] += 1
        if index is None:
            part.outside_audit.update(names)
        elif self._sample:
            part.audited.append(index)

    def _why_not_corrected(self) -> str | None:
        record, answers = self._record, self._whole.answers
        if not answers:
            return "a person labelled every row"
        if not record:
            return "this table is not one that manyshot label wrote, with its record beside it"
        if record.drift:
            return "the images are unlike the examples"
        if record.basis is Basis.DOUBTFUL:
            return "the model is too weak to tell the mix of classes"
        if not (record.confusions and self._is_calibrated):
            return "the model was not checked on enough labelled images of these classes"
        if self._by in (*Answer._fields, PREDICTED, *MARKS) or str(self._by).startswith(SCORE):
            return f"the column {self._by} comes from the model, and so hides its mistakes"
        said = Counter[str]()
        for (names, _), rows in answers.items():
            said.update(dict.fromkeys(names or ([] if self._table.multi_label else [""]), rows))
        if said - Counter(record.label_counts):
            return "its labels are not those that the record beside it is about"
        return None

    def _by_checks(
        self, sample: CheckedSample, parts: list[_Part], classes: list[str]
    ) -> list[dict[str, Count]]:
        """Corrections count only as limits, since reviewed rows are no fair sample."""
        found: list[dict[str, Count]] = [{} for _ in parts]
        rows = [np.array(part.audited, np.intp) for part in parts]
        for name in classes:
            among = sample.counter(name)
            for part, some, counts in zip(parts, rows, found, strict=True):
                counts[name] = _plus(among(some), part.outside_audit[name])
        return found

    def _by_confusions(
        self, record: CollectionRecord, parts: list[_Part], classes: list[str]
    ) -> list[dict[str, Count]]:
        correction, none = Correction(record), Count(0, 0, 0)
        corrected = ((part, correction.counts(part.answers)) for part in parts)
        return [
            {name: _plus(counts.get(name, none), part.known[name]) for name in classes}
            for part, counts in corrected
        ]


def _heading(table: LabelTable, name: str) -> str:
    if (position := position_of(name, table.columns)) is None:
        raise InputError(f"{table.path} has no column {name!r}; it has {abridged(table.columns)}.")
    return table.columns[position]


def _as_labelled(part: _Part, classes: list[str]) -> dict[str, Count]:
    return {name: Count(part.said[name], 0, np.inf) for name in classes}


def _plus(count: Count, more: int) -> Count:
    return Count(*(number + more for number in count))


def _within_what_is_known(part: _Part, counts: dict[str, Count]) -> Json:
    found = {}
    for name, count in counts.items():
        least = part.known[name]
        estimate, low, high = np.clip(count, least, least + part.answers.total()).tolist()
        found[name] = {
            "estimate": round(estimate, 1),
            "low": int(np.floor(low + 1e-9)),
            "high": int(np.ceil(high - 1e-9)),
            "labelled": part.said[name],
        }
    return found
