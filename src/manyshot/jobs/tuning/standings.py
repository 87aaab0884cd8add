"""What `tune` found, as rows, a sentence and a report."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from manyshot.core.options import Options
from manyshot.core.wording import counted, dollars, percent, whole
from manyshot.inputs.sources import Source
from manyshot.jobs.trial_runner import (
    DONE,
    TrialResult,
    errors_of,
    prediction_table,
    result_table,
    unanswered_in,
)
from manyshot.jobs.tuning.race import Race
from manyshot.report.content import Column, Report, ReportRow, ReportTable, Scatter, Section, Series
from manyshot.report.headline import has_unequal_classes, score_sentences
from manyshot.report.protocol import departures, recorded_settings

Summary = dict[str, Any]

FRESH = "fresh"
"""The part of the tests that has no say in the choice."""

_METRICS = {"accuracy": "Accuracy", "macro_f1": "Macro-F1"}


def standings(race: Race) -> list[ReportRow]:
    """Cheapest first. The scores are those that did the choosing, so the best of them flatters."""
    rows = []
    for candidate in sorted(race.candidates, key=lambda candidate: candidate.price):
        cost, tokens = (None if amount == math.inf else amount for amount in candidate.price)
        row = {
            "name": candidate.name,
            **candidate.trial.tags,
            "run_usd": cost,
            "run_tokens": tokens,
        }
        if candidate.predictions:
            outcomes = race.outcomes(candidate)
            low, high = outcomes.interval()
            row |= {"items": len(outcomes.right), "score": outcomes.value()}
            row |= {"low": low, "high": high}
        rows.append(row | {"dropped": candidate.dropped.rstrip(".")})
    return rows


def table(s: Summary) -> ReportTable:
    rows, run = s["candidates"], f"{s['run_size']:,}"
    priced = all(row["run_usd"] is not None for row in rows if row["run_tokens"])
    columns = [Column("name", "Setting"), Column("run_usd", f"Cost of {run}", dollars)]
    if not priced:
        columns.append(Column("run_tokens", f"Tokens for {run}", whole))
    columns += [
        Column("score", _METRICS[s["metric"]], percent),
        Column("low", "95% from", percent),
        Column("high", "to", percent),
        Column("items", "Tests", whole),
    ]
    if any(row["dropped"] for row in rows):
        columns.append(Column("dropped", "Dropped"))
    return ReportTable("candidates", rows, columns)


def finding(s: Summary) -> str:
    choice, target, score = s["choice"], s["target"], s.get(s["metric"])
    sentences = [f"Choice: {choice['name']}, {_why(s)}."]
    if undecided := choice["undecided"]:
        name, behind = next(iter(undecided.items()))
        sentences.append(
            f"The tests cannot tell whether the cheaper {name} would do: it may be up to "
            f"{100 * behind:.0f} points behind the best. More labelled images or "
            f"{'a wider --margin' if target is None else 'a lower --target'} would settle it."
        )
        if others := list(undecided)[1:]:
            sentences.append(f"They cannot rule out these either: {'; '.join(others)}.")
    if target is not None and not choice["met_target"]:
        sentences.insert(0, f"The choice was not shown to meet the target of {percent(target)}.")
    if s["stopped_at_budget"]:
        sentences.insert(0, "The budget ended the comparison early.")
    if score is None:
        return " ".join([*sentences, "It has not been scored on fresh images."])
    fresh = counted(s["fresh_items"], "fresh image")
    sentences.append(f"It was then scored on {fresh}, which had no part in the choice.")
    sentences += score_sentences(s | {"items": s["fresh_items"]})
    if choice["met_target"] and s["low"] < target:
        verb = "falls short of" if score < target else "is too uncertain to prove"
        sentences.append(f"That {verb} the target of {percent(target)}.")
    if has_unequal_classes(s):
        sentences.append("The choice, any target and the table go by accuracy at that mix.")
    if (size := choice["options"].get("batch_size", 0)) > s["largest_batch"]:
        sentences.append(
            f"Batches of {size:,} are untested: the largest had {s['largest_batch']:,}."
        )
    return " ".join(sentences)


def _why(s: Summary) -> str:
    if sum("score" in row for row in s["candidates"]) == 1:
        return "the only setting scored"
    if s["choice"]["met_target"]:
        return "the cheapest that was shown to meet the target"
    near = f"shown to be within {100 * s['margin']:g} points of"
    if s["choice"]["is_best"]:
        return f"which scored best, and no cheaper setting was {near} it"
    return f"the cheapest that was {near} the best"


def report(
    s: Summary, results: Sequence[TrialResult], examples: Source, options: Options, folder: Path
) -> Report:
    name, rows = _METRICS[s["metric"]], [row for row in s["candidates"] if "score" in row]
    priced = all(row["run_usd"] is not None for row in rows)
    key, unit = ("run_usd", "Dollars") if priced else ("run_tokens", "Tokens")
    models = list(dict.fromkeys(row["model"] for row in s["candidates"]))
    dots = [
        Series(
            model,
            [row[key] for row in own],
            [row["score"] for row in own],
            [row["score"] - row["low"] for row in own],
            [row["high"] - row["score"] for row in own],
        )
        for model in models
        if (own := [row for row in rows if row["model"] == model])
    ]
    plot = Scatter("cost", dots, f"{unit} for {s['run_size']:,} items", name)
    text = (
        f"Each setting learned from at most {counted(s['examples'], 'example')}, and was tested on "
        "the same others until it was dropped. Bars are 95% intervals. These scores made the "
        "choice, so the highest flatters: the figure above is from other images. Costs are "
        "forecasts for a whole run."
    )
    sections = [
        Section(f"Cost against {name.lower()}", text, [plot] if dots else [], [table(s)]),
        *unanswered_in(results, folder),
    ]
    for result in results:
        if result.state == DONE and result.trial.tags["part"] == FRESH:
            sections += errors_of(result, "the chosen setting, on the fresh images", folder)
    return Report(
        "Which setting?",
        s.get("finding", "The comparison did not finish, so there is no choice."),
        sections,
        departures(options, models),
        recorded_settings(options, models, examples=examples, target=s["target"]),
        [result_table(results), prediction_table(results, folder)],
    )
