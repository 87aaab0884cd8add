"""The `certify` job: suggest a sample, draw it, and once checked, mark what it vouches for."""

import logging
import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import chain
from pathlib import Path
from typing import Self

import numpy as np

from manyshot.core.errors import InputError
from manyshot.core.summary import Json
from manyshot.core.task import HUMAN, NO_CLASS
from manyshot.core.wording import abridged, counted, upper_limit, useless_flags
from manyshot.inputs.class_names import ClassIndex, split_label
from manyshot.inputs.listing import natural_order
from manyshot.labels.audit import RISK, Audit
from manyshot.labels.certified import set_aside_if_void, write_certified
from manyshot.labels.checked_sample import CheckedSample, checks_to_show, likely_miss_bound
from manyshot.labels.row import CERTIFIED, FLAGGED, same_labels
from manyshot.labels.table import LabelTable
from manyshot.stats.arrays import Counts, Floats, Mask
from manyshot.trust.settings import DEFAULT_CATCH_RATE, read_catch

logger = logging.getLogger(__name__)

# The sizes to forecast, in multiples of what would do if no label were wrong.
_MULTIPLES = (1.2, 2, 3, 4, 6, 9)
_RANGE = (0.1, 0.9)


@dataclass(frozen=True)
class CertifySettings:
    """What the user asks of an audit. The fields are named as the flags are."""

    max_error: float | None = None
    draw: int | None = None
    per_class: bool = False
    seed: int = 0
    catch: str | Sequence[str] | None = None
    catch_rate: float | None = None


def certify_job(predictions: Path, settings: CertifySettings) -> Json:
    if settings.max_error is not None and not 0 < settings.max_error < 1:
        raise InputError("--max-error is a share between 0 and 1, such as 0.03 for 3%.")
    if settings.draw is not None and (settings.draw < 1 or settings.draw % 1):
        raise InputError("--draw must be a whole number, 1 or more.")
    audit = Audit(LabelTable(predictions))
    set_aside_if_void(audit)
    if audit.is_void and settings.max_error is None:
        raise InputError(
            f"The labels or flags in {predictions} changed after the sample was drawn, which voids "
            "the certificate; start again with --max-error."
        )
    if audit.is_void:
        logger.warning("The labels changed after the last draw, which voids its certificate.")
    return certify(audit, settings)


def certify(audit: Audit, settings: CertifySettings) -> Json:
    """Take the next step. The summary's `stage` is `planning`, `checking` or `certified`."""
    max_error, draw, per_class = settings.max_error, settings.draw, settings.per_class
    checks, catching = audit.table.checks, _Catching.of(audit, settings.catch, settings.catch_rate)
    if terms := audit.terms:
        if max_error not in (None, terms.max_error) or (per_class and not terms.per_class):
            flags = f"--max-error {terms.max_error}" + (" --per-class" if terms.per_class else "")
            raise InputError(f"The sample was drawn for {flags}, which cannot change now.")
        if draw is not None:
            audit.extend(draw)
    elif max_error is None:
        raise InputError("Say how much error is acceptable, such as --max-error 0.03.")
    elif draw is None:
        plan = _heading(audit, max_error, per_class) | _plan(audit, max_error, per_class)
        sizes = [row["draw"] for row in plan["forecast"]]
        return plan | ({"catch": catching.forecast(sizes)} if catching else {})
    else:
        audit.begin(draw, max_error, per_class, settings.seed)
    assert audit.terms
    summary = _heading(audit, audit.terms.max_error, audit.terms.per_class) | {
        "rounds": audit.terms.rounds,
        "drawn": len(audit.drawn),
        "checked": len(audit.answers()),
        "checks": str(checks.path),
    }
    if audit.unchecked():  # A running score would sway the checker.
        audit.list_drawn()
        if any(row.get("source", "").lower() not in ("", HUMAN) for row in checks.read().values()):
            logger.warning("In %s, a row whose source is not human is no check.", checks.path)
        return summary | {"stage": "checking"}
    sample = CheckedSample(audit, audit.drawn)
    summary |= _certificate(audit) | {"misses": sample.misses_by_class()}
    if audit.table.tells_no_class:
        summary["no_class"] = _no_class(audit, sample)
    return summary | ({"catch": catching.result(sample)} if catching else {})


def _heading(audit: Audit, max_error: float, per_class: bool) -> Json:
    return {
        "predictions": str(audit.table.path),
        "items": len(audit.table.rows),
        "labelled": len(audit.rows),
        "cost_usd": None,
        "max_error": max_error,
        "confidence": 1 - RISK,
        "per_class": per_class,
        "covers_only_boxes": any(audit.table.part_of(row).is_boxed for row in audit.table.rows),
        "not_certifiable": int((~audit.certifiable).sum()),
        "useless_flags": useless_flags(
            sum(row.is_flagged for row in audit.table.rows), len(audit.table.rows)
        ),
    }


