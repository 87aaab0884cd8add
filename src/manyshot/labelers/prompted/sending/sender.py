"""Sending one request now: paced, paid for, and answered by the model that the job began with."""

from __future__ import annotations

import logging
import re
import time
from collections.abc import Callable, Sequence
from dataclasses import replace

from manyshot.core.errors import DoesNotFit
from manyshot.labelers.prompted.planning.request_sizes import TOKEN_MARGIN
from manyshot.labelers.prompted.planning.server_limits import ServerLimits
from manyshot.labelers.prompted.planning.tokens import TokenEstimator
from manyshot.labelers.prompted.sending.budget import Budget, Reservation
from manyshot.labelers.prompted.sending.rate import TokenWindow
from manyshot.labelers.prompted.styles.replies import conclusion
from manyshot.providers.model import Model
from manyshot.providers.provider import Fault, Provider, Reply, Request, RequestFailed, Stop
from manyshot.store.answers import Answers
from manyshot.store.job_records import Job, served_for

Outcome = Reply | RequestFailed


logger = logging.getLogger(__name__)

# A date or a serial number: 2026-10-01, 20261001, 09-2026, 05-20, 0613 or 001.
_SNAPSHOT = re.compile(r"(?<=[-_@:])(?:\d{3,}(?:-\d\d){0,2}|\d\d-\d\d(?:\d\d)?)(?![^-_:.])")
_FOLDERS = re.compile(r"^(?:[/.~]|\w:).*[/\\]")  # Some servers give the path of the model's file.
# Words that say how a model is released, stored or routed to, and not which it is.
_NO_PART_OF_A_NAME = {"latest", "preview", "exp", "gguf", "free", "nitro", "floor"}


class LimitMet(DoesNotFit):
    """A request was too large in a way that calls for sizing the prompt again."""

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


class ServedModel:
    """Keeps a prompt's answers to one model, by the name in the server's replies."""

    def __init__(self, model: Model, job: Job, recipes: Callable[[], Sequence[str]]) -> None:
        """`recipes` gives those whose answers the job uses, the current one first."""
        self._model, self._job, self._recipes, store = model, job, recipes, job.store
        self._noted: tuple[str, str] | None = None
        self.source = ""
        """The model to credit, where that is not the one asked for."""
        # A model that gave no answer has left nothing to be mixed with.
        answered = [recipe for recipe in recipes() if Answers(store, recipe).has_an_answer()]
        names = (served_for(store, recipe) for recipe in answered)
        self._take_to_be(next(filter(None, names), job.read().served if answered else ""))

    def check(self, outcome: Reply | RequestFailed) -> Reply | RequestFailed:
        """A reply from another model than the earlier answers becomes a failure."""
        if not (isinstance(outcome, Reply) and outcome.model):
            return outcome
        name = _FOLDERS.sub("", outcome.model)
        with self._job.store.reading():  # One thread at a time.
            if self._name and not is_same_model(self._name, name):
                return RequestFailed(Fault.FATAL, self._changed_to(name))
            if not _snapshot(self._name):
                self._take_to_be(name)
            if self._noted is None and self.source:
                logger.warning(
                    "The server answers for %s with %s, so the labels are credited to that.",
                    *(self._model.name, self._name),
                )
            if self._noted != (noted := (self._name, self._recipes()[0])):
                self._job.note_served(*noted)
                self._noted = noted
        return outcome

    def _take_to_be(self, name: str) -> None:
        self._name = name
        if name and not is_called(name, _FOLDERS.sub("", self._model.id)):
            self.source = f"{self._model.provider}:{name}"

    def _changed_to(self, new: str) -> str:
        return (
            f"The server now answers for {self._model.name} with {new}, but this job's answers so "
            f"far are from {self._name}, and the two are not mixed. Have it serve {self._name} "
            "again, or label everything anew with another --seed or --store."
        )


def _with_its_answer(reply: Reply) -> Reply:
    """A server with the wrong reasoning parser takes a whole finished reply for reasoning."""
    if reply.text.strip() or not reply.thinking.strip() or reply.stop is not Stop.FINISHED:
        return reply
    text = conclusion(reply.thinking)
    return replace(reply, text=text, stop=Stop.FINISHED if text else Stop.ONLY_THOUGHT)


def is_same_model(one: str, other: str) -> bool:
    """Whether two names differ at most in spelling, or in that only one gives its snapshot."""
    snapshots = {_snapshot(one), _snapshot(other)} - {""}
    return len(snapshots) < 2 and _words(one) == _words(other)


def is_called(served: str, asked: str) -> bool:
    """Whether a model is the one asked for. An alias such as flash-latest gives no version."""
    if asked.endswith("latest") and _unnumbered(served) == _unnumbered(asked):
        return True
    return is_same_model(served, asked)


def _snapshot(name: str) -> str:
    return "".join(_SNAPSHOT.findall(name.rpartition("/")[2])).replace("-", "")


def _words(name: str) -> list[str]:
    """Sorted, since gateways reorder them. A version such as 5.5 or 5-5 is one word."""
    own = _SNAPSHOT.sub("", name.rpartition("/")[2].casefold())
    words = re.findall(r"\d+(?:[.-]\d+\b)*|[^\W\d_]+", own)
    return sorted(word.replace("-", ".") for word in words if word not in _NO_PART_OF_A_NAME)


def _unnumbered(name: str) -> list[str]:
    return [word for word in _words(name) if word.isalpha()]
