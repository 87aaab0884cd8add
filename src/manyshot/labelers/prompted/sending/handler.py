"""The steps that live and deferred runs share: a batch to a request, an outcome to the store."""

from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass

from manyshot.errors import UnreadableImage
from manyshot.items import Question
from manyshot.labelers.prompted.budget import Budget
from manyshot.labelers.prompted.planning.builder import PromptBuilder
from manyshot.labelers.prompted.planning.sizer import limit_passed
from manyshot.labelers.prompted.planning.tokens import TokenEstimator
from manyshot.labelers.prompted.sending.retries import Query, RetryQueue
from manyshot.providers.base import Reply, Request, RequestFailed, Stop
from manyshot.store import Store
from manyshot.store.answers import Answers
from manyshot.task import Prediction, Status

Settled = Generator[tuple[str, Prediction], None, None]
"""Final predictions by item key."""

Outcome = Reply | RequestFailed


@dataclass
class RequestHandler:
    """Turns a batch into a request, and a reply into stored answers."""

    builder: PromptBuilder
    cache: bool
    estimator: TokenEstimator
    budget: Budget
    store: Store
    answers: Answers

    def next_request(
        self, retries: RetryQueue
    ) -> Generator[tuple[str, Prediction], None, tuple[list[Query], Request] | None]:
        """Yield the queries that cannot be sent, and return the next batch that can."""
        while retries:
            self.store.require_room()
            batch = retries.take()
            yield from self._encode(batch)
            if not (batch := [query for query in batch if query.subject is not None]):
                continue
            request = self._request(batch)
            # The plan went by a sample of the queries, and these may be heavier.
            size, room = self.estimator.whole(request.prompt), self.builder.output_room(len(batch))
            if not (limit := limit_passed(self.builder.profile, size, room)):
                return batch, request
            if len(batch) > 1:
                retries.halve(batch)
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
        predictions = {}
        if outcome.stop in (Stop.FINISHED, Stop.CUT_OFF):
            predictions = self.builder.style.read(
                outcome.text, questions, outcome.stop is Stop.CUT_OFF
            )
        with self.store.writing():
            self.answers.save_reply(keys, outcome.text, outcome.stop, outcome.usage, seconds)
            self.answers.save({keys[i]: p for i, p in predictions.items() if p.status.answered})
        return predictions

    def follow_up(
        self,
        retries: RetryQueue,
        batch: Sequence[Query],
        outcome: Outcome,
        predictions: dict[int, Prediction],
    ) -> Settled:
        """Yield the queries that a recorded outcome ends, and queue the others again."""
        yield from ((batch[i].item.key, p) for i, p in predictions.items() if p.status.answered)
        if isinstance(outcome, Reply):
            given_up = retries.after_reply(batch, predictions, outcome.stop)
        else:
            given_up = retries.after_failure(batch, outcome)
        if given_up.lasting:
            self.answers.save(given_up.lasting)
        yield from (given_up.lasting | given_up.passing).items()

    def _encode(self, batch: Sequence[Query]) -> Iterator[tuple[str, Prediction]]:
        fresh = [query for query in batch if query.subject is None]
        subjects = self.builder.to_subjects([query.item for query in fresh])
        for query, subject in zip(fresh, subjects, strict=True):
            if isinstance(subject, UnreadableImage):
                yield query.item.key, Prediction(Status.UNREADABLE, reason=str(subject))
            else:
                query.subject = subject

    def _request(self, batch: Sequence[Query]) -> Request:
        return Request(
            self.builder.prompt([query.subject for query in batch if query.subject is not None]),
            self.builder.output_cap(len(batch), max(query.cut_offs for query in batch)),
            # With the same seed, the same request would only get the same reply again.
            seed=self.builder.seed + min(query.strikes for query in batch),
            cache=self.cache,
        )


def questions_of(batch: Sequence[Query]) -> list[Question | None]:
    return [query.item.question for query in batch]
