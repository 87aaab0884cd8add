"""Context for those with no examples: some of the collection itself, shown before the queries."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import cycle

from manyshot.core.errors import InputError
from manyshot.core.items import Item, fingerprint
from manyshot.core.progress import Progress
from manyshot.core.prompt import Prompt
from manyshot.core.summary import Estimate, Forecast, Spending
from manyshot.core.task import Example, Prediction, Status, Task
from manyshot.inputs.distinct import DistinctItems
from manyshot.labelers.interface import History, Labeler, PaidPlan, Plan, Predictions
from manyshot.labelers.prompted.plan import PromptedPlan
from manyshot.labelers.prompted.planning.sizing import Context
from manyshot.labelers.prompted.prompted_labeler import PromptedLabeler
from manyshot.labelers.running import collect_all
from manyshot.store.job_records import Job


@dataclass(frozen=True)
class WithContext(Labeler):
    """A prompted labeler that first shows `size` of the items, bare or with its own labels."""

    labeler: PromptedLabeler
    size: int
    self_labelled: bool

    @property
    def name(self) -> str:
        return self.labeler.name

    def plan(self, task: Task, examples: Sequence[Example], items: Sequence[Item]) -> Plan:
        if examples or items[0].question:
            raise InputError("--context is for images with no examples, which would serve better.")
        chosen = self._choose(items)
        if self.self_labelled:
            return _SelfLabelledPlan(self.labeler, task, chosen, items)
        unlabelled = [(item, None) for item in chosen]
        return replace(self.labeler, context=unlabelled).plan(task, (), items)

    def _choose(self, items: Sequence[Item]) -> list[Item]:
        """Recorded for the job, or adding images would change the prompt of every answer."""
        seed = self.labeler.prompt.seed
        by_key = {item.key: item for item in DistinctItems(items, seed)}
        job = Job(self.labeler.store, fingerprint(self.labeler.job, seed, self.size))
        keys = job.read().context
        if not keys or not by_key.keys() >= set(keys):
            job.update(context=(keys := list(by_key)[: self.size]))
        return [by_key[key] for key in keys]


def self_labelled(items: Sequence[Item], predictions: Sequence[Prediction]) -> Context:
    """An image that the model could not label stays in, without a label."""
    pairs = zip(items, predictions, strict=True)
    return [(item, answer.labels if answer.status is Status.OK else None) for item, answer in pairs]


def placeholder_labels(task: Task, items: Sequence[Item]) -> Context:
    """To price a prompt whose labels the model has yet to give."""
    return [(item, (name,)) for item, name in zip(items, cycle(task.classes))]


class _SelfLabelledPlan(PaidPlan):
    """Labels the context one image at a time, and then the items."""

    def __init__(
        self, labeler: PromptedLabeler, task: Task, chosen: Sequence[Item], items: Sequence[Item]
    ) -> None:
        self._labeler, self._task, self._chosen, self._items = labeler, task, chosen, items
        singly = replace(labeler.prompt, collage=None, batch_size=1)
        self._first = replace(labeler, prompt=singly, arrangement=None).plan(task, (), chosen)
        known = self._first.recall(item.key for item in chosen)
        self._has_labels = len(known) == len(chosen)
        context = placeholder_labels(task, chosen)
        if self._has_labels:
            context = self_labelled(chosen, [known[item.key] for item in chosen])
        self._main = self._plan_with(context)

    def estimate(self) -> Estimate:
        return self._first.estimate() + self._main.estimate()

    def spent(self) -> Spending:
        first = self._first.spent()
        # The context's images are among the items, and would count as reused twice.
        once = first.traffic and replace(first.traffic, reused=0)
        return replace(first, traffic=once) + self._main.spent()

    @property
    def recipe(self) -> str:
        return self._main.recipe

    def forecast(self, items: int) -> Forecast:
        return self._main.forecast(items)

    def history(self) -> History:
        return self._first.history() + self._main.history()

    def first_prompt(self, progress: Progress) -> Prompt | None:
        return self._first.first_prompt(progress) or self._main.first_prompt(progress)

    def submit(self, progress: Progress) -> Iterator[None]:
        if self._labeler.sending.batch_api:
            yield from self._first.submit(progress)
            self._label_the_context(progress)
            yield
            yield from self._main.submit(progress)

    def run(self, progress: Progress) -> Predictions:
        self._label_the_context(progress)
        yield from self._main.run(progress)

    def _label_the_context(self, progress: Progress) -> None:
        if not self._has_labels:
            stream = self._first.run(progress)
            answers = collect_all(stream, len(self._chosen), progress, "Labelling the context")
            self._main = self._plan_with(self_labelled(self._chosen, answers))
            self._has_labels = True

    def _plan_with(self, context: Context) -> PromptedPlan:
        return replace(self._labeler, context=context).plan(self._task, (), self._items)
