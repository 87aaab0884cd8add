"""Renting a cache resource for the prefix: paid for ahead, kept alive, and deleted afterwards."""

import logging
import time
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace

from manyshot.errors import ModelError
from manyshot.labelers.prompted.budget import Account, Ticket
from manyshot.labelers.prompted.planning.tokens import Meter
from manyshot.labelers.prompted.sending.rate import patiently
from manyshot.prompt import Part
from manyshot.providers.base import CachedPrefix, PrefixCaches, Request, RequestFailed
from manyshot.usage import Usage

logger = logging.getLogger(__name__)

# Short, because a run that is killed leaves the resource to expire by itself.
TERM_SECONDS = 300
_MOST_RESOURCES = 5


@dataclass
class _Rental:
    cached: CachedPrefix
    since: float
    until: float
    tickets: list[Ticket] = field(default_factory=list)


class Lease:
    def __init__(self, caches: PrefixCaches, account: Account, meter: Meter) -> None:
        self._caches = caches
        self._account = account
        self._meter = meter
        self._rental: _Rental | None = None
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

    def end(self) -> None:
        rental, self._rental = self._rental, None
        if rental is None:
            return
        with suppress(RequestFailed):  # It expires by itself, and is paid for until then.
            self._caches.delete(rental.cached.name)
            rental.until = min(rental.until, time.monotonic())
        rent = self._rent(rental.cached.tokens, rental.until - rental.since)
        held = sum(ticket.dollars for ticket in rental.tickets)
        for ticket in rental.tickets:
            self._account.pay(ticket, Usage(), rent * ticket.dollars / held if held else 0)

    def _create(self, prefix: tuple[Part, ...]) -> None:
        with suppress(RequestFailed):
            self._rental = patiently(lambda: self._try_to_create(prefix))
            return
        self._attempts_left = 0
        logger.warning("The provider would not cache the examples; going on without a cache.")

    def _try_to_create(self, prefix: tuple[Part, ...]) -> _Rental:
        account, most = self._account, self._meter.most_tokens(prefix)
        with ExitStack() as refunds:
            rent = account.hold(self._rent(most, TERM_SECONDS + 1))
            refunds.callback(account.pay, rent, Usage())
            write = account.hold(account.price.cost(_written(most)) if account.price else 0)
            refunds.callback(account.pay, write, Usage())
            try:
                cached = self._caches.create(prefix, TERM_SECONDS)
            except RequestFailed as failure:
                if failure.maybe_billed:
                    refunds.pop_all()
                raise
            refunds.pop_all()
        account.pay(write, _written(cached.tokens))
        now = time.monotonic()
        return _Rental(cached, now, now + TERM_SECONDS, [rent])

    def _extend(self, rental: _Rental) -> None:
        rental.tickets.append(self._account.hold(self._rent(rental.cached.tokens, TERM_SECONDS)))
        try:
            patiently(lambda: self._caches.extend(rental.cached.name, TERM_SECONDS))
            rental.until = time.monotonic() + TERM_SECONDS
        except (ModelError, RequestFailed):
            self.end()

    def _rent(self, tokens: int, seconds: float) -> float:
        return self._account.price.storage_cost(tokens, seconds) if self._account.price else 0


def _written(tokens: int) -> Usage:
    return Usage(input_tokens=tokens, cache_write_tokens=tokens)
