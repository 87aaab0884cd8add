"""The budget: each request's worst case is on disk before it is sent, and settled after."""

import logging
import threading
from dataclasses import dataclass, replace

from manyshot.core.errors import BudgetReached
from manyshot.core.summary import Usage
from manyshot.labelers.prompted.planning.tokens import TokenEstimator, with_schema
from manyshot.providers.prices import Price
from manyshot.providers.provider import Reply, Request, RequestFailed
from manyshot.store.job_records import Ledger

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Reservation:
    """A worst case that the ledger holds. Without a price there is no entry."""

    entry: int | None
    dollars: float = 0
    discount: float = 1
    margin: float = 1
    """What its token counts were multiplied by, after earlier ones proved too low."""


class Budget:
    """Keeps a job's spending under its cap.

    It also counts what this invocation has used. Safe to use from several threads.
    """

    def __init__(
        self, ledger: Ledger, price: Price | None, cap: float | None, estimator: TokenEstimator
    ) -> None:
        self.ledger = ledger
        self.price = price
        self.cap = cap
        self.requests = 0
        self.usage = Usage()
        self.dollars = 0.0
        self.uncounted = 0
        """Requests that may have been billed, but reported no usage or only part of it."""
        self._estimator = estimator
        self._lock = threading.Lock()
        self._margin = 1.0

    def reserve(self, request: Request, discount: float = 1) -> Reservation:
        """Assumes that the cache misses and that the reply fills its cap."""
        if self.price is None:
            return Reservation(None)
        margin = self._margin
        tokens = round(self._estimator.most_tokens(with_schema(request.prompt)) * margin)
        output = round(request.max_output_tokens * margin)
        worst = max(
            self.price.cost(Usage(tokens, output_tokens=output)),
            self.price.cost(Usage(tokens, cache_write_tokens=tokens, output_tokens=output)),
        )
        return replace(self.hold(worst * discount), discount=discount, margin=margin)

    def hold(self, dollars: float) -> Reservation:
        """Raises `BudgetReached`."""
        if self.price is None:
            return Reservation(None)
        if (entry := self.ledger.commit(dollars, self.cap)) is None:
            needed = self.ledger.job_total() + dollars
            raise BudgetReached(
                f"Stopped at the budget of ${self.cap:g}: each request first sets aside the most "
                f"that it could cost, and the next would need ${needed:.4f} in all. "
                "To go on, run the same command with a higher --budget."
            )
        return Reservation(entry, dollars)

    def settle(self, reservation: Reservation, outcome: Reply | RequestFailed) -> None:
        """What may have been billed without a whole count stays in the ledger in full."""
        usage = outcome.usage if isinstance(outcome, Reply) else None
        is_free = isinstance(outcome, RequestFailed) and not outcome.maybe_billed
        is_whole = is_free or (
            isinstance(outcome, Reply) and bool(usage) and outcome.usage_is_whole
        )
        with self._lock:
            self.requests += 1
            self.uncounted += not is_whole
        if usage is not None or is_free:
            self.pay(reservation, usage or Usage(), at_least=0 if is_whole else reservation.dollars)

    def pay(
        self, reservation: Reservation, usage: Usage, rent: float = 0, at_least: float = 0
    ) -> None:
        dollars = self.price.cost(usage) * reservation.discount + rent if self.price else 0
        if reservation.entry is not None:
            self.ledger.settle(reservation.entry, max(dollars, at_least))
        with self._lock:
            self.usage += usage
            self.dollars += dollars
            # Requests reserved together share one mistake, so their corrections do not multiply.
            needed = (
                reservation.margin * dollars / reservation.dollars if reservation.dollars else 0
            )
            if self.cap is not None and needed > self._margin:
                self._margin = 1.5 * needed
                logger.warning(
                    "A request cost $%.4f, more than its worst case of $%.4f; allowing for that.",
                    dollars,
                    reservation.dollars,
                )
