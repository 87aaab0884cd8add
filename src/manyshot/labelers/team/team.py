"""The two labelers as a team: their answers are combined, and each round teaches the first."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from manyshot.core.items import Item, fingerprint
from manyshot.core.progress import Progress
from manyshot.core.summary import CheckOutcome, Escalation
from manyshot.core.task import Example, Prediction, Status, Task, contents_of
from manyshot.inputs.sampling import bound_together
from manyshot.labelers.held_out import is_right
from manyshot.labelers.interface import Drift, Plan
from manyshot.labelers.prompted.plan import Series
from manyshot.labelers.running import collect
from manyshot.labelers.team.combining import FEWEST_HELD_OUT, Combination
from manyshot.labelers.team.labeler import Cascade, CascadePlan
from manyshot.labelers.team.rounds import PastRounds
from manyshot.stats.mix import estimate_mix, reweighted
from manyshot.stats.scores import HeldOutScores, own_scores, sample_scores

ROUNDS = 5
WORTH = 0.02
"""The least that an answer must add to the number of right labels: one for every fifty."""
MOST_TO_TEACH = 2000
_SMALLEST_ROUND, _LARGEST_ROUND = 20, 5000
_SURE_ENOUGH_TO_TEACH = 0.5


@dataclass(frozen=True)
class Team(Cascade):
    teaches: bool = True
    """False for a first labeler that is fitted already."""

    def plan(self, task: Task, examples: Sequence[Example], items: Sequence[Item]) -> Plan:
        return _TeamPlan(self, task, examples, items)


class _TeamPlan(CascadePlan):
    def __init__(
        self, team: Team, task: Task, examples: Sequence[Example], items: Sequence[Item]
    ) -> None:
        super().__init__(team, task, examples, items)
        self._teaches, self._latest = team.teaches, self._first
        self._combination: Combination | None = None
        self._is_sent, self._taught = np.zeros(len(items), bool), list[Example]()
        # What the answers so far have added, against the doubt that they were asked to settle.
        self._gain = self._doubt = 0.0

    def taught(self) -> list[Example]:
        return self._taught

    def checks(self) -> HeldOutScores | None:
        return self._latest.checks()

    def drift(self) -> Drift | None:
        """Against the examples alone, since only they calibrate."""
        return self._first.drift()

    def _series(self) -> Series:
        return Series(len(self._checks) + self._quota, self._round_size)

    def _rating(self) -> Callable[[Prediction], float]:
        """Under the collection's mix, where a rare class's labels are the likeliest to be wrong."""
        task, checks = self._task, self._latest.checks()
        if task.multi_label or checks is None:
            return super()._rating()
        mix = estimate_mix(sample_scores(self._local, task), checks)

        def rate(row: Prediction) -> float:
            if row.status is not Status.OK or mix.is_equal_by_default:
                return row.confidence or 0
            scores = reweighted(own_scores(row, task), mix.factors)
            return float(scores[task.classes.index(row.labels[0])])

        return rate

    def _rows_to_a_check(self) -> float:
        return len(self._held) / max(len(bound_together(self._held)), 1)

    def _planned(self, progress: Progress, is_checked: bool = False) -> list[int]:
        if is_checked and not self._check(progress):
            return []
        past = list(dict.fromkeys(p for positions in self._past for p in positions))[: self._quota]
        is_taken = np.isin(np.arange(len(self._items)), past)
        doubt = self._least_doubt() if is_checked else 0
        return past + self._least_sure(self._quota - len(past), is_taken, doubt)

    def _check(self, progress: Progress) -> bool:
        """Whether to go on to the images."""
        if self._combination is None:
            answers = self._ask_the_checks(progress)
            self._combination = both = Combination(self._task, self._checks, answers, self._held)
            changes = []
            for check, answer in zip(self._checks, answers, strict=True):
                final = both.apply(check.first, answer) if answer.status.answered else check.first
                changes.append(
                    is_right(final, check.example) - is_right(check.first, check.example)
                )
                self._note_gain(check.first, answer)
            outcome = CheckOutcome.UNCHECKED
            if answers:
                # One more doubt is imagined, since sure checks show nothing of what it can mend.
                self._gain, self._doubt = (
                    self._gain + max(2 * both.accuracy - 1, 0),
                    self._doubt + 1,
                )
                doubts = [
                    1 - (check.first.confidence or 0) for check in self._checks[:FEWEST_HELD_OUT]
                ]
                helps = both.beats_chance and self._gain / self._doubt * np.mean(doubts) >= WORTH
                outcome = CheckOutcome.BETTER if helps else CheckOutcome.NOT_BETTER
            name = self._cascade.second.name
            self._escalation = Escalation(name, (outcome,), changes.count(1), changes.count(-1))
        return self._escalation.outcomes != (CheckOutcome.NOT_BETTER,)

    def _escalate(self, progress: Progress) -> None:
        if self._check(progress):
            for positions in self._rounds():
                self._ask(positions, progress)

    def _rounds(self) -> Iterator[list[int]]:
        """Those of earlier runs come first."""
        for positions in self._past:
            fresh = [
                p for p in positions if not self._is_sent[p] and self._local[p].status.answered
            ]
            if fresh := fresh[: self._room]:
                yield fresh
        # One batch job is all there is, on every run.
        while self._room and not (self._cascade.second.sending.batch_api and self._is_sent.any()):
            size = self._round_size if self._can_teach else _LARGEST_ROUND
            size = min(self._room, size) if self._round_size < self._quota else self._room
            if not (positions := self._least_sure(size, self._is_sent, self._least_doubt())):
                self._escalation = replace(self._escalation, stopped_at_little_gain=True)
                return
            self._past.add(positions)
            yield positions

    def _ask(self, positions: list[int], progress: Progress) -> None:
        """One round. What came before a stop is kept."""
        assert self._combination
        second, name, taught = self._prepare(progress), self._cascade.second.name, len(self._taught)
        unsure, number = self._as_unsure(positions), self._escalation.rounds + 1
        stream = second.ask(unsure, progress)
        answers, stopper = collect(stream, len(unsure), progress, f"Escalating, round {number}")
        done = Escalation(name, (), rounds=1)
        for position, (item, first), answer in zip(positions, unsure, answers, strict=True):
            self._is_sent[position] = answer.status is not Status.PENDING
            if not answer.status.answered:
                done += Escalation(name, (), escalated_failed=answer.status.failed)
                continue
            self._local[position] = both = replace(
                self._combination.apply(first, answer), source=answer.source or name
            )
            self._note_gain(first, answer)
            is_changed, is_disputed = both.labels != first.labels, both.disputed is not None
            done += Escalation(
                name, (), escalated=1, escalated_changed=is_changed, disputed=is_disputed
            )
            is_sure = both.status is Status.OK and (both.confidence or 1) >= _SURE_ENOUGH_TO_TEACH
            if is_sure and self._can_teach:
                self._taught.append(Example(item, both.labels, name))
        self._escalation = replace(self._escalation + done, taught=len(self._taught))
        if len(self._taught) > taught and not isinstance(stopper, KeyboardInterrupt):
            self._relabel(progress)
        if stopper:
            raise stopper

    def _relabel(self, progress: Progress) -> None:
        """Rows that were sent keep their answers: a head that has learned them is no witness."""
        known = {example.item.key for example in (*self._examples, *self._held)}
        self._taught = [*{e.item.key: e for e in self._taught if e.item.key not in known}.values()]
        if self._is_sent.all():
            return
        plan = self._cascade.first.plan(self._task, [*self._examples, *self._taught], self._items)
        with closing(plan.run(progress)) as answers:
            for done, (position, new) in enumerate(answers, 1):
                progress("Labelling again with what was learned", done, len(self._items))
                if not self._is_sent[position]:
                    self._gain += self._gain_of_change(self._local[position], new)
                    self._local[position] = new
        self._latest = plan

    def _gain_of_change(self, old: Prediction, new: Prediction) -> float:
        if old.labels == new.labels or not (old.status is new.status is Status.OK):
            return 0
        scores, had = own_scores(new, self._task), np.isin(self._task.classes, old.labels)
        chance = (
            np.where(had, scores, 1 - scores).prod() if self._task.multi_label else scores @ had
        )
        return max((new.confidence or 0) - float(chance), 0)

    def _note_gain(self, first: Prediction, second: Prediction) -> None:
        assert self._combination
        if first.status is second.status is Status.OK:
            self._gain += self._combination.gain(first, second)
            self._doubt += 1 - (first.confidence or 0)

    def _least_doubt(self) -> float:
        """Below this, an answer would not be worth its price. A share of 1 asks for everything."""
        if self._cascade.share == 1 or not self._checks:
            return 0
        return WORTH / min(max(self._gain / max(self._doubt, 1e-9), WORTH), 1)

    @property
    def _can_teach(self) -> bool:
        return self._teaches and len(self._taught) < MOST_TO_TEACH

    @property
    def _room(self) -> int:
        return self._quota - int(self._is_sent.sum())

    @property
    def _round_size(self) -> int:
        """A batch job can take a day, so there is only one."""
        if self._cascade.second.sending.batch_api:
            return self._quota
        size = math.ceil(min(self._quota, MOST_TO_TEACH) / ROUNDS)
        return max(size, _SMALLEST_ROUND) if self._teaches else _LARGEST_ROUND

    @cached_property
    def _past(self) -> PastRounds:
        cascade = self._cascade
        shown = contents_of(self._examples)
        job = fingerprint(cascade.name, cascade.second.name, self._task.classes, shown)
        return PastRounds(cascade.second.store, job, self._items)
