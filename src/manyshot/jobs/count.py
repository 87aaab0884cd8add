"""The `count` job: how many images truly have each class, overall and by a column."""

import logging
from collections import Counter, defaultdict
from collections.abc import Callable, Collection
from functools import cached_property
from itertools import compress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from manyshot.core.errors import InputError
from manyshot.core.paths import AnyPath, StrPath
from manyshot.core.replacing import check_replaceable
from manyshot.core.summary import Json
from manyshot.core.task import NO_CLASS, Labels
from manyshot.core.wording import abridged
from manyshot.inputs.listing import natural_order
from manyshot.inputs.tables.headers import position_of
from manyshot.inputs.tables.writing import check_output, write_table
from manyshot.labels.audit import Audit
from manyshot.labels.row import MARKS, PREDICTED, SCORE, Answer
from manyshot.labels.table import LabelTable
from manyshot.report.count_report import UNFAMILIAR_LINE, count_report, count_rows, require_counts
from manyshot.report.folder import places_for, require_report_folder, write_report
from manyshot.stats.arrays import Counts, Floats, Mask
from manyshot.trust.collection_record import CollectionRecord
from manyshot.trust.correction import CorrectedCensus, Mistakes, strays
from manyshot.trust.counting import Census, CheckedCensus
from manyshot.trust.tally import NOBODY, Tally

logger = logging.getLogger(__name__)

_MOST_PARTS = 10_000
_UNCOUNTED_TO_NAME = 100
_NUMBERS = ("estimate", "low", "high", "labelled")


