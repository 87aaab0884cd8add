"""Sending requests now, several at a time."""

import queue
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field

from manyshot.errors import BudgetReached, ManyshotError
from manyshot.labelers.prompted.budget import Ticket
from manyshot.labelers.prompted.sending.handler import Clerk, Outcome, Settled, questions_of
from manyshot.labelers.prompted.sending.lease import Lease
from manyshot.labelers.prompted.sending.probe import Gauge
from manyshot.labelers.prompted.sending.rate import Pace
from manyshot.labelers.prompted.sending.retries import Backlog, Query
from manyshot.providers.base import Fault, Provider, Reply, Request, RequestFailed
from manyshot.task import Prediction
from manyshot.usage import Usage


@dataclass(frozen=True)
class _Returned:
    batch: list[Query]
    request: Request
    started: float
    outcome: Outcome
    said: dict[int, Prediction] = field(default_factory=dict)


class LiveRun:
    """One thread decides, and one for each request sends it and stores its reply.

    Threads work inside a notebook's event loop, and as daemons they let Ctrl-C act at once.
    """

    def __init__(
        self, clerk: Clerk, provider: Provider, gauge: Gauge, lease: Lease | None, concurrency: int
    ) -> None:
        self._clerk = clerk
        self._provider = provider
        self._gauge = gauge
        self._lease = lease
        self._pace = Pace(concurrency)
        self._returned = queue.SimpleQueue[_Returned | Exception]()
        self._in_flight = 0
        self._out_of_budget = False

    def run(self, backlog: Backlog, learn_first: bool) -> Settled:
        try:
            if learn_first:
                self._gauge.learn(self._probe, exactly=self._clerk.account.cap is not None)
            while backlog or self._in_flight:
                yield from self._step(backlog)
        except ManyshotError:
            while self._in_flight:  # These are paid for, so wait for them.
                with suppress(ManyshotError):
                    yield from self._receive(backlog)
            raise
        finally:
            if self._lease:
                self._lease.end()

    def _step(self, backlog: Backlog) -> Settled:
        has_room = backlog and self._in_flight < self._pace.window and not self._out_of_budget
        if not has_room or not self._returned.empty():
            yield from self._receive(backlog)
        elif pause := self._pace.pause:
            yield from self._receive(backlog, timeout=pause)
        elif prepared := (yield from self._clerk.next_request(backlog)):
            if self._returned.empty():
                self._launch(backlog, *prepared)
            else:  # What came in meanwhile may call for a pause, or a stop.
                backlog.put_back(prepared[0])

    def _launch(self, backlog: Backlog, batch: list[Query], request: Request) -> None:
        account = self._clerk.account
        try:
            ticket = account.reserve(request)
            try:
                request = self._lease.apply(request) if self._lease else request
            except ManyshotError:
                account.pay(ticket, Usage())
                raise
        except BudgetReached:
            if not self._in_flight:
                raise
            # Requests in flight hold their worst case, and most of it will come back.
            self._out_of_budget = True
            backlog.put_back(batch)
            return
        self._in_flight += 1
        threading.Thread(target=self._work, args=(batch, request, ticket), daemon=True).start()

    def _receive(self, backlog: Backlog, timeout: float | None = None) -> Settled:
        try:
            returned = self._returned.get(timeout=timeout)
        except queue.Empty:
            return
        self._in_flight -= 1
        self._out_of_budget = False
        if isinstance(returned, Exception):
            raise returned
        outcome = returned.outcome
        yield from self._clerk.follow_up(backlog, returned.batch, outcome, returned.said)
        if isinstance(outcome, Reply):
            self._pace.succeeded()
        elif outcome.fault is Fault.CACHE_LOST and self._lease:
            self._lease.lost(returned.request.cache_name)
        else:
            self._pace.failed(outcome, returned.started)

    def _work(self, batch: list[Query], request: Request, ticket: Ticket) -> None:
        try:
            self._returned.put(self._exchange(batch, request, ticket))
        except Exception as error:  # Raised again in the deciding thread.
            self._returned.put(error)

    def _exchange(self, batch: list[Query], request: Request, ticket: Ticket) -> _Returned:
        started = time.monotonic()
        outcome = self._send(request)
        seconds = time.monotonic() - started
        self._clerk.account.settle(ticket, outcome)
        if isinstance(outcome, Reply):
            outcome = self._gauge.check(self._probe, request.prompt, outcome) or outcome
        keys = [query.item.key for query in batch]
        said = self._clerk.record(keys, questions_of(batch), outcome, seconds)
        return _Returned(batch, request, started, outcome, said)

    def _send(self, request: Request) -> Outcome:
        try:
            return self._provider.send(request)
        except RequestFailed as failure:
            if failure.fault is Fault.CACHE_LOST and not request.cache_name:
                failure.fault = Fault.TRANSIENT  # A gateway's own cache, which we cannot remake.
            return failure

    def _probe(self, request: Request) -> Reply:
        ticket = self._clerk.account.reserve(request)
        outcome = self._send(request)
        self._clerk.account.settle(ticket, outcome)
        if isinstance(outcome, RequestFailed):
            raise outcome
        return outcome
