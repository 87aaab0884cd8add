"""Sending one request now: paced, paid for, and with what its failure teaches."""

import time
from dataclasses import replace

from manyshot.core.errors import DoesNotFit
from manyshot.labelers.prompted.budget import Budget, Reservation
from manyshot.labelers.prompted.planning.limits import ServerLimits
from manyshot.labelers.prompted.planning.sizer import TOKEN_MARGIN
from manyshot.labelers.prompted.planning.tokens import TokenEstimator
from manyshot.labelers.prompted.sending.rate import TokenWindow
from manyshot.labelers.prompted.sending.served import ServedModel
from manyshot.labelers.prompted.styles.replies import conclusion
from manyshot.providers.base import Fault, Provider, Reply, Request, RequestFailed, Stop

Outcome = Reply | RequestFailed


class LimitMet(DoesNotFit):
    """A request was too large in a way that calls for fitting the prompt again."""

    def __init__(self, failure: RequestFailed, request: Request) -> None:
        super().__init__(str(failure))
        self.failure, self.request = failure, request


class Sender:
    """The one way to a provider's live API. `send` is safe to call from several threads."""

    def __init__(
        self,
        provider: Provider,
        budget: Budget,
        estimator: TokenEstimator,
        limits: ServerLimits,
        window: TokenWindow,
        served: ServedModel,
    ) -> None:
        self.limits, self._served = limits, served
        self._provider, self._budget, self._estimator = provider, budget, estimator
        self._window = window
        self._has_cached = False

    def wait_for(self, request: Request) -> float:
        """Seconds until the request is within the limit of tokens a minute."""
        limit = self.limits.tokens_per_minute
        return self._window.wait_for(self._rated_tokens(request), limit) if limit else 0

    def count(self, request: Request) -> None:
        """Call as it is sent."""
        self._window.add(self._rated_tokens(request))

    def send(self, request: Request, reservation: Reservation) -> Outcome:
        outcome: Outcome
        try:
            outcome = _with_its_answer(self._provider.send(request))
        except RequestFailed as failure:
            outcome = failure
        self._budget.settle(reservation, outcome)
        if isinstance(outcome, RequestFailed):
            self._learn_from(outcome, request)
        else:
            self.limits.server = outcome.server or self.limits.server
            self._has_cached |= request.cache
            if outcome.usage:
                self._window.correct(self._tokens(request), outcome.usage.input_tokens)
        return self._served.check(outcome)

    def ask(self, request: Request) -> Reply:
        """For a request beside the job's own, from any thread. Raises `RequestFailed`."""
        time.sleep(self.wait_for(request))
        reservation = self._budget.reserve(request)
        self.count(request)
        if isinstance(outcome := self.send(request, reservation), RequestFailed):
            raise outcome
        return outcome

    def _learn_from(self, failure: RequestFailed, request: Request) -> None:
        if failure.fault is Fault.CACHE_LOST and not request.cache_name:
            failure.fault = Fault.TRANSIENT  # A gateway's own cache, which we cannot remake.
        if failure.fault is Fault.RATE_LIMITED and (most := failure.limits.tokens_per_minute):
            self.limits.note(failure)
            tokens = self._rated_tokens(request)
            self._window.correct(tokens, failure.limits.prompt_tokens or 0)
            # Gemini and Anthropic tell a request that can never pass to wait, like any other.
            if not failure.limits.prompt_tokens and tokens > most:
                failure.fault = Fault.TOO_LARGE

    def _tokens(self, request: Request) -> float:
        return self._estimator.whole(request.prompt).tokens * TOKEN_MARGIN

    def _rated_tokens(self, request: Request) -> float:
        tokens = self._tokens(request) + request.max_output_tokens
        if self._has_cached and not self._estimator.profile.cache_reads_count:
            tokens -= self._estimator.prefix(request.prompt).tokens
        return tokens


def _with_its_answer(reply: Reply) -> Reply:
    """A server with the wrong reasoning parser takes a whole finished reply for reasoning."""
    if reply.text.strip() or not reply.thinking.strip() or reply.stop is not Stop.FINISHED:
        return reply
    text = conclusion(reply.thinking)
    return replace(reply, text=text, stop=Stop.FINISHED if text else Stop.ONLY_THOUGHT)
