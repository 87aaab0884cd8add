"""The `certify` job: suggest a sample, draw it, and once checked, mark what it vouches for."""

import logging
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from manyshot.audit.certified_file import set_aside_if_void, write_certified
from manyshot.audit.estimates import CheckedSample
from manyshot.audit.further_round import likely_added
from manyshot.audit.prediction_file import PredictionFile, is_human
from manyshot.audit.sample import RISK, Audit, agree
from manyshot.errors import InputError
from manyshot.inputs.classes import split_label
from manyshot.inputs.listing import natural_order
from manyshot.jobs.misses import Catching
from manyshot.stats.arrays import Mask
from manyshot.task import HUMAN
from manyshot.trust.record import read_record
from manyshot.wording import counted

logger = logging.getLogger(__name__)


def certify_job(
    predictions: Path,
    max_error: float | None,
    draw: int | None,
    per_class: bool,
    seed: int,
    catch: str | None = None,
    catch_rate: float | None = None,
) -> dict[str, Any]:
    audit = Audit(PredictionFile(predictions))
    set_aside_if_void(audit)
    if audit.is_void and max_error is None:
        raise InputError(
            f"The labels in {predictions} changed after the sample was drawn, which voids the "
            "certificate; start again with --max-error."
        )
    if audit.is_void:
        logger.warning("The labels changed after the last draw, which voids its certificate.")
    return certify(audit, max_error, draw, per_class, seed, catch, catch_rate)


def certify(
    audit: Audit,
    max_error: float | None,
    draw: int | None,
    per_class: bool,
    seed: int,
    catch: str | None = None,
    catch_rate: float | None = None,
) -> dict[str, Any]:
    """Take the next step. The summary's `stage` is `planning`, `checking` or `certified`."""
    record = read_record(audit.predictions.path)
    catching = Catching.of(audit, record, catch, catch_rate)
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
        audit.begin(draw, max_error, per_class, seed)
    assert audit.terms
    summary = _heading(audit, audit.terms.max_error, audit.terms.per_class) | {
        "rounds": audit.terms.rounds,
        "drawn": len(audit.drawn),
        "checked": len(audit.answers()),
        "checks": str(audit.checks.path),
    }
    if audit.unchecked():  # A running score would sway the checker.
        audit.list_drawn()
        if not all(map(is_human, audit.checks.read().values())):
            logger.warning("In %s, a row whose source is not human is no check.", audit.checks.path)
        return summary | {"stage": "checking"}
    sample = CheckedSample(audit, audit.drawn, audit.predictions.is_multi_label(record))
    summary |= _certificate(audit) | {"misses": sample.misses_by_class()}
    return summary | ({"catch": catching.result(sample)} if catching else {})


def final_rows(audit: Audit) -> Iterator[dict[str, Any]]:
    """The predictions with people's labels in place of the model's, and whether each is certified.

    A certified label that a person confirmed stays certified: it is part of the set that the bound
    is about.
    """
    table, certified = audit.predictions, audit.certified()
    vouched = set() if certified is None else {audit.numbers[i] for i in certified.nonzero()[0]}
    decided = audit.human_labels()
    blank = dict.fromkeys(["confidence", "calibrated", *table.score_columns], "")
    for number, row in enumerate(table.rows):
        final: dict[str, Any] = dict(row)
        if decided and (human := decided.get(table.id_of(row["image"]))):
            final |= human | {"image": row["image"], **blank}
        final["certified"] = number in vouched and agree(final["label"], row["label"])
        yield final


def _heading(audit: Audit, max_error: float, per_class: bool) -> dict[str, Any]:
    return {
        "predictions": str(audit.predictions.path),
        "items": len(audit.predictions.rows),
        "labelled": len(audit.rows),
        "cost_usd": None,
        "max_error": max_error,
        "confidence": 1 - RISK,
        "per_class": per_class,
    }


def _plan(audit: Audit, max_error: float, per_class: bool) -> dict[str, Any]:
    forecast, rows = audit.forecast(max_error, per_class), audit.predictions.rows
    table, decided, count = audit.predictions, audit.human_labels(), len(audit.rows)
    surest_first = np.argsort(-audit.confidence, kind="stable")
    is_open = np.array([not decided or table.id_of(r.image) not in decided for r in audit.rows])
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
        "calibrated": all(rows[number]["calibrated"].lower() == "true" for number in audit.numbers),
    }


def _certificate(audit: Audit) -> dict[str, Any]:
    table, answers, rows = audit.predictions, audit.answers(), list(final_rows(audit))
    predicted = {name for row in audit.rows for name in split_label(row.label)}
    written = {name for row in answers.values() for name in split_label(row["label"])}
    if strange := sorted(written - predicted):
        logger.warning("Checked as classes that were never predicted: %s.", ", ".join(strange[:10]))
    overruled = [
        check["image"]
        for index, check in answers.items()
        if not agree(check["label"], rows[audit.numbers[index]]["label"])
    ]
    if overruled:
        logger.warning(
            "%s gives another label than the check for %s, such as %s; the correction is written.",
            audit.corrections.path,
            counted(len(overruled), "image"),
            overruled[0],
        )
    output = write_certified(table, rows)
    certified = [i for i, number in enumerate(audit.numbers) if rows[number]["certified"]]
    wrong = audit.wrong().nonzero()[0].tolist()
    groups = {"labelled": range(len(audit.rows)), "certified": certified}
    tallies = {
        name: Counter(audit.rows[index].label for index in members)
        for name, members in (groups | {"checked": list(answers), "wrong": wrong}).items()
    }
    parts = Counter((row["certified"], row["source"] == HUMAN) for row in rows)
    is_open = np.array(
        [not rows[n]["certified"] and rows[n]["source"] != HUMAN for n in audit.numbers]
    )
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


def _next_round(audit: Audit, is_open: Mask) -> dict[str, Any]:
    """It saves work if it settles more open rows, checked or certified, than it takes checks."""
    assert audit.terms
    added = likely_added(audit, is_open)
    checked = int((audit.in_sample(audit.terms.rounds + 1) & is_open).sum())
    return {"likely_added": added, "saves_work": added + checked > audit.next_draw}
