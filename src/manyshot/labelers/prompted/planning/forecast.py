"""What a run should cost, whether caching its prefix pays, and what a dry run says of both."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from manyshot.core.options import PromptOptions
from manyshot.core.summary import Alternative, BatchComparison, Estimate, Forecast, Traffic, Usage
from manyshot.core.wording import dollars
from manyshot.labelers.prompted.planning.builder import PromptBuilder, choose_style
from manyshot.labelers.prompted.planning.request_sizes import (
    DEFAULT_BATCH_SIZE,
    RequestShape,
    RequestSizer,
    largest,
    shape_of,
)
from manyshot.labelers.prompted.planning.tokens import TokenEstimator
from manyshot.labelers.prompted.spot_checks.known import Schedule
from manyshot.labelers.prompted.styles.style import Posed, Subject, picture_of
from manyshot.providers.model import Model
from manyshot.providers.prices import BATCH_DISCOUNT

# To price a cache resource, which is rented by the second.
_SECONDS_PER_REQUEST = 10
_USUAL_CONCURRENCY = 4


_SMALLEST_SIZE_TO_SUGGEST = 32
_AS_CHEAP = 1.1


@dataclass(frozen=True)
class Workload:
    """So many queries in requests of a known size, from which a cost follows."""

    model: Model
    shape: RequestShape
    queries: int
    batch_size: int
    reusable: bool
    """Whether the prefix is the same in every request."""
    batch_api: bool = False
    checks: Schedule | None = None
    """How spot checks are due, if there are any."""
    in_series: int = 0
    """How many queries the prompt will get in all, where other plans share it."""

    @property
    def requests(self) -> int:
        return math.ceil(self.queries / self.batch_size)

    @property
    def should_cache(self) -> bool:
        """Whether to ask for a cache write. Automatic caches need no asking, and cost nothing."""
        if self.in_series > self.queries:
            return replace(self, queries=self.in_series).should_cache
        if not self._can_hit or self.model.profile.caching == "automatic":
            return False
        cached, plain = self._forecast(True, hits=True), self._forecast(False, hits=False)
        return cached.dollars is None or plain.dollars is None or cached.dollars < plain.dollars

    @property
    def uses_resource(self) -> bool:
        """A batch job may wait for a day, too long to rent a cache for."""
        profile = self.model.profile
        fits = self.shape.prefix.bytes <= (profile.max_cache_bytes or math.inf)
        return profile.caching == "resource" and fits and not self.batch_api

    def forecast(self, hits: bool = True) -> Forecast:
        """With `hits` false, the cache is written as planned but never read."""
        writes = self.should_cache
        automatic = self.model.profile.caching == "automatic"
        return self._forecast(writes, hits and self._can_hit and (writes or automatic))

    @property
    def _can_hit(self) -> bool:
        profile = self.model.profile
        return (
            self.reusable
            and self.requests > 1
            and profile.caching != "none"
            and self.shape.prefix.tokens >= profile.min_cached_tokens
            and (profile.batch_caching or not self.batch_api)
        )

    def _forecast(self, writes: bool, hits: bool) -> Forecast:
        price, prefix = self.model.price, round(self.shape.prefix.tokens)
        rented = writes and self.uses_resource
        marked = writes and self.model.profile.caching == "breakpoint"
        usages, sizes = [], self._request_sizes()
        for number, queries in enumerate(sizes):
            is_hit = hits and (number > 0 or rented)
            usages.append(
                Usage(
                    input_tokens=round(self.shape.of(queries).tokens),
                    cached_tokens=prefix * is_hit,
                    cache_write_tokens=prefix * (marked and not is_hit),
                    output_tokens=round(self.shape.answer_tokens * queries),
                )
            )
        rent = 0.0
        if rented:
            usages.append(Usage(input_tokens=prefix, cache_write_tokens=prefix))
            rounds = 1 + math.ceil((len(sizes) - 1) / _USUAL_CONCURRENCY)
            rent = price.storage_cost(prefix, rounds * _SECONDS_PER_REQUEST) if price else 0
        discount = BATCH_DISCOUNT if self.batch_api else 1
        dollars = sum(map(price.cost, usages)) * discount + rent if price else None
        return Forecast(len(sizes), sum(usages, Usage()), dollars)

    def _request_sizes(self) -> list[int]:
        """How many images each request asks about, with its spot checks."""
        queries, size = self.queries, self.batch_size
        if self.checks:
            checks = replace(self.checks, queries=queries, batch_size=size, cells=self.shape.cells)
            return checks.request_sizes()
        return [min(size, queries - start) for start in range(0, queries, size)]


def estimate_of(
    workload: Workload, sizer: RequestSizer, shots: int, settings: PromptOptions
) -> Estimate:
    forecast, caveats = workload.forecast(), list(_caveats(workload, sizer))
    neighbours = dict(_neighbours(workload, sizer, shots, settings)) if workload.queries else {}
    if settings.collage and workload.queries:
        caveats.append(_collage_verdict(workload, sizer.builder(shots), sizer.sample, settings))
    return Estimate(
        cost_usd=forecast.dollars,
        cost_usd_without_cache=workload.forecast(hits=False).dollars,
        traffic=Traffic(forecast.requests, forecast.usage),
        batch_comparison=_batch_comparison(workload),
        alternatives=tuple(_alternative(*pair) for pair in neighbours.items()),
        caveats=tuple(caveats),
    )


def shots_below_the_tier(workload: Workload, sizer: RequestSizer, shots: int) -> int | None:
    """If the plan's requests pay a long-prompt rate, the most shots that would not."""
    price, queries = workload.model.price, min(workload.batch_size, workload.queries)
    if price is None:
        return None

    def is_below(count: int) -> bool:
        return price.rates(round(sizer.shape(count).of(queries).tokens)) == price.rates(0)

    return None if is_below(shots) else largest(shots, is_below)


