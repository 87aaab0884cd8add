"""The steps that live and deferred runs share: a batch to a request, an outcome to the store."""

from collections import deque
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from manyshot.core.errors import ModelError, UnreadableImage
from manyshot.core.items import Item, Question
from manyshot.core.prompt import Prompt
from manyshot.core.task import Labels, Prediction, Status
from manyshot.labelers.prompted.planning.builder import PromptBuilder
from manyshot.labelers.prompted.planning.request_sizes import TOKEN_MARGIN, limit_passed
from manyshot.labelers.prompted.planning.tokens import TokenEstimator
from manyshot.labelers.prompted.sending.budget import Budget
from manyshot.labelers.prompted.sending.control import Control
from manyshot.labelers.prompted.sending.cuts import Send
from manyshot.labelers.prompted.sending.rate import patiently
from manyshot.labelers.prompted.sending.retries import Query, RetryQueue
from manyshot.labelers.prompted.sending.sender import Outcome
from manyshot.labelers.prompted.spot_checks.inspector import Inspector, Standing
from manyshot.labelers.prompted.spot_checks.known import (
    KnownImages,
    Reading,
    Schedule,
    SpotCheck,
)
from manyshot.labelers.prompted.styles.joint import as_checked
from manyshot.labelers.prompted.styles.style import Demonstration, Posed, Subject
from manyshot.providers.provider import Fault, Reply, Request, RequestFailed, Stop
from manyshot.store.answers import Answers
from manyshot.store.job_records import Job, Slot, UnconfirmedReply

Settled = Generator[tuple[str, Prediction], None, None]
"""Final predictions by item key."""

_MOST_UNSTORED = 1000


@dataclass(frozen=True)
class Prepared:
    """A request that is ready to send."""

    queries: list[Query]
    slots: list[Slot]
    """The queries, with any spot checks among them."""
    subjects: list[Subject]
    """What each slot shows."""
    request: Request