def _plan(audit: Audit, max_error: float, per_class: bool) -> Json:
    count, people = len(audit.rows), audit.table.people()
    is_open = np.array([not people.label_of(audit.table_row(index)) for index in range(count)])
    needs = audit.flawless_draws(max_error, per_class)
    flawless = len(needs) * np.median([need for need in needs if need < math.inf] or [count])
    sizes = sorted({min(10 * math.ceil(flawless * n / 10), count) for n in _MULTIPLES})
    trials = {size: audit.simulate(size, max_error, per_class, is_open) for size in sizes}
    chances = {size: float(np.mean(trials[size].certified > 0)) for size in sizes}
    # A check of an open row is also its review.
    saved = {size: trials[size].spared.mean() - size * (~is_open).mean() for size in sizes}
    hopeful = [size for size in sizes if size < count and chances[size] > _RANGE[0]]
    suggested = max(hopeful, key=saved.__getitem__, default=None)
    return {
        "stage": "planning",
        "forecast": [
            {"draw": size, "chance": chances[size]}
            | _with_range("coverage", trials[size].certified / count)
            for size in sizes
        ],
        "fewest_draw": audit.fewest_draw(max_error, per_class),
        "suggested_draw": suggested,
        "for_review": int(is_open.sum()),
        "likely_saved": round(saved[suggested]) if suggested else 0,
        "saves_work": bool(suggested and round(saved[suggested]) > 0),
        "has_confidences": bool(audit.confidence.any()),
        "calibrated": audit.is_calibrated,
    }


def _with_range(name: str, outcomes: Counts | Floats) -> dict[str, float]:
    """The mean, and a range that holds it and at least 8 outcomes in 10."""
    mean, (low, high) = float(outcomes.mean()), np.quantile(outcomes, _RANGE).tolist()
    return {name: mean, "low": min(low, mean), "high": max(high, mean)}


def _certificate(audit: Audit) -> Json:
    table, answers, rows = audit.table, audit.answers(), list(audit.final_rows())
    predicted = {name for row in audit.rows for name in split_label(row.label)}
    written = {name for check in answers.values() for name in split_label(check.label)}
    if strange := sorted(written - predicted):
        logger.warning("Checked as classes that were never predicted: %s.", ", ".join(strange[:10]))
    overruled = [
        audit.rows[index].name
        for index, check in answers.items()
        if not same_labels(check.label, rows[audit.numbers[index]].written.label)
    ]
    if overruled:
        logger.warning(
            "A correction gives another label than the check for %s, such as %s, and is written.",
            counted(len(overruled), "image"),
            overruled[0],
        )
    output = write_certified(table, rows)
    certified = [i for i, number in enumerate(audit.numbers) if rows[number].cells[CERTIFIED]]
    states = [(row.cells[CERTIFIED], bool(row.edited)) for row in rows]
    parts, is_open = Counter(states), np.array([not any(states[n]) for n in audit.numbers])
    return {
        "stage": "certified",
        "wrong": int(audit.wrong().sum()),
        "certified": len(certified),
        "coverage": len(certified) / len(audit.rows),
        "for_review": parts[False, False],
        "must_be_seen": int((is_open & ~audit.certifiable).sum()),
        "certified_and_human": parts[True, True],
        "human_only": parts[False, True],
        "classes": _by_class(audit, certified),
        "next_draw": audit.next_draw,
        "next_round": _next_round(audit, is_open),
        "output": str(output),
    }


def _no_class(audit: Audit, sample: CheckedSample) -> Json:
    """How many images of no class, such as defects, may hide among the rows that got one."""
    found, rows = sample.misses([NO_CLASS], ~audit.has_a_class), int(audit.has_a_class.sum())
    names = sorted({row.label for row in audit.rows} - {NO_CLASS}, key=natural_order)
    finding = (
        f"Of the {counted(rows, 'row')} that the model labelled {abridged(names)}, at most "
        f"{found['most_missed']:,} ({upper_limit(found['most_missed'] / rows)}) are of no class, "
        f"with {1 - RISK:.0%} confidence. That includes the {found['missed']:,} that checks found."
    )
    return found | {"rows": rows, "finding": finding}


def _by_class(audit: Audit, certified: list[int]) -> Json:
    """A row counts for each class of its label, and as wrong for those that its check lacks."""
    names, answers = cache(audit.names), audit.answers()
    said = [names(row.label) for row in audit.rows]
    tallies: dict[str, Iterable[Iterable[str]]] = {
        "labelled": said,
        "certified": [said[index] for index in certified],
        "checked": [said[index] for index in answers],
        "wrong": [{*said[index]} - {*names(check.label)} for index, check in answers.items()],
    }
    counts = {key: Counter(chain.from_iterable(labels)) for key, labels in tallies.items()}
    return {
        name: {key: count[name] for key, count in counts.items()}
        for name in sorted(counts["labelled"], key=natural_order)
    }


