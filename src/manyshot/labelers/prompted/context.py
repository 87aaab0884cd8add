"""Context for those with no examples: some of the collection itself, shown before the queries."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import cycle
from typing import Any

from manyshot.errors import InputError
from manyshot.hashing import fingerprint
from manyshot.inputs.sampling import distinct
from manyshot.items import Item
from manyshot.labelers.base import Plan, Predictions, Progress, add_up
from manyshot.labelers.prompted.labeler import Context, PromptedLabeler
from manyshot.options import Options
from manyshot.store.notes import Notes
from manyshot.task import Example, Prediction, Status, Task


@dataclass(frozen=True)
class WithContext:
    labeler: PromptedLabeler

    @property
    def name(self) -> str:
        return self.labeler.name

    def plan(self, task: Task, examples: Sequence[Example], items: Sequence[Item]) -> Plan:
        if examples or items[0].question:
            raise InputError("--context is for images with no examples, which would serve better.")
        chosen = self._choose(items)
        if self.labeler.options.context == "self-labelled":
            return _SelfLabelledPlan(self.labeler, task, chosen, items)
        return replace(self.labeler, context=[(item, None) for item in chosen]).plan(
            task, (), items
        )

    def _choose(self, items: Sequence[Item]) -> list[Item]:
        """Remembered for the job, or adding images would change the prompt of every answer."""
        options = self.labeler.options
        by_key = {item.key: item for item in distinct(items, options.seed)}
        notes = Notes(self.labeler.store, "context")
        note = fingerprint(self.labeler.job, options.seed, options.context_size)
        keys = notes.get(note)
        if not keys or not by_key.keys() >= set(keys):
            notes.put(note, keys := list(by_key)[: options.context_size])
        return [by_key[key] for key in keys]


def one_at_a_time(options: Options) -> Options:
    return replace(options.without_collage(), batch_size=1)


def self_labelled(items: Sequence[Item], predictions: Sequence[Prediction]) -> Context:
    """An image that the model could not label stays in, without a label."""
    pairs = zip(items, predictions, strict=True)
    return [(item, answer.labels if answer.status is Status.OK else None) for item, answer in pairs]


def placeholder_labels(task: Task, items: Sequence[Item]) -> Context:
    """To price a prompt whose labels the model has yet to give."""
    return [(item, (name,)) for item, name in zip(items, cycle(task.classes))]


class _SelfLabelledPlan:
    def __init__(
        self, labeler: PromptedLabeler, task: Task, chosen: Sequence[Item], items: Sequence[Item]
    ) -> None:
        self._chosen = chosen
        self._labeler, self._task, self._items = labeler, task, items
        singly = replace(labeler, options=one_at_a_time(labeler.options))
        self._first = singly.plan(task, (), chosen)
        known = [answer for item in chosen if (answer := self._first.recall(item.key))]
        self._second = self._plan_with(
            self_labelled(chosen, known)
            if len(known) == len(chosen)
            else placeholder_labels(task, chosen)
        )

    def estimate(self) -> dict[str, Any]:
        return add_up([self._first.estimate(), self._second.estimate()])

    def spent(self) -> dict[str, Any]:
        second = self._second.spent()
        return add_up([self._first.spent(), second]) | {"reused": second["reused"]}

    def run(self, progress: Progress) -> Predictions:
        predictions = {}
        with closing(self._first.run(progress)) as stream:
            for position, prediction in stream:
                predictions[position] = prediction
                progress("Labelling the context", len(predictions), len(self._chosen))
        self._second = self._plan_with(
            self_labelled(self._chosen, [predictions[i] for i in sorted(predictions)])
        )
        yield from self._second.run(progress)

    def _plan_with(self, context: Context) -> Plan:
        return replace(self._labeler, context=context).plan(self._task, (), self._items)
