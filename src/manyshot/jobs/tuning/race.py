"""Trying settings on the same held-out images, and choosing the cheapest that is good enough.

A setting is good enough if it is shown to reach the target, or to be within the margin of the
best. Not being shown to be worse is not enough, since few images show nothing.
"""

import logging
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from manyshot.core.errors import DoesNotFit, ModelError
from manyshot.core.summary import Forecast
from manyshot.core.task import Example, Prediction, Task
from manyshot.jobs.score import outcomes_of
from manyshot.jobs.trial_runner import DONE, UNFIT, Trial, TrialResult, TrialRunner
from manyshot.stats.metrics import Outcomes, chance_of_gains

logger = logging.getLogger(__name__)

_FIRST_ROUND = 50
# Dropping is for good, and is considered many times, so it takes more evidence than choosing.
_TO_DROP, _TO_CHOOSE = 0.005, 0.05
_FOR_SECOND_LOOKS = 0.25
"""The share by which a trial may turn out dearer than its forecast."""


@dataclass(eq=False)
class Candidate:
    """A setting in the race."""

    name: str
    trial: Trial
    """Its options and examples, with no tests."""
    forecast: Forecast | None = None
    """For a whole run, once its first replies have shown how long the answers are."""
    predictions: list[Prediction] = field(default_factory=list)
    """For the first so many of the race's images."""
    dropped: str = ""
    """Why it left the race."""

    @property
    def price(self) -> tuple[float, float]:
        """Dollars and tokens for a whole run. Tokens rank those with no price."""
        if self.forecast is None:
            return math.inf, math.inf
        dollars, usage = self.forecast.dollars, self.forecast.usage
        return math.inf if dollars is None else dollars, usage.input_tokens + usage.output_tokens

    @property
    def is_free(self) -> bool:
        return self.price == (0, 0)


@dataclass(frozen=True)
class Choice:
    """The winner, and why."""

    winner: Candidate
    tests: int
    score: float
    best_score: float
    met_target: bool
    undecided: dict[str, float]
    """Cheaper ones that may be good enough, each with how far behind the best it may be."""


