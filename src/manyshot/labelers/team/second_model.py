"""Asking the second model: with one prompt for all classes, or with one for each shortlist."""

from __future__ import annotations

import logging
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from itertools import chain

from manyshot.core.errors import BudgetReached, DoesNotFit, InputError
from manyshot.core.items import Item, fingerprint
from manyshot.core.progress import Progress
from manyshot.core.task import Example, Prediction, Task, contents_of
from manyshot.inputs.sampling import balanced_rounds
from manyshot.labelers.interface import PaidPlan, Predictions
from manyshot.labelers.prompted.plan import PromptedPlan, Series
from manyshot.labelers.prompted.planning.request_sizes import DEFAULT_BATCH_SIZE
from manyshot.labelers.prompted.prompted_labeler import PromptedLabeler
from manyshot.labelers.prompted.second_look import SecondLook
from manyshot.store.job_records import Job

logger = logging.getLogger(__name__)

SHORTLIST = 5

_MOST_CLASSES_IN_ONE_PROMPT = 100
_CLASSES_IN_A_BATCH = (30, 15, SHORTLIST)
_SHOTS_IN_A_BATCH = 4  # Each batch pays for its own examples: no cache helps.
_BATCHES_VERSION = 1

UnsureItem = tuple[Item, Prediction]
"""An image, with what the first model made of it."""


