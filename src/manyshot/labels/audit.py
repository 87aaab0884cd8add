"""An audit: a random sample of fixed predictions, a person's checks, and what they certify."""

import hashlib
import json
import math
import sys
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from itertools import compress
from typing import NamedTuple

import numpy as np

from manyshot.core.errors import InputError
from manyshot.core.items import fingerprint
from manyshot.core.replacing import check_name, file_stamp, replacing
from manyshot.core.task import NO_CLASS, Labels
from manyshot.inputs.tables.cells import read_text
from manyshot.labels.row import CERTIFIED, Answer, Row, same_labels
from manyshot.labels.table import LabelTable
from manyshot.stats.arrays import Counts, Floats, Indices, Mask
from manyshot.trust.audit_forecast import SimulatedAudits
from manyshot.trust.bounds import certified_rows, fewest_checks

RISK = 0.05
FORMAT_VERSION = 2
# Each round takes this share of the risk that is left: 4%, 0.8%, 0.16% and so on.
_SHARE_OF_RISK = 0.8


@dataclass(frozen=True)
class AuditTerms:
    """Everything that is fixed before the first check."""

    predictions: str
    max_error: float
    per_class: bool
    first_draw: int
    seed: int
    rounds: int = 1
    version: int = FORMAT_VERSION


class AuditedRow(NamedTuple):
    number: int
    """Its place in the table."""
    name: str
    """Its image, with any region or time."""
    label: str
    confidence: float
    must_be_seen: bool
    """Whether it is flagged, unfamiliar or unknown. It may be drawn, but is never certified."""


class Trials(NamedTuple):
    """The outcomes of a simulated round, one for each trial."""

    certified: Counts
    spared: Floats
    """The open rows that are certified without being drawn, and so need no look."""


