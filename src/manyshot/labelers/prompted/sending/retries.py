"""What to ask next: which queries go again, in what company, and when to give up on one."""

import math
from collections import defaultdict, deque
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice

from manyshot.core.errors import DoesNotFit, ModelError
from manyshot.core.items import Item
from manyshot.core.task import Prediction, Status
from manyshot.labelers.prompted.styles.style import Subject
from manyshot.providers.provider import Fault, Reply, RequestFailed, Stop

# A query is given up at eight strikes: enough to halve a batch of 50 down to one, twice over.
_MOST_STRIKES = 8
_STRIKES_OFF_LIST = 3
_STRIKES_ALONE = 2
_ERRORS_BEFORE_HALVING = 3
_ERRORS_BEFORE_GIVING_UP = 6
_FAILURES_TO_DISTRUST_A_SIZE = 3
_FAILURES_ALONE_TO_LOSE_HOPE = 4
_REFUSALS_ALONE_TO_STOP = 6

_DECLINED = "The model declined."
_NO_ANSWER = {
    Stop.FINISHED: "the replies held no answer in the format asked for",
    Stop.CUT_OFF: "the replies were cut off at the output limit; if the model thinks by default, "
    "try --effort none",
    Stop.ONLY_THOUGHT: "the replies held only reasoning, which came to no answer; try --effort "
    "none, or check the server's reasoning parser",
    Stop.FAILED: "the model stopped without an answer",
}


@dataclass(eq=False, slots=True)
class Query:
    """An item that awaits its answer, with how often it has failed to get one."""

    item: Item
    subject: Subject | None = None
    strikes: int = 0
    errors: int = 0
    cut_offs: int = 0


@dataclass
class GivenUp:
    """The queries that an outcome ends, by key."""

    lasting: dict[str, Prediction] = field(default_factory=dict)
    """The model's doing, so worth storing."""
    passing: dict[str, Prediction] = field(default_factory=dict)
    """The server's doing, and free to try again in the next run."""


def as_failure(outcome: Reply | RequestFailed) -> RequestFailed | None:
    """A refusal is one, though it comes as a reply."""
    if isinstance(outcome, RequestFailed):
        return outcome
    return RequestFailed(Fault.REFUSED, _DECLINED) if outcome.stop is Stop.REFUSED else None


