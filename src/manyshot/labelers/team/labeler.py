"""What every cascade does: label everything locally, hold out checks, and ready a second model."""

import logging
import math
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import repeat

import numpy as np

from manyshot.core.errors import BudgetReached, ManyshotError
from manyshot.core.items import Item
from manyshot.core.options import HeldOutOptions
from manyshot.core.progress import Progress, no_progress
from manyshot.core.prompt import Prompt
from manyshot.core.scratch import Spool
from manyshot.core.summary import CheckOutcome, Escalation, Estimate, Forecast, Setup, Spending
from manyshot.core.task import Example, Prediction, Status, Task
from manyshot.inputs.sampling import apart_from, most_shots, take_shots
from manyshot.labelers.held_out import held_out_among, read_held_out
from manyshot.labelers.interface import Drift, History, Labeler, Plan, Predictions
from manyshot.labelers.prompted.plan import Series
from manyshot.labelers.prompted.prompted_labeler import PromptedLabeler
from manyshot.labelers.prompted.spot_checks.inspector import SpotChecksFailed
from manyshot.labelers.running import Stopper, collect_all, fill, label_all
from manyshot.labelers.team.combining import (
    FEWEST_HELD_OUT,
    HELD_OUT_STAGE,
    HeldOutImage,
    choose_held_out,
    out_of_fold,
)
from manyshot.labelers.team.second_model import SecondModel, UnsureItem
from manyshot.stats.arrays import Mask
from manyshot.stats.scores import HeldOutScores

logger = logging.getLogger(__name__)

_IMAGES_TO_SIZE_BY = 2000


@dataclass(frozen=True)
class Cascade(Labeler):
    """Two labelers in turn.

    `first` labels everything, and `second` at most the `share` that it is least sure of.
    """

    first: Labeler
    second: PromptedLabeler
    share: float
    settings: HeldOutOptions

    @property
    def name(self) -> str:
        return self.first.name

    def was_fitted_on(self, item: Item) -> bool:
        return self.first.was_fitted_on(item)


