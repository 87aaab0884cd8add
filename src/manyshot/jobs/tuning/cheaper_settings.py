"""`label --tune`: the cheaper settings that are worth a trial, and what came of trying them."""

from __future__ import annotations

import logging
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from manyshot.core.errors import BudgetReached, DoesNotFit, InputError
from manyshot.core.items import Item, fingerprint
from manyshot.core.options import Options, grid_name, side_of
from manyshot.core.progress import Progress
from manyshot.core.summary import Forecast, Json, Setup, Spending, Traffic
from manyshot.core.task import Example, Task, contents_of
from manyshot.core.wording import counted, dollars, flag, percent
from manyshot.images.decoding import usual_edge
from manyshot.inputs.sampling import apart_from, most_shots, split_off, take_shots
from manyshot.jobs.preparing import with_bursts_as_groups
from manyshot.jobs.trial_runner import Trial, TrialRunner
from manyshot.jobs.tuning.race import Candidate, Race
from manyshot.labelers.factory import LabelerFactory, is_prompted
from manyshot.labelers.held_out import held_out_among, read_held_out
from manyshot.labelers.interface import Plan
from manyshot.labelers.prompted.grids import fitting_side
from manyshot.store.job_records import Job, Tuned

logger = logging.getLogger(__name__)

MOST_SHARE = 0.25
"""That tuning may spend, of the budget and of the most that it could save."""
_FEWEST_TESTS, _MOST_TESTS = 50, 500
_DECIDING = (
    "model", "base_url", "instruction", "shots", "seed", "batch_size", "style", "image_size",
    "detail", "effort", "collage", "pack_examples", "ask_again", "margin", "target",
)  # fmt: skip

LARGEST_BATCH = 200
_SMALLEST_EDGE = 48
_WORTH_A_TRIAL = 0.85
"""A setting is tried only if it costs at most this share of the next safer one."""

Changes = dict[str, Any]


def tune(
    options: Options,
    pricing: Pricing | None,
    plan_with: Callable[[Options], Plan],
    progress: Progress,
) -> Tuning:
    """The outcome of trials is remembered, since another would have every answer paid for again."""
    if pricing is None:
        raise InputError("--tune needs a prompted --model with no --context, or --escalate-to.")
    job = _job_of(pricing)
    if tuned := job.read().tuning:
        return Tuning(tuned.finding, dict(tuned.changes))
    tuning = _try(options, pricing, plan_with, progress)
    if tuning.tried:
        job.update(tuning=Tuned(finding=tuning.finding, changes=tuning.changes))
    if not options.dry_run:
        logger.info("%s", tuning.finding)
    return tuning


def warn_if_it_was_tuned(pricing: Pricing) -> None:
    if (tuned := _job_of(pricing).read().tuning) and tuned.changes:
        logger.warning(
            "This job was last run with --tune. Without it, every answer is paid for again."
        )


def cheapest_setting(pricing: Pricing) -> Json:
    """For a dry run."""
    if not (cheaper := pricing.settings()[:-1]):
        return {}
    found = {"flags": cheaper[0].flags, "cost_usd": cheaper[0].forecast.dollars}
    return {"cheapest_setting": found | {"input_tokens": cheaper[0].forecast.usage.input_tokens}}


def pricing_of(
    options: Options,
    task: Task,
    examples: Sequence[Example],
    items: Sequence[Item],
    factory: LabelerFactory,
) -> Pricing | None:
    """For the job's prompted model, if it has one."""
    model = options.escalate_to or options.model
    if not is_prompted(model) or options.context:
        return None
    count = math.ceil(len(items) * (options.escalate_share if options.escalate_to else 1))
    # A team's collages get no second look.
    own = options.changed(model=model, ask_again=0 if options.escalate_to else options.ask_again)
    return Pricing(own, task, examples, items, count, factory)


@dataclass(frozen=True)
class Tuning:
    """What to change in the options, and why."""

    finding: str
    changes: Changes = field(default_factory=dict)
    spent: Spending = field(default_factory=Spending)
    tried: Sequence[Json] = ()

    def as_json(self) -> Json:
        facts = {"finding": self.finding, "options": self.changes, "tried": list(self.tried)}
        return {"tuning": facts | {"cost_usd": self.spent.cost_usd}}


@dataclass(frozen=True)
class Setting:
    changes: Changes
    """To the user's options."""
    forecast: Forecast
    plan: Plan
    """Kept so that the next setting need not draw the same grids again."""

    @property
    def flags(self) -> str:
        return " ".join(f"{flag(name)} {value}" for name, value in self.changes.items())


