"""The two labelers as a team: their answers are combined, and each round teaches the first."""

import logging
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import chain, pairwise, repeat

import numpy as np

from manyshot.core.errors import BudgetReached, InputError, ManyshotError
from manyshot.core.items import Item, fingerprint, key_or_fault
from manyshot.core.options import HeldOutOptions, grid_name
from manyshot.core.progress import Progress, no_progress
from manyshot.core.prompt import Prompt
from manyshot.core.scratch import Scratch, Spool
from manyshot.core.summary import CheckOutcome, Escalation, Estimate, Forecast, Setup, Spending
from manyshot.core.task import Example, Prediction, Status, Task, contents_of
from manyshot.core.wording import dollars
from manyshot.images.decoding import usual_edge
from manyshot.inputs.sampling import apart_from, bound_together, most_shots, take_shots
from manyshot.labelers.held_out import held_out_among, read_held_out, recorded_split
from manyshot.labelers.interface import (
    History,
    Labeler,
    Observations,
    PaidPlan,
    Plan,
    Predictions,
)
from manyshot.labelers.prompted.grids import Arrangement, rewarding_side
from manyshot.labelers.prompted.plan import PromptedPlan, Series
from manyshot.labelers.prompted.planning.request_sizes import DEFAULT_BATCH_SIZE
from manyshot.labelers.prompted.prompted_labeler import PromptedLabeler
from manyshot.labelers.prompted.sending.caching import ParkedRentals
from manyshot.labelers.prompted.spot_checks.inspector import SpotChecksFailed
from manyshot.labelers.running import Stopper, collect, collect_all, fill, label_all
from manyshot.labelers.team.combining import (
    FEWEST_HELD_OUT,
    HELD_OUT_STAGE,
    HeldOutImage,
    choose_held_out,
    out_of_fold,
)
from manyshot.labelers.team.second_model import SecondModel, UnsureItem
from manyshot.labelers.team.testing import EARLY_LOOKS, WORTH, Verdict, rarest, spread_evenly
from manyshot.stats.arrays import Mask
from manyshot.stats.mix import Basis, estimate_mix, reweighted
from manyshot.stats.scores import own_scores, sample_scores
from manyshot.store.job_records import Job, Way

logger = logging.getLogger(__name__)

ROUNDS = 5
MOST_TO_TEACH = 2000
_SMALLEST_ROUND, _LARGEST_ROUND = 20, 5000
_SURE_ENOUGH_TO_TEACH = 0.5
_IMAGES_TO_SIZE_BY = 2000


@dataclass(frozen=True)
class Team(Labeler):
    """Two labelers in turn.

    `first` labels everything, and `second` at most the `share` that it is least sure of.
    """

    first: Labeler
    second: PromptedLabeler
    share: float
    settings: HeldOutOptions
    teaches: bool = True
    """False for a first labeler that is fitted already."""
    may_use_collages: bool = False
    """Whether the options leave it free to test them."""

    @property
    def name(self) -> str:
        return self.first.name

    def was_fitted_on(self, item: Item) -> bool:
        return self.first.was_fitted_on(item)

    def plan(self, task: Task, examples: Sequence[Example], items: Sequence[Item]) -> Plan:
        if task.has_one_class and examples:  # Else the test would be paid for, and always fail.
            raise InputError(
                f"Examples of one class cannot show that {self.second.name} helps; give examples "
                "of a second class, or leave out --escalate-to."
            )
        return _TeamPlan(self, task, examples, items)