class _Kind(NamedTuple):
    """A row, in the fields of a `Tally`. Its labels are numbered as whole sets of classes."""

    part: int
    said: int
    truth: int
    sure: float | None
    is_calibrated: bool
    is_flagged: bool
    is_unfamiliar: bool
    stratum: int
    is_checked: bool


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
        self._table, self._by, self._record = table, by, table.record
        self._values, self._labels = dict[str, int](), dict[Labels, int]()
        self._uncounted = Counter[str]()
        self.uncounted_images = defaultdict[str, list[str]](list)
        """The first few of each status."""
        self._tally = self._read()
        self._checks = int(self._tally.rows @ self._tally.is_checked)
        self._fault = None if self._checks else self._why_not_corrected()

    def summary(self) -> Json:
        if not self._classes:
            raise InputError(f"{self._table.path} has no labels to count.")
        numbers, totals = self._of_several() if self._table.multi_label else self._of_one()
        lines = self._classes
        if self._is_set_aside.any():
            lines = [*lines, UNFAMILIAR_LINE]
            tallies = [self._tally.whole(), *([self._tally] if self._by else [])]
            numbers = np.hstack([numbers, np.vstack([*map(self._unfamiliar, tallies)])])

        def counts(of_lines: Counts) -> Json:
            found = (dict(zip(_NUMBERS, one, strict=True)) for one in of_lines.tolist())
            return dict(zip(lines, found, strict=True))

        values = sorted(self._values, key=natural_order) if self._by else []
        return {
            "predictions": str(self._table.path),
            "items": len(self._table.rows),
            "labelled": len(self._table.rows) - self._uncounted.total(),
            "uncounted": dict(self._uncounted),
            "cost_usd": None,
            "method": "checks" if self._checks else "labels" if self._fault else "confusions",
            "not_corrected_because": self._fault,
            "checks": self._checks,
            "confidence": 0.95,
            "counts": counts(numbers[0]),
            "catch": totals.get("catch"),
            "no_class": totals.get("no_class"),
            "column": self._by,
            "by": {value: counts(numbers[1 + self._values[value]]) for value in values},
        }

    def _read(self) -> Tally:
        table, kinds = self._table, Counter[_Kind]()
        people, (strata, checked) = table.people(), _sample_of(table)
        # Held-out examples say nothing of unknown rows, so those stay out of such a correction.
        counts_unknown = checked or self._has_one_class
        for number, row in enumerate(table.rows):
            final = people.applied_to(row)
            predicted = table.model_answer(row) if counts_unknown else row.predicted
            person = final.written if final else None
            if final and table.has_changed(final):  # An audit still covers the model's label.
                person, predicted = None, predicted if checked else Answer()
            if not (person or predicted.is_ok):
                self._uncounted[predicted.status] += 1
                if self._uncounted[predicted.status] <= _UNCOUNTED_TO_NAME:
                    self.uncounted_images[predicted.status].append(row.name)
                if checked or row.unfamiliar is None:  # Else more of its class may have labels.
                    continue
            sure = None if table.multi_label else predicted.confidence
            kind = _Kind(
                self._values.setdefault(row.text(self._by) if self._by else "", len(self._values)),
                self._number_of(predicted) if predicted.is_ok else NOBODY,
                self._number_of(person) if person else NOBODY,
                None if sure is None else _rounded(sure),
                sure is not None and predicted.calibrated,
                row.is_flagged,
                row.unfamiliar is not None and predicted.label != NO_CLASS,
                strata[number],
                bool(person) and number in checked,
            )
            kinds[kind] += 1
            if len(self._values) > _MOST_PARTS:
                raise InputError(f"The column {self._by!r} has more than {_MOST_PARTS:,} values.")
        types = (np.intp, np.intp, np.intp, float, bool, bool, bool, np.intp, bool)
        columns = (np.array([kind[n] for kind in kinds], type_) for n, type_ in enumerate(types))
        shape = len(self._values), len(self._labels)
        return Tally(shape, np.array([*kinds.values()], float), *columns)

    @property
    def _has_one_class(self) -> bool:
        record = self._record
        return bool(record and len(record.classes) == 1 and not record.multi_label)

    def _number_of(self, answer: Answer) -> int:
        names = self._table.names(answer.label) or (() if self._table.multi_label else (NO_CLASS,))
        return self._labels.setdefault(names, len(self._labels))

    @cached_property
    def _classes(self) -> list[str]:
        names = {name for label in self._labels for name in label}
        names.update(self._record.classes if self._record else ())
        return sorted(names, key=lambda name: (name == NO_CLASS, natural_order(name)))

    @cached_property
    def _is_set_aside(self) -> Mask:
        """Unfamiliar rows get a line of their own, unless people say what they are."""
        tally = self._tally
        is_open = ~tally.is_known & (tally.said != NOBODY)
        return np.asarray(tally.is_unfamiliar & is_open & (not self._checks))

    def _why_not_corrected(self) -> str | None:
        record, said = self._record, Counter[str]()
        if not self._tally.whole().open().any():
            is_any_known = self._tally.is_known.any()
            return "a person labelled every row" if is_any_known else "no row has a label"
        if not record:
            return "this table is not one that manyshot label wrote, with its record beside it"
        if self._has_one_class:
            return "examples of one class cannot show how many other images are missed"
        for names, rows in zip(self._labels, self._tally.whole().open()[0], strict=True):
            said.update(dict.fromkeys(names, int(rows)))
        if said - Counter(record.label_counts):
            return "its labels are not those that the record beside it is about"
        if not record.confusions:
            return "the model was not checked on labelled images of these classes"
        return "the images are unlike the examples" if record.drift else None

    def _of_one(self) -> tuple[Counts, Json]:
        """With one label an image: (1 + parts, classes, numbers), and totals over some classes."""
        numbers = {name: number for number, name in enumerate(self._classes)}
        into = np.array([numbers[name] for (name,) in self._labels], np.intp)
        tally = self._tally.merged(into, len(numbers))
        classes, rows = self._classes, int(tally.rows.sum())
        census = self._census(tally, lambda record: Mistakes.of_classes(record, classes, rows))
        totals = {}
        if self._to_catch:
            wanted = np.isin(classes, self._to_catch)
            totals["catch"] = _total(self._to_catch, tally.known()[:, wanted], census.total(wanted))
        if self._checks and self._record and self._table.tells_no_class:
            wanted = ~np.isin(classes, self._record.classes)
            others = list(compress(classes, wanted))
            totals["no_class"] = _total(others, tally.known()[:, wanted], census.total(wanted))
        return self._numbers(tally, census), totals

    def _of_several(self) -> tuple[Counts, Json]:
        """The same where each class is a question of its own, with a no and a yes."""

        def having(names: Collection[str]) -> tuple[Tally, Census]:
            wanted = {*names}
            into = np.array([not wanted.isdisjoint(label) for label in self._labels], np.intp)
            tally = self._tally.merged(into, 2).compacted()
            return tally, self._census(tally, lambda record: Mistakes.of_any(record, names))

        totals = {}
        if self._to_catch:
            tally, census = having(self._to_catch)
            count = census.total(np.array([False, True]))
            totals["catch"] = _total(self._to_catch, tally.known()[:, 1], count)
        return np.stack([self._numbers(*having([c]))[:, 1] for c in self._classes], axis=1), totals

    def _census(self, tally: Tally, mistakes: Callable[[CollectionRecord], Mistakes]) -> Census:
        if self._checks:
            return CheckedCensus(tally)
        if self._record and not self._fault:
            return CorrectedCensus(tally, mistakes(self._record))
        return Census(tally)

    def _numbers(self, tally: Tally, census: Census) -> Counts:
        labelled = (tally.known() + tally.open()).astype(np.intp)
        found = [np.column_stack([census.counts(), labelled.sum(axis=0)])[None]]
        if by := self._by:
            is_the_models = by in (*Answer._fields, PREDICTED, *MARKS) or by.startswith(SCORE)
            found.append(np.dstack([census.counts_by_part(is_the_models), labelled]))
        return np.concatenate(found)

    @property
    def _to_catch(self) -> list[str]:
        return list(self._record.settings.catch or ()) if self._record else []

    def _unfamiliar(self, tally: Tally) -> Counts:
        """(parts, 1, numbers). They may all be of known classes, or be most of a new one."""
        tally = tally.merged(np.zeros(len(self._labels), np.intp), 1)
        rows = tally.table(tally.said, self._is_set_aside)
        most = tally.open() if self._fault else rows + np.ceil(strays(tally, np.zeros(1, bool)))
        return np.dstack([rows, 0 * rows, most, 0 * rows]).astype(np.intp)