class RetryQueue:
    """Hands out batches of queries, and takes back those that got no answer.

    Stragglers from different batches travel together, since each request pays for the prefix.

    The smallest batches go first, so that a few requests show whether halving helps at all.
    """

    def __init__(self, batches: Iterable[list[Query]], batch_size: int) -> None:
        self._unseen = iter(batches)
        self._fresh = deque(islice(self._unseen, 1))
        self._again: defaultdict[int, list[Query]] = defaultdict(list)
        self._full_size = self._size = batch_size
        self._largest_answered = 0
        self._failures_at_size = 0
        self._failures_alone = 0
        self._refusals_alone = 0

    def __bool__(self) -> bool:
        return bool(self._fresh) or any(self._again.values())

    def take(self) -> list[Query]:
        for size, waiting in sorted(self._again.items()):
            if waiting and (len(waiting) >= size or not self._fresh):
                batch, self._again[size] = waiting[:size], waiting[size:]
                return batch
        batch = self._fresh.popleft()
        if not self._fresh:  # Batches are made one ahead, since there may be millions.
            self._fresh.extend(islice(self._unseen, 1))
        size = self._full_size if self._hopeless else self._size
        if len(batch) > size:
            self._fresh.appendleft(batch[size:])
        return batch[:size]

    def put_back(self, batch: list[Query]) -> None:
        if batch:  # A request may have held nothing but a spot check.
            self._fresh.appendleft(batch)

    def ask_later(self, queries: Iterable[Query]) -> None:
        """In full batches, with others that are left over."""
        self._again[self._size] += queries

    def shrink(self, size: int) -> None:
        """No batch is larger from now on."""
        self._full_size = self._size = min(self._size, size)
        for larger in [one for one in self._again if one > self._size]:
            self._again[self._size] += self._again.pop(larger)

    @property
    def has_had_an_answer(self) -> bool:
        return self._largest_answered > 0

    def halve(self, batch: Sequence[Query]) -> None:
        self._again[math.ceil(len(batch) / 2)] += batch

    def after_reply(
        self, batch: Sequence[Query], answers: Mapping[int, Prediction], stop: Stop
    ) -> GivenUp:
        """Queue what is missing or off the list, and return what is given up."""
        if stop is Stop.REFUSED:
            return self.after_failure(batch, RequestFailed(Fault.REFUSED, _DECLINED))
        if answers:
            self._largest_answered = max(self._largest_answered, len(batch))
        else:
            self._note_fruitless(batch)
        given_up = GivenUp()
        strikes_if_missing = _STRIKES_ALONE if len(batch) == 1 else 1
        for position, query in enumerate(batch):
            answer = answers.get(position)
            if answer and answer.status.answered:
                continue
            query.cut_offs += stop is Stop.CUT_OFF
            query.strikes += _STRIKES_OFF_LIST if answer else strikes_if_missing
            if query.strikes >= _MOST_STRIKES or self._hopeless:
                unanswered = Prediction(Status.UNANSWERED, reason=_NO_ANSWER[stop])
                given_up.lasting[query.item.key] = answer or unanswered
            elif answers and (answer or query.strikes == 1):
                self._again[len(batch)].append(query)
            else:
                self._again[math.ceil(len(batch) / 2)].append(query)
        return given_up

    def after_failure(self, batch: Sequence[Query], failure: RequestFailed) -> GivenUp:
        """Halve until the image at fault is alone. Raises if the fault is in every request."""
        if failure.fault is Fault.FATAL:
            raise ModelError(str(failure))
        if failure.fault in (Fault.TOO_LARGE, Fault.REFUSED, Fault.REJECTED):
            return self._after_refusal(batch, failure)
        for query in batch:
            query.errors += failure.fault is Fault.TRANSIENT
        errors = min(query.errors for query in batch)
        if len(batch) == 1 and errors >= _ERRORS_BEFORE_GIVING_UP:
            lost = Prediction(Status.UNANSWERED, reason=str(failure).rstrip("."))
            return GivenUp(passing={batch[0].item.key: lost})
        if errors >= _ERRORS_BEFORE_HALVING:
            self.halve(batch)
        else:
            self.put_back(list(batch))
        return GivenUp()

    def _after_refusal(self, batch: Sequence[Query], failure: RequestFailed) -> GivenUp:
        if len(batch) > 1:
            if failure.fault is Fault.TOO_LARGE:
                self._note_fruitless(batch)
            self.halve(batch)
            return GivenUp()
        cause = str(failure).rstrip(".")
        self._refusals_alone += 1
        if not self._largest_answered and failure.fault is Fault.TOO_LARGE:
            raise DoesNotFit(
                f"{cause}; even one query is too many, so lower --shots or --image-size."
            )
        if not self._largest_answered and self._refusals_alone >= _REFUSALS_ALONE_TO_STOP:
            raise ModelError(
                f"{cause}; it has turned down {self._refusals_alone} images one by one, and "
                "answered none."
            )
        refused = {batch[0].item.key: Prediction(Status.REFUSED, reason=cause)}
        if failure.fault is Fault.REFUSED:
            return GivenUp(lasting=refused)
        return GivenUp(passing=refused)

    def _note_fruitless(self, batch: Sequence[Query]) -> None:
        self._failures_alone += len(batch) == 1
        if len(batch) >= self._size > self._largest_answered:
            self._failures_at_size += 1
            if self._failures_at_size == _FAILURES_TO_DISTRUST_A_SIZE:
                self._size, self._failures_at_size = math.ceil(self._size / 2), 0

    @property
    def _hopeless(self) -> bool:
        """Nothing has worked at any size, so each remaining query is asked only once."""
        return not self._largest_answered and self._failures_alone >= _FAILURES_ALONE_TO_LOSE_HOPE
