"""Sending requests now, several at a time."""

import logging
import math
import queue
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from manyshot.core.errors import BudgetReached, ManyshotError
from manyshot.core.summary import Usage
from manyshot.labelers.prompted.sending.budget import Reservation
from manyshot.labelers.prompted.sending.caching import CacheLease
from manyshot.labelers.prompted.sending.cuts import CutDetector
from manyshot.labelers.prompted.sending.handler import Prepared, RequestHandler, Settled
from manyshot.labelers.prompted.sending.rate import RateLimiter
from manyshot.labelers.prompted.sending.retries import RetryQueue
from manyshot.labelers.prompted.sending.sender import LimitMet, Outcome, Sender
from manyshot.labelers.prompted.spot_checks.known import Reading
from manyshot.providers.provider import (
    Fault,
    Reply,
    Request,
    RequestFailed,
    ServerKind,
    StatedLimits,
)

logger = logging.getLogger(__name__)

_WAIT_WORTH_MENTIONING = 5
_REFUSALS_TO_DOUBT_OUR_COUNT = 3
_BEFORE_AN_OVERFLOW = (
    "llama.cpp's slots share one context, so at most %d will be in flight. For more, give its "
    "--ctx-size as context_tokens in a models file."
)
_AFTER_AN_OVERFLOW = (
    "The server's requests share one context, and overflowed it, so at most %d will be in flight. "
    "Its settings are -np and --ctx-size in llama.cpp, and Max Concurrent Predictions and Context "
    "Length in LM Studio."
)


@dataclass(eq=False)
class _Flight:
    """One request, from its launch until its outcome has been dealt with."""

    prepared: Prepared
    request: Request
    started: float
    company: int = 1
    """The most requests that were in flight with it, itself included."""


_Landed = tuple[_Flight, Outcome, Reading]


