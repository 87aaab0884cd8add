"""Trials whose layout is what is measured, and the collages of a finished one."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from manyshot.core.grid_sizes import side_of
from manyshot.core.options import Options
from manyshot.core.streams import chunks
from manyshot.core.task import Example, Prediction, Status
from manyshot.jobs.truth import outcomes_of
from manyshot.labelers.prompted.grids.arranger import placeable
from manyshot.labelers.prompted.grids.layout import Indices
from manyshot.papers.studies.trials import Trial, TrialResult
from manyshot.providers.base import Stop

_MISSING = Prediction(Status.UNANSWERED)


@dataclass(frozen=True)
class Reading:
    """A whole collage, and what the first reply to it said of each cell."""

    tests: Sequence[Example]
    predictions: Sequence[Prediction]
    right: Sequence[bool]


def placeable_tests(tests: Sequence[Example]) -> list[Example]:
    by_item = {test.item: test for test in tests}
    return [by_item[item] for item in placeable(list(by_item), seed=0)]


def laid_out(
    options: Options,
    tests: Sequence[Example],
    order: Indices,
    examples: Sequence[Example],
    **tags: Any,
) -> Trial:
    trial = Trial(tags, options, [tests[int(i)] for i in order.flat], examples, arranged=True)
    return replace(trial, replicate=trial.name)


def first_readings(result: TrialResult) -> Iterator[Reading]:
    """A cell that was asked again was in another collage then, so only first replies count.

    As in the paper's data, a collage that got no answer at all is left out.
    """
    tests, cells = result.trial.tests, side_of(result.trial.options.collage or "") ** 2
    first: dict[tuple[str, ...], Sequence[Prediction]] = {}
    for keys, answers in _replies(result):
        for collage, its_answers in zip(chunks(keys, cells), chunks(answers, cells), strict=True):
            if any(answer.status.answered for answer in its_answers):
                first.setdefault(tuple(collage), its_answers)
    for members in chunks(tests, cells):
        if len(members) == cells and (
            predictions := first.get(tuple(test.item.key for test in members))
        ):
            yield Reading(
                members, predictions, outcomes_of(result.task, members, predictions).right.tolist()
            )


def unusable_replies(result: TrialResult) -> list[bool]:
    """For each reply, whether it left a query without a class."""
    if result.history.style is None:
        return []
    return [
        not all(answer.status.answered for answer in predictions)
        for _, predictions in _replies(result)
    ]


def _replies(result: TrialResult) -> Iterator[tuple[Sequence[str], Sequence[Prediction]]]:
    style = result.history.style
    if style is None:  # The local reader never asks twice.
        yield [test.item.key for test in result.trial.tests], result.predictions
        return
    for reply in result.history.replies:
        predictions = {}
        if reply.stop in (Stop.FINISHED, Stop.CUT_OFF):
            predictions = style.read(reply.text, [None] * reply.queries, reply.stop == Stop.CUT_OFF)
        yield reply.keys, [predictions.get(position, _MISSING) for position in range(reply.queries)]
