"""Holding each reply back until spot checks vouch for it, and acting when they do not."""

import logging
import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate

from manyshot.errors import ModelError
from manyshot.labelers.prompted.checking.diagnosis import Ask, Diagnosis, diagnose
from manyshot.labelers.prompted.checking.evidence import USUAL_HIT_RATE, surprise, suspicion
from manyshot.labelers.prompted.checking.known import CHECK_SHARE, KnownImages, Reading
from manyshot.labelers.prompted.sending.retries import Query, RetryQueue
from manyshot.store.answers import Answers
from manyshot.task import Labels, Prediction

logger = logging.getLogger(__name__)

# In log odds: what clears a reply, what makes one doubtful, and what calls for a diagnosis.
_CLEAR, _DOUBTFUL, _ALARM = -5.0, 3.5, 6.5
_REPEAT_TO_HOLD, _REPEAT_AT_THE_END, _REPEAT_TO_STOP = 2.0, 11.0, 17.0
_MOST_ROWS_TO_HOLD = 1000
_ROWS_WORTH_A_DIAGNOSIS = 50
_FEWEST_DROPS_TO_STOP, _SHARE_OF_DROPS_TO_STOP = 8, 0.25
_WEAK = 0.8
_TO_ACCEPT = "To take its answers anyway, pass --no-spot-checks."

Released = Iterator[tuple[str, Prediction]]


@dataclass(eq=False)
class _Held:
    """A reply that is paid for, and not yet passed on."""

    answered: list[tuple[Query, Prediction]]
    reading: Reading


