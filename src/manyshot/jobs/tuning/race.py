"""Comparing candidates on the same images, a round at a time, and choosing one."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from manyshot.core.task import Prediction
from manyshot.stats.metrics import Outcomes, chance_of_gains

_FIRST_ROUND = 50
# Dropping is for good, and is considered many times, so it takes more evidence than choosing.
_TO_DROP, _TO_CHOOSE = 0.005, 0.05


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


@dataclass(frozen=True)
class Choice:
    """The winner, and why."""

    winner: Candidate
    met_target: bool
    is_best: bool
    undecided: dict[str, float]
    """Cheaper ones that may be good enough, each with how far behind the best it may be."""


Scorer = Callable[[Sequence[Prediction]], Outcomes]


def rounds(count: int) -> Iterator[slice]:
    """Each round doubles the images seen. A remnant joins the last."""
    # The first fills a usual batch, unless that leaves nothing to save by dropping.
    start, stop = 0, _FIRST_ROUND if count >= 1.5 * _FIRST_ROUND else _FIRST_ROUND // 2
    while count >= 1.5 * stop:
        yield slice(start, stop)
        start, stop = stop, 2 * stop
    yield slice(start, count)


def is_behind(one: Outcomes, leader: Outcomes, tail: float) -> bool:
    """Paired on the same images: a sign test for accuracy, and a bootstrap for macro-F1."""
    if one.multi_label:
        return bool(np.quantile(leader.replicates() - one.replicates(), tail) > 0)
    return chance_of_gains(leader.right.astype(float) - one.right, one.groups) < tail


def drop_losers(candidates: Sequence[Candidate], score: Scorer, target: float | None) -> None:
    """Give a verdict to those that more images could not make the choice."""
    results = _on_shared_images(candidates, score)
    leader = max(results.values(), key=Outcomes.value)
    bounds = {candidate: outcomes.interval(_TO_DROP) for candidate, outcomes in results.items()}
    enough = [c.price for c in results if target is not None and bounds[c][0] >= target]
    for candidate, outcomes in results.items():
        may_suffice = target is not None and bounds[candidate][1] >= target
        if enough and candidate.price > min(enough):
            candidate.verdict = "a cheaper one meets the target"
        elif not may_suffice and is_behind(outcomes, leader, _TO_DROP):
            candidate.verdict = "clearly behind"


def choose(
    candidates: Sequence[Candidate], score: Scorer, target: float | None, margin: float
) -> Choice:
    """The cheapest that met the target; else the cheapest that is shown to be near the best.

    Not being shown to be worse is not enough, since few tests show nothing.
    """
    results = _on_shared_images(candidates, score)
    cheapest_first = sorted(results, key=lambda c: (c.price, -results[c].value()))
    best = max(cheapest_first, key=lambda c: results[c].value())
    for candidate in cheapest_first:
        if target is not None and results[candidate].value() >= target:
            return Choice(candidate, True, candidate is best, {})
    undecided: dict[str, float] = {}
    for candidate in cheapest_first[: cheapest_first.index(best)]:
        least, most = results[best].lead_over(results[candidate], _TO_CHOOSE)
        if most <= margin:
            return Choice(candidate, False, False, undecided)
        if least <= margin:
            undecided[candidate.name] = most
    return Choice(best, False, True, undecided)


def _on_shared_images(candidates: Sequence[Candidate], score: Scorer) -> dict[Candidate, Outcomes]:
    """On the images that all have seen, since a budget can end a round part of the way."""
    seen = min(len(candidate.predictions) for candidate in candidates)
    return {candidate: score(candidate.predictions[:seen]) for candidate in candidates}
