"""Plans for several attributes that share one paid plan, so that each image is paid for once."""

from __future__ import annotations

import logging
from array import array
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import repeat

from manyshot.core.items import Item, ItemId
from manyshot.core.progress import Progress
from manyshot.core.prompt import Prompt
from manyshot.core.scratch import Spool
from manyshot.core.streams import Mapped
from manyshot.core.summary import Estimate, Setup, Spending, Traffic
from manyshot.core.task import HUMAN, Example, Prediction, Status, Task
from manyshot.core.wording import counted
from manyshot.labelers.interface import Labeler, PaidPlan, Plan, Predictions
from manyshot.labelers.prompted.styles.joint import JointTask
from manyshot.labelers.running import Stopper, fill

logger = logging.getLogger(__name__)


def plan_jointly(
    labeler: Labeler, asked: Mapping[str, tuple[Task, Sequence[Example]]], items: Sequence[Item]
) -> dict[str, Plan]:
    task = JointTask.of({name: part for name, (part, _) in asked.items()})
    merged: dict[ItemId, Example] = {}
    for name, (_, examples) in asked.items():
        for example in examples:
            so_far = merged.get(key := example.item.id) or replace(example, labels=())
            source = example.source if so_far.source == HUMAN else so_far.source
            labels = so_far.labels + task.tagged(name, example.labels)
            merged[key] = Example(so_far.item, labels, source)
    shared = _Shared(labeler, task, items, labeler.plan(task, list(merged.values()), items))
    return {name: _AttributePlan(shared, name, examples) for name, (_, examples) in asked.items()}


@dataclass
class _Shared:
    """The joint plan runs once, for whichever attribute is first."""

    labeler: Labeler
    task: JointTask
    items: Sequence[Item]
    plan: Plan
    _answers: Spool[Prediction] | None = None
    _stopper: Stopper | None = None

    def answers(self, progress: Progress) -> Predictions:
        """Then raises whatever stopped the plan."""
        if self._answers is None:
            self._answers = Spool(repeat(Prediction(Status.PENDING), len(self.items)))
            self._stopper = fill(self._answers, self.plan.run(progress), progress, "Asking")
        yield from ((n, one) for n, one in enumerate(self._answers) if one.status != Status.PENDING)
        if self._stopper:
            raise self._stopper


class _AttributePlan(PaidPlan):
    """The first one bears the joint plan's cost. Each asks alone for the answers that it lacks."""

    def __init__(self, shared: _Shared, name: str, examples: Sequence[Example]) -> None:
        self._shared, self._name, self._examples = shared, name, examples
        self._pays = name == next(iter(shared.task.parts))
        self._again: Plan | None = None

    def estimate(self) -> Estimate:
        joint, first = self._shared.plan.estimate(), next(iter(self._shared.task.parts))
        caveats = (*joint.caveats, f"The requests for {first} also ask about the other attributes.")
        return joint if self._pays else Estimate(joint.setup, traffic=Traffic(), caveats=caveats)

    def spent(self) -> Spending:
        joint = self._shared.plan.spent()
        spent = joint if self._pays else replace(joint, cost_usd=0.0, traffic=Traffic())
        return spent + replace(self._again.spent(), setup=Setup()) if self._again else spent

    @property
    def recipe(self) -> str | None:
        return self._shared.plan.paid.recipe

    def submit(self, progress: Progress) -> Iterator[None]:
        return self._shared.plan.paid.submit(progress) if self._pays else iter(())

    def first_prompt(self, progress: Progress) -> Prompt | None:
        return self._shared.plan.paid.first_prompt(progress)

    def run(self, progress: Progress) -> Predictions:
        shared, gaps = self._shared, array("q")
        for position, joint in shared.answers(progress):
            answer = shared.task.part_of(self._name, joint)
            if answer.status is Status.UNANSWERED:
                gaps.append(position)
            else:
                yield position, answer
        if not gaps:
            return
        images = counted(len(gaps), "image")
        logger.info("The replies lack %s for %s, so that is asked alone.", self._name, images)
        task, items = shared.task.parts[self._name], Mapped(shared.items.__getitem__, gaps)
        self._again = shared.labeler.plan(task, self._examples, items)
        with closing(self._again.run(progress)) as answers:
            yield from ((gaps[number], answer) for number, answer in answers)