class LiveRun:
    """Works through the queue with ordinary requests.

    One thread decides, and one for each request sends it and stores its reply. Threads work inside
    a notebook's event loop, and as daemons they let Ctrl-C act at once. With `resizes`, a request
    that is too large raises `LimitMet`; without, its batch is halved.
    """

    def __init__(
        self,
        handler: RequestHandler,
        sender: Sender,
        cuts: CutDetector,
        lease: CacheLease | None,
        concurrency: int,
        resizes: bool,
        on_reply: Callable[[Reply], None],
    ) -> None:
        self.concurrency = concurrency
        """Lowered for a server whose requests crowd each other out."""
        self._handler, self._sender, self._cuts, self._lease = handler, sender, cuts, lease
        self._resizes, self._on_reply = resizes, on_reply
        self._limiter = RateLimiter(concurrency)
        self._landed = queue.SimpleQueue[_Landed | tuple[_Flight, Exception]]()
        self._in_flight = set[_Flight]()
        self._out_of_budget = self._has_mentioned_the_pace = False
        self._refusals_alone = 0

    def run(self, retries: RetryQueue) -> Settled:
        try:
            was_read_whole = partial(self._cuts.was_read_whole, self._sender.ask)
            yield from self._handler.take_up_unconfirmed(retries, was_read_whole)
            while retries or self._in_flight:
                yield from self._step(retries)
                if not (retries or self._in_flight):
                    yield from self._handler.conclude(retries)
        except ManyshotError:
            self._handler.wind_down()
            while self._in_flight:  # These are paid for, so wait for them.
                with suppress(ManyshotError):
                    yield from self._receive(retries)
            yield from self._handler.conclude(retries)
            raise
        except KeyboardInterrupt:
            self._handler.wind_down()
            yield from self._handler.conclude(retries)
            raise
        finally:
            if self._lease:
                self._lease.finish()

    def _step(self, retries: RetryQueue) -> Settled:
        has_room = len(self._in_flight) < self._limiter.window and not self._out_of_budget
        if not (retries and has_room) or not self._landed.empty():
            yield from self._receive(retries)
        elif pause := self._limiter.pause:
            yield from self._receive(retries, timeout=pause)
        elif prepared := (yield from self._handler.next_request(retries)):
            self._pace(prepared.request)
            # What came in meanwhile may call for a pause, or a stop.
            if self._landed.empty() and not self._limiter.pause:
                self._launch(retries, prepared)
            else:
                retries.put_back(prepared.queries)

    def _pace(self, request: Request) -> None:
        self._limiter.hold(wait := self._sender.wait_for(request))
        if wait > _WAIT_WORTH_MENTIONING and not self._has_mentioned_the_pace:
            self._has_mentioned_the_pace = True
            logger.info(
                "Spacing the requests out, to stay within %s tokens a minute. "
                "Fewer --shots or a smaller --image-size would be quicker.",
                f"{self._sender.limits.tokens_per_minute:,}",
            )

    def _launch(self, retries: RetryQueue, prepared: Prepared) -> None:
        budget, request = self._handler.budget, prepared.request
        try:
            reservation = budget.reserve(request)
            try:
                request = self._lease.apply(request) if self._lease else request
            except ManyshotError:
                budget.pay(reservation, Usage())
                raise
        except BudgetReached:
            if not self._in_flight:
                raise
            # Requests in flight hold their worst case, and most of it will come back.
            self._out_of_budget = True
            retries.put_back(prepared.queries)
            return
        self._sender.count(request)
        self._handler.note_sent(prepared)
        self._in_flight.add(flight := _Flight(prepared, request, time.monotonic()))
        for other in self._in_flight:
            other.company = max(other.company, len(self._in_flight))
        threading.Thread(target=self._work, args=(flight, reservation), daemon=True).start()

    def _work(self, flight: _Flight, reservation: Reservation) -> None:
        try:
            outcome = self._sender.send(flight.request, reservation)
            seconds, prepared = time.monotonic() - flight.started, flight.prepared
            if isinstance(outcome, Reply):
                try:
                    cut = self._cuts.check(self._sender.ask, flight.request.prompt, outcome)
                except ManyshotError:
                    self._handler.set_aside(prepared.slots, outcome, seconds)
                    raise
                outcome = cut or outcome
            reading = self._handler.record(prepared.slots, outcome, seconds)
            self._landed.put((flight, outcome, reading))
        except Exception as error:  # Raised again in the deciding thread.
            self._landed.put((flight, error))

    def _receive(self, retries: RetryQueue, timeout: float | None = None) -> Settled:
        try:
            landed = self._landed.get(timeout=timeout)
        except queue.Empty:
            return
        self._in_flight.remove(landed[0])
        self._out_of_budget = False
        if len(landed) == 2:
            raise landed[1]
        flight, outcome, reading = landed
        if isinstance(outcome, Reply):
            self._limiter.succeeded()
            self._refusals_alone = 0
            self._on_reply(outcome)
            if outcome.server is ServerKind.LLAMA_CPP:
                self._send_fewer_at_once(flight, overflowed=False)
        elif self._is_dealt_with(flight, outcome, retries):
            return
        yield from self._handler.follow_up(retries, flight.prepared.queries, outcome, reading)
        if isinstance(outcome, RequestFailed):
            if outcome.fault is Fault.CACHE_LOST and self._lease:
                self._lease.lost(flight.request.cache_name)
            self._limiter.failed(outcome, flight.started)

    def _is_dealt_with(self, flight: _Flight, failure: RequestFailed, retries: RetryQueue) -> bool:
        """Sees to the failures that come from the server's limits, and from no query."""
        if failure.fault is Fault.CROWDED:
            if flight.company > 1:
                self._send_fewer_at_once(flight, overflowed=True)
                retries.put_back(flight.prepared.queries)
                return True
            # The same words come for an image that cannot be decoded.
            failure.fault = (
                Fault.TOO_LARGE if "context" in str(failure).lower() else Fault.TRANSIENT
            )
        per_minute = failure.limits.tokens_per_minute
        if failure.fault is Fault.RATE_LIMITED and per_minute and not retries.has_had_an_answer:
            self._refusals_alone += 1
            tokens = self._handler.estimator.whole(flight.request.prompt).tokens
            if self._refusals_alone >= _REFUSALS_TO_DOUBT_OUR_COUNT and tokens > per_minute / 2:
                failure.fault = Fault.TOO_LARGE
        # Once other requests have passed, one that fails with no limit stated has a heavy batch.
        is_general = failure.limits != StatedLimits() or not retries.has_had_an_answer
        if failure.fault is Fault.TOO_LARGE and self._resizes and is_general:
            raise LimitMet(failure, flight.request)
        return False

    def _send_fewer_at_once(self, flight: _Flight, *, overflowed: bool) -> None:
        """Keep the requests in flight within the context that they share.

        An overflow while an image is decoded can crash llama.cpp, so there none is waited for.
        """
        if self.concurrency == 1:
            return
        tokens = self._handler.estimator.whole(flight.request.prompt).tokens
        if overflowed:
            context = self._sender.limits.stated.get("context_tokens") or math.inf
            fitting = min(context / tokens, flight.company / 2)
            level, message = logging.WARNING, _AFTER_AN_OVERFLOW
        else:
            context = self._handler.builder.profile.context_tokens or 0
            fitting = context / (tokens + flight.request.max_output_tokens)
            level, message = logging.INFO, _BEFORE_AN_OVERFLOW
        if (fewer := max(int(fitting), 1)) < self.concurrency:
            self.concurrency = fewer
            self._limiter.cap(fewer)
            logger.log(level, message, fewer)
