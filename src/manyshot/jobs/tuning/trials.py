"""Trying settings on held-out examples, cheapest first, until one is shown to be good enough."""

import logging
import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from manyshot.core.errors import DoesNotFit, InputError, ModelError
from manyshot.core.progress import Progress
from manyshot.core.summary import Json, Setup, Spending
from manyshot.core.task import Example, Prediction
from manyshot.inputs.sampling import take_shots
from manyshot.jobs.truth import outcomes_of
from manyshot.jobs.tuning.settings import LARGEST_BATCH, Pricing, Setting
from manyshot.labelers.interface import Plan
from manyshot.labelers.running import collect_all
from manyshot.stats.metrics import Outcomes

logger = logging.getLogger(__name__)

_SPARE = 0.25
_TAIL = 0.05
"""Shared between the looks at one setting."""


class TooDear(Exception):
    """The next trial would pass what tuning may spend."""


@dataclass(frozen=True)
class Verdict:
    """A setting that is good enough, on so many tests."""

    setting: Setting
    tests: int
    score: float
    best_score: float
    met_target: bool
    price: float
    """For the whole job, with as many second looks as its trial took."""


class Trials:
    """`pool` are the examples that no test is bound to. Prices are those of `Forecast.price`."""

    def __init__(
        self,
        pricing: Pricing,
        pool: Sequence[Example],
        tests: Sequence[Example],
        progress: Progress,
    ) -> None:
        self._pricing, self._pool, self._tests, self._progress = pricing, pool, tests, progress
        self._answers: dict[str, list[Prediction]] = {}
        self._looks = (
            [len(tests)] if len(tests) < 1.5 * LARGEST_BATCH else [LARGEST_BATCH, len(tests)]
        )
        self._plans: list[Plan] = []
        self._allowance, self._second_looks = 0.0, dict[str, float]()

    @property
    def spent(self) -> Spending:
        return replace(sum((plan.spent() for plan in self._plans), Spending()), setup=Setup())

    @property
    def tried(self) -> list[Json]:
        return [
            {"flags": flags, "tests": len(answers), "score": self._outcomes(answers).value()}
            for flags, answers in self._answers.items()
            if answers
        ]

    def least_price(self, settings: Sequence[Setting]) -> float:
        """Of the first look at the cheapest setting and at the user's own."""
        count = self._looks[0]
        plans = (
            self._plan(setting, self._tests[:count]) for setting in (settings[0], settings[-1])
        )
        return sum(plan.forecast(count).price for plan in plans)

    def first_good_enough(self, settings: Sequence[Setting], allowance: float) -> Verdict | None:
        """The last of the settings is the user's own, which needs no proof."""
        *cheaper, own = settings
        self._allowance = allowance
        for setting in cheaper:
            with suppress(TooDear, DoesNotFit):
                if verdict := self._judge(setting, own):
                    return verdict
        return None

    def _judge(self, setting: Setting, own: Setting) -> Verdict | None:
        target, margin = self._pricing.options.target, self._pricing.options.margin
        tail = _TAIL / len(self._looks)
        for count in self._looks:
            self._answer(own, count)
            try:
                self._answer(setting, count)
            except ModelError as error:
                logger.info("%s is left out, since its trial failed: %s", setting.flags, error)
                return None
            price = setting.forecast.price + self._second_looks[setting.flags]
            if price >= own.forecast.price:
                return None
            seen = {flags: a[:count] for flags, a in self._answers.items() if len(a) >= count}
            found = self._outcomes(seen.pop(setting.flags))
            best = max(map(self._outcomes, seen.values()), key=Outcomes.value)
            score, best_score = found.value(), max(best.value(), found.value())
            if target is not None and found.interval(tail)[0] >= target:
                return Verdict(setting, count, score, best_score, True, price)
            # Where another setting reaches the target, being near it is not enough.
            falls_short = target is not None and best_score >= target > score
            if not falls_short and best.lead_over(found, tail)[1] <= margin:
                return Verdict(setting, count, score, best_score, False, price)
            if best_score - score >= margin and score < (target or math.inf):
                return None
        return None

    def _answer(self, setting: Setting, count: int) -> None:
        answers = self._answers.setdefault(setting.flags, [])
        if tests := self._tests[len(answers) : count]:
            plan = self._plan(setting, tests)
            # It may turn out to need second looks.
            if (1 + _SPARE) * plan.forecast(len(tests)).price > self._allowance:
                raise TooDear
            self._plans.append(plan)
            stage = f"Trying {setting.flags or 'the usual setting'}"
            before = plan.forecast(self._pricing.count).price
            answers += collect_all(plan.run(self._progress), len(tests), self._progress, stage)
            self._allowance -= plan.forecast(len(tests)).price
            more = plan.forecast(self._pricing.count).price - before
            self._second_looks[setting.flags] = max(more, 0)

    def _plan(self, setting: Setting, tests: Sequence[Example]) -> Plan:
        pricing = self._pricing
        options = pricing.options.changed(**setting.changes, batch_api=False)
        try:
            shown = take_shots(pricing.task, self._pool, options.shots, options.seed)
        except InputError:  # The tests took some that the whole run will have.
            shown = list(self._pool)
        labeler = pricing.factory.one_model(options, replicate="tune", quiet=True)
        return labeler.plan(pricing.task, shown, [test.item for test in tests])

    def _outcomes(self, answers: Sequence[Prediction]) -> Outcomes:
        return outcomes_of(self._pricing.task, self._tests[: len(answers)], answers)
