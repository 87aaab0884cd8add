"""The cascade's steps: label everything locally, check the second model, and escalate."""

import logging
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from manyshot.errors import BudgetReached, ManyshotError
from manyshot.inputs.sampling import apart_from, most_shots, take_shots
from manyshot.items import Item
from manyshot.labelers.base import Drift, History, Labeler, Plan, Predictions
from manyshot.labelers.cascade.check import (
    FEWEST_CHECKS,
    HELD_OUT_STAGE,
    Check,
    choose_checks,
    least_sure,
    out_of_fold,
    share_worth_sending,
)
from manyshot.labelers.cascade.second import SecondModel, UnsureItem
from manyshot.labelers.checks import CheckSettings, checks_among, read_checks
from manyshot.labelers.curve import ConfidenceCurve
from manyshot.labelers.prompted import PromptedLabeler
from manyshot.labelers.running import Stopper, collect, collect_all, label_all
from manyshot.progress import Progress, no_progress
from manyshot.prompt import Prompt
from manyshot.stats.checks import CheckScores
from manyshot.summary import CheckOutcome, Escalation, Estimate, Forecast, Setup, Spending
from manyshot.task import Example, Prediction, Status, Task

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Cascade(Labeler):
    """Two labelers in turn.

    `first` labels everything, and `second` at most the `share` that it is least sure of.
    """

    first: Labeler
    second: PromptedLabeler
    share: float
    settings: CheckSettings

    @property
    def name(self) -> str:
        return self.first.name

    def was_fitted_on(self, item: Item) -> bool:
        return self.first.was_fitted_on(item)

    def plan(self, task: Task, examples: Sequence[Example], items: Sequence[Item]) -> Plan:
        return _CascadePlan(self, task, examples, list(items))

    def recipes(self, task: Task, examples: Sequence[Example], items: Sequence[Item]) -> set[str]:
        """Those of the prompts that the second model would get. Nothing is sent."""
        plans = _CascadePlan(self, task, examples, items).possible_plans(no_progress)
        return {plan.recipe for plan in plans if plan.recipe}


