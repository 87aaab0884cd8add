"""Finding out whether failures are the images' fault, with requests that hold none of them."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NoReturn

from PIL import Image

from manyshot.core.errors import BudgetReached, DoesNotFit, ManyshotError, ModelError
from manyshot.core.items import Item, Question
from manyshot.core.prompt import Picture
from manyshot.images.pictures import encode
from manyshot.labelers.prompted.planning.builder import PromptBuilder
from manyshot.labelers.prompted.sending.cuts import Send
from manyshot.labelers.prompted.sending.rate import patiently
from manyshot.labelers.prompted.sending.retries import Query, as_failure
from manyshot.labelers.prompted.sending.sender import LimitMet, Outcome
from manyshot.labelers.prompted.styles.style import Demonstration, Posed, Subject, picture_of
from manyshot.providers.endpoint import HttpFailure
from manyshot.providers.provider import Fault, Request, RequestFailed, StatedLimits

_FAILURES_IN_NEW_WORDS = 3
_FAILURES_IN_ANY_WORDS = 12
_TRIES = 3
_BLANK_EDGE = 224


@dataclass
class Control:
    """Stops a run whose every request fails, before any image is blamed for it.

    A control is a request about one image that is known to be sound. If it passes, the failures
    are the queries' own. If it passes only without the examples, it is an example or their number.
    If it fails even so, the cause is the account, a setting or the server, whatever the words.
    """

    builder: PromptBuilder
    send: Send
    cache: bool
    examples: Mapping[str, Item]
    """By key, to name the one at fault."""
    may_resize: bool
    may_ask: bool = True
    _in_a_row: int = 0
    _tested: set[str] = field(default_factory=set)
    _answered: Subject | None = None
    _verdict: ManyshotError | None = None

    def see(self, batch: Sequence[Query], outcome: Outcome) -> None:
        """Call before the outcome is held against the batch. Raises if that would be wrong."""
        failure = as_failure(outcome)
        if failure is None:
            self._in_a_row = 0
            self._answered = batch[0].subject if batch else self._answered
            return
        if not (batch and _may_be_an_images(failure)):
            return
        if self._verdict:
            raise self._verdict
        self._in_a_row += 1
        if self.may_ask and self._is_due(failure, len(batch)):
            # A control that the budget cannot pay for just now is sent after the next failure.
            with suppress(BudgetReached):
                self._test(_blank_like(batch[0].item))
                self._tested.add(_wording(failure))
                self._in_a_row = 0

    def _is_due(self, failure: RequestFailed, queries: int) -> bool:
        if _wording(failure) in self._tested:
            return self._in_a_row >= _FAILURES_IN_ANY_WORDS
        is_last_chance = queries == 1 and failure.fault is not Fault.TRANSIENT
        return is_last_chance or self._in_a_row >= _FAILURES_IN_NEW_WORDS

    def _test(self, blank: Subject) -> None:
        try:
            self._find_the_cause(blank)
        except (DoesNotFit, ModelError) as verdict:
            self._verdict = verdict  # The requests in flight will fail in the same way.
            raise

    def _find_the_cause(self, blank: Subject) -> None:
        shown = self.builder.shown
        query = self._answered or max((one.subject for one in shown), key=_edge, default=blank)
        if not self._failure(shown, query):
            return
        if not shown or self._failure((), query):
            self._require_a_reply(query := blank)
        if not (shown and (failure := self._lasting_failure(shown, query))):
            return
        suspects = shown
        while len(suspects) > 1:
            halves = suspects[: len(suspects) // 2], suspects[len(suspects) // 2 :]
            if not (failing := next((h for h in halves if self._lasting_failure(h, query)), ())):
                break
            suspects = failing
        if len(suspects) == 1 and (own := self._lasting_failure((), suspects[0].subject)):
            raise ModelError(self._accusation(suspects[0], own, query))
        self._too_many(failure, (len(suspects) + 1) // 2 if len(suspects) > 1 else 0, query)

    def _require_a_reply(self, blank: Subject) -> None:
        def ask() -> None:
            if failure := as_failure(self.send(self._request((), blank))):
                raise failure

        try:
            patiently(ask)
        except (ModelError, RequestFailed) as failure:
            raise ModelError(
                f"{failure} A request with none of your images fails too, so the cause is the "
                "account, a setting or the server."
            ) from None

    def _accusation(self, example: Demonstration, failure: RequestFailed, query: Subject) -> str:
        name = self.examples[example.key].full_name
        if picture := picture_of(example.subject):
            name += f" ({picture.width} by {picture.height} pixels as sent)"
        others = tuple(one for one in self.builder.shown if one is not example)
        more = " The others fail without it too." if self._failure(others, query) else ""
        return (
            f"Every request fails because of the example {name}; remove or replace it. "
            f"{failure}{more}"
        )

    def _too_many(self, failure: RequestFailed, passed: int, query: Subject) -> NoReturn:
        """No example fails by itself, and a request with `passed` of them has had a reply."""
        parts = self._request(self.builder.shown[:passed], query).prompt.parts
        too_large = RequestFailed(Fault.TOO_LARGE, f"{failure} It answers with fewer examples.")
        pictures = sum(isinstance(part, Picture) for part in parts)
        too_large.limits = StatedLimits(max_images=pictures or None)
        if self.may_resize:
            raise LimitMet(too_large, self._request(self.builder.shown, query))
        raise DoesNotFit(f"{too_large} Lower --shots.")

    def _lasting_failure(
        self, shown: Sequence[Demonstration], query: Subject
    ) -> RequestFailed | None:
        """A server's error may be chance, so it counts only if it comes every time."""
        for _ in range(_TRIES):
            failure = self._failure(shown, query)
            if not failure or failure.fault is not Fault.TRANSIENT:
                break
        return failure

    def _failure(self, shown: Sequence[Demonstration], query: Subject) -> RequestFailed | None:
        def ask() -> RequestFailed | None:
            try:
                return as_failure(self.send(self._request(shown, query)))
            except RequestFailed as failure:
                if failure.fault in (Fault.FATAL, Fault.RATE_LIMITED, Fault.UNREACHABLE):
                    raise
                return failure

        return patiently(ask)

    def _request(self, shown: Sequence[Demonstration], query: Subject) -> Request:
        builder = self.builder
        cache = self.cache and len(shown) == len(builder.shown)
        prompt = builder.style.write(shown, [query])
        return Request(prompt, builder.output_cap(1), builder.seed, cache)


def _may_be_an_images(failure: RequestFailed) -> bool:
    """Not a timeout, since a control could take as long again."""
    if failure.fault is Fault.TRANSIENT:
        return isinstance(failure, HttpFailure)
    return failure.fault in (Fault.REJECTED, Fault.REFUSED)


def _wording(failure: RequestFailed) -> str:
    """Without the ids and places that differ from one request to the next."""
    return " ".join(word for word in str(failure).split() if not re.search(r"\d", word))


def _edge(subject: Subject) -> int:
    return min(picture.width, picture.height) if (picture := picture_of(subject)) else 0


def _blank_like(item: Item) -> Subject:
    picture = encode(Image.new("RGB", (_BLANK_EDGE, _BLANK_EDGE), "gray"))
    question = Question("Which of these is a colour?", ("Red", "Seven"))
    return Posed(question, picture if item.image else None) if item.question else picture
