"""Collages first, and then the cells that the model was unsure of, as single images."""

import heapq
import logging
import math
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace

from manyshot.core.errors import BudgetReached, ManyshotError
from manyshot.core.items import Item
from manyshot.core.progress import Progress
from manyshot.core.prompt import Prompt
from manyshot.core.summary import Estimate, Forecast, Setup, Spending
from manyshot.core.task import Example, Prediction, Task
from manyshot.core.wording import dollars
from manyshot.labelers.interface import History, Labeler, PaidPlan, Predictions
from manyshot.labelers.prompted.plan import PromptedPlan
from manyshot.labelers.prompted.prompted_labeler import PromptedLabeler

logger = logging.getLogger(__name__)

UNSURE = 0.7
"""A cell with a lower confidence may be asked again."""
_ITEMS_TO_PRICE_BY = 50


@dataclass(frozen=True)
class SecondLook(Labeler):
    """At most `share` of the items get one, the least sure first."""

    collages: PromptedLabeler
    share: float

    @property
    def name(self) -> str:
        return self.collages.name

    @property
    def singles(self) -> PromptedLabeler:
        """Its examples are drawn as they are for the collages, so they can come from one cache."""
        prompt = replace(self.collages.prompt, collage=None, batch_size=None)
        return replace(self.collages, prompt=prompt, arrangement=None, in_order=True, quiet=True)

    def plan(self, task: Task, examples: Sequence[Example], items: Sequence[Item]) -> PaidPlan:
        return _SecondLookPlan(self, task, examples, items)


class _SecondLookPlan(PaidPlan):
    def __init__(
        self, labeler: SecondLook, task: Task, examples: Sequence[Example], items: Sequence[Item]
    ) -> None:
        self._collages = labeler.collages.plan(task, examples, items)
        self._labeler, self._task, self._examples, self._items = labeler, task, examples, items
        self._most = math.floor(labeler.share * len(items))
        self._again: PromptedPlan | None = None
        self._asked_again = 0

    def estimate(self) -> Estimate:
        estimate = self._collages.estimate()
        if not (self._most and estimate.traffic and estimate.traffic.requests):
            return estimate
        most = dollars(self._singles(self._items[:_ITEMS_TO_PRICE_BY]).forecast(self._most).dollars)
        note = (
            f"Up to {self._most:,} unsure cells are asked again singly, which adds at most {most}."
        )
        return replace(estimate, caveats=(*estimate.caveats, note))

    def spent(self) -> Spending:
        spent = replace(self._collages.spent(), asked_again=self._asked_again)
        return spent + replace(self._again.spent(), setup=Setup()) if self._again else spent

    def forecast(self, items: int) -> Forecast:
        """With as large a share asked again as so far."""
        forecast, again = self._collages.forecast(items), items * self._asked_again
        return (
            forecast + self._again.forecast(again // len(self._items)) if self._again else forecast
        )

    def history(self) -> History:
        return self._collages.history() + (self._again.history() if self._again else History())

    @property
    def recipe(self) -> str:
        return self._collages.recipe

    def submit(self, progress: Progress) -> Iterator[None]:
        return self._collages.submit(progress)

    def first_prompt(self, progress: Progress) -> Prompt | None:
        return self._collages.first_prompt(progress)

    def run(self, progress: Progress) -> Predictions:
        """Whatever stops it, a cell keeps the answer that it has."""
        held: dict[int, Prediction] = {}
        try:
            yield from self._hold_the_unsure(held, progress)
            try:
                yield from self._look_again(held, progress)
            except BudgetReached as reached:
                logger.warning("%s The other unsure cells keep their answers.", reached)
        except (ManyshotError, KeyboardInterrupt):
            yield from held.items()
            raise
        yield from held.items()

    def _hold_the_unsure(self, held: dict[int, Prediction], progress: Progress) -> Predictions:
        surest_first: list[tuple[float, str, int]] = []
        with closing(self._collages.run(progress)) as answers:
            for position, answer in answers:
                if answer.confidence is None or answer.confidence >= UNSURE:
                    yield position, answer
                    continue
                held[position], key = answer, self._items[position].key
                heapq.heappush(surest_first, (-answer.confidence, key, position))
                if len(held) > self._most:
                    *_, surest = heapq.heappop(surest_first)
                    yield surest, held.pop(surest)

    def _look_again(self, held: dict[int, Prediction], progress: Progress) -> Predictions:
        """Takes each out of `held` as its new answer comes."""
        positions = sorted(held, key=lambda one: (held[one].confidence, self._items[one].key))
        if not positions:
            return
        self._again = self._singles([self._items[position] for position in positions])
        with closing(self._again.run(progress)) as answers:
            for number, answer in answers:
                if answer.status.answered:
                    del held[positions[number]]
                    self._asked_again += 1
                    yield positions[number], answer

    def _singles(self, items: Sequence[Item]) -> PromptedPlan:
        return self._labeler.singles.plan(self._task, self._examples, items)
