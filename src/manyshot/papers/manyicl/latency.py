"""ManyICL's Table 3: latency and cost, with and without examples and batching."""

import secrets
from collections import defaultdict
from collections.abc import Sequence
from itertools import product
from statistics import fmean

from manyshot.core.options import Options
from manyshot.core.wording import dollars, percent, seconds, whole
from manyshot.inputs.distinct import DistinctItems
from manyshot.jobs.trial_runner import Trial, TrialResult
from manyshot.labelers.prompted.planning.request_sizes import DEFAULT_BATCH_SIZE
from manyshot.papers.experiment import Findings, Study
from manyshot.papers.scored_settings import BATCH, EXAMPLES, MODEL
from manyshot.providers.model_choice import choose_model
from manyshot.report.content import Bar, Bars, Column, ReportRow, ReportTable, Section

TITLE = "What does a request cost?"
REQUESTS = 3

_COLUMNS = (
    MODEL,
    EXAMPLES,
    BATCH,
    Column("seconds_per_batch", "Latency a batch", seconds),
    Column("seconds_per_item", "Latency an item", seconds),
    Column("tokens_per_item", "Tokens an item", whole),
    Column("cached_share", "Cached", percent),
    Column("usd_per_item", "Cost an item", dollars),
)


def study_cost(study: Study) -> Findings:
    asked = [shots for shots in study.spec.shots or () if shots]
    counts: list[int | None] = [0, *asked] if asked or not study.pool else [0, None]
    trials = [
        trial
        for model in study.prompted_models()
        for shots in counts
        for trial in _requests(study, model, shots)
    ]
    grouped = defaultdict[object, list[TrialResult]](list)
    for result in study.run(trials):
        tags = result.trial.tags
        if result.history.replies:
            grouped[tags["model"], tags["shots"], tags["batch_size"]].append(result)
    rows = [_mean(results) for results in grouped.values() if len(results) == REQUESTS]
    if not rows:
        return Findings(TITLE, "", [])
    labels = [f"{row['examples']:,} examples, batch of {row['batch_size']}" for row in rows]
    if len(study.spec.models) > 1:
        labels = [f"{row['model']}: {label}" for row, label in zip(rows, labels, strict=True)]
    latency = [row["seconds_per_item"] for row in rows]
    bars = [Bar(label, time, seconds(time)) for label, time in zip(labels, latency, strict=True)]
    plots = [Bars("latency", "Time an item", bars)]
    if None not in (tokens := [row["tokens_per_item"] for row in rows]):
        bars = [Bar(label, n, whole(n)) for label, n in zip(labels, tokens, strict=True)]
        plots.append(Bars("tokens", "Tokens an item", bars))
    return Findings(
        TITLE,
        f"An item took from {seconds(min(latency))} to {seconds(max(latency))}.",
        [
            Section(
                "Latency and cost",
                f"Each row is the mean of {REQUESTS} requests, sent one at a time for this report "
                "and never replayed. No cache write is asked for, so a long run costs less an "
                "item: label --dry-run prices that.",
                plots,
                [ReportTable("summary", rows, _COLUMNS)],
            )
        ],
        [
            "The three requests ask about different items, where the paper repeats one request.",
            "Latency includes the network from wherever this ran. A server may cache by itself.",
        ],
    )


def _requests(study: Study, model: Options, shots: int | None) -> list[Trial]:
    by_item = {test.item: test for test in study.truth}
    tests = [by_item[item] for item in DistinctItems(list(by_item), model.seed)] or study.truth
    full = min(model.batch_size or DEFAULT_BATCH_SIZE, len(tests))
    if shots is None:
        everything = Trial({}, model.changed(batch_size=full), tests, study.pool)
        shots = min(study.runner.shots_with_room(study.task, everything), study.ladder[-1])
    trials = []
    for whole_test in study.trials(model, [shots]):
        for size, request in product(sorted({1, full}), range(REQUESTS)):
            tags = {
                "model": model.model,
                "shots": shots,
                "batch_size": size,
                "request": request + 1,
            }
            batch = [tests[(request * size + offset) % len(tests)] for offset in range(size)]
            options = model.changed(shots=shots, batch_size=size)
            nonce = secrets.token_hex(8)
            trials.append(
                Trial(tags, options, batch, whole_test.examples, replicate=nonce, is_scored=False)
            )
    return trials


def _mean(results: Sequence[TrialResult]) -> ReportRow:
    """Of each point's first reply: any later ones are re-asks, in smaller batches."""
    replies = [result.history.replies[0] for result in results]
    usages = [reply.usage for reply in replies if reply.usage]
    queries = sum(reply.queries for reply in replies)
    inputs = sum(usage.input_tokens for usage in usages)
    price = choose_model(results[0].trial.options).price
    tokens = inputs + sum(usage.output_tokens for usage in usages)
    is_counted = len(usages) == len(replies)
    durations = [reply.seconds or 0 for reply in replies]
    return {key: value for key, value in results[0].trial.tags.items() if key != "request"} | {
        "examples": results[0].spent.setup.examples,
        "seconds_per_batch": fmean(durations),
        "seconds_per_item": sum(durations) / queries,
        "tokens_per_item": tokens / queries if is_counted else None,
        "cached_share": sum(usage.cached_tokens for usage in usages) / max(inputs, 1),
        "usd_per_item": sum(map(price.cost, usages)) / queries if price and is_counted else None,
    }
