"""A job in two halves, so that one labeler can plan for several attributes' jobs in between."""

from collections.abc import Generator, Sequence
from contextlib import closing
from dataclasses import dataclass

from manyshot.core.items import Item
from manyshot.core.options import Options
from manyshot.core.task import Example, Task
from manyshot.jobs.result import Result
from manyshot.labelers.factory import LabelerFactory
from manyshot.labelers.interface import Plan


@dataclass(frozen=True)
class Ask:
    """What a job wants planned: a task, with the examples and items of each fold."""

    factory: LabelerFactory
    options: Options
    task: Task
    folds: Sequence[tuple[Sequence[Example], Sequence[Item]]]

    def plans(self) -> list[Plan]:
        labeler = self.factory.build(self.options)
        return [labeler.plan(self.task, examples, items) for examples, items in self.folds]


Steps = Generator[Ask, list[Plan], Result]
"""A job that stops once, to be sent its plans."""


def finish(steps: Steps, plans: list[Plan]) -> Result:
    try:
        steps.send(plans)
    except StopIteration as end:
        result: Result = end.value
        return result
    raise AssertionError("A job asks only once.")


def run_alone(steps: Steps) -> Result:
    with closing(steps):
        return finish(steps, next(steps).plans())