@dataclass
class RequestHandler:
    """Turns a batch into a request, and a reply into stored answers."""

    builder: PromptBuilder
    cache: bool
    estimator: TokenEstimator
    budget: Budget
    job: Job
    recipe: str
    answers: Answers
    control: Control
    inspector: Inspector | None = None
    _unstored: dict[str, Prediction] = field(default_factory=dict)
    """The first answers that await clearing, whose images a batch job may repeat as checks."""
    _unconfirmed: list[tuple[UnconfirmedReply, Prepared]] = field(default_factory=list)

    def check_with(self, send: Send, schedule: Schedule, standing: Standing, rows: int) -> None:
        """Turn on spot checks for a run of so many rows. `send` is for their trials."""
        builder = self.builder
        known = KnownImages(builder.known, schedule, builder.seed)

        def ask(images: Sequence[Demonstration]) -> list[Labels | None]:
            subjects = [image.subject for image in images]
            prompt, cap = builder.prompt(subjects), builder.output_cap(len(images))
            try:
                reply = patiently(lambda: send(Request(prompt, cap, builder.seed, self.cache)))
            except RequestFailed as failure:
                raise ModelError(f"A trial of spot checks failed. {failure}") from None
            read = self._read(reply, list(map(_question, subjects)))
            return [self._checked(read.get(position)) for position in range(len(images))]

        self.inspector = Inspector(known, self.answers, ask, standing, rows, self._checked)

    def next_request(
        self, retries: RetryQueue
    ) -> Generator[tuple[str, Prediction], None, Prepared | None]:
        """Yield the queries that cannot be sent, and return the next request that can."""
        while retries:
            self.job.store.require_room()
            batch = retries.take()
            yield from self._encode(batch)
            if not (batch := [query for query in batch if query.subject is not None]):
                continue
            if prepared := self._with_checks(batch, retries):
                return prepared
            # The plan went by a sample of the queries, and these may be heavier.
            if not (limit := self._limit_passed(prepared := self._prepare(batch, {}))):
                return prepared
            if len(batch) > 1:
                retries.halve(batch)
            else:
                reason = f"with the examples, it passes the model's limit of {limit}"
                yield batch[0].item.key, Prediction(Status.REFUSED, reason=reason)
        return None

    def note_sent(self, prepared: Prepared, deferred: bool = False) -> None:
        if self.inspector:
            known, queries = self.inspector.known, prepared.queries
            known.note_sent(len(queries), len(prepared.slots) - len(queries))
            if deferred:  # No answer will come before the next request is written.
                known.add_repeats(_as_known(query, None) for query in queries)

    def record(
        self, slots: Sequence[Slot], outcome: Outcome, seconds: float | None = None
    ) -> Reading:
        """Put a reply on disk, and with it its answers, unless spot checks leave a doubt."""
        if isinstance(outcome, RequestFailed):
            return Reading()
        with self.job.store.writing():
            self._save_reply(slots, outcome, seconds)
            return self._take_in(slots, outcome)

    def set_aside(self, slots: Sequence[Slot], reply: Reply, seconds: float) -> None:
        """Keep a reply for the next run, since this one cannot pay to test it for a cut."""
        with self.job.editing() as record:
            self._save_reply(slots, reply, seconds)
            if (kept := self._as_unconfirmed(slots, reply)) and reply.usage:
                kept.untested_tokens = reply.usage.input_tokens
                record.unconfirmed.append(kept)

    def find_unconfirmed(self, item_of: Callable[[str], Item | None]) -> set[str]:
        """Ready the replies that a stopped run left, and give the keys that they answer."""
        examples = {one.key: one for one in self.builder.shown}
        covered = set[str]()
        for kept in self.job.read().unconfirmed:
            keys = {slot.key for slot in kept.slots if not slot.is_check}
            if kept.recipe != self.recipe or keys & covered or self.answers.load(keys):
                self._forget(kept)
                continue
            asked = [
                slot.key for slot in kept.slots if slot.key in keys or slot.key not in examples
            ]
            queries = {key: Query(item) for key in asked if (item := item_of(key))}
            deque(self._encode(list(queries.values())), maxlen=0)
            subjects = {key: query.subject for key, query in queries.items() if query.subject}
            if subjects.keys() < set(asked):
                continue  # It waits for a run that has these images.
            shown = [subjects.get(slot.key) or examples[slot.key].subject for slot in kept.slots]
            batch = [queries[slot.key] for slot in kept.slots if not slot.is_check]
            request = Request(self.builder.prompt(shown), self.builder.output_cap(len(shown)))
            self._unconfirmed.append((kept, Prepared(batch, kept.slots, shown, request)))
            covered |= keys
        return covered

    def take_up_unconfirmed(
        self, retries: RetryQueue, was_read_whole: Callable[[Prompt, int], bool]
    ) -> Settled:
        """Go on with those replies as if they had just arrived."""
        for kept, prepared in self._unconfirmed:
            tokens = kept.untested_tokens
            is_whole = not tokens or was_read_whole(prepared.request.prompt, tokens)
            self._forget(kept)
            if not is_whole:
                retries.put_back(prepared.queries)
                continue
            self.note_sent(prepared)
            reply = Reply(kept.text, Stop.CUT_OFF if kept.is_cut_off else Stop.FINISHED, None)
            reading = self._take_in(kept.slots, reply)
            yield from self.follow_up(retries, prepared.queries, reply, reading)
        if self._unconfirmed and not retries:
            yield from self.conclude(retries)

    def follow_up(
        self, retries: RetryQueue, batch: Sequence[Query], outcome: Outcome, reading: Reading
    ) -> Settled:
        """Yield the queries that a recorded outcome ends, and queue the others again."""
        self.control.see(batch, outcome)
        answered = [(batch[i], one) for i, one in reading.answers.items() if one.status.answered]
        if self.inspector:
            self._keep_to_repeat(self.inspector.known, answered)
            yield from self.inspector.review(retries, batch, reading)
        else:
            yield from ((query.item.key, answer) for query, answer in answered)
        if not batch:
            if isinstance(outcome, RequestFailed) and outcome.fault is Fault.FATAL:
                raise ModelError(str(outcome))
            return
        if isinstance(outcome, Reply):
            given_up = retries.after_reply(batch, reading.answers, outcome.stop)
        else:
            given_up = retries.after_failure(batch, outcome)
        if given_up.lasting:
            self.answers.save(given_up.lasting)
        yield from (given_up.lasting | given_up.passing).items()

    def wind_down(self) -> None:
        """The run is stopping, so nothing more may be sent."""
        self.control.may_ask = False
        if self.inspector:
            self.inspector.may_ask = False

    def conclude(self, retries: RetryQueue) -> Settled:
        """Yield the answers that were held back, or queue their queries again."""
        if self.inspector:
            yield from self.inspector.conclude(retries)
            with self.job.editing() as record:
                record.unconfirmed += self.inspector.unconfirmed
            self.inspector.unconfirmed.clear()

    def _save_reply(self, slots: Sequence[Slot], reply: Reply, seconds: float | None) -> None:
        usage = reply.usage if reply.usage_is_whole else None
        keys = [slot.key for slot in slots]
        self.answers.save_reply(keys, reply.text, reply.stop, usage, seconds)

    def _take_in(self, slots: Sequence[Slot], reply: Reply) -> Reading:
        read = self._read(reply, [slot.question for slot in slots])
        places = [place for place, slot in enumerate(slots) if not slot.is_check]
        pairs = [
            (slot.key, self._expected(slot), self._checked(read.get(place)))
            for place, slot in enumerate(slots)
            if slot.is_check
        ]
        reading = Reading(
            {number: read[place] for number, place in enumerate(places) if place in read},
            [
                SpotCheck(key, one, other)
                for key, one, other in pairs
                if one is not None and other is not None
            ],
            self._as_unconfirmed(slots, reply),
        )
        answered = {slots[p].key: read[p] for p in places if p in read and read[p].status.answered}
        if not self.inspector or self.inspector.may_store(reading):
            self.answers.save(answered)
        elif len(self._unstored) < _MOST_UNSTORED:
            self._unstored |= answered
        return reading

    def _as_unconfirmed(self, slots: Sequence[Slot], reply: Reply) -> UnconfirmedReply | None:
        if reply.stop not in (Stop.FINISHED, Stop.CUT_OFF):
            return None
        is_cut_off = reply.stop is Stop.CUT_OFF
        return UnconfirmedReply(
            recipe=self.recipe, slots=list(slots), text=reply.text, is_cut_off=is_cut_off
        )

    def _forget(self, kept: UnconfirmedReply) -> None:
        with self.job.editing() as record:
            record.unconfirmed = [other for other in record.unconfirmed if other != kept]

    def _keep_to_repeat(
        self, known: KnownImages, answered: Sequence[tuple[Query, Prediction]]
    ) -> None:
        for query, answer in answered:
            if (labels := self._checked(answer)) is not None and known.wants(labels):
                deque(self._encode([query]), maxlen=0)  # A batch job's images were let go.
                known.add_repeats([_as_known(query, labels)] if query.subject else [])

    def _with_checks(self, batch: list[Query], retries: RetryQueue) -> Prepared | None:
        """The checks come on top of the queries. Where there is no room, some queries wait.

        Queries that keep failing get none, since a larger request may be what fails them.
        """
        known = self.inspector and self.inspector.known
        if not known or any(query.strikes or query.errors > 1 for query in batch):
            return None
        for count in range(len(batch), 0, -known.schedule.cells):
            if not (checks := known.place([query.item.key for query in batch[:count]])):
                return None
            if known.schedule.group == 1:
                retries.put_back(batch)
                return self._prepare([], checks)
            if not self._limit_passed(prepared := self._prepare(batch[:count], checks)):
                retries.ask_later(batch[count:])
                return prepared
        return None

    def _prepare(self, batch: list[Query], checks: Mapping[int, Demonstration]) -> Prepared:
        slots = [Slot(query.item.key, query.item.question) for query in batch]
        subjects = [query.subject for query in batch if query.subject is not None]
        for place, check in checks.items():
            slots.insert(place, Slot(check.key, _question(check.subject), True, check.labels))
            subjects.insert(place, check.subject)
        request = Request(
            self.builder.prompt(subjects),
            self.builder.output_cap(len(slots), max((q.cut_offs for q in batch), default=0)),
            # With the same seed, the same request would only get the same reply again.
            seed=self.builder.seed + min((query.strikes for query in batch), default=0),
            cache=self.cache,
        )
        return Prepared(batch, slots, subjects, self._within_the_context(request))

    def _within_the_context(self, request: Request) -> Request:
        """The cap doubles after a reply is cut off, which must not take it past a limit."""
        profile, cap = self.builder.profile, request.max_output_tokens
        limits = [most for most in (profile.context_tokens, profile.tokens_per_minute) if most]
        if not limits:
            return request
        room = int(min(limits) - self.estimator.whole(request.prompt).tokens * TOKEN_MARGIN)
        return replace(request, max_output_tokens=max(min(cap, room), 1))

    def _limit_passed(self, prepared: Prepared) -> str | None:
        size = self.estimator.whole(prepared.request.prompt)
        room = self.builder.output_room(len(prepared.slots))
        return limit_passed(self.builder.profile, size, room)

    def _expected(self, check: Slot) -> Labels | None:
        if check.expected is not None:
            return check.expected
        key = check.key
        return self._checked(self._unstored.get(key) or self.answers.load([key]).get(key))

    def _checked(self, answer: Prediction | None) -> Labels | None:
        labels = tuple(sorted(answer.labels)) if answer and answer.status.answered else None
        return as_checked(self.builder.task, labels)

    def _read(self, reply: Reply, questions: Sequence[Question | None]) -> dict[int, Prediction]:
        if reply.stop not in (Stop.FINISHED, Stop.CUT_OFF):
            return {}
        return self.builder.style.read(reply.text, questions, reply.stop is Stop.CUT_OFF)

    def _encode(self, batch: Sequence[Query]) -> Iterator[tuple[str, Prediction]]:
        fresh = [query for query in batch if query.subject is None]
        subjects = self.builder.to_subjects([query.item for query in fresh])
        for query, subject in zip(fresh, subjects, strict=True):
            if isinstance(subject, UnreadableImage):
                yield query.item.key, Prediction(Status.UNREADABLE, reason=str(subject))
            else:
                query.subject = subject


def _as_known(query: Query, labels: Labels | None) -> Demonstration:
    assert query.subject
    return Demonstration(query.subject, labels, query.item.key)


def _question(subject: Subject) -> Question | None:
    return subject.question if isinstance(subject, Posed) else None
