"""Holding each reply back until spot checks vouch for it, and acting when they do not."""

import logging
import math
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from manyshot.core.errors import ModelError
from manyshot.core.task import Labels, Prediction
from manyshot.labelers.prompted.sending.retries import Query, RetryQueue
from manyshot.labelers.prompted.spot_checks.diagnosis import (
    USUAL_HIT_RATE,
    WEAK,
    Ask,
    Diagnosis,
    diagnose,
    uncommon,
    usual_answers,
)
from manyshot.labelers.prompted.spot_checks.known import KnownImages, Reading, SpotCheck, differ
from manyshot.store.answers import Answers
from manyshot.store.job_records import UnconfirmedReply

logger = logging.getLogger(__name__)

_CHECKS_TO_CLEAR = 14
_CHECKS_TO_REMEMBER = 40
_MOST_ROWS_TO_HOLD = 1000
# In log odds. The alarm's level rises with a run's length, so that a false one comes about once.
_LOWEST_ALARM, _HIGHEST_ALARM, _ROWS_FOR_AN_ALARM = 2.0, 5.0, 50
_RARELY_WRONG = 0.9
_FEWEST_DROPS_TO_STOP, _SHARE_OF_DROPS_TO_STOP = 8, 0.25
_TO_ACCEPT = "To take its answers anyway, pass --no-spot-checks."

Released = Iterator[tuple[str, Prediction]]


class SpotChecksFailed(ModelError):
    """The model, or its server, has a fault that no smaller request avoids."""


@dataclass
class Standing:
    """What spot checks have shown of a model so far. The plans of a series share it."""

    is_vouched_for: bool = False
    tried: list[SpotCheck] = field(default_factory=list)
    """Its answers in the trials that it passed."""

    @property
    def hit_rate(self) -> float:
        hits = sum(check.is_hit for check in self.tried)
        return min((hits + 1) / (len(self.tried) + 1), USUAL_HIT_RATE)


@dataclass(eq=False)
class _Held:
    """A reply that is paid for, and not yet passed on."""

    answered: list[tuple[Query, Prediction]]
    checks: Sequence[SpotCheck]
    reply: UnconfirmedReply | None