@dataclass(frozen=True)
class Pricing:
    """A job to price: `count` items like these, asked of the options' model."""

    options: Options
    task: Task
    examples: Sequence[Example]
    items: Sequence[Item]
    count: int
    factory: LabelerFactory

    def settings(self, largest_batch: int = LARGEST_BATCH) -> list[Setting]:
        """The cheapest first, and the user's own last. What the user set stays as it is."""
        try:
            own = self.priced({})
        except DoesNotFit:  # A team goes by shortlists then.
            return []
        found = self._all(self._changes(largest_batch))
        fewer = most_shots(self.examples)[0] // 4
        if fewer > 1:
            cheapest = min([own, *found], key=lambda one: one.forecast.price).changes
            found += self._all(iter([cheapest | {"shots": fewer}, {"shots": fewer}]))
        kept = [own]
        for setting in sorted(found, key=lambda one: -one.forecast.price):
            if setting.forecast.price <= _WORTH_A_TRIAL * kept[0].forecast.price:
                kept.insert(0, setting)
        return kept

    def priced(self, changes: Changes) -> Setting:
        options = self.options.changed(**changes)
        labeler = self.factory.one_model(options, quiet=True)
        plan = labeler.plan(self.task, self._shown(options), self.items[:LARGEST_BATCH])
        return Setting(changes, plan.paid.forecast(self.count), plan)

    def candidate(self, setting: Setting) -> Candidate:
        options = self.options.changed(**setting.changes, batch_api=False)
        tags = {"Trying": setting.flags or "the usual setting"}
        trial = Trial(tags, options, (), self._shown(options), replicate="tune")
        return Candidate(setting.flags, trial)

    def _changes(self, largest_batch: int) -> Iterator[Changes]:
        options, edge = self.options, usual_edge(self.items)
        batch: Changes = {"batch_size": largest_batch} if largest_batch > 50 else {}
        yield batch
        if not edge:
            return
        if (half := min(edge, options.image_size) // 2) >= _SMALLEST_EDGE:
            yield {"image_size": half} | batch
        if options.style != "compact":
            return
        side = fitting_side(edge, options.image_size)
        packed: Changes = {"pack_examples": grid_name(side)} if self.examples else {}
        yield from (packed, packed | batch, packed | {"collage": grid_name(side)})
        # One grid finer than the images suggest, since many tasks need little detail.
        for finer in range(2, min(side + 1, 5) + 1):
            yield packed | {"collage": grid_name(finer)} | batch

    def _all(self, tries: Iterator[Changes]) -> list[Setting]:
        found: list[Setting] = []
        for changes in map(self._allowed, tries):
            if changes and all(changes != one.changes for one in found):
                with suppress(InputError):  # It does not fit the model's limits.
                    found.append(self.priced(changes))
        return found

    def _allowed(self, changes: Changes) -> Changes:
        changes = {name: value for name, value in changes.items() if not self.options.given(name)}
        if "batch_size" in changes and (grid := changes.get("collage", self.options.collage)):
            changes["batch_size"] -= changes["batch_size"] % side_of(grid) ** 2
        return changes

    def _shown(self, options: Options) -> list[Example]:
        try:
            return take_shots(self.task, self.examples, options.shots, options.seed)
        except InputError:  # The held-out images took some that the whole run will have.
            return list(self.examples)


def _job_of(pricing: Pricing) -> Job:
    shown = contents_of(pricing.examples)
    deciding = [str(getattr(pricing.options, name)) for name in _DECIDING]
    key = fingerprint(pricing.factory.job, pricing.task.classes, shown, deciding)
    return Job(pricing.factory.store, key)


def _try(
    options: Options, pricing: Pricing, plan_with: Callable[[Options], Plan], progress: Progress
) -> Tuning:
    pool, tests = _split(options, pricing, progress)
    if len(tests) < _FEWEST_TESTS:
        return Tuning(
            f"Tuning is skipped: it takes {_FEWEST_TESTS} human-labelled images to hold out, "
            f"and {len(tests)} can be spared."
        )
    settings = pricing.settings(min(LARGEST_BATCH, len(tests)))
    if len(settings) < 2:
        return Tuning("Tuning is skipped, since no other setting would be much cheaper.")
    own = settings[-1]
    # Another setting would pay again for the answers that the store has.
    done = (plan_with(options).estimate().traffic or Traffic()).reused
    left = own.forecast.price * max(1 - done / pricing.count, 0)
    settings = [*(one for one in settings[:-1] if one.forecast.price < left), own]
    if len(settings) < 2:
        return Tuning(f"Tuning is skipped, since {done:,} answers are paid for already.")
    trials = _Trials(pricing, settings, pool, tests, progress)
    saving, least = left - settings[0].forecast.price, trials.least_price()
    allowance = MOST_SHARE * min(saving, math.inf if options.budget is None else options.budget)
    if least > allowance:
        limit = "budget" if allowance < MOST_SHARE * saving else "most that it could save"
        return Tuning(
            f"Tuning is skipped: it would take {_amount(least, own)}, which is more than a quarter "
            f"of the {limit}."
        )
    if options.dry_run:
        return Tuning(
            f"--tune would first spend {_amount(least, own)} to {_amount(allowance, own)} on "
            f"trying up to {counted(len(settings) - 1, 'cheaper setting')}."
        )
    return trials.run(allowance)


class _Trials:
    """The settings in a race, cheapest first. The last is the user's own."""

    def __init__(
        self,
        pricing: Pricing,
        settings: Sequence[Setting],
        pool: Sequence[Example],
        tests: Sequence[Example],
        progress: Progress,
    ) -> None:
        options, count = pricing.options, len(tests)
        self._pricing = replace(pricing, examples=pool)
        self._settings = {self._pricing.candidate(setting): setting for setting in settings}
        *self._cheaper, self._own = entered = list(self._settings)
        self._looks = [count] if count < 1.5 * LARGEST_BATCH else [LARGEST_BATCH, count]
        runner = TrialRunner(
            pricing.factory, progress, dry_run=False, paper_collages=False, quiet=True
        )
        self._race = Race(
            runner, pricing.task, tests, entered, pricing.count, options.target, options.margin
        )

    def least_price(self) -> float:
        """Of the first look at the cheapest setting and at the user's own."""
        first = slice(self._looks[0])
        return sum(self._race.price_of(one, first) for one in (self._cheaper[0], self._own))

    def run(self, allowance: float) -> Tuning:
        race = replace(self._race, allowance=allowance)
        try:
            choice = race.choose(self._cheaper, self._own, self._looks)
        except BudgetReached as error:
            return Tuning(f"Tuning ended early, so nothing is changed. {error}", {}, self._spent)
        tried = [
            {"flags": one.name, "tests": len(one.predictions), "score": race.outcomes(one).value()}
            for one in (self._own, *self._cheaper)
            if one.predictions
        ]
        near = f"within {100 * race.margin:g} points of the best"
        if choice is None or choice.winner is self._own:
            finding = (
                f"Tuning changed nothing: on {len(race.tests):,} held-out images, no cheaper "
                f"setting was shown to be {near}."
            )
            return Tuning(finding, {}, self._spent, tried)
        why = "to meet the target" if choice.met_target else f"to be {near}"
        share = self._whole_price(choice.winner) / self._whole_price(self._own)
        finding = (
            f"Tuning chose {choice.winner.name}, the cheapest setting that was shown {why}: "
            f"{percent(choice.score)} against {percent(choice.best_score)} on {choice.tests:,} "
            f"held-out images in their own mix of classes, at {share:.0%} of the price."
        )
        return Tuning(finding, self._settings[choice.winner].changes, self._spent, tried)

    @property
    def _spent(self) -> Spending:
        return replace(self._race.runner.spent, setup=Setup())

    def _whole_price(self, candidate: Candidate) -> float:
        """As its trial showed, with the held-out images back among the examples."""
        setting = self._settings[candidate]
        more = setting.forecast.price - self._pricing.priced(setting.changes).forecast.price
        return (candidate.forecast or Forecast()).price + more


def _split(
    options: Options, pricing: Pricing, progress: Progress
) -> tuple[list[Example], list[Example]]:
    """The examples that the trials show, and their tests."""
    task, examples, seed = pricing.task, list(pricing.examples), options.seed
    if options.held_out is not None:
        tests = read_held_out(task, options, examples)
    else:
        examples = with_bursts_as_groups(task, examples, options, pricing.factory, progress)
        shown = take_shots(task, examples, options.shots or bool(examples), seed)
        tests = held_out_among(examples, shown)
        if options.shots is None and tests:
            tests, _ = split_off(tests, _MOST_TESTS, seed)
    tests = sorted(tests, key=lambda test: fingerprint("tune", seed, test.item.key))[:_MOST_TESTS]
    return apart_from(examples, tests), tests


def _amount(price: float, like: Setting) -> str:
    return f"{price:,.0f} tokens" if like.forecast.dollars is None else dollars(price)
