"""Reading a table of labels, with people's labels for it, into what counting needs."""

import logging
from collections import Counter, defaultdict
from itertools import groupby
from typing import NamedTuple

import numpy as np

from manyshot.core.errors import InputError
from manyshot.core.items import Item
from manyshot.core.parts import Kind, Part, is_clip
from manyshot.core.task import NO_CLASS, Labels
from manyshot.inputs.grouping import GROUP
from manyshot.labels.audit import Audit
from manyshot.labels.row import Answer, Row
from manyshot.labels.row_values import RowValues
from manyshot.labels.table import LabelTable
from manyshot.trust.events import Events, Sighting
from manyshot.trust.tally import NOBODY, UNFAMILIAR_LINE, Tally

logger = logging.getLogger(__name__)

_MOST_VALUES = 100_000
_UNCOUNTED_TO_NAME = 100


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


class TalliedTable:
    """With `groups`, its rows are also gathered into `events`."""

    def __init__(self, table: LabelTable, by: RowValues | None, groups: RowValues | None) -> None:
        self._table, self._by, self._groups, record = table, by, groups, table.record
        self.finding = record.finding if record else None
        self.has_one_class = bool(record and len(record.classes) == 1 and not record.multi_label)
        self.values, self.labels = dict[str, int](), dict[Labels, int]()
        self._kinds, self.uncounted = set[Kind](), Counter[str]()
        self.uncounted_images = defaultdict[str, list[str]](list)
        """The first few of each status."""
        self.boxless = 0
        """The images that have no box, which are neither things nor failures."""
        self.drawn = Counter[tuple[int, int]]()
        """By part and label, the things that a person added to the finds. The tally lacks them."""
        self.events = Events()
        self.tally = self._read()

    @property
    def noun(self) -> str:
        """What one of its rows is."""
        kinds = {Kind.BOX if kind is Kind.NO_BOX else kind for kind in self._kinds} or {Kind.IMAGE}
        if self.finding or Kind.FIND in kinds:
            return "thing"
        return kinds.pop().value if len(kinds) == 1 else "row"

    def boxes_per_image(self) -> float:
        """In the images that have any. An image's rows lie together, as a run writes them."""
        names = (row.name for row in self._table.rows if self._table.part_of(row).region)
        sizes = Counter(sum(1 for _ in rows) for _, rows in groupby(names))
        return float(np.average([*sizes], weights=[*sizes.values()])) if sizes else 1.0

    def _read(self) -> Tally:
        table, by, kinds = self._table, self._by, Counter[_Kind]()
        people, (strata, checked) = table.people(), _sample_of(table)
        # Held-out examples say nothing of unknown rows, so those stay out of such a correction.
        counts_unknown = checked or self.has_one_class
        for number, row in enumerate(table.rows):
            final, part = people.applied_to(row), table.part_of(row)
            predicted = table.model_answer(row) if counts_unknown else row.predicted
            person = final.written if final else None
            if final and table.has_changed(final):  # An audit still covers the model's label.
                person, predicted = None, predicted if checked else Answer()
            is_answered = person or predicted.is_ok or part.kind is Kind.NO_BOX
            if not is_answered:
                self.uncounted[predicted.status] += 1
                if self.uncounted[predicted.status] <= _UNCOUNTED_TO_NAME:
                    self.uncounted_images[predicted.status].append(f"{row.name}{part}")
                if checked or row.unfamiliar is None:  # Else more of its class may have labels.
                    continue
            self._kinds.add(Kind.CLIP if part.is_whole and is_clip(row.name) else part.kind)
            value = by.of(number, row) if by else ""
            place = self.values.setdefault(value, len(self.values))
            if by and len(self.values) > _MOST_VALUES:
                raise InputError(f"{by.heading!r} has more than {_MOST_VALUES:,} values.")
            if self._groups and is_answered:
                self._gather(number, row, part, self._sighting(row, part, value, person, predicted))
            if part.kind is Kind.NO_BOX and not (person and person.is_ok):
                self.boxless += 1
            elif self.finding and person and part.kind is not Kind.FIND:
                self.drawn[place, self._number_of(person)] += person.is_ok
            else:
                sure = None if table.multi_label else predicted.confidence
                kind = _Kind(
                    place,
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
        types = (np.intp, np.intp, np.intp, float, bool, bool, bool, np.intp, bool)
        columns = (np.array([kind[n] for kind in kinds], type_) for n, type_ in enumerate(types))
        shape = len(self.values), len(self.labels)
        return Tally(shape, np.array([*kinds.values()], float), *columns)

    def _number_of(self, answer: Answer) -> int:
        return self.labels.setdefault(self._names(answer), len(self.labels))

    def _names(self, answer: Answer) -> Labels:
        return self._table.names(answer.label) or (() if self._table.multi_label else (NO_CLASS,))

    def _sighting(
        self, row: Row, part: Part, value: str, person: Answer | None, predicted: Answer
    ) -> Sighting:
        if part.kind in (Kind.NO_BOX, Kind.FIND) and not (person or predicted).is_ok:
            return Sighting(value, (), None, is_known=True)
        if person:
            return Sighting(value, self._names(person), None, is_known=True)
        if row.unfamiliar is not None and predicted.label != NO_CLASS:
            return Sighting(value, (UNFAMILIAR_LINE,), None)
        return Sighting(value, self._names(predicted), predicted.confidence, predicted.calibrated)

    def _gather(self, number: int, row: Row, part: Part, sighting: Sighting) -> None:
        """Two sites may use one name for a group, but midnight does not cut a group in two."""
        assert self._groups
        group = Item(b"", {GROUP: self._groups.of(number, row)}).group
        place = sighting.value
        if self._by and self._by.time_of:
            place, sighting = "", sighting._replace(time=self._by.time_of(number, row))
        self.events.add(
            (place, group, None if group else row.name), (row.name, part.time), sighting
        )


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
