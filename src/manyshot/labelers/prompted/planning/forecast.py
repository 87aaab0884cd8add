"""What a run should cost, and whether caching its prefix pays."""

import math
from dataclasses import dataclass, replace

from manyshot.core.summary import Forecast, Usage
from manyshot.labelers.prompted.checking.known import Schedule
from manyshot.labelers.prompted.planning.sizer import RequestShape
from manyshot.providers.model import Model
from manyshot.providers.prices import BATCH_DISCOUNT

# To price a cache resource, which is rented by the second.
_SECONDS_PER_REQUEST = 10
_USUAL_CONCURRENCY = 4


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
