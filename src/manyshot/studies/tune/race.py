"""Comparing candidates on the same images, a round at a time, and choosing one."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
from scipy.stats import binomtest

from manyshot.stats.metrics import Outcomes
from manyshot.task import Prediction

_FIRST_ROUND = 50
# Dropping is for good, and is considered many times, so it takes more evidence than choosing.
_TO_DROP, _TO_TELL_APART = 0.005, 0.025


@dataclass(eq=False)
class Runner:
    """A candidate in the race."""

    name: str
    price: tuple[float, float] = (math.inf, math.inf)
    """Dollars and tokens for a whole run. Tokens rank those with no price."""
    predictions: list[Prediction] = field(default_factory=list)
    """For the first so many of the race's images."""
    verdict: str = ""
    """Why it left the race."""


Scorer = Callable[[Sequence[Prediction]], Outcomes]


def rounds(count: int) -> Iterator[slice]:
    """Each round doubles the images seen. A remnant joins the last."""
    start, stop = 0, _FIRST_ROUND
    while count >= 1.5 * stop:
        yield slice(start, stop)
        start, stop = stop, 2 * stop
    yield slice(start, count)


def interval(outcomes: Outcomes, tail: float = _TO_TELL_APART) -> tuple[float, float]:
    """Exact for accuracy, where a bootstrap would call a clean sheet certain."""
    if outcomes.multi_label:
        low, high = np.quantile(outcomes.replicates(), [tail, 1 - tail])
    else:
        test = binomtest(int(outcomes.right.sum()), len(outcomes.right))
        low, high = test.proportion_ci(1 - 2 * tail)
    return float(low), float(high)


def is_behind(one: Outcomes, leader: Outcomes, tail: float) -> bool:
    """Paired on the same images: a sign test for accuracy, and a bootstrap for macro-F1."""
    if one.multi_label:
        return bool(np.quantile(leader.replicates() - one.replicates(), tail) > 0)
    lost, won = int((leader.right & ~one.right).sum()), int((one.right & ~leader.right).sum())
    return lost > won and binomtest(lost, lost + won, alternative="greater").pvalue < tail


def drop_losers(field: Sequence[Runner], score: Scorer, target: float | None) -> None:
    """Give a verdict to those that more images could not make the choice."""
    results = _level(field, score)
    leader = max(results.values(), key=Outcomes.value)
    bounds = {runner: interval(outcomes, _TO_DROP) for runner, outcomes in results.items()}
    enough = [r.price for r in results if target is not None and bounds[r][0] >= target]
    for runner, outcomes in results.items():
        may_suffice = target is not None and bounds[runner][1] >= target
        if enough and runner.price > min(enough):
            runner.verdict = "a cheaper one meets the target"
        elif not may_suffice and is_behind(outcomes, leader, _TO_DROP):
            runner.verdict = "clearly behind"


def choose(field: Sequence[Runner], score: Scorer, target: float | None) -> tuple[Runner, bool]:
    """The cheapest that met the target, or else that cannot be told from the best; and which."""
    results = _level(field, score)
    leader = max(results.values(), key=Outcomes.value)
    enough = [r for r in results if target is not None and results[r].value() >= target]
    level = [r for r in results if not is_behind(results[r], leader, _TO_TELL_APART)]
    return min(enough or level, key=lambda r: (r.price, -results[r].value())), bool(enough)


def _level(field: Sequence[Runner], score: Scorer) -> dict[Runner, Outcomes]:
    """On the images that all have seen, since a budget can end a round part of the way."""
    seen = min(len(runner.predictions) for runner in field)
    return {runner: score(runner.predictions[:seen]) for runner in field}