@dataclass
class Race:
    """Candidates, and the held-out images that all of them label in one order."""

    runner: TrialRunner
    task: Task
    tests: Sequence[Example]
    candidates: Sequence[Candidate]
    run_size: int
    """The number of items that prices are for."""
    target: float | None
    margin: float
    allowance: float = math.inf
    """What `choose` may still spend, in the unit of `Forecast.price`."""

    @property
    def running(self) -> list[Candidate]:
        return [candidate for candidate in self.candidates if not candidate.dropped]

    def outcomes(self, candidate: Candidate, count: int | None = None) -> Outcomes:
        """On its first `count` images, or on all that it has labelled."""
        predictions = candidate.predictions[:count]
        return outcomes_of(self.task, self.tests[: len(predictions)], predictions)

    def choose(
        self, cheaper: Sequence[Candidate], fallback: Candidate, looks: Sequence[int]
    ) -> Choice | None:
        """The first of `cheaper` that is good enough, or else `fallback`, which needs no proof.

        Each is judged after each number of images in `looks`, and labels them then if it has not
        yet. The result is None if not even the fallback could be scored.
        """
        tail, undecided = _TO_CHOOSE / len(looks), dict[str, float]()
        for candidate in cheaper:
            for count in looks:
                if not self._can_compare(candidate, fallback, count):
                    break
                found, best = self.outcomes(candidate, count), self._best_rival(candidate, count)
                least_behind, most_behind = best.lead_over(found, tail)
                # Where another setting reaches the target, being near that one is not enough.
                falls_short = best.value() >= self._target > found.value()
                if self._meets_target(found, tail) or (
                    most_behind <= self.margin and not falls_short
                ):
                    undecided.pop(candidate.name, None)
                    return self._choice(candidate, count, tail, undecided)
                undecided[candidate.name] = most_behind
                may_be_near = least_behind <= self.margin and not falls_short
                if not may_be_near and found.interval(tail)[1] < self._target:
                    del undecided[candidate.name]
                if best.value() - found.value() >= self.margin and found.value() < self._target:
                    break
        seen = min(len(fallback.predictions), looks[-1])
        return self._choice(fallback, seen, tail, undecided) if seen else None

    def choose_among_running(self) -> Choice | None:
        """On the images that all have labelled, since a budget can end a round part of the way."""
        seen = min(len(candidate.predictions) for candidate in self.running)
        scores = {candidate: self.outcomes(candidate, seen).value() for candidate in self.running}
        cheapest_first = sorted(scores, key=lambda one: (one.price, -scores[one]))
        best = max(cheapest_first, key=scores.__getitem__)
        return self.choose(cheapest_first[: cheapest_first.index(best)], best, [seen])

    def narrow(self, budget: float | None) -> None:
        """Have every candidate label the images in rounds, and drop those that cannot win."""
        for part in rounds(len(self.tests)):
            running = self.running
            results = self.label(running, part, budget)
            is_cut_short = self.runner.reached_budget
            for candidate, result in zip(running, results, strict=True):
                if result.state != DONE and not (is_cut_short and candidate.predictions):
                    candidate.dropped = (
                        "not reached within the budget" if is_cut_short else result.reason
                    )
            if self.runner.stopped_by or not self.running:
                return
            if part.stop < len(self.tests):
                self._drop_losers()
            if len(self.running) == 1 and not self._is_worth_more_images(self.running[0]):
                return

    def label(
        self, candidates: Sequence[Candidate], part: slice, budget: float | None
    ) -> list[TrialResult]:
        """Run a trial of each on the next part of the images."""
        trials = [
            replace(
                trial,
                tags=trial.tags | {"part": f"{part.start + 1} to {part.stop}"},
                options=trial.options.changed(budget=budget),
                tests=self.tests[part],
            )
            for trial in (candidate.trial for candidate in candidates)
        ]
        results = self.runner.run(self.task, trials)
        for candidate, result in zip(candidates, results, strict=True):
            candidate.predictions += result.predictions
            if candidate.forecast is None and result.forecast:
                candidate.forecast = result.forecast(self.run_size)
        return results

    def price_of(self, candidate: Candidate, part: slice) -> float:
        """What labelling this part of the images would take."""
        trial = replace(candidate.trial, tests=self.tests[part])
        return self.runner.forecast(self.task, trial, len(trial.tests)).price

    @property
    def _target(self) -> float:
        """Without a target, one that nothing reaches."""
        return math.inf if self.target is None else self.target

    def _meets_target(self, outcomes: Outcomes, tail: float) -> bool:
        return self.target is not None and outcomes.interval(tail)[0] >= self.target

    def _best_rival(self, candidate: Candidate, count: int) -> Outcomes:
        rivals = (one for one in self.running if one is not candidate)
        seen = (self.outcomes(one, count) for one in rivals if len(one.predictions) >= count)
        return max(seen, key=Outcomes.value, default=self.outcomes(candidate, count))

    def _choice(
        self, winner: Candidate, count: int, tail: float, undecided: dict[str, float]
    ) -> Choice:
        found = self.outcomes(winner, count)
        best_score = max(found.value(), self._best_rival(winner, count).value())
        met_target = self._meets_target(found, tail)
        return Choice(winner, count, found.value(), best_score, met_target, undecided)

    def _can_compare(self, candidate: Candidate, fallback: Candidate, count: int) -> bool:
        """Whether both could label `count` images, and the candidate is still the cheaper."""
        if not self._catch_up(fallback, count):
            return False
        try:
            return self._catch_up(candidate, count) and candidate.price < fallback.price
        except ModelError as error:
            logger.info("%s is left out, since its trial failed: %s", candidate.name, error)
            self.runner.resume()
            return False

    def _catch_up(self, candidate: Candidate, count: int) -> bool:
        """False if that does not fit the allowance or the model. Raises what else stops it."""
        part = slice(len(candidate.predictions), count)
        if part.start >= count:
            return True
        try:
            if (1 + _FOR_SECOND_LOOKS) * self.price_of(candidate, part) > self.allowance:
                return False
        except DoesNotFit:
            return False
        (result,) = self.label([candidate], part, candidate.trial.options.budget)
        if self.runner.stopped_by:
            raise self.runner.stopped_by
        if result.forecast:
            self.allowance -= result.forecast(count - part.start).price
        return result.state != UNFIT

    def _is_worth_more_images(self, winner: Candidate) -> bool:
        """Whether they are free, or may yet show that it meets the target."""
        low, high = self.outcomes(winner).interval(_TO_DROP)
        return winner.is_free or low < self._target <= high

    def _drop_losers(self) -> None:
        """Drop those that more images could not make the choice."""
        results = {candidate: self.outcomes(candidate) for candidate in self.running}
        leader = max(results, key=lambda candidate: results[candidate].value())
        enough = [one.price for one in results if self._meets_target(results[one], _TO_DROP)]
        for candidate, found in results.items():
            may_suffice = found.interval(_TO_DROP)[1] >= self._target or (
                candidate.price < leader.price
                and results[leader].value() - found.value() < self.margin
            )
            if enough and candidate.price > min(enough):
                candidate.dropped = "a cheaper one meets the target"
            elif not may_suffice and _is_behind(found, results[leader]):
                candidate.dropped = "clearly behind"


def rounds(count: int) -> Iterator[slice]:
    """Each round doubles the images seen. A remnant joins the last."""
    # The first fills a usual batch, unless that leaves nothing to save by dropping.
    start, stop = 0, _FIRST_ROUND if count >= 1.5 * _FIRST_ROUND else _FIRST_ROUND // 2
    while count >= 1.5 * stop:
        yield slice(start, stop)
        start, stop = stop, 2 * stop
    yield slice(start, count)


def _is_behind(one: Outcomes, leader: Outcomes) -> bool:
    """Paired on the same images: a sign test for accuracy, and a bootstrap for macro-F1."""
    if one.multi_label:
        return bool(np.quantile(leader.replicates() - one.replicates(), _TO_DROP) > 0)
    return chance_of_gains(leader.right.astype(float) - one.right, one.groups) < _TO_DROP
