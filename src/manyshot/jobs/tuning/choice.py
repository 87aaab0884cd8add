"""Whether to tune, on which images, and what came of it."""

import logging
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from manyshot.core.errors import BudgetReached, DoesNotFit, InputError
from manyshot.core.items import Item, fingerprint
from manyshot.core.options import Options
from manyshot.core.progress import Progress
from manyshot.core.summary import Json, Spending, Traffic
from manyshot.core.task import Example, Task, contents_of
from manyshot.core.wording import counted, dollars, percent
from manyshot.inputs.sampling import apart_from, split_off, take_shots
from manyshot.jobs.bursts import with_bursts_as_groups
from manyshot.jobs.tuning.settings import LARGEST_BATCH, Changes, Pricing, Setting
from manyshot.jobs.tuning.trials import Trials
from manyshot.labelers.factory import LabelerFactory, runs_here
from manyshot.labelers.held_out import held_out_among, read_held_out
from manyshot.labelers.interface import Plan
from manyshot.store.notes import Notes

logger = logging.getLogger(__name__)

MOST_SHARE = 0.25
"""That tuning may spend, of the budget and of the most that it could save."""
_FEWEST_TESTS, _MOST_TESTS = 50, 500
_DECIDING = (
    "model", "base_url", "instruction", "shots", "seed", "batch_size", "style", "image_size",
    "detail", "effort", "collage", "pack_examples", "ask_again", "margin", "target",
)  # fmt: skip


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


def pricing_of(
    options: Options,
    task: Task,
    examples: Sequence[Example],
    items: Sequence[Item],
    factory: LabelerFactory,
) -> Pricing | None:
    """For the job's prompted model, if it has one."""
    model = options.escalate_to or options.model
    if runs_here(model) or options.context:
        return None
    count = math.ceil(len(items) * (options.escalate_share if options.escalate_to else 1))
    # A team's collages get no second look.
    own = options.changed(model=model, ask_again=0 if options.escalate_to else options.ask_again)
    return Pricing(own, task, examples, items, count, factory)


def cheapest_setting(pricing: Pricing) -> Json:
    """For a dry run."""
    if not (cheaper := pricing.settings()[:-1]):
        return {}
    found = {"flags": cheaper[0].flags, "cost_usd": cheaper[0].forecast.dollars}
    return {"cheapest_setting": found | {"input_tokens": cheaper[0].forecast.usage.input_tokens}}


def tune(
    options: Options,
    pricing: Pricing | None,
    plan_with: Callable[[Options], Plan],
    progress: Progress,
) -> Tuning:
    """The outcome of trials is remembered, since another would have every answer paid for again."""
    if pricing is None:
        raise InputError("--tune needs a prompted --model with no --context, or --escalate-to.")
    notes, key = _note_of(pricing)
    if note := notes.get(key):
        return Tuning(note["finding"], note["changes"])
    tuning = _try(options, pricing, plan_with, progress)
    if tuning.tried:
        notes.put(key, {"finding": tuning.finding, "changes": tuning.changes})
    if not options.dry_run:
        logger.info("%s", tuning.finding)
    return tuning


def warn_if_it_was_tuned(pricing: Pricing) -> None:
    notes, key = _note_of(pricing)
    if (notes.get(key) or {}).get("changes"):
        logger.warning(
            "This job was last run with --tune. Without it, every answer is paid for again."
        )


def _note_of(pricing: Pricing) -> tuple[Notes, str]:
    shown = contents_of(pricing.examples)
    deciding = [str(getattr(pricing.options, name)) for name in _DECIDING]
    key = fingerprint(pricing.factory.job, pricing.task.classes, shown, deciding)
    return Notes(pricing.factory.store, "tuned"), key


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
    own, trials = settings[-1], Trials(pricing, pool, tests, progress)
    # Another setting would pay again for the answers that the store has.
    done = (plan_with(options).estimate().traffic or Traffic()).reused
    left = own.forecast.price * max(1 - done / pricing.count, 0)
    settings = [*(one for one in settings[:-1] if one.forecast.price < left), own]
    if len(settings) < 2:
        return Tuning(f"Tuning is skipped, since {done:,} answers are paid for already.")
    saving, least = left - settings[0].forecast.price, trials.least_price(settings)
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
    try:
        verdict = trials.first_good_enough(settings, allowance)
    except (BudgetReached, DoesNotFit) as error:
        return Tuning(f"Tuning ended early, so nothing is changed. {error}", {}, trials.spent)
    near = f"within {100 * options.margin:g} points of the best"
    if verdict is None:
        finding = f"Tuning changed nothing: on {len(tests):,} held-out images, no cheaper setting"
        return Tuning(f"{finding} was shown to be {near}.", {}, trials.spent, trials.tried)
    why = "to meet the target" if verdict.met_target else f"to be {near}"
    share = verdict.price / own.forecast.price
    finding = (
        f"Tuning chose {verdict.setting.flags}, the cheapest setting that was shown {why}: "
        f"{percent(verdict.score)} against {percent(verdict.best_score)} on {verdict.tests:,} "
        f"held-out images, at {share:.0%} of the price."
    )
    return Tuning(finding, verdict.setting.changes, trials.spent, trials.tried)


def _split(
    options: Options, pricing: Pricing, progress: Progress
) -> tuple[list[Example], list[Example]]:
    """The examples that the trials show, and their tests."""
    task, examples, seed = pricing.task, list(pricing.examples), options.seed
    if options.held_out is not None:
        tests = read_held_out(task, options, examples)
    else:
        examples = with_bursts_as_groups(task, examples, (), options, pricing.factory, progress)
        shown = take_shots(task, examples, options.shots or bool(examples), seed)
        tests = held_out_among(examples, shown)
        if options.shots is None and tests:
            tests, _ = split_off(tests, _MOST_TESTS, seed)
    tests = sorted(tests, key=lambda test: fingerprint("tune", seed, test.item.key))[:_MOST_TESTS]
    return apart_from(examples, tests), tests


def _amount(price: float, like: Setting) -> str:
    return f"{price:,.0f} tokens" if like.forecast.dollars is None else dollars(price)