class _CascadePlan(Plan):
    """The cascade's steps for one set of items.

    Each step keeps its result, since `submit` takes the first ones ahead of `run`.
    """

    def __init__(
        self, cascade: Cascade, task: Task, examples: Sequence[Example], items: Sequence[Item]
    ) -> None:
        self._cascade, self._task, self._examples, self._items = cascade, task, examples, items
        self._first = cascade.first.plan(task, examples, items)
        self._held = self._hold_out()
        self._local: list[Prediction] = []
        self._checks: list[Check] = []
        self._second: SecondModel | None = None
        self._checked: tuple[float, ConfidenceCurve] | None = None
        self._escalation = Escalation(cascade.second.name)

    def estimate(self) -> Estimate:
        logger.info("Running the local labeler, which is free, to see what would be escalated.")
        plans = self.possible_plans(no_progress)
        local = Estimate(
            self._first.spent().setup,
            checks=len(self._checks),
            escalate_to=self._cascade.second.name,
            escalated=len(self._least_sure(self._cascade.share)),
        )
        total = sum((plan.estimate() for plan in plans), local)
        return replace(total, setup=total.setup | Setup(local.setup.examples))

    def spent(self) -> Spending:
        checks = len(self._checks) if self._checked else 0
        local = replace(self._first.spent(), checks=checks, escalation=self._escalation)
        total = sum((plan.spent() for plan in self._second_plans), local)
        return replace(total, setup=total.setup | Setup(local.setup.examples))

    def forecast(self, items: int) -> Forecast:
        """If the second model passes its check."""
        second, share = self._prepare(no_progress), self._cascade.share
        asked = len(self._checks) + math.ceil(share * items)
        plans = (plan for _, plan in second.plans(self._unsure(share)))
        return next((plan.forecast(asked) for plan in plans), Forecast())

    def history(self) -> History:
        by_recipe = {plan.recipe: plan for plan in self._second_plans}
        return sum((plan.history() for plan in by_recipe.values()), History())

    def first_prompt(self, progress: Progress) -> Prompt | None:
        prompts = (plan.first_prompt(progress) for plan in self.possible_plans(progress))
        return next(filter(None, prompts), None)

    def checks(self) -> CheckScores | None:
        return self._first.checks()

    def drift(self) -> Drift | None:
        return self._first.drift()

    def possible_plans(self, progress: Progress) -> Iterator[Plan]:
        """The second model's, for the checks and then for all that may be escalated."""
        second = self._prepare(progress)
        parts = _as_unsure(self._checks), self._unsure(self._cascade.share)
        return (plan for part in parts for _, plan in second.plans(part))

    def submit(self, progress: Progress) -> Iterator[None]:
        if self._cascade.second.sending.batch_api:
            second = self._prepare(progress)
            yield from second.submit(_as_unsure(self._checks), progress)
            share, _ = self._check(progress)
            yield
            yield from second.submit(self._unsure(share), progress)

    def run(self, progress: Progress) -> Predictions:
        """Whatever stops the second model, every image keeps at least its local label."""
        stopper = self._label_locally(progress)
        predictions = list(self._local)
        try:
            if not stopper and any(answer.status.answered for answer in predictions):
                self._escalate(predictions, progress)
        except BudgetReached as reached:
            self._escalation = replace(self._escalation, stopped_at_budget=True)
            logger.warning("%s The other images keep their local labels.", reached)
        except (ManyshotError, KeyboardInterrupt) as error:
            stopper = error
        yield from (pair for pair in enumerate(predictions) if pair[1].status != Status.PENDING)
        if stopper:
            raise stopper

    @property
    def _second_plans(self) -> Sequence[Plan]:
        return self._second.plans_run if self._second else []

    def _hold_out(self) -> list[Example]:
        """The labelled images from which the checks are chosen."""
        first, settings, examples = self._cascade.first, self._cascade.settings, self._examples
        if settings.held_out is not None:
            return read_checks(self._task, settings, examples, first)
        half = math.ceil(most_shots(examples)[0] / 2)
        kept = take_shots(self._task, examples, settings.shots or half, settings.seed)
        return [e for e in checks_among(examples, kept) if not first.was_fitted_on(e.item)]

    def _label_locally(self, progress: Progress) -> Stopper | None:
        if self._local and all(one.status is not Status.PENDING for one in self._local):
            return None
        stream = self._first.run(progress)
        self._local, stopper = collect(stream, len(self._items), progress, "Labelling locally")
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
        self._checks = choose_checks(held, answers, cascade.share)
        if not self._checks:
            logger.warning(
                "Too few human-labelled images can be held out to check that %s is better: "
                "it takes %d. Give more, with --held-out, or ask for fewer --shots.",
                cascade.second.name,
                FEWEST_CHECKS,
            )
        offered = take_shots(task, examples, settings.shots, settings.seed)
        shown = apart_from(offered, [check.example for check in self._checks])
        sample = [item for item, _ in (*_as_unsure(self._checks), *self._unsure(cascade.share))]
        self._second = SecondModel(cascade.second, task, shown, sample)
        return self._second

    def _check(self, progress: Progress) -> tuple[float, ConfidenceCurve]:
        """The share of the images to escalate, and the curve for the answers' confidence."""
        if self._checked:
            return self._checked
        second = self._prepare(progress)
        checks, share, outcome = self._checks, self._cascade.share, CheckOutcome.UNCHECKED
        answers: list[Prediction] = []
        gains: list[int] = []
        if checks:
            stream = second.ask(_as_unsure(checks), progress)
            answers = collect_all(stream, len(checks), progress, "Checking the second model")
            gains = [check.gain(answer) for check, answer in zip(checks, answers, strict=True)]
            share = min(share, share_worth_sending(checks, gains))
            outcome = CheckOutcome.BETTER if share else CheckOutcome.NOT_BETTER
        self._escalation = Escalation(
            self._cascade.second.name, (outcome,), gains.count(1), gains.count(-1)
        )
        if failed := [answer.reason for answer in answers if answer.status.failed]:
            logger.warning("%d checks got no answer, one because: %s.", len(failed), failed[0])
        # Checks that are easier than the images to be sent would flatter the confidence.
        alike = [check.example for check in checks if check.share <= share]
        self._checked = share, ConfidenceCurve(self._task, alike, answers[: len(alike)])
        return self._checked

    def _escalate(self, predictions: list[Prediction], progress: Progress) -> None:
        """Replaces in `predictions` what the second model answers."""
        share, curve = self._check(progress)
        positions = self._least_sure(share)
        stream = self._prepare(progress).ask(self._unsure(share), progress)
        answers, stopper = collect(stream, len(positions), progress, "Escalating")
        answered = {
            p: one for p, one in zip(positions, answers, strict=True) if one.status.answered
        }
        self._escalation = replace(
            self._escalation,
            escalated=len(answered),
            escalated_changed=sum(
                set(answer.labels) != set(predictions[p].labels) for p, answer in answered.items()
            ),
            escalated_failed=sum(answer.status.failed for answer in answers),
        )
        for position, answer in answered.items():
            kept = len(predictions[position].scores or ())
            predictions[position] = replace(
                curve.apply(answer, kept), source=self._cascade.second.name
            )
        if stopper:
            raise stopper

    def _least_sure(self, share: float) -> list[int]:
        order = least_sure(self._items, self._local)
        return order[: max(int(round(share * len(order), 6)), 1)] if share else []

    def _unsure(self, share: float) -> list[UnsureItem]:
        return [(self._items[p], self._local[p]) for p in self._least_sure(share)]


def _as_unsure(checks: Sequence[Check]) -> list[UnsureItem]:
    return [(check.example.item, check.first) for check in checks]