class Inspector:
    """A sequential test over the replies of one run.

    A reply is passed on once its own checks and the later ones are much likelier from a sound model
    than from a fault. Replies that are not kept leave the store, and their queries are asked again.
    `repeats_matter` is false where neighbours were chosen to be alike, so that replies may be too.
    """

    def __init__(
        self, known: KnownImages, answers: Answers, ask: Ask, classes: int, repeats_matter: bool
    ) -> None:
        self.known = known
        self.may_ask = True
        """False once the run is ending, when nothing more may be sent."""
        self._answers, self._ask, self._classes = answers, ask, max(classes, 2)
        self._repeats_matter = repeats_matter
        self._chance = random.Random(0)
        self._hit_rate = USUAL_HIT_RATE
        self._held: list[_Held] = []
        self._last: dict[int, tuple[Sequence[Labels], float]] = {}
        """By length: the last reply's labels, and the surprise of their coming again and again."""
        self._most_queries: int | None = None
        self._is_withholding = False
        self._size = self._replies = self._dropped = 0

    def review(self, retries: RetryQueue, batch: Sequence[Query], reading: Reading) -> Released:
        """Take in a reply, and yield the answers that are now cleared. Raises `ModelError`."""
        answered = [(batch[i], one) for i, one in reading.answers.items() if one.status.answered]
        if not (answered or reading.checks):
            return
        self._held.append(held := _Held(answered, reading))
        if self._most_queries is not None and len(batch) > self._most_queries:
            self._drop([held], retries)  # It was in flight when its size was found to fail.
            return
        self._replies += 1
        self._size = max(self._size, len(batch) + len(reading.checks))
        if self._note_repeat(reading.labels) >= _REPEAT_TO_STOP:
            self._stop_for_repeats(retries)
        if max(self._suspicions()) >= _ALARM and self.may_ask:
            yield from self._diagnose(retries)
        yield from self._release_the_cleared(retries)

    def withhold_if_doubtful(self, replies: Sequence[tuple[Sequence[str], Reading]]) -> None:
        """Keep a doubtful batch job's answers out of the store until each reply is cleared.

        They arrive all at once, so a run that ended during their review would leave them there.
        """
        if sum(suspicion(one, self._hit_rate, self._classes) for _, one in replies) >= _DOUBTFUL:
            self._is_withholding = True
            self._answers.delete(key for keys, _ in replies for key in keys)

    def conclude(self, retries: RetryQueue) -> Released:
        """No later checks will come, so decide about what is held. Raises `ModelError`."""
        if self._repeated >= _REPEAT_AT_THE_END and self._held:
            self._stop_for_repeats(retries)
        doubt = max(self._suspicions(), default=0)
        rows = sum(len(held.answered) for held in self._held)
        if doubt >= _DOUBTFUL and not self.may_ask:
            self._drop(self._held, retries)
        elif doubt >= _DOUBTFUL and rows > _ROWS_WORTH_A_DIAGNOSIS:
            yield from self._diagnose(retries)
        elif doubt > 0 and rows:
            logger.warning(
                "The model got %d known images wrong, among its last %d answers. That is too "
                "few to tell a weak model from a fault, so look over those labels.",
                sum(held.reading.misses for held in self._held),
                rows,
            )
        yield from self._release(self._held)

    def _suspicions(self) -> list[float]:
        """For each held reply, from its own checks and all the later ones."""
        own = [self._suspicion(held) for held in reversed(self._held)]
        return list(accumulate(own))[::-1]

    def _suspicion(self, held: _Held) -> float:
        return suspicion(held.reading, self._hit_rate, self._classes)

    def _note_repeat(self, labels: Sequence[Labels]) -> float:
        before, total = self._last.get(len(labels), ((), 0.0))
        is_repeat = self._repeats_matter and labels == before
        self._last[len(labels)] = labels, total + surprise(labels) if is_repeat else 0.0
        return self._repeated

    @property
    def _repeated(self) -> float:
        return sum(total for _, total in self._last.values())

    def _release_the_cleared(self, retries: RetryQueue) -> Released:
        while self._held:
            suspicions, oldest = self._suspicions(), self._held[0]
            is_full = sum(len(held.answered) for held in self._held) > _MOST_ROWS_TO_HOLD
            if not is_full and (suspicions[0] > _CLEAR or self._repeated > _REPEAT_TO_HOLD):
                return
            if suspicions[0] >= _DOUBTFUL and not self.may_ask:  # No trial can clear it now.
                self._drop([oldest], retries)
            elif oldest.reading.misses > 1 and self._suspicion(oldest) >= _DOUBTFUL:
                self._drop([oldest], retries)
                self._count_drops(1, retries)
            else:
                yield from self._release([oldest])

    def _diagnose(self, retries: RetryQueue) -> Released:
        found = diagnose(self._ask, self.known, self._size, self._chance)
        if found.size is None:
            self._stop(retries, self._cause(found))
        was_weak, self._hit_rate = self._hit_rate < _WEAK, found.hit_rate
        if found.symptom:
            assert found.size
            self._drop(self._held, retries)
            self._most_queries = max(int(found.size / (1 + CHECK_SHARE)), 1)
            retries.shrink(self._most_queries)
            logger.warning(
                "In batches of %d, the model failed on images whose answers are known: %s. Those "
                "replies were not kept, and it goes on in batches of %d, which passed.",
                *(self._size, found.symptom, self._most_queries),
            )
            self._size = 0
            return
        if found.hit_rate < _WEAK and not was_weak:
            logger.warning(
                "The model gets only about %.0f%% of the images right whose answers are known, "
                "with no sign of a fault, so expect many wrong labels.",
                100 * found.hit_rate,
            )
        # It works in general, so only the replies that failed by themselves are asked again.
        failed = [one for one in self._held if one.reading.misses and found.hit_rate >= _WEAK]
        self._drop(failed, retries)
        self._count_drops(len(failed), retries)
        yield from self._release(self._held)

    def _cause(self, found: Diagnosis) -> str:
        cause = f"The model failed on images whose answers are known: {found.symptom}."
        if found.works_singly:
            remedy = (
                "It works on one image at a time, so --batch-size 1 would do, at a higher cost."
            )
        else:
            remedy = "Smaller batches failed too."
        return (
            f"{cause} {remedy} On your own server, vLLM may need --interleave-mm-strings, and "
            "Ollama a larger OLLAMA_CONTEXT_LENGTH."
        )

    def _count_drops(self, count: int, retries: RetryQueue) -> None:
        self._dropped += count
        if self._dropped >= max(_FEWEST_DROPS_TO_STOP, _SHARE_OF_DROPS_TO_STOP * self._replies):
            self._stop(
                retries,
                f"{self._dropped} of {self._replies} replies failed on images whose answers are "
                "known, though others pass; try a smaller --batch-size or another model.",
            )

    def _stop_for_repeats(self, retries: RetryQueue) -> None:
        self._stop(
            retries,
            "Different images keep getting the same reply, so a cache or proxy in front of the "
            "model probably goes by the text alone; turn that cache off.",
        )

    def _stop(self, retries: RetryQueue, cause: str) -> None:
        self._drop(self._held, retries)
        self._most_queries = 0
        if self.may_ask:
            raise ModelError(f"{cause} Those replies were not kept. {_TO_ACCEPT}")

    def _drop(self, replies: Sequence[_Held], retries: RetryQueue) -> None:
        queries = [query for held in replies for query, _ in held.answered]
        self._held = [held for held in self._held if held not in replies]
        self._answers.delete(query.item.key for query in queries)
        retries.ask_later(queries)
        if queries:
            self.known.redraw()
            self._last.clear()  # The same queries may rightly get the same reply.

    def _release(self, replies: Sequence[_Held]) -> Released:
        self._held = [held for held in self._held if held not in replies]
        for held in replies:
            answers = {query.item.key: answer for query, answer in held.answered}
            if held.reading.misses or self._is_withholding:  # The others were stored as they came.
                self._answers.save(answers)
            yield from answers.items()
