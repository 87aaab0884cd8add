"""The `certify` job: suggest a sample, draw it, and once checked, mark what it vouches for."""

import logging
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from manyshot.core.errors import InputError
from manyshot.core.summary import Json
from manyshot.core.task import HUMAN
from manyshot.core.wording import counted
from manyshot.inputs.class_names import split_label
from manyshot.inputs.listing import natural_order
from manyshot.labels.audit import RISK, Audit
from manyshot.labels.certified import set_aside_if_void, write_certified
from manyshot.labels.checked_sample import CheckedSample, checks_to_show, likely_miss_bound
from manyshot.labels.row import CERTIFIED, FLAGGED, same_labels
from manyshot.labels.table import LabelTable
from manyshot.stats.arrays import Mask
from manyshot.trust.settings import DEFAULT_CATCH_RATE, read_catch

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class CertifySettings:
    """What the user asks of an audit. The fields are named as the flags are."""

    max_error: float | None = None
    draw: int | None = None
    per_class: bool = False
    seed: int = 0
    catch: str | None = None
    catch_rate: float | None = None


def certify_job(predictions: Path, settings: CertifySettings) -> Json:
    audit = Audit(LabelTable(predictions))
    set_aside_if_void(audit)
    if audit.is_void and settings.max_error is None:
        raise InputError(
            f"The labels in {predictions} changed after the sample was drawn, which voids the "
            "certificate; start again with --max-error."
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
    }


def _plan(audit: Audit, max_error: float, per_class: bool) -> Json:
    forecast, people, count = (
        audit.forecast(max_error, per_class),
        audit.table.people(),
        len(audit.rows),
    )
    rows = list(map(audit.table_row, range(count)))
    surest_first = np.argsort(-audit.confidence, kind="stable")
    is_open = np.array([not people.label_of(row) for row in rows])
    hopeful = {
        size: size + is_open[surest_first[round(share * count) :]].sum() * (1 - size / count)
        for size, share in forecast
        if share and size < count
    }
    # The least work in all: checking the sample, then reviewing what it does not certify.
    suggested = min(hopeful, key=hopeful.__getitem__, default=None)
    return {
        "stage": "planning",
        "forecast": [{"draw": size, "coverage": share} for size, share in forecast],
        "suggested_draw": suggested,
        "for_review": int(is_open.sum()),
        "saves_work": bool(suggested and hopeful[suggested] < is_open.sum()),
        "has_confidences": bool(audit.confidence.any()),
        "calibrated": all(row.predicted.calibrated for row in rows),
    }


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
    wrong = audit.wrong().nonzero()[0].tolist()
    groups = {"labelled": range(len(audit.rows)), "certified": certified}
    tallies = {
        name: Counter(audit.rows[index].label for index in members)
        for name, members in (groups | {"checked": list(answers), "wrong": wrong}).items()
    }
    states = [(row.cells[CERTIFIED], bool(row.edited)) for row in rows]
    parts, is_open = Counter(states), np.array([not any(states[n]) for n in audit.numbers])
    return {
        "stage": "certified",
        "wrong": len(wrong),
        "certified": len(certified),
        "coverage": len(certified) / len(audit.rows),
        "for_review": parts[False, False],
        "certified_and_human": parts[True, True],
        "human_only": parts[False, True],
        "classes": {
            label: {name: tally[label] for name, tally in tallies.items()}
            for label in sorted(tallies["labelled"], key=natural_order)
        },
        "next_draw": audit.next_draw,
        "next_round": _next_round(audit, is_open) if audit.next_draw and is_open.any() else None,
        "output": str(output),
    }


def _next_round(audit: Audit, is_open: Mask) -> Json:
    """It saves work if it settles more open rows, checked or certified, than it takes checks."""
    assert audit.terms
    added = audit.likely_added(is_open)
    checked = int((audit.in_sample(audit.terms.rounds + 1) & is_open).sum())
    return {"likely_added": added, "saves_work": added + checked > audit.next_draw}


@dataclass(frozen=True)
class _Catching:
    """Some classes, and which of the audit's rows a person is shown in order to find them."""

    classes: list[str]
    rate: float
    flagged: Mask
    likely: tuple[float, float] | None = None
    """How many of their images the model expects to be missed, and to be caught."""

    @classmethod
    def of(cls, audit: Audit, names: str | None, rate: float | None) -> Self | None:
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
        classes = read_catch(names or own, known)
        if record and {*classes} == {*(own or ())} and FLAGGED in table.columns:
            flagged = np.array([table.rows[number].is_flagged for number in audit.numbers], bool)
            likely = record.likely_missed, record.likely_caught
            return cls(classes, rate or record.settings.catch_rate, flagged, likely)
        named = {label for label in labels if {label, *split_label(label)} & {*classes}}
        flagged = np.array([row.label in named for row in audit.rows], bool)
        return cls(classes, rate or DEFAULT_CATCH_RATE, flagged)

    def forecast(self, sizes: list[int]) -> Json:
        """With nothing to go by, it supposes the best: that the labels are right."""
        missed, caught = self.likely or (0, int(self.flagged.sum()))
        bounds = [likely_miss_bound(self.flagged, missed, caught, size) for size in sizes]
        return self._heading(missed, caught) | {
            "forecast": [{"draw": n, "miss_bound": b} for n, b in zip(sizes, bounds, strict=True)],
            "supposes_no_misses": self.likely is None,
        }

    def result(self, sample: CheckedSample) -> Json:
        found = sample.misses(self.classes, self.flagged)
        estimates = found["estimated_missed"], found["estimated_caught"]
        heading = self._heading(*(estimates if found["in_checks"] else self.likely or estimates))
        return heading | found | {"is_shown": found["miss_bound"] <= 1 - self.rate}

    def _heading(self, missed: float, caught: float) -> Json:
        return {
            "classes": self.classes,
            "rate": self.rate,
            "flagged": int(self.flagged.sum()),
            "checks_needed": checks_to_show(self.flagged, missed, caught, 1 - self.rate),
        }
