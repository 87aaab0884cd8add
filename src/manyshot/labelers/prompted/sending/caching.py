"""Renting a cache resource for the prefix, and warning when a cache is not being hit."""

from __future__ import annotations

import logging
import time
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace

from manyshot.core.errors import ModelError
from manyshot.core.prompt import Part
from manyshot.core.summary import Usage
from manyshot.core.wording import dollars
from manyshot.labelers.prompted.planning.forecast import Workload
from manyshot.labelers.prompted.planning.tokens import TokenEstimator
from manyshot.labelers.prompted.sending.budget import Budget, Reservation
from manyshot.labelers.prompted.sending.rate import patiently
from manyshot.providers.provider import (
    CachedPrefix,
    Fault,
    PrefixCaches,
    Reply,
    Request,
    RequestFailed,
)

logger = logging.getLogger(__name__)

# Short, because a run that is killed leaves the resource to expire by itself.
TERM_SECONDS = 300
_MOST_RESOURCES = 5


_FEWEST_REQUESTS = 3


@dataclass
class _Rental:
    """One cache resource, with the times and money that it is held for."""

    cached: CachedPrefix
    since: float
    until: float
    reservations: list[Reservation] = field(default_factory=list)


ParkedRentals = dict[tuple[Part, ...], _Rental]
"""By prefix: those that one plan has left for the next."""


class CacheLease:
    """Keeps a cache resource for the prefix alive for as long as a run needs it."""

    def __init__(
        self,
        caches: PrefixCaches,
        budget: Budget,
        estimator: TokenEstimator,
        prefix: tuple[Part, ...],
        parked: ParkedRentals | None,
    ) -> None:
        self._caches = caches
        self._budget = budget
        self._estimator = estimator
        self._prefix, self._parked = prefix, parked
        self._rental = parked.pop(prefix, None) if parked else None
        self._attempts_left = _MOST_RESOURCES

    def apply(self, request: Request) -> Request:
        """The request, citing a live resource if one can be had. Raises `BudgetReached`."""
        if self._rental and self._rental.until - time.monotonic() < TERM_SECONDS / 2:
            self._extend(self._rental)
        if self._rental is None and self._attempts_left:
            self._attempts_left -= 1
            self._create(request.prompt.prefix)
        return replace(request, cache_name=self._rental.cached.name) if self._rental else request

    def lost(self, name: str | None) -> None:
        if self._rental and self._rental.cached.name == name:
            self.end()

    def finish(self) -> None:
        """After the plan's last request."""
        if self._rental and self._parked is not None:
            self._parked[self._prefix], self._rental = self._rental, None
        self.end()

    def end(self) -> None:
        rental, self._rental = self._rental, None
        if rental is None:
            return
        with suppress(RequestFailed):  # It expires by itself, and is paid for until then.
            self._caches.delete(rental.cached.name)
            rental.until = min(rental.until, time.monotonic())
        rent = self._rent(rental.cached.tokens, rental.until - rental.since)
        held = sum(reservation.dollars for reservation in rental.reservations)
        for reservation in rental.reservations:
            self._budget.pay(reservation, Usage(), rent * reservation.dollars / held if held else 0)

    def _create(self, prefix: tuple[Part, ...]) -> None:
        with suppress(RequestFailed):
            self._rental = patiently(lambda: self._try_to_create(prefix))
            return
        self._attempts_left = 0
        logger.warning("The provider would not cache the examples; going on without a cache.")

    def _try_to_create(self, prefix: tuple[Part, ...]) -> _Rental:
        budget, most = self._budget, self._estimator.most_tokens(prefix)
        with ExitStack() as refunds:
            rent = budget.hold(self._rent(most, TERM_SECONDS + 1))
            refunds.callback(budget.pay, rent, Usage())
            write = budget.hold(budget.price.cost(_written(most)) if budget.price else 0)
            refunds.callback(budget.pay, write, Usage())
            try:
                cached = self._caches.create(prefix, TERM_SECONDS)
            except RequestFailed as failure:
                per_minute = failure.limits.tokens_per_minute
                if per_minute and self._estimator.size(prefix).tokens > per_minute:
                    failure.fault = Fault.TOO_LARGE  # No wait would help.
                if failure.maybe_billed:
                    refunds.pop_all()
                raise
            refunds.pop_all()
        budget.pay(write, _written(cached.tokens))
        now = time.monotonic()
        return _Rental(cached, now, now + TERM_SECONDS, [rent])

    def _extend(self, rental: _Rental) -> None:
        rental.reservations.append(
            self._budget.hold(self._rent(rental.cached.tokens, TERM_SECONDS))
        )
        try:
            patiently(lambda: self._caches.extend(rental.cached.name, TERM_SECONDS))
            rental.until = time.monotonic() + TERM_SECONDS
        except (ModelError, RequestFailed):
            self.end()

    def _rent(self, tokens: int, seconds: float) -> float:
        return self._budget.price.storage_cost(tokens, seconds) if self._budget.price else 0


class CacheWatch:
    """Warns once: at the second reply, which should be the first hit, or else at the end."""

    def __init__(self, workload: Workload) -> None:
        planned, missed = workload.forecast(), workload.forecast(hits=False)
        self._planned, self._replies = planned.usage.cached_share, 0
        # Many self-hosted servers cache without saying so, which matters only if it is billed.
        matters = planned.dollars != missed.dollars or workload.model.provider != "compatible"
        self._is_watching = matters and planned.requests >= _FEWEST_REQUESTS
        self._dollars = planned.dollars, missed.dollars

    def see(self, reply: Reply) -> None:
        self._replies += 1
        if self._replies == 2 and reply.usage and self._falls_short(reply.usage):
            planned, missed = map(dollars, self._dollars)
            priced = f" The run may cost {missed}, and not {planned}." if self._dollars[0] else ""
            logger.warning(
                "Only %.0f%% of the second request's input tokens were cached, against %.0f%% "
                "planned, so the examples may be paid for again and again.%s",
                *(100 * reply.usage.cached_share, 100 * self._planned, priced),
            )

    def conclude(self, usage: Usage) -> None:
        if self._falls_short(usage):
            logger.warning(
                "Only %.0f%% of the input tokens were cached, against %.0f%% planned, "
                "so the examples were paid for again and again.",
                *(100 * usage.cached_share, 100 * self._planned),
            )

    def _falls_short(self, usage: Usage) -> bool:
        if self._is_watching and usage.input_tokens and usage.cached_share < self._planned / 2:
            self._is_watching = False
            return True
        return False


def _written(tokens: int) -> Usage:
    return Usage(input_tokens=tokens, cache_write_tokens=tokens)