class Inspector:
    """A CUSUM test over the spot checks of one run, of whether the hit rate has halved.

    A reply is passed on once enough checks have followed it and left no doubt. An alarm calls for
    a trial. Replies that are not kept leave the store, and their queries are asked again.
    """

    def __init__(
        self,
        known: KnownImages,
        answers: Answers,
        ask: Ask,
        standing: Standing,
        rows: int,
        checked: Callable[[Prediction], Labels | None],
    ) -> None:
        """`checked` gives what a spot check compares, of an answer."""
        self.known, self._checked = known, checked
        self.may_ask = True
        """False once the run is ending, when nothing more may be sent."""
        self.unconfirmed: list[UnconfirmedReply] = []
        """The replies that the run ended too soon to judge, for the next run to take up."""
        self._answers, self._ask, self._standing = answers, ask, standing
        self._alarm = min(max(math.log(rows / _ROWS_FOR_AN_ALARM), _LOWEST_ALARM), _HIGHEST_ALARM)
        self._doubt = 0.0
        self._held: list[_Held] = []
        self._suspects: list[_Held] = []
        """The replies since there was last no doubt."""
        self._latest = deque[SpotCheck](maxlen=_CHECKS_TO_REMEMBER)
        self._usual = usual_answers(standing.tried)
        self._most_queries: int | None = None
        self._size = self._replies = self._dropped = 0

    def may_store(self, reading: Reading) -> bool:
        """Whether a reply is safe to store as it arrives, so that a killed run need not pay again.

        The others are stored when they are cleared. Safe to call from any thread.
        """
        has_grounds = self.known.are_examples or self._standing.is_vouched_for
        is_clean = not any(map(self._is_miss, reading.checks)) and self._doubt < _LOWEST_ALARM
        return is_clean and (has_grounds or bool(uncommon(c.given for c in reading.checks)))

    def withhold_if_doubtful(self, replies: Sequence[tuple[Sequence[str], Reading]]) -> None:
        """Keep a doubtful batch job's answers out of the store until each reply is cleared.

        They arrive all at once, so a run that ended during their review would leave them there.
        """
        if sum(self._weigh(check) for _, one in replies for check in one.checks) > 0:
            self._answers.delete(key for keys, _ in replies for key in keys)

    def review(self, retries: RetryQueue, batch: Sequence[Query], reading: Reading) -> Released:
        """Take in a reply, and yield the answers that are now cleared. Raises `ModelError`."""
        answered = [(batch[i], one) for i, one in reading.answers.items() if one.status.answered]
        if not (answered or reading.checks):
            return
        self._held.append(held := _Held(answered, reading.checks, reading.reply))
        if self._most_queries is not None and len(batch) > self._most_queries:
            self._drop([held], retries)  # It was in flight when its size was found to fail.
            return
        self._replies += 1
        self._size = max(self._size, len(batch) + len(reading.checks))
        self._latest += reading.checks
        for check in reading.checks:
            if self._doubt < self._alarm:
                self._doubt = max(self._doubt + self._weigh(check), 0)
        self._suspects = [*self._suspects, held] if self._doubt else []
        if self._doubt < self._alarm:
            yield from self._release_the_cleared()
        is_full = sum(len(held.answered) for held in self._held) > _MOST_ROWS_TO_HOLD
        if self._doubt >= self._alarm or (is_full and self.known.schedule.is_new):
            if self.may_ask:
                yield from self._hold_a_trial(retries)
        elif is_full:
            yield from self._release(self._held[:1])

    def conclude(self, retries: RetryQueue) -> Released:
        """No later checks will come, so decide about what is held. Raises `ModelError`."""
        evidence = self._evidence(self._latest)
        if self._doubt >= self._alarm:  # No trial can clear them now.
            self._drop(self._held, retries)
        elif not self.may_ask:
            has_grounds = self._standing.is_vouched_for or self.known.are_examples or evidence
            if not has_grounds:
                self.unconfirmed += (held.reply for held in self._held if held.reply)
            self._drop(self._failed() if has_grounds else self._held, retries)
        elif self._standing.is_vouched_for or evidence >= self.known.schedule.checks_to_vouch:
            self._standing.is_vouched_for |= self.known.schedule.is_new
        elif any(held.answered for held in self._held):
            yield from self._hold_a_trial(retries)
        yield from self._release(self._held)

    def _is_miss(self, check: SpotCheck) -> bool:
        """A wrong answer that the image got throughout a trial shows only a hard image."""
        return not check.is_hit and check.given != self._usual.get(check.key)

    def _weigh(self, check: SpotCheck) -> float:
        """Its log odds for a halved hit rate, against the rate so far."""
        rate = self._standing.hit_rate
        return math.log((1 - rate / 2) / (1 - rate) if self._is_miss(check) else 1 / 2)

    def _evidence(self, checks: Sequence[SpotCheck]) -> int:
        """How many of them count. At first, checks that all expect one answer show nothing."""
        if self._standing.is_vouched_for:
            return len(checks)
        return min(len(checks), 2 * uncommon(check.expected for check in checks))

    def _failed(self) -> list[_Held]:
        """The suspects that missed a check, if the model is one that rarely does."""
        if self._standing.hit_rate < _RARELY_WRONG:
            return []
        return [held for held in self._suspects if any(map(self._is_miss, held.checks))]

    def _release_the_cleared(self) -> Released:
        later: list[SpotCheck] = []
        for count in range(len(self._held) - len(self._suspects), 0, -1):
            if checks := self._held[count - 1].checks:
                later += checks
                if self._evidence(later) >= _CHECKS_TO_CLEAR:
                    self._standing.is_vouched_for = True
                    yield from self._release(self._held[:count])
                    return

    def _hold_a_trial(self, retries: RetryQueue) -> Released:
        answered = [pair for held in self._held for pair in held.answered]
        self._answers.delete(query.item.key for query, _ in answered)  # In case it never ends.
        given = {labels for _, one in answered if (labels := self._checked(one)) is not None}
        found = diagnose(self._ask, self.known, self._size, self._latest, given)
        cause = f"The model failed on images whose answers are known: {found.symptom}."
        if found.size is None:
            self._stop(retries, f"{cause} {found.remedy}")
        elif found.symptom:
            self._start_again(retries, found)
            logger.warning(
                "%s Those replies were not kept, and it goes on in batches of %d, which passed.",
                *(cause, self.known.schedule.batch_size),
            )
        else:
            self._acquit(found)
            if failed := self._failed():
                self.known.start_again(sum(len(held.answered) for held in failed) or 1)
                self._drop(failed, retries)
                self._count_drops(len(failed), retries)
        self._doubt, self._suspects = 0, []
        yield from self._release(self._held)

    def _acquit(self, found: Diagnosis) -> None:
        standing = self._standing
        was_weak, was_vouched_for = standing.hit_rate < WEAK, standing.is_vouched_for
        standing.is_vouched_for = True
        standing.tried += found.checks
        self._usual = usual_answers(standing.tried)
        answers = {check.given for check in (*standing.tried, *self._latest)}
        if len(answers) == 1 and not (was_vouched_for or differ(self.known.images)):
            logger.warning(
                "Every image so far got the same answer, even when asked about alone. If that is "
                "not as you expect, give examples of two classes, by which it can be checked."
            )
        elif standing.hit_rate < WEAK and not was_weak:
            logger.warning(
                "The model gets only about %.0f%% of the images right whose answers are known, "
                "with no sign of a fault, so expect many wrong labels.",
                100 * standing.hit_rate,
            )

    def _start_again(self, retries: RetryQueue, found: Diagnosis) -> None:
        """Throw away all that is held, and ask in requests of the size that passed."""
        assert found.size
        self.known.start_again(sum(len(held.answered) for held in self._held) or 1, found.images)
        if found.size < self._size:
            schedule = self.known.schedule
            room = found.size - schedule.group
            self._most_queries = schedule.batch_size = room - room % schedule.cells
            schedule.most_groups, self._size = 1, 0
            retries.shrink(schedule.batch_size)
        self._drop(self._held, retries)
        self._count_drops(1, retries)
        self._latest.clear()
        self._standing.is_vouched_for = False

    def _count_drops(self, count: int, retries: RetryQueue) -> None:
        self._dropped += count
        if self._dropped >= max(_FEWEST_DROPS_TO_STOP, _SHARE_OF_DROPS_TO_STOP * self._replies):
            self._stop(
                retries,
                f"{self._dropped} of {self._replies} replies failed on images whose answers are "
                "known, though others pass; try a smaller --batch-size or another model.",
            )

    def _stop(self, retries: RetryQueue, cause: str) -> None:
        self._drop(self._held, retries)
        self._most_queries, self._doubt = 0, math.inf
        self._standing.is_vouched_for = False
        raise SpotChecksFailed(f"{cause} Those replies were not kept. {_TO_ACCEPT}")

    def _drop(self, replies: Sequence[_Held], retries: RetryQueue) -> None:
        queries = [query for held in replies for query, _ in held.answered]
        self._forget(replies)
        self._answers.delete(query.item.key for query in queries)
        retries.ask_later(queries)

    def _release(self, replies: Sequence[_Held]) -> Released:
        answers = {query.item.key: one for held in replies for query, one in held.answered}
        self._forget(replies)
        self._answers.save(answers)
        yield from answers.items()

    def _forget(self, replies: Sequence[_Held]) -> None:
        gone = set(replies)
        self._held = [held for held in self._held if held not in gone]
        self._suspects = [held for held in self._suspects if held not in gone]
