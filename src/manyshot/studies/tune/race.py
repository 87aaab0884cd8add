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
class Candidate:
    """A candidate in the race."""

    name: str
    price: tuple[float, float] = (math.inf, math.inf)
    """Dollars and tokens for a whole run. Tokens rank those with no price."""
    predictions: list[Prediction] = field(default_factory=list)
    """For the first so many of the race's images."""
    verdict: str = ""
    """Why it left the race."""

    @property
    def is_free(self) -> bool:
        return self.price == (0, 0)


Scorer = Callable[[Sequence[Prediction]], Outcomes]


def rounds(count: int) -> Iterator[slice]:
    """Each round doubles the images seen. A remnant joins the last."""
    # The first fills a usual batch, unless that leaves nothing to save by dropping.
    start, stop = 0, _FIRST_ROUND if count >= 1.5 * _FIRST_ROUND else _FIRST_ROUND // 2
    while count >= 1.5 * stop:
        yield slice(start, stop)
        start, stop = stop, 2 * stop
    yield slice(start, count)


def interval(outcomes: Outcomes, tail: float = _TO_TELL_APART) -> tuple[float, float]:
    """Exact for accuracy, and a bootstrap for macro-F1."""
    if outcomes.multi_label:
        low, high = np.quantile(outcomes.replicates(), [tail, 1 - tail])
        # A bootstrap calls a clean sheet certain, so allow for failures too rare to have shown.
        low = min(low, outcomes.value() * tail ** (1 / len(outcomes.right)))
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


def drop_losers(candidates: Sequence[Candidate], score: Scorer, target: float | None) -> None:
    """Give a verdict to those that more images could not make the choice."""
    results = _on_shared_images(candidates, score)
    leader = max(results.values(), key=Outcomes.value)
    bounds = {candidate: interval(outcomes, _TO_DROP) for candidate, outcomes in results.items()}
    enough = [c.price for c in results if target is not None and bounds[c][0] >= target]
    for candidate, outcomes in results.items():
        may_suffice = target is not None and bounds[candidate][1] >= target
        if enough and candidate.price > min(enough):
            candidate.verdict = "a cheaper one meets the target"
        elif not may_suffice and is_behind(outcomes, leader, _TO_DROP):
            candidate.verdict = "clearly behind"


def choose(
    candidates: Sequence[Candidate], score: Scorer, target: float | None
) -> tuple[Candidate, bool]:
    """The cheapest that met the target, with True; else the cheapest that ties with the best."""
    results = _on_shared_images(candidates, score)
    leader = max(results.values(), key=Outcomes.value)
    enough = [c for c in results if target is not None and results[c].value() >= target]
    tied = [c for c in results if not is_behind(results[c], leader, _TO_TELL_APART)]
    return min(enough or tied, key=lambda c: (c.price, -results[c].value())), bool(enough)


def _on_shared_images(candidates: Sequence[Candidate], score: Scorer) -> dict[Candidate, Outcomes]:
    """On the images that all have seen, since a budget can end a round part of the way."""
    seen = min(len(candidate.predictions) for candidate in candidates)
    return {candidate: score(candidate.predictions[:seen]) for candidate in candidates}