class Audit:
    """The audit of one table's predictions, at whatever stage its files have reached.

    Covers the rows that a model labelled, even if a person has since changed the label. Arrays are
    in the order of `self.rows`.

    The sample is of all those rows, so that it also measures counts and misses. The bound is about
    the certifiable ones alone, of which the checks that fall among them are a uniform sample too.
    """

    def __init__(self, table: LabelTable) -> None:
        table.require_images(present=False)
        self.table, self.path = table, table.audit_path
        stored = self._stored_terms()
        self.is_void = stored is not None and stored.predictions != self._hash(stored.version)
        self.terms = None if self.is_void else stored
        self.drawn = self._sample(self.terms, self.terms.rounds) if self.terms else []

    @cached_property
    def rows(self) -> list[AuditedRow]:
        return [
            AuditedRow(
                number,
                f"{row.name}{self.table.part_of(row)}",
                sys.intern(said.label),
                said.confidence or 0.0,
                must_be_seen=row.is_flagged or bool(row.unfamiliar) or said.label == NO_CLASS,
            )
            for number, row in enumerate(self.table.rows)
            if (said := self.table.model_answer(row)).is_ok
        ]

    @cached_property
    def numbers(self) -> list[int]:
        return [row.number for row in self.rows]

    @cached_property
    def confidence(self) -> Floats:
        return np.array([row.confidence for row in self.rows], float)

    @cached_property
    def certifiable(self) -> Mask:
        return np.array([not row.must_be_seen for row in self.rows], bool)

    @cached_property
    def has_a_class(self) -> Mask:
        return np.array([row.label != NO_CLASS for row in self.rows], bool)

    @cached_property
    def _classes(self) -> set[str]:
        record = self.table.record
        return {*record.classes} if record else {row.label for row in self.rows}

    def as_class(self, label: str) -> str:
        """Where the run could say that no class fits, a label that it lacks means just that."""
        return NO_CLASS if self.table.tells_no_class and label not in self._classes else label

    def names(self, label: str) -> Labels:
        return self.table.names(self.as_class(label))

    def table_row(self, index: int) -> Row:
        return self.table.rows[self.rows[index].number]

    def begin(self, size: int, max_error: float, per_class: bool, seed: int) -> None:
        """Draw the first round. An earlier audit's checks are kept, and become corrections."""
        fewest = self.fewest_draw(max_error, per_class)
        if not self.certifiable.any():
            raise InputError(
                "Every row is flagged, unfamiliar or unknown, so no sample can certify one. Review "
                "the rows, or label them again with more examples."
            )
        if size < fewest:
            raise InputError(
                f"A sample of {size:,} is too small to certify any label at {100 * max_error:g}% "
                f"error, even if it finds no mistake. Draw {fewest:,} or more, or allow more error."
            )
        table = self.table
        check_name(table.corrections.path)
        if table.checks.path.exists():
            decisions = table.people().decisions
            table.corrections.change({key: one.as_correction() for key, one in decisions.items()})
            table.checks.path.rename(str(table.unused_name("checks", ".csv")))
        self._draw(AuditTerms(self._hash(FORMAT_VERSION), max_error, per_class, size, seed))

    def extend(self, size: int) -> None:
        """Double the sample. A size picked in the light of the checks would spoil the test."""
        assert self.terms
        if waiting := len(self.unchecked()):
            raise InputError(f"Check the last {waiting:,} rows of {self.table.checks.path} first.")
        if not self.next_draw:
            raise InputError("Every label has been checked, so there is nothing left to draw.")
        if not self.next_round_can_certify():
            raise InputError(
                "After the mistakes found so far, a further round cannot certify any label, even "
                "if it finds no more. Review the rows instead."
            )
        if min(size, len(self.rows) - len(self.drawn)) != self.next_draw:
            raise InputError(f"A further round doubles the sample: use --draw {self.next_draw}.")
        self._draw(replace(self.terms, rounds=self.terms.rounds + 1))

    def fewest_draw(self, max_error: float, per_class: bool) -> int:
        """The smallest first round that certifies a label, if no check finds a mistake."""
        strata, needs = self.strata(per_class), self.flawless_draws(max_error, per_class)

        def is_enough(size: int) -> bool:
            return bool(np.greater_equal(_quotas(strata, size), needs).any())

        return bisect_left(range(len(self.rows)), True, key=is_enough)

    def flawless_draws(self, max_error: float, per_class: bool) -> list[float]:
        """How many rows of each stratum to draw, for enough checks to fall where they count."""
        if not 0 < max_error < 1:
            raise InputError("The error to allow must be more than 0% and less than 100%.")
        if not self.rows:
            raise InputError(f"{self.table.path} has no labels from a model to certify.")
        strata = self.strata(per_class)
        risk = risk_of_round(1) / len(strata)
        return [
            fewest_checks(count, max_error, risk) * len(rows) / count
            if (count := int(self.certifiable[rows].sum()))
            else math.inf
            for rows in strata
        ]

    def next_round_can_certify(self) -> bool:
        """Whether any label would be certified after it, if it found no mistake."""
        assert self.terms
        number, so_far = self.terms.rounds + 1, self.certified()
        at_best = self.certified_in_round(number, self.in_sample(number), self.wrong())
        return bool(at_best.any() or (so_far is not None and so_far.any()))

    @property
    def next_draw(self) -> int:
        return min(len(self.drawn), len(self.rows) - len(self.drawn))

    def answers(self) -> dict[int, Answer]:
        """The checks of the drawn rows. Corrections were made with the model's label in view."""
        if not self.drawn:
            return {}
        table = self.table
        checks, spelt = table.checks.answers(), table.people().spelt
        found = ((index, checks.get(table.id_of(self.table_row(index)))) for index in self.drawn)
        return {i: check._replace(label=spelt(check.label)) for i, check in found if check}

    def list_drawn(self) -> None:
        """Give every drawn row a line in the checks, including any that someone deleted."""
        table = self.table
        listed, drawn = (
            table.checks.read(),
            {table.id_of(r): r for r in map(self.table_row, self.drawn)},
        )
        table.checks.change(
            {key: table.identity(r) for key, r in drawn.items() if key not in listed}
        )

    def unchecked(self) -> list[int]:
        answers = self.answers()
        return [index for index in self.drawn if index not in answers]

    def finished_sample(self) -> list[int]:
        """The rows of the rounds that are wholly checked."""
        if not (terms := self.terms):
            return []
        answers = self.answers()
        samples = (self._sample(terms, rounds) for rounds in range(terms.rounds, 0, -1))
        return next((sample for sample in samples if answers.keys() >= {*sample}), [])

    def wrong(self) -> Mask:
        wrong = np.zeros(len(self.rows), dtype=bool)
        for index, answer in self.answers().items():
            wrong[index] = not same_labels(self.as_class(answer.label), self.rows[index].label)
        return wrong

    def certified(self) -> Mask | None:
        """What the finished rounds certify, less the labels found wrong. None before the first."""
        if not (terms := self.terms):
            return None
        answers, wrong = self.answers(), self.wrong()
        certified = np.zeros(len(self.rows), dtype=bool)
        for number in range(1, terms.rounds + 1):
            sample = self.in_sample(number)
            if not answers.keys() >= {*sample.nonzero()[0].tolist()}:
                return certified & ~wrong if number > 1 else None
            certified |= self.certified_in_round(number, sample, wrong)
        return certified & ~wrong

    def final_rows(self) -> Iterator[Row]:
        """The table with people's labels in place of the model's, and whether each is certified.

        A certified label that a person confirmed stays certified: it is part of the set that the
        bound is about.
        """
        certified = self.certified()
        vouched = set() if certified is None else {*np.compress(certified, self.numbers).tolist()}
        for number, row in enumerate(self.table.final_rows()):
            is_certified = number in vouched and row.written.is_ok and not row.is_relabelled
            yield row.with_cells({CERTIFIED: is_certified}) if self.terms else row

    def in_sample(self, rounds: int) -> Mask:
        assert self.terms
        return np.isin(np.arange(len(self.rows)), self._sample(self.terms, rounds))

    def certified_in_round(self, number: int, checked: Mask, wrong: Mask) -> Mask:
        assert self.terms
        certified, strata = np.zeros_like(checked), self.strata(self.terms.per_class)
        risk = risk_of_round(number) / len(strata)
        for rows in filter(len, (rows[self.certifiable[rows]] for rows in strata)):
            certified[rows] = certified_rows(
                self.confidence[rows], checked[rows], wrong[rows], self.terms.max_error, risk
            )
        return certified

    def simulate(self, size: int, max_error: float, per_class: bool, is_open: Mask) -> Trials:
        """What a round that brings the sample to this size may come to.

        It never looks at the rows that would be drawn, since the size must not depend on them.
        """
        number = self.terms.rounds + 1 if self.terms else 1
        checked = np.isin(np.arange(len(self.rows)), self.drawn)
        # With no confidences to go by, it supposes labels that are well within the bound.
        sure = self.confidence if self.confidence.any() else self.confidence + 1 - max_error / 3
        audits = SimulatedAudits(sure, checked & self.has_a_class, self.wrong(), self.is_calibrated)
        strata, certified, spared = self.strata(per_class), [], []
        risk = risk_of_round(number) / len(strata)
        for rows, quota in zip(strata, _quotas(strata, size), strict=True):
            order = rows[self.certifiable[rows]]
            order = order[np.argsort(-sure[order], kind="stable")]
            others = int((~self.certifiable & ~checked)[rows].sum())
            more = quota - int(checked[rows].sum())
            surest, found_wrong = audits.passing(order, others, more, max_error, risk)
            certified.append(surest - found_wrong)
            undrawn = 1 - more / max((~checked[rows]).sum(), 1)
            spared.append(np.append(0, is_open[order].cumsum())[surest] * undrawn)
        return Trials(np.sum(certified, axis=0), np.sum(spared, axis=0))

    @cached_property
    def is_calibrated(self) -> bool:
        numbers = compress(self.numbers, self.has_a_class)
        return all(self.table.rows[number].predicted.calibrated for number in numbers)

    def _draw(self, terms: AuditTerms) -> None:
        with replacing(self.path) as file:
            json.dump(asdict(terms), file, indent=2)
        self.terms, self.drawn, self.is_void = terms, self._sample(terms, terms.rounds), False

    def _sample(self, terms: AuditTerms, rounds: int) -> list[int]:
        """The rows of the first rounds, in random order.

        The lots depend on the predictions, so drawing again gives the same rows, while labels
        that were refitted on the last sample get a fresh one.
        """
        key = fingerprint(terms.predictions, terms.seed).encode()
        lots = [hashlib.sha256(key + ticket).digest() for ticket in self._tickets]
        strata = self.strata(terms.per_class)
        quotas = _quotas(strata, terms.first_draw * 2 ** (rounds - 1))
        sample = [
            index
            for rows, quota in zip(strata, quotas, strict=True)
            for index in sorted(rows.tolist(), key=lots.__getitem__)[:quota]
        ]
        # Other bytes set the order, since the first would put small classes last.
        return sorted(sample, key=lambda index: lots[index][::-1])

    def strata(self, per_class: bool) -> list[Indices]:
        members = defaultdict(list)
        for index, row in enumerate(self.rows):
            members[row.label if per_class else ""].append(index)
        return [np.array(members[label]) for label in sorted(members)]

    @cached_property
    def _tickets(self) -> list[bytes]:
        """One for each row, even where an image is listed twice, and blind to the rows' order."""
        seen, tickets = defaultdict[str, int](int), []
        for row in self.rows:
            seen[row.name] += 1
            tickets.append(f"{seen[row.name]} {row.name}".encode(errors="replace"))
        return tickets

    def _hash(self, version: int) -> str:
        """Of what must not change after the draw, since it could then depend on the checks."""
        said = sorted((row.name, row.label, row.confidence) for row in self.rows)
        marked = sorted(row.name for row in self.rows if row.must_be_seen)
        return fingerprint(said, marked) if marked and version > 1 else fingerprint(said)

    def _stored_terms(self) -> AuditTerms | None:
        if not file_stamp(self.path):
            return None
        text = read_text(self.path)
        try:
            terms = AuditTerms(**json.loads(text))
        except (ValueError, TypeError):
            terms = None
        if not terms or terms.version not in (1, FORMAT_VERSION):
            raise InputError(f"{self.path} is damaged, or comes from a newer manyshot.")
        return terms


def risk_of_round(number: int) -> float:
    return RISK * _SHARE_OF_RISK * (1 - _SHARE_OF_RISK) ** (number - 1)


def _quotas(strata: list[Indices], size: int) -> list[int]:
    """Equal parts of the sample, with what a small stratum cannot use going to the others."""
    quotas = [0] * len(strata)
    for done, which in enumerate(sorted(range(len(strata)), key=lambda i: len(strata[i]))):
        quotas[which] = min(len(strata[which]), size // (len(strata) - done))
        size -= quotas[which]
    return quotas
