"""Any labeler, with each clip labelled by its frames."""

from __future__ import annotations

import logging
import math
from array import array
from bisect import bisect_right
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import chain, repeat
from typing import TYPE_CHECKING

import numpy as np

from manyshot.core.item_spool import varieties
from manyshot.core.items import Item
from manyshot.core.parts import Kind, Part
from manyshot.core.progress import Progress, no_progress
from manyshot.core.prompt import Prompt
from manyshot.core.scratch import Spool
from manyshot.core.streams import READERS, Mapped, map_ahead
from manyshot.core.summary import Estimate, Forecast, Spending
from manyshot.core.task import Example, Prediction, Status, Task
from manyshot.core.wording import counted
from manyshot.inputs.frames import frames_of
from manyshot.labelers.background import combined, named_background
from manyshot.labelers.clip_examples import as_stills
from manyshot.labelers.interface import History, Observations, PaidPlan, Plan, Predictions, Wrapper
from manyshot.store import Store

if TYPE_CHECKING:
    from manyshot.labelers.local import LocalLabeler

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class ByFrames(Wrapper):
    """The labeler inside sees only stills, as examples and as items."""

    store: Store
    background: str | None = None
    """The class that the user named as meaning that nothing is there."""
    local: Callable[[], LocalLabeler] | None = None
    """Makes the labeler whose encoder chooses the frames of examples."""

    def plan(self, task: Task, examples: Sequence[Example], items: Sequence[Item]) -> Plan:
        return self.plan_together({"": (task, examples)}, items)[""]

    def plan_together(
        self, asked: Mapping[str, tuple[Task, Sequence[Example]]], items: Sequence[Item]
    ) -> dict[str, Plan]:
        shown = (example.item for _, examples in asked.values() for example in examples)
        if not any(item.kind is Kind.CLIP for item in chain(shown, varieties(items))):
            return self.labeler.plan_together(asked, items)
        plans: dict[str, Plan] = {}

        def plan_frames(name: str, frames: Sequence[Item], progress: Progress) -> Plan:
            if not plans:  # Every attribute has the same frames.
                stills = {n: (t, self.stills(t, some, progress)) for n, (t, some) in asked.items()}
                plans.update(self.labeler.plan_together(stills, frames))
            return plans[name]

        return {
            name: _ClipPlan(self, task, items, partial(plan_frames, name))
            for name, (task, _) in asked.items()
        }

    def stills(self, task: Task, examples: Sequence[Example], progress: Progress) -> list[Example]:
        if not any(example.item.kind is Kind.CLIP for example in examples):
            return list(examples)
        background, local = named_background(task, self.background), self.local and self.local()
        return as_stills(examples, background, self.store, local, progress)


class _ClipPlan(PaidPlan):
    """In the wrapped plan, each item's frames lie together. An item that is no clip has one.

    Reading the clips takes long, so that plan is made when it is first needed.
    """

    def __init__(
        self,
        labeler: ByFrames,
        task: Task,
        items: Sequence[Item],
        plan_frames: Callable[[Sequence[Item], Progress], Plan],
    ) -> None:
        self._labeler, self._task, self._items = labeler, task, items
        self._plan_frames = plan_frames
        self._plan: Plan | None = None
        self._starts = array("q", [0])
        """Where each item's frames begin, and where the last one's end."""
        self._deciding = np.full(len(items), -1)

    def estimate(self) -> Estimate:
        return self._wrapped().estimate()

    def spent(self) -> Spending:
        return self._plan.spent() if self._plan else Spending()

    def observed(self) -> Observations:
        """A clip looks as its deciding frame does."""
        seen = self._plan.observed() if self._plan else Observations()
        if drift := seen.drift:
            drift = replace(drift, strangest=[*dict.fromkeys(map(self._owner, drift.strangest))])
        return replace(seen, drift=drift, looks=seen.looks and seen.looks.of(self._deciding))

    def run(self, progress: Progress) -> Predictions:
        """A clip stays pending until all its frames are done."""
        plan, waiting = self._wrapped(progress), np.diff(self._starts)
        answers, in_part = Spool(repeat(Prediction(Status.PENDING), self._starts[-1])), []
        with closing(plan.run(progress)) as stream:
            for number, answer in stream:
                position = self._owner(number)
                answers[number], waiting[position] = answer, waiting[position] - 1
                if waiting[position]:
                    continue
                start, best = self._starts[position], 0
                if self._parts[start]:
                    frames = answers[start : self._starts[position + 1]]
                    best, answer = combined(self._task, frames, self._background)
                    if answer.status.answered:
                        answer = replace(answer, time=self._frame(start + best).part.time)
                        in_part += [position] * any(one.status.failed for one in frames)
                self._deciding[position] = start + best
                yield position, answer
        if in_part:
            logger.warning(
                "Labelled %s of which a part is missing or has no answer, such as %s.",
                *(counted(len(in_part), "clip"), self._items[min(in_part)].name),
            )

    @property
    def recipe(self) -> str | None:
        return self._wrapped().paid.recipe

    def submit(self, progress: Progress) -> Iterator[None]:
        yield from self._wrapped(progress).paid.submit(progress)

    def forecast(self, items: int) -> Forecast:
        paid = self._wrapped().paid
        return paid.forecast(math.ceil(items * self._starts[-1] / max(len(self._items), 1)))

    def history(self) -> History:
        return self._plan.paid.history() if self._plan else History()

    def first_prompt(self, progress: Progress) -> Prompt | None:
        return self._wrapped(progress).paid.first_prompt(progress)

    def _wrapped(self, progress: Progress = no_progress) -> Plan:
        if self._plan is None:
            self._parts = Spool(self._sample(progress))
            frames = Mapped(self._frame, range(len(self._parts)))
            self._plan = self._plan_frames(frames, progress)
        return self._plan

    def _sample(self, progress: Progress) -> Iterator[Part | None]:
        def parts_of(item: Item) -> Sequence[Part | None]:
            return [None if f is item else f.part for f in frames_of(item, self._labeler.store)]

        del self._starts[1:]
        for done, parts in enumerate(map_ahead(parts_of, self._items, READERS), 1):
            self._starts.append(self._starts[-1] + len(parts))
            progress("Reading clips", done, len(self._items))
            yield from parts

    def _owner(self, frame: int) -> int:
        return bisect_right(self._starts, frame) - 1

    def _frame(self, number: int) -> Item:
        item, part = self._items[self._owner(number)], self._parts[number]
        return replace(item, part=part) if part else item

    @cached_property
    def _background(self) -> str | None:
        """It comes from the task and the examples. What the collection mostly shows has no say."""
        if not (name := named_background(self._task, self._labeler.background)):
            closeness = self._wrapped().observed().closeness
            name = closeness.ordinary[0] if closeness and len(closeness.ordinary) == 1 else None
        if name:
            logger.info("A clip is %s only if no frame shows anything else.", name)
        elif not (self._task.multi_label or self._task.allow_unknown):
            logger.warning(
                "A clip gets the class of its surest frames. If one class means that nothing is "
                "there, name it with --background, so that a brief visit counts."
            )
        return name
