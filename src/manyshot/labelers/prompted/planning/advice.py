"""What a dry run says: the plan's cost, and the cost of its nearest neighbours."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from typing import Any

from manyshot.labelers.prompted.planning.builder import PromptBuilder
from manyshot.labelers.prompted.planning.forecast import Workload
from manyshot.labelers.prompted.planning.sizer import (
    DEFAULT_BATCH_SIZE,
    RequestSizer,
    largest,
    shape_of,
)
from manyshot.labelers.prompted.planning.style import choose_style
from manyshot.labelers.prompted.planning.tokens import TokenEstimator
from manyshot.options import Options
from manyshot.prompt import Picture
from manyshot.styles.base import Subject

_SMALLEST_SIZE_TO_SUGGEST = 32
_AS_CHEAP = 1.1


def dry_run_report(
    workload: Workload, sizer: RequestSizer, shots: int, options: Options
) -> dict[str, Any]:
    forecast = workload.forecast()
    report = {
        "requests": forecast.requests,
        **asdict(forecast.usage),
        "cached_share": forecast.cached_share,
        "cost_usd": forecast.dollars,
        "cost_usd_without_cache": workload.forecast(hits=False).dollars,
    }
    if workload.model.has_batch_api and workload.model.price:
        live, batch = replace(workload, batch_api=False), replace(workload, batch_api=True)
        report["cost_usd_live"] = live.forecast().dollars
        report["cost_usd_batch_api"] = batch.forecast().dollars
        report["cost_usd_batch_api_without_cache"] = batch.forecast(hits=False).dollars
    report["alternatives"] = [
        {
            "change": change,
            "requests": other.requests,
            "input_tokens": other.forecast().usage.input_tokens,
            "cost_usd": other.forecast().dollars,
        }
        for change, other in dict(_neighbours(workload, sizer, shots, options)).items()
        if workload.queries
    ]
    report["notes"] = list(_caveats(workload, sizer, options))
    if options.collage and workload.queries:
        report["notes"].append(
            _collage_verdict(workload, sizer.builder(shots), sizer.sample, options)
        )
    return report


def shots_below_the_tier(workload: Workload, sizer: RequestSizer, shots: int) -> int | None:
    """If the plan's requests pay a long-prompt rate, the most shots that would not."""
    price, queries = workload.model.price, min(workload.batch_size, workload.queries)
    if price is None:
        return None

    def is_below(count: int) -> bool:
        return price.rates(round(sizer.shape(count).of(queries).tokens)) == price.rates(0)

    return None if is_below(shots) else largest(shots, is_below)


def _neighbours(
    workload: Workload, sizer: RequestSizer, shots: int, options: Options
) -> Iterator[tuple[str, Workload]]:
    for fewer in (shots_below_the_tier(workload, sizer, shots), shots // 2, shots // 4):
        if fewer:
            yield f"--shots {fewer}", replace(workload, shape=sizer.measure(fewer))
    builder = sizer.builder(shots)
    if options.collage and workload.queries and not sizer.estimator.measured:
        plain = _plain_batching(workload, builder, sizer.sample, options)
        if plain:
            yield "no --collage", plain
    subjects = [*(shown.subject for shown in builder.shown), *sizer.sample]
    edge = max((max(s.width, s.height) for s in subjects if isinstance(s, Picture)), default=0) // 2
    in_grids = options.collage or options.pack_examples
    # One measurement of a server cannot tell how its count varies with size.
    if edge >= _SMALLEST_SIZE_TO_SUGGEST and not (sizer.estimator.measured or in_grids):
        shown = tuple(replace(s, subject=_shrunk(s.subject, edge)) for s in builder.shown)
        sample = [_shrunk(subject, edge) for subject in sizer.sample]
        shape = shape_of(replace(builder, shown=shown), sizer.estimator, sample)
        yield f"--image-size {edge}", replace(workload, shape=shape)
    larger = sizer.largest_batch(shots, min(2 * workload.batch_size, workload.queries))
    if larger > workload.batch_size:
        yield f"--batch-size {larger}", replace(workload, batch_size=larger)


def _plain_batching(
    workload: Workload, builder: PromptBuilder, sample: Sequence[Subject], options: Options
) -> Workload | None:
    """The same examples, with one query to an image."""
    style = choose_style(options.without_collage(), builder.task, builder.image_size)
    plain = RequestSizer(
        replace(builder, style=style), TokenEstimator(builder.profile), [], sample, workload.queries
    )
    size = plain.largest_batch(0, max(DEFAULT_BATCH_SIZE, workload.batch_size))
    return replace(workload, shape=plain.shape(0), batch_size=size) if size else None


def _collage_verdict(
    workload: Workload, builder: PromptBuilder, sample: Sequence[Subject], options: Options
) -> str:
    def bill(work: Workload) -> float:
        forecast = work.forecast()
        return forecast.dollars or forecast.usage.input_tokens + forecast.usage.output_tokens

    if not (plain := _plain_batching(workload, builder, sample, options)):
        return "Without collages, these examples would leave no room for a query."
    ours = bill(replace(workload, shape=shape_of(builder, TokenEstimator(builder.profile), sample)))
    who = "If it bills by area, collages" if builder.profile.image_rule == "unknown" else "Collages"
    if ours >= bill(plain):
        return f"{who} save nothing: plain batching costs no more, and keeps images whole."
    verdict = f"{who} save {1 - ours / bill(plain):.0%} over plain batching"
    cell = builder.image_size // math.isqrt(builder.style.cells)
    small = _plain_batching(workload, builder, [_shrunk(one, cell) for one in sample], options)
    if small and bill(small) <= _AS_CHEAP * ours < bill(plain):
        return f"{verdict}, but only by shrinking: single images of {cell} pixels are as cheap."
    return f"{verdict}."


def _shrunk(subject: Subject, edge: int) -> Subject:
    if not isinstance(subject, Picture) or max(subject.width, subject.height) <= edge:
        return subject
    scale = edge / max(subject.width, subject.height)
    width, height = (max(round(side * scale), 1) for side in (subject.width, subject.height))
    return replace(subject, width=width, height=height)


def _caveats(workload: Workload, sizer: RequestSizer, options: Options) -> Iterator[str]:
    model = workload.model
    if model.price is None:
        yield f"No price is known for {model.name}; give one with --price in=2,out=10."
    if model.profile.image_rule == "unknown" and not sizer.estimator.measured:
        yield "Image tokens are a guess until a real run has measured this server."
    if model.profile.reasoning_tokens and model.provider != "compatible":
        yield (
            "Reasoning is billed as output and is not in this estimate; each request leaves "
            f"room for {model.profile.reasoning_tokens:,} tokens of it."
        )
    dollars = workload.forecast().dollars
    if options.budget is not None and dollars is not None and dollars > options.budget:
        yield f"The budget of ${options.budget:g} would stop this run before its end."