class _TeamPlan(PaidPlan):
    """The steps for one set of items, whose predictions wait on disk.

    Each step keeps its result, since `submit` takes the first ones ahead of `run`.
    """

    def __init__(
        self, team: Team, task: Task, examples: Sequence[Example], items: Sequence[Item]
    ) -> None:
        self._team, self._task, self._examples, self._items = team, task, examples, items
        self._first = team.first.plan(task, examples, items)
        self._spare = self._spare_examples()
        self._local = Spool(repeat(Prediction(Status.PENDING), len(items)))
        self._is_labelled = False
        self._held_out, self._unseen = list[HeldOutImage](), list[HeldOutImage]()
        self._seconds: dict[Way, SecondModel] = {}
        self._way: Way = "as given"
        self._side, self._recipe = 0, ""
        self._escalation = Escalation(team.second.name)
        self._teaches, self._latest = team.teaches, self._first
        key = fingerprint(team.name, team.second.name, task.classes, contents_of(examples))
        self._job = Job(team.second.store, key)
        self._verdict: Verdict | None = None
        self._is_sent, self._taught = np.zeros(len(items), bool), list[Example]()
        # What the answers so far have added, against the doubt that they were asked to settle.
        self._gain = self._doubt = 0.0

    def estimate(self) -> Estimate:
        logger.info("Running the local labeler, which is free, to see what would be escalated.")
        plans = self._possible_plans(no_progress)
        local = Estimate(
            self._first.spent().setup,
            checks=len(self._held_out_as_unsure),
            escalate_to=self._team.second.name,
            escalated=self._quota,
        )
        total = sum((plan.estimate() for plan in plans), local)
        if self._way == "undecided":
            most = self._as_unsure(self._planned(no_progress))
            cheap = self._plans_of("collages", [*self._held_out_as_unsure, *most])
            least = dollars(next(cheap).estimate().cost_usd)
            note = f"Collages are tested first. If they pass, expect {least} and any second looks."
            total = replace(total, caveats=(*total.caveats, note))
        return replace(total, setup=total.setup | Setup(local.setup.examples))

    def spent(self) -> Spending:
        held_out = len(self._verdict.pairs) if self._verdict else 0
        local = replace(self._first.spent(), checks=held_out, escalation=self._escalation)
        total = sum((plan.spent() for plan in self._second_plans), local)
        return replace(total, setup=total.setup | Setup(local.setup.examples))

    def forecast(self, items: int) -> Forecast:
        """If the second model passes its test."""
        plan = next(self._possible_plans(no_progress), None)
        asked = len(self._held_out) + math.ceil(self._team.share * items)
        return plan.forecast(asked) if plan else Forecast()

    def history(self) -> History:
        by_recipe = {plan.recipe: plan for plan in self._second_plans}
        return sum((plan.history() for plan in by_recipe.values()), History())

    def first_prompt(self, progress: Progress) -> Prompt | None:
        prompts = (plan.first_prompt(progress) for plan in self._possible_plans(progress))
        return next(filter(None, prompts), None)

    def submit(self, progress: Progress) -> Iterator[None]:
        if self._team.second.sending.batch_api:
            self._prepare(progress)
            second = self._seconds["as given"]
            yield from second.submit(self._held_out_as_unsure, progress)
            positions = self._planned(progress, is_tested=True)
            yield
            yield from second.submit(self._as_unsure(positions), progress)

    def run(self, progress: Progress) -> Predictions:
        """Whatever stops the second model, every image keeps at least its local label."""
        stopper = self._label_locally(progress)
        try:
            if not stopper and self._quota:
                self._escalate(progress)
        except BudgetReached as reached:
            self._escalation = replace(self._escalation, stopped_at_budget=True)
            logger.warning("%s The other images keep their local labels.", reached)
        except (ManyshotError, KeyboardInterrupt) as error:
            stopper = error
        finally:
            for second in self._seconds.values():
                second.close()
        yield from (pair for pair in enumerate(self._local) if pair[1].status != Status.PENDING)
        if stopper:
            raise stopper

    def observed(self) -> Observations:
        """The looks are beside the examples alone, since only they calibrate."""
        held_out = self._latest.observed().held_out
        return replace(self._first.observed(), held_out=held_out, taught=self._taught)

    def _possible_plans(self, progress: Progress) -> Iterator[PaidPlan]:
        """The second model's, for the held-out images and then for all that may be escalated."""
        self._prepare(progress)
        held_out, most = self._held_out_as_unsure, self._as_unsure(self._planned(progress))
        if self._way != "undecided":
            return self._plans_of(self._way, held_out, most)
        return chain(
            self._plans_of("collages", held_out), self._plans_of("as given", held_out, most)
        )

    def _plans_of(self, way: Way, *parts: Sequence[UnsureItem]) -> Iterator[PaidPlan]:
        return (plan for part in parts for _, plan in self._seconds[way].plans(part))

    @property
    def _second_plans(self) -> Sequence[PaidPlan]:
        return [plan for second in self._seconds.values() for plan in second.plans_run]

    @property
    def _held_out_as_unsure(self) -> list[UnsureItem]:
        return [(image.example.item, image.first) for image in self._held_out[: self._tested]]

    @property
    def _tested(self) -> int | None:
        """After how many held-out images this prompt's test ended, if it did so early."""
        split = self._job.read().split
        return split.tested.get(self._recipe) if split else None

    @cached_property
    def _rare(self) -> list[HeldOutImage]:
        return rarest(self._unseen, self._local)

    @cached_property
    def _quota(self) -> int:
        """The most images to send. It is known once they have their local labels."""
        share, answered = self._team.share, sum(row.status.answered for row in self._local)
        return max(int(round(share * answered, 6)), 1) if share and answered else 0

    def _spare_examples(self) -> list[Example]:
        """The labelled images from which the held-out ones are chosen."""
        first, settings, examples = self._team.first, self._team.settings, self._examples
        if settings.held_out is not None:
            return read_held_out(self._task, settings, examples, first)
        half = math.ceil(most_shots(examples)[0] / 2)
        kept = take_shots(self._task, examples, settings.shots or half, settings.seed)
        return [e for e in held_out_among(examples, kept) if not first.was_fitted_on(e.item)]

    def _label_locally(self, progress: Progress) -> Stopper | None:
        if self._is_labelled:
            return None
        stopper = fill(self._local, self._first.run(progress), progress, "Labelling locally")
        self._is_labelled = stopper is None
        return stopper

    def _prepare(self, progress: Progress) -> None:
        """What is held out does not depend on the items, so adding some keeps the prompt."""
        if self._seconds:
            return
        if stopper := self._label_locally(progress):
            raise stopper
        team, task = self._team, self._task
        was_begun, shown = self._job.read().split is not None, self._split(progress)
        if not self._held_out:
            logger.warning(
                "Too few human-labelled images can be held out to test that %s helps: "
                "it takes %d. Give more, with --held-out, or ask for fewer --shots.",
                team.second.name,
                FEWEST_HELD_OUT,
            )
        none = np.zeros(len(self._items), bool)
        first = self._as_unsure(self._least_sure(min(self._quota, _IMAGES_TO_SIZE_BY), none))
        sample = [item for item, _ in (*self._held_out_as_unsure, *first)]
        queries, rentals = len(self._held_out) + self._quota, ParkedRentals()

        def add(way: Way, labeler: PromptedLabeler) -> PromptedPlan | None:
            series = Series(queries, self._round_size(way), rentals=rentals)
            labeler = replace(labeler, series=series)
            self._seconds[way] = SecondModel(labeler, task, shown, sample, way == "collages")
            return self._seconds[way].sized

        second, asked, given = team.second, team.second.prompt, add("as given", team.second)
        edge = usual_edge([example.item for example in self._examples or self._spare])
        self._side = side = rewarding_side(second.model.profile, edge, asked.image_size) or 0
        self._recipe = given.recipe if given else ""
        if not (team.may_use_collages and given and side):
            return
        # Answers that are paid for stay of use, though a new job gives up the held-out images'.
        paid = given.recall(item.key for item in sample[0 if was_begun else len(self._held_out) :])
        if way := self._job.read().ways.get(self._recipe):
            self._way = way
        elif not paid and self._held_out and self._rare:
            self._settle_on("undecided")
        if self._way != "as given":
            if len(shown) > len(task.classes):
                asked = replace(asked, pack_examples=asked.pack_examples or grid_name(side))
            add("packed", replace(second, prompt=asked))
            asked = replace(
                asked, collage=grid_name(side), batch_size=self._full_request("collages")
            )
            add(
                "collages", replace(second, prompt=asked, arrangement=Arrangement(side, asked.seed))
            )

    def _settle_on(self, way: Way) -> None:
        with self._job.editing() as record:
            self._way = record.ways[self._recipe] = way

    def _split(self, progress: Progress) -> list[Example]:
        """Settle the held-out images, and return the examples that the second model is offered."""
        team, task, examples, held = self._team, self._task, self._examples, self._spare
        settings = team.settings
        if settings.held_out is None:
            answers = out_of_fold(team.first, task, examples, held, settings.seed, progress)
        else:
            items = [example.item for example in held]
            answers = label_all(team.first, task, examples, items, progress, HELD_OUT_STAGE)

        def choose() -> tuple[list[Example], list[Example]]:
            group_size = len(held) / max(len(bound_together(held)), 1)
            chosen = choose_held_out(held, answers, team.share, group_size)
            offered = take_shots(task, examples, settings.shots, settings.seed)
            return apart_from(offered, chosen), chosen

        basis = (settings.seed, settings.shots, team.share)
        offered, chosen = recorded_split(self._job, basis, examples, held, choose)
        firsts = dict(zip(held, answers, strict=True))
        self._held_out = spread_evenly([HeldOutImage(one, firsts[one]) for one in chosen])
        self._unseen = [HeldOutImage(one, firsts[one]) for one in apart_from(held, offered)]
        return offered

    def _answers(
        self, way: Way, progress: Progress, some: Sequence[HeldOutImage]
    ) -> list[Prediction]:
        stream = self._seconds[way].ask([(i.example.item, i.first) for i in some], progress)
        answers = collect_all(stream, len(some), progress, "Checking the second model")
        if failed := [answer.reason for answer in answers if answer.status.failed]:
            logger.warning(
                "%d held-out images got no answer, one because: %s.", len(failed), failed[0]
            )
        return answers

    def _test(self, way: Way, progress: Progress) -> Verdict:
        """It stops early, unless the rest cost little, are paid for, or would take another day."""
        images, sized = self._held_out, self._seconds[way].sized
        keys, looks = {image.example.item.key for image in images}, list[int]()
        answers: dict[Example, Prediction] = {}
        if way == "collages":
            images = [*images, *(image for image in self._rare if image not in images)]
        elif self._tested:
            images = images[: self._tested]
        elif not (self._team.second.sending.batch_api or (sized and keys <= {*sized.recall(keys)})):
            looks = [count for count in EARLY_LOOKS if count + FEWEST_HELD_OUT <= len(images)]
        for start, end in pairwise([0, *looks, len(images)]):
            some = [image.example for image in images[start:end]]
            try:
                answers |= zip(some, self._answers(way, progress, images[start:end]), strict=True)
            except SpotChecksFailed as failure:  # So it fails this test too.
                logger.warning("%s", failure)
                failed = dict.fromkeys([*answers, *some], Prediction(Status.UNANSWERED))
                return Verdict(self._task, images, failed, [])
            verdict = Verdict(self._task, self._held_out, answers, self._spare)
            if end in looks and verdict.is_clear:
                with self._job.editing() as record:
                    assert record.split
                    record.split.tested[self._recipe] = end
                break
        return verdict

    def _final_test(self, progress: Progress) -> Verdict:
        """Collages stay if they help, and single images find no more of the rare classes."""
        if self._way == "undecided":
            verdict, rare = self._test("collages", progress), self._rare
            if not (verdict.helps and rare):
                self._settle_on("as given")
            elif verdict.has_lost(rare, partial(self._answers, "packed", progress)):
                self._settle_on("packed")
            else:
                self._settle_on("collages")
                logger.info("Collages showed no clear loss of the rare classes, and are used.")
                return verdict
            logger.info("Collages did too badly in the test, so the images go singly.")
        return self._test(self._way, progress)

    def _rating(self) -> Callable[[Prediction], float]:
        """How sure a row is under the collection's mix, in which rare labels are oftenest wrong."""
        task, held_out = self._task, self._latest.observed().held_out
        if task.multi_label or held_out is None:
            return lambda row: row.confidence or 0
        mix = estimate_mix(sample_scores(self._local, task), held_out)

        def rate(row: Prediction) -> float:
            if row.status is not Status.OK or mix.basis is Basis.ASSUMED:
                return row.confidence or 0
            scores = reweighted(own_scores(row, task), mix.factors)
            return float(scores[task.classes.index(row.labels[0])])

        return rate

    def _least_sure(self, count: int, is_taken: Mask, least_doubt: float = 0) -> list[int]:
        """Least sure first. Equals go by content, so that the order of the items does not count."""
        rate = self._rating()
        rated = (round(rate(row), 6) if row.status.answered else 2 for row in self._local)
        sure = np.fromiter(rated, float, len(self._local))
        positions = np.flatnonzero(~is_taken & (sure <= 1 - least_doubt))
        if 0 < count < len(positions):
            positions = positions[sure[positions] <= np.sort(sure[positions])[count - 1]]
        ranked = sorted(
            positions.tolist() if count else [], key=lambda p: (sure[p], self._items[p].key)
        )
        return ranked[:count]

    def _as_unsure(self, positions: Sequence[int]) -> list[UnsureItem]:
        return [(self._items[position], self._local[position]) for position in positions]

    def _planned(self, progress: Progress, is_tested: bool = False) -> list[int]:
        """The positions that would be sent at once: at most, or as the test allows."""
        if is_tested and not self._passes_its_test(progress):
            return []
        recorded = dict.fromkeys(p for positions in self._past_rounds() for p in positions)
        past = list(recorded)[: self._quota]
        is_taken = np.isin(np.arange(len(self._items)), past)
        doubt = self._least_doubt() if is_tested else 0
        return past + self._least_sure(self._quota - len(past), is_taken, doubt)

    def _passes_its_test(self, progress: Progress) -> bool:
        """Whether to go on to the images."""
        if self._verdict is None:
            self._prepare(progress)
            self._verdict = verdict = self._final_test(progress)
            self._gain, self._doubt, changes = verdict.gain, verdict.doubt, verdict.changes
            outcome = CheckOutcome.BETTER if verdict.helps else CheckOutcome.NOT_BETTER
            outcomes = (outcome if changes else CheckOutcome.UNCHECKED,)
            name = self._team.second.name
            self._escalation = Escalation(name, outcomes, changes.count(1), changes.count(-1))
        return self._escalation.outcomes != (CheckOutcome.NOT_BETTER,)

    def _escalate(self, progress: Progress) -> None:
        if self._passes_its_test(progress):
            for positions in self._rounds():
                self._ask(positions, progress)

    def _rounds(self) -> Iterator[list[int]]:
        """Those in the job's record come first."""
        for positions in self._past_rounds():
            fresh = [
                p for p in positions if not self._is_sent[p] and self._local[p].status.answered
            ]
            if fresh := fresh[: self._room]:
                yield fresh
        # One batch job is all there is, on every run.
        while self._room and not (self._team.second.sending.batch_api and self._is_sent.any()):
            usual = self._round_size(self._way)
            size = usual if self._can_teach else _LARGEST_ROUND
            size = min(self._room, size) if usual < self._quota else self._room
            if not (positions := self._least_sure(size, self._is_sent, self._least_doubt())):
                self._escalation = replace(self._escalation, stopped_at_little_gain=True)
                return
            with self._job.editing() as record:
                record.rounds.append(list(dict.fromkeys(self._items[p].key for p in positions)))
            yield positions

    def _past_rounds(self) -> Iterator[list[int]]:
        """The positions that the images of each recorded round have now.

        Each round depends on the last, so one more image or another share would change them all.
        """
        if not (rounds := self._job.read().rounds):
            return
        places = Scratch("CREATE TABLE places (key TEXT, position INTEGER, UNIQUE (key, position))")
        keys = enumerate(map(key_or_fault, self._items))
        places.write(
            "INSERT INTO places VALUES (?, ?)", ((k, n) for n, k in keys if isinstance(k, str))
        )
        for recorded in rounds:
            query = "SELECT position FROM places WHERE key = ?"
            yield [position for key in recorded for (position,) in places.read(query, key)]

    def _ask(self, positions: list[int], progress: Progress) -> None:
        """One round. What came before a stop is kept."""
        assert self._verdict
        combination = self._verdict.both
        second, name, taught = self._seconds[self._way], self._team.second.name, len(self._taught)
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
                combination.apply(first, answer), source=answer.source or name
            )
            self._gain += combination.gain(first, answer)
            self._doubt += combination.doubt(first, answer)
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
        known = {example.item.key for example in (*self._examples, *self._spare)}
        self._taught = [*{e.item.key: e for e in self._taught if e.item.key not in known}.values()]
        if self._is_sent.all():
            return
        plan = self._team.first.plan(self._task, [*self._examples, *self._taught], self._items)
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

    def _least_doubt(self) -> float:
        """Below this, an answer would not be worth its price. A share of 1 asks for everything."""
        if self._team.share == 1 or not self._held_out:
            return 0
        return WORTH / min(max(self._gain / max(self._doubt, 1e-9), WORTH), 1)

    @property
    def _can_teach(self) -> bool:
        return self._teaches and len(self._taught) < MOST_TO_TEACH

    @property
    def _room(self) -> int:
        return self._quota - int(self._is_sent.sum())

    def _full_request(self, way: Way) -> int:
        return DEFAULT_BATCH_SIZE + -DEFAULT_BATCH_SIZE % (
            self._side**2 if way == "collages" else 1
        )

    def _round_size(self, way: Way) -> int:
        """A batch job can take a day, so there is only one."""
        if self._team.second.sending.batch_api:
            return self._quota
        size = math.ceil(min(self._quota, MOST_TO_TEACH) / ROUNDS)
        if way != "as given":  # Packed examples may be too few to cache, so requests are filled.
            size += -size % self._full_request(way)
        return max(size, _SMALLEST_ROUND) if self._teaches else _LARGEST_ROUND