def _batch_comparison(workload: Workload) -> BatchComparison | None:
    if not (workload.model.has_batch_api and workload.model.price):
        return None
    live, batch = replace(workload, batch_api=False), replace(workload, batch_api=True)
    forecasts = live.forecast(), batch.forecast(), batch.forecast(hits=False)
    return BatchComparison(*(forecast.dollars or 0.0 for forecast in forecasts))


def _alternative(change: str, workload: Workload) -> Alternative:
    forecast = workload.forecast()
    return Alternative(change, forecast.requests, forecast.usage.input_tokens, forecast.dollars)


def _neighbours(
    workload: Workload, sizer: RequestSizer, shots: int, settings: PromptOptions
) -> Iterator[tuple[str, Workload]]:
    for fewer in (shots_below_the_tier(workload, sizer, shots), shots // 2, shots // 4):
        if fewer:
            yield f"--shots {fewer}", replace(workload, shape=sizer.measure(fewer))
    builder = sizer.builder(shots)
    if settings.collage and workload.queries and not sizer.estimator.measured:
        plain = _plain_batching(workload, builder, sizer.sample, settings)
        if plain:
            yield "no --collage", plain
    subjects = [*(shown.subject for shown in builder.shown), *sizer.sample]
    pictures = filter(None, map(picture_of, subjects))
    edge = max((max(one.width, one.height) for one in pictures), default=0) // 2
    in_grids = settings.collage or settings.pack_examples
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
    workload: Workload, builder: PromptBuilder, sample: Sequence[Subject], settings: PromptOptions
) -> Workload | None:
    """The same examples, with one query to an image."""
    style = choose_style(replace(settings, collage=None), builder.task, builder.image_size)
    plain = RequestSizer(
        replace(builder, style=style), TokenEstimator(builder.profile), [], sample, workload.queries
    )
    size = plain.largest_batch(0, max(DEFAULT_BATCH_SIZE, workload.batch_size))
    return replace(workload, shape=plain.shape(0), batch_size=size) if size else None


def _collage_verdict(
    workload: Workload, builder: PromptBuilder, sample: Sequence[Subject], settings: PromptOptions
) -> str:
    def bill(work: Workload) -> float:
        forecast = work.forecast()
        return forecast.dollars or forecast.usage.input_tokens + forecast.usage.output_tokens

    if not (plain := _plain_batching(workload, builder, sample, settings)):
        return "Without collages, these examples would leave no room for a query."
    ours = bill(replace(workload, shape=shape_of(builder, TokenEstimator(builder.profile), sample)))
    who = "If it bills by area, collages" if builder.profile.image_rule == "unknown" else "Collages"
    if ours >= bill(plain):
        return f"{who} save nothing: plain batching costs no more, and keeps images whole."
    verdict = f"{who} save {1 - ours / bill(plain):.0%} over plain batching"
    cell = builder.image_size // math.isqrt(builder.style.cells)
    small = _plain_batching(workload, builder, [_shrunk(one, cell) for one in sample], settings)
    if small and bill(small) <= _AS_CHEAP * ours < bill(plain):
        return f"{verdict}, but only by shrinking: single images of {cell} pixels are as cheap."
    return f"{verdict}."


def _shrunk(subject: Subject, edge: int) -> Subject:
    if not (picture := picture_of(subject)) or max(picture.width, picture.height) <= edge:
        return subject
    scale = edge / max(picture.width, picture.height)
    width, height = (max(round(side * scale), 1) for side in (picture.width, picture.height))
    picture = replace(picture, width=width, height=height)
    return replace(subject, picture=picture) if isinstance(subject, Posed) else picture


def _caveats(workload: Workload, sizer: RequestSizer) -> Iterator[str]:
    model = workload.model
    if model.price is None:
        yield f"No price is known for {model.name}; give one with --price in=2,out=10."
    if model.profile.image_rule == "unknown" and not sizer.estimator.measured:
        yield "Image tokens are a guess until a real run has measured this server."
    if model.provider == "compatible" and model.price and workload.queries:
        # Only a reply tells which server it is. The test starts differently, so is never cached.
        queries = min(workload.batch_size, max(workload.queries, workload.in_series))
        test = dollars(model.price.cost(Usage(round(workload.shape.of(queries).tokens))))
        yield f"If this server may cut prompts, as Ollama does, testing that adds about {test}."
    if model.profile.reasoning_tokens and model.provider != "compatible":
        yield (
            "Reasoning is billed as output and is not in this estimate; each request leaves "
            f"room for {model.profile.reasoning_tokens:,} tokens of it."
        )