def _total(classes: list[str], known: Floats, count: Counts) -> Json:
    numbers = dict(zip(_NUMBERS[:3], count.tolist(), strict=True))
    return {"classes": classes, "found": int(known.sum()), **numbers}


def _sample_of(table: LabelTable) -> tuple[list[int], set[int]]:
    """Each row's stratum in the audit, or 0; and the rows of the rounds that are wholly checked."""
    audit, strata = Audit(table), np.zeros(len(table.rows), int)
    if audit.is_void:
        logger.warning("The labels changed after the audit's draw, so its checks are no sample.")
    if not (audit.terms and (sample := audit.finished_sample())):
        return strata.tolist(), set()
    numbers = np.array(audit.numbers)
    for stratum, rows in enumerate(audit.strata(audit.terms.per_class), 1):
        strata[numbers[rows]] = stratum
    return strata.tolist(), {*numbers[sample].tolist()}


def _rounded(confidence: float) -> float:
    """To two digits of what it lacks from 0 or 1, so that few distinct values remain."""
    nearer = max(float(f"{min(confidence, 1 - confidence):.2g}"), 1e-5)
    return nearer if confidence < 0.5 else 1 - nearer


def _heading(table: LabelTable, name: str) -> str:
    if (position := position_of(name, table.columns)) is None:
        raise InputError(f"{table.path} has no column {name!r}; it has {abridged(table.columns)}.")
    return table.columns[position]