class CascadePlan(Plan):
    """The steps for one set of items, whose predictions wait on disk.

    Each step keeps its result, since `submit` takes the first ones ahead of `run`.
    """

    def __init__(
        self, cascade: Cascade, task: Task, examples: Sequence[Example], items: Sequence[Item]
    ) -> None:
        self._cascade, self._task, self._examples, self._items = cascade, task, examples, items
        self._first = cascade.first.plan(task, examples, items)
        self._held = self._hold_out()
        self._local = Spool(repeat(Prediction(Status.PENDING), len(items)))
        self._is_labelled = False
        self._checks: list[HeldOutImage] = []
        self._second: SecondModel | None = None
        self._escalation = Escalation(cascade.second.name)

    @abstractmethod
    def _planned(self, progress: Progress, is_checked: bool = False) -> list[int]:
        """The positions that would be sent at once: at most, or as the check allows."""

    @abstractmethod
    def _escalate(self, progress: Progress) -> None:
        """Check the second model, and change `_local` by its answers."""

    def _series(self) -> Series | None:
        return None

    def _rating(self) -> Callable[[Prediction], float]:
        """How sure a row is, for choosing what to send."""
        return lambda row: row.confidence or 0

    def _rows_to_a_check(self) -> float:
        return 1

    def estimate(self) -> Estimate:
        logger.info("Running the local labeler, which is free, to see what would be escalated.")
        plans = self.possible_plans(no_progress)
        local = Estimate(
            self._first.spent().setup,
            checks=len(self._checks),
            escalate_to=self._cascade.second.name,
            escalated=self._quota,
        )
        total = sum((plan.estimate() for plan in plans), local)
        return replace(total, setup=total.setup | Setup(local.setup.examples))

    def spent(self) -> Spending:
        is_checked = self._escalation.outcomes != (CheckOutcome.UNFINISHED,)
        checks = len(self._checks) * is_checked
        local = replace(self._first.spent(), checks=checks, escalation=self._escalation)
        total = sum((plan.spent() for plan in self._second_plans), local)
        return replace(total, setup=total.setup | Setup(local.setup.examples))

    def forecast(self, items: int) -> Forecast:
        """If the second model passes its check."""
        plan = next(self.possible_plans(no_progress), None)
        asked = len(self._checks) + math.ceil(self._cascade.share * items)
        return plan.forecast(asked) if plan else Forecast()

    def history(self) -> History:
        by_recipe = {plan.recipe: plan for plan in self._second_plans}
        return sum((plan.history() for plan in by_recipe.values()), History())

    def first_prompt(self, progress: Progress) -> Prompt | None:
        prompts = (plan.first_prompt(progress) for plan in self.possible_plans(progress))
        return next(filter(None, prompts), None)

    def checks(self) -> HeldOutScores | None:
        return self._first.checks()

    def drift(self) -> Drift | None:
        return self._first.drift()

    def possible_plans(self, progress: Progress) -> Iterator[Plan]:
        """The second model's, for the checks and then for all that may be escalated."""
        second = self._prepare(progress)
        parts = self._unsure_checks, self._as_unsure(self._planned(progress))
        return (plan for part in parts for _, plan in second.plans(part))

    def submit(self, progress: Progress) -> Iterator[None]:
        if self._cascade.second.sending.batch_api:
            second = self._prepare(progress)
            yield from second.submit(self._unsure_checks, progress)
            positions = self._planned(progress, is_checked=True)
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
            if self._second:
                self._second.close()
        yield from (pair for pair in enumerate(self._local) if pair[1].status != Status.PENDING)
        if stopper:
            raise stopper

    @property
    def _second_plans(self) -> Sequence[Plan]:
        return self._second.plans_run if self._second else []

    @property
    def _unsure_checks(self) -> list[UnsureItem]:
        return [(check.example.item, check.first) for check in self._checks]

    @cached_property
    def _quota(self) -> int:
        """The most images to send. It is known once they have their local labels."""
        return self._count_of(self._cascade.share)

    def _count_of(self, share: float) -> int:
        answered = sum(answer.status.answered for answer in self._local)
        return max(int(round(share * answered, 6)), 1) if share and answered else 0

    def _hold_out(self) -> list[Example]:
        """The labelled images from which the checks are chosen."""
        first, settings, examples = self._cascade.first, self._cascade.settings, self._examples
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

    def _prepare(self, progress: Progress) -> SecondModel:
        """The checks do not depend on the items, so adding images leaves the prompt as it was."""
        if self._second:
            return self._second
        if stopper := self._label_locally(progress):
            raise stopper
        cascade, task, examples = self._cascade, self._task, self._examples
        settings, held = cascade.settings, self._held
        if settings.held_out is None:
            answers = out_of_fold(cascade.first, task, examples, held, settings.seed, progress)
        else:
            items = [example.item for example in held]
            answers = label_all(cascade.first, task, examples, items, progress, HELD_OUT_STAGE)
        self._checks = choose_held_out(held, answers, cascade.share, self._rows_to_a_check())
        if not self._checks:
            logger.warning(
                "Too few human-labelled images can be held out to check that %s helps: "
                "it takes %d. Give more, with --held-out, or ask for fewer --shots.",
                cascade.second.name,
                FEWEST_HELD_OUT,
            )
        offered = take_shots(task, examples, settings.shots, settings.seed)
        shown = apart_from(offered, [check.example for check in self._checks])
        none = np.zeros(len(self._items), bool)
        first = self._as_unsure(self._least_sure(min(self._quota, _IMAGES_TO_SIZE_BY), none))
        sample = [item for item, _ in (*self._unsure_checks, *first)]
        self._second = SecondModel(
            replace(cascade.second, series=self._series()), task, shown, sample
        )
        return self._second

    def _ask_the_checks(self, progress: Progress) -> list[Prediction]:
        stream = self._prepare(progress).ask(self._unsure_checks, progress)
        if not self._checks:
            return []
        try:
            answers = collect_all(stream, len(self._checks), progress, "Checking the second model")
        except SpotChecksFailed as failure:  # So it fails this test too, and is sent nothing more.
            logger.warning("%s", failure)
            return [Prediction(Status.UNANSWERED)] * len(self._checks)
        if failed := [answer.reason for answer in answers if answer.status.failed]:
            logger.warning("%d checks got no answer, one because: %s.", len(failed), failed[0])
        return answers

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