def _next_round(audit: Audit, is_open: Mask) -> Json | None:
    """None where a further round has nothing to certify, or would be refused."""
    terms, size = audit.terms, audit.next_draw
    if not (terms and size and (is_open & audit.certifiable).any()):
        return None
    if not audit.next_round_can_certify():
        return None
    trials = audit.simulate(len(audit.drawn) + size, terms.max_error, terms.per_class, is_open)
    added = {key: round(rows) for key, rows in _with_range("likely_added", trials.spared).items()}
    repeated = (audit.in_sample(terms.rounds + 1) & ~is_open).sum() - len(audit.drawn)
    saves_work = bool(added["likely_added"] > repeated)
    finding = f"A further round of {counted(size, 'check')} "
    if np.mean(trials.spared > 0) <= _RANGE[0]:
        finding += "is unlikely to certify any more, so review the rest instead."
    else:
        finding += "would certify about {likely_added:,} more ({low:,} to {high:,})".format(**added)
        finding += "." if saves_work else ", but reviewing the rest is less work."
    return added | {"saves_work": saves_work, "finding": finding}


@dataclass(frozen=True)
class _Catching:
    """Some classes, and which of the audit's rows a person is shown in order to find them."""

    classes: list[str]
    rate: float
    flagged: Mask
    likely: tuple[float, float] | None = None
    """How many of their images are expected to be missed, and to be caught."""

    @classmethod
    def of(cls, audit: Audit, names: str | Sequence[str] | None, rate: float | None) -> Self | None:
        """By default, what `label --catch` flagged. Other classes are found by their labels."""
        table, record = audit.table, audit.table.record
        own = record.settings.catch if record else None
        if rate is not None and not 0 < rate < 1:
            raise InputError("--catch-rate is a share between 0 and 1, such as 0.95.")
        if not (names or own):
            if rate:
                raise InputError("--catch-rate needs --catch, with the classes to catch.")
            return None
        labels = {row.label for row in audit.rows}
        known = record.classes if record else sorted({*labels}.union(*map(split_label, labels)))
        classes = read_catch(names or own, ClassIndex(known, table.is_tree, branches=False))
        if record and {*classes} == {*(own or ())} and FLAGGED in table.columns:
            flagged = np.array([table.rows[number].is_flagged for number in audit.numbers], bool)
            missed, total = record.likely_missed, record.likely_missed + record.likely_caught
            if record.confusions:  # Held-out images set the flags, and they outweigh confidences.
                missed = min(missed, total * (1 - record.settings.catch_rate))
            likely = missed, total - missed
            return cls(classes, rate or record.settings.catch_rate, flagged, likely)
        named = {label for label in labels if {label, *split_label(label)} & {*classes}}
        flagged = np.array([row.label in named for row in audit.rows], bool)
        return cls(classes, rate or DEFAULT_CATCH_RATE, flagged)

    def forecast(self, sizes: list[int]) -> Json:
        """With nothing to go by, it supposes the best: that the labels are right."""
        missed, caught = self.likely or (0, int(self.flagged.sum()))
        heading, best = self._heading(missed, caught), (0, missed + caught)
        forecast = [
            {
                "draw": size,
                "miss_bound": likely_miss_bound(self.flagged, missed, caught, size),
                "if_none": likely_miss_bound(self.flagged, *best, size),
            }
            for size in sizes
        ]
        finding = self._checks_needed(heading["checks_needed"])
        if missed and (fewest := checks_to_show(self.flagged, *best, 1 - self.rate)):
            finding = (
                f"The flags are expected to miss {missed / (missed + caught):.0%}. {finding} "
                f"If none is missed, {fewest:,} checks would show it."
            )
        supposing = {"supposes_no_misses": self.likely is None}
        return heading | supposing | {"forecast": forecast, "finding": finding}

    def result(self, sample: CheckedSample) -> Json:
        found = sample.misses(self.classes, self.flagged)
        estimates = found["estimated_missed"], found["estimated_caught"]
        heading = self._heading(*(estimates if found["in_checks"] else self.likely or estimates))
        is_shown = found["miss_bound"] <= 1 - self.rate
        finding = (
            f"Of {counted(found['in_checks'], 'check')} that showed a class to catch "
            f"({abridged(self.classes)}), {found['missed']:,} had no flag. With {1 - RISK:.0%} "
            f"confidence, at most {upper_limit(found['miss_bound'])} of such images are missed."
        )
        if not is_shown:
            finding += " " + self._checks_needed(heading["checks_needed"])
        return heading | found | {"is_shown": is_shown, "finding": finding}

    def _heading(self, missed: float, caught: float) -> Json:
        return {
            "classes": self.classes,
            "rate": self.rate,
            "flagged": int(self.flagged.sum()),
            "checks_needed": checks_to_show(self.flagged, missed, caught, 1 - self.rate),
        }

    def _checks_needed(self, checks: int | None) -> str:
        aim = f"that {100 * self.rate:g}% are caught"
        if checks is None:
            return f"No sample is likely to show {aim}; that takes flags that miss fewer."
        return (
            f"Showing {aim} would take about {checks:,} checks of the {len(self.flagged):,} rows."
        )
