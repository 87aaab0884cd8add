"""The steps that live and deferred runs share: a batch to a request, an outcome to the store."""

from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass

from manyshot.errors import UnreadableImage
from manyshot.labelers.prompted.budget import Account
from manyshot.labelers.prompted.planning.builder import Script
from manyshot.labelers.prompted.planning.sizer import limit_passed
from manyshot.labelers.prompted.planning.tokens import Meter
from manyshot.labelers.prompted.sending.retries import Backlog, Query
from manyshot.providers.base import Reply, Request, RequestFailed, Stop
from manyshot.store import Store
from manyshot.store.answers import Answers
from manyshot.task import Prediction, Question, Status

Settled = Generator[tuple[str, Prediction], None, None]
"""Final predictions by item key."""

Outcome = Reply | RequestFailed


@dataclass
class Clerk:
    script: Script
    cache: bool
    meter: Meter
    account: Account
    store: Store
    answers: Answers

    def next_request(
        self, backlog: Backlog
    ) -> Generator[tuple[str, Prediction], None, tuple[list[Query], Request] | None]:
        """Yield the queries that cannot be sent, and return the next batch that can."""
        while backlog:
            self.store.require_room()
            batch = backlog.take()
            yield from self._encode(batch)
            if not (batch := [query for query in batch if query.subject is not None]):
                continue
            request = self._request(batch)
            # The plan went by a sample of the queries, and these may be heavier.
            size, room = self.meter.whole(request.prompt), self.script.output_room(len(batch))
            if not (limit := limit_passed(self.script.profile, size, room)):
                return batch, request
            if len(batch) > 1:
                backlog.halve(batch)
            else:
                reason = f"with the examples, it passes the model's limit of {limit}"
                yield batch[0].item.key, Prediction(Status.REFUSED, reason=reason)
        return None

    def record(
        self,
        keys: Sequence[str],
        questions: Sequence[Question | None],
        outcome: Outcome,
        seconds: float | None = None,
    ) -> dict[int, Prediction]:
        """Put a reply and its answers on disk together, and return what it said."""
        if isinstance(outcome, RequestFailed):
            return {}
        said = {}
        if outcome.stop in (Stop.FINISHED, Stop.CUT_OFF):
            said = self.script.style.read(outcome.text, questions, outcome.stop is Stop.CUT_OFF)
        with self.store.writing():
            self.answers.save_reply(keys, outcome.text, outcome.stop, outcome.usage, seconds)
            self.answers.save({keys[i]: p for i, p in said.items() if p.status.answered})
        return said

    def follow_up(
        self,
        backlog: Backlog,
        batch: Sequence[Query],
        outcome: Outcome,
        said: dict[int, Prediction],
    ) -> Settled:
        """Yield the queries that a recorded outcome ends, and queue the others again."""
        yield from ((batch[i].item.key, p) for i, p in said.items() if p.status.answered)
        if isinstance(outcome, Reply):
            verdicts = backlog.after_reply(batch, said, outcome.stop)
        else:
            verdicts = backlog.after_failure(batch, outcome)
        if verdicts.lasting:
            self.answers.save(verdicts.lasting)
        yield from (verdicts.lasting | verdicts.passing).items()

    def _encode(self, batch: Sequence[Query]) -> Iterator[tuple[str, Prediction]]:
        fresh = [query for query in batch if query.subject is None]
        subjects = self.script.to_subjects([query.item for query in fresh])
        for query, subject in zip(fresh, subjects, strict=True):
            if isinstance(subject, UnreadableImage):
                yield query.item.key, Prediction(Status.UNREADABLE, reason=str(subject))
            else:
                query.subject = subject

    def _request(self, batch: Sequence[Query]) -> Request:
        return Request(
            self.script.prompt([query.subject for query in batch if query.subject is not None]),
            self.script.output_cap(len(batch), max(query.cut_offs for query in batch)),
            # With the same seed, the same request would only get the same reply again.
            seed=self.script.seed + min(query.strikes for query in batch),
            cache=self.cache,
        )


def questions_of(batch: Sequence[Query]) -> list[Question | None]:
    return [q.item.content if isinstance(q.item.content, Question) else None for q in batch]
