"""Sending requests now, several at a time."""

import queue
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field

from manyshot.errors import BudgetReached, ManyshotError
from manyshot.labelers.prompted.budget import Reservation
from manyshot.labelers.prompted.sending.handler import (
    Outcome,
    RequestHandler,
    Settled,
    questions_of,
)
from manyshot.labelers.prompted.sending.lease import CacheLease
from manyshot.labelers.prompted.sending.probe import TokenProbe
from manyshot.labelers.prompted.sending.rate import RateLimiter
from manyshot.labelers.prompted.sending.retries import Query, RetryQueue
from manyshot.providers.base import Fault, Provider, Reply, Request, RequestFailed
from manyshot.task import Prediction
from manyshot.usage import Usage


@dataclass(frozen=True)
class _Returned:
    """What a sending thread hands back."""

    batch: list[Query]
    request: Request
    started: float
    outcome: Outcome
    predictions: dict[int, Prediction] = field(default_factory=dict)


class LiveRun:
    """Works through the queue with ordinary requests.

    One thread decides, and one for each request sends it and stores its reply.

    Threads work inside a notebook's event loop, and as daemons they let Ctrl-C act at once.
    """

    def __init__(
        self,
        handler: RequestHandler,
        provider: Provider,
        token_probe: TokenProbe,
        lease: CacheLease | None,
        concurrency: int,
    ) -> None:
        self._handler = handler
        self._provider = provider
        self._token_probe = token_probe
        self._lease = lease
        self._limiter = RateLimiter(concurrency)
        self._returned = queue.SimpleQueue[_Returned | Exception]()
        self._in_flight = 0
        self._out_of_budget = False

    def run(self, retries: RetryQueue, learn_first: bool) -> Settled:
        try:
            if learn_first:
                self._token_probe.learn(self._probe, exactly=self._handler.budget.cap is not None)
            while retries or self._in_flight:
                yield from self._step(retries)
        except ManyshotError:
            while self._in_flight:  # These are paid for, so wait for them.
                with suppress(ManyshotError):
                    yield from self._receive(retries)
            raise
        finally:
            if self._lease:
                self._lease.end()

    def _step(self, retries: RetryQueue) -> Settled:
        has_room = retries and self._in_flight < self._limiter.window and not self._out_of_budget
        if not has_room or not self._returned.empty():
            yield from self._receive(retries)
        elif pause := self._limiter.pause:
            yield from self._receive(retries, timeout=pause)
        elif prepared := (yield from self._handler.next_request(retries)):
            if self._returned.empty():
                self._launch(retries, *prepared)
            else:  # What came in meanwhile may call for a pause, or a stop.
                retries.put_back(prepared[0])

    def _launch(self, retries: RetryQueue, batch: list[Query], request: Request) -> None:
        budget = self._handler.budget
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
            retries.put_back(batch)
            return
        self._in_flight += 1
        threading.Thread(target=self._work, args=(batch, request, reservation), daemon=True).start()

    def _receive(self, retries: RetryQueue, timeout: float | None = None) -> Settled:
        try:
            returned = self._returned.get(timeout=timeout)
        except queue.Empty:
            return
        self._in_flight -= 1
        self._out_of_budget = False
        if isinstance(returned, Exception):
            raise returned
        outcome = returned.outcome
        yield from self._handler.follow_up(retries, returned.batch, outcome, returned.predictions)
        if isinstance(outcome, Reply):
            self._limiter.succeeded()
        elif outcome.fault is Fault.CACHE_LOST and self._lease:
            self._lease.lost(returned.request.cache_name)
        else:
            self._limiter.failed(outcome, returned.started)

    def _work(self, batch: list[Query], request: Request, reservation: Reservation) -> None:
        try:
            self._returned.put(self._exchange(batch, request, reservation))
        except Exception as error:  # Raised again in the deciding thread.
            self._returned.put(error)

    def _exchange(
        self, batch: list[Query], request: Request, reservation: Reservation
    ) -> _Returned:
        started = time.monotonic()
        outcome = self._send(request)
        seconds = time.monotonic() - started
        self._handler.budget.settle(reservation, outcome)
        if isinstance(outcome, Reply):
            outcome = self._token_probe.check(self._probe, request.prompt, outcome) or outcome
        keys = [query.item.key for query in batch]
        predictions = self._handler.record(keys, questions_of(batch), outcome, seconds)
        return _Returned(batch, request, started, outcome, predictions)

    def _send(self, request: Request) -> Outcome:
        try:
            return self._provider.send(request)
        except RequestFailed as failure:
            if failure.fault is Fault.CACHE_LOST and not request.cache_name:
                failure.fault = Fault.TRANSIENT  # A gateway's own cache, which we cannot remake.
            return failure

    def _probe(self, request: Request) -> Reply:
        reservation = self._handler.budget.reserve(request)
        outcome = self._send(request)
        self._handler.budget.settle(reservation, outcome)
        if isinstance(outcome, RequestFailed):
            raise outcome
        return outcome