class SecondModel:
    """The prompted half of a team, with its examples settled.

    `sample` is everything that it may be asked about, to size the prompt by.
    """

    def __init__(
        self,
        labeler: PromptedLabeler,
        task: Task,
        examples: Sequence[Example],
        sample: Sequence[Item],
        looks_again: bool = False,
    ) -> None:
        self.plans_run: list[PaidPlan] = []
        self._looks_again = looks_again
        self.sized: PromptedPlan | None = None
        """For the sample, where one prompt holds every class."""
        self._labeler = replace(labeler, in_order=True, quiet=True)
        self._task, self._examples = task, examples
        self.classes_in_a_batch: int | None = None
        if len(task.classes) <= _MOST_CLASSES_IN_ONE_PROMPT:
            with suppress(DoesNotFit):
                # The sizing is recorded, so held-out images and the others get one prompt.
                self.sized = labeler.plan(task, examples, sample)
                return
        if labeler.sending.batch_api:
            raise InputError("These classes go by shortlists, which --batch-api cannot do.")
        series = labeler.series and Series(labeler.series.queries, has_one_prompt=False)
        self._labeler = replace(self._labeler, series=series)
        self._by_class = defaultdict(list)
        for example in examples:
            for name in example.labels:
                self._by_class[name].append(example)
        self.classes_in_a_batch = self._most_classes(sample[:DEFAULT_BATCH_SIZE])
        logger.info(
            "One prompt cannot hold every class, so each request has the %d or so likeliest.",
            self.classes_in_a_batch,
        )

    def plans(self, unsure: Sequence[UnsureItem]) -> Iterator[tuple[list[int], PaidPlan]]:
        """Each plan with the positions of its images, in the order given."""
        items = [item for item, _ in unsure]
        if self.classes_in_a_batch is None:
            plain = self._labeler
            labeler = SecondLook(plain, plain.prompt.ask_again) if self._looks_again else plain
            if items:
                yield list(range(len(items))), labeler.plan(self._task, self._examples, items)
            return
        positions = defaultdict(list)
        for position, item in enumerate(items):
            positions[item.key].append(position)
        batches = [
            (members, batch.classes)
            for batch in self._batches(unsure, self.classes_in_a_batch)
            if (members := sorted(p for key in batch.keys for p in positions.get(key, ())))
        ]
        for members, classes in sorted(batches, key=lambda pair: pair[0]):
            yield members, self._plan_among(classes, [items[position] for position in members])

    def submit(self, unsure: Sequence[UnsureItem], progress: Progress) -> Iterator[None]:
        for _, plan in self.plans(unsure):
            yield from plan.submit(progress)

    def ask(self, unsure: Sequence[UnsureItem], progress: Progress) -> Predictions:
        """Once the budget is reached, what was paid for earlier is still given."""
        reached = None
        for positions, plan in self.plans(unsure):
            if reached and isinstance(plan, PromptedPlan):
                keys = {position: unsure[position][0].key for position in positions}
                known = plan.recall(keys.values())
                yield from ((p, known[key]) for p, key in keys.items() if key in known)
                continue
            self.plans_run.append(plan)
            try:
                with closing(plan.run(progress)) as stream:
                    yield from ((positions[number], answer) for number, answer in stream)
            except BudgetReached as error:
                reached = error
        if reached:
            raise reached

    def close(self) -> None:
        if self.sized:
            self.sized.end_series()

    def _most_classes(self, sample: Sequence[Item]) -> int:
        for count in _CLASSES_IN_A_BATCH[:-1]:
            with suppress(DoesNotFit):
                self._plan_among(set(self._task.classes[:count]), sample)
                return count
        self._plan_among(set(self._task.classes[:SHORTLIST]), sample)
        return SHORTLIST

    def _batches(self, unsure: Sequence[UnsureItem], most_classes: int) -> list[Batch]:
        """Recorded, or one more image would regroup the rest, to be paid for again."""
        labeler = self._labeler
        shown = contents_of(self._examples)
        key = fingerprint(_BATCHES_VERSION, labeler.name, self._task.classes, shown, most_classes)
        job = Job(labeler.store, key)
        batches = [Batch(set(classes), keys) for classes, keys in job.read().shortlists]
        placed = {key for batch in batches for key in batch.keys}
        shortlists = {
            item.key: {*first.labels, *list(first.scores or ())[:SHORTLIST]}
            for item, first in unsure
            if item.key not in placed
        }
        size = labeler.prompt.batch_size or DEFAULT_BATCH_SIZE
        batches += batch_alike(shortlists, most_classes, size)
        job.update(shortlists=[(sorted(batch.classes), batch.keys) for batch in batches])
        return batches

    def _plan_among(self, classes: set[str], items: Sequence[Item]) -> PromptedPlan:
        whole, settings = self._task, self._labeler.prompt
        task = replace(
            whole,
            classes=tuple(name for name in whole.classes if name in classes),
            descriptions={n: text for n, text in whole.descriptions.items() if n in classes},
        )
        relevant = dict.fromkeys(e for name in task.classes for e in self._by_class[name])
        examples = [replace(e, labels=tuple(n for n in e.labels if n in classes)) for e in relevant]
        rounds = balanced_rounds(task, examples, settings.seed)[
            : settings.shots or _SHOTS_IN_A_BATCH
        ]
        return self._labeler.plan(task, list(chain(*rounds)), items)


@dataclass
class Batch:
    """The images of one request, and the classes that its prompt lists."""

    classes: set[str]
    keys: list[str]


def batch_alike(shortlists: Mapping[str, set[str]], most_classes: int, size: int) -> list[Batch]:
    """Greedy: the first image left starts a batch, and those that add fewest classes join it.

    `shortlists` has each image's classes by its key, the most urgent first.
    """
    left, rank = dict(shortlists), {key: number for number, key in enumerate(shortlists)}
    listing = defaultdict(set)
    for key, names in shortlists.items():
        for name in names:
            listing[name].add(key)
    batches = []
    while left:
        batch = Batch(set(), [])
        near: dict[str, int] = {}  # How many classes each image would add.
        while left and len(batch.keys) < size:
            key = min(near, key=lambda k: (near[k], rank[k])) if near else next(iter(left))
            added = left[key] - batch.classes
            if batch.keys and len(batch.classes) + len(added) > most_classes:
                break
            batch.keys.append(key)
            batch.classes |= added
            near.pop(key, None)
            for name in left.pop(key):
                listing[name].remove(key)
            for other in (other for name in added for other in listing[name]):
                near[other] = near.get(other, len(left[other])) - 1
        batches.append(batch)
    return batches
