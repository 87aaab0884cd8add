"""Trials whose layout is what is measured, their collages, and comparisons between them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import fmean
from typing import Any

import numpy as np

from manyshot.core.options import Options, side_of
from manyshot.core.streams import chunks
from manyshot.core.task import Example, Prediction, Status
from manyshot.jobs.score import outcomes_of
from manyshot.jobs.trial_runner import Trial, TrialResult
from manyshot.papers.collageprompt.arrangers import placeable
from manyshot.papers.collageprompt.effects import Shuffles, mean_among_mates
from manyshot.papers.collageprompt.order_search import adjacency
from manyshot.papers.scored_settings import Setting
from manyshot.providers.provider import Stop
from manyshot.report.content import ReportRow
from manyshot.stats.arrays import Floats, Indices

_MISSING = Prediction(Status.UNANSWERED)

PLAIN, SINGLE, RANDOM = "no collage", "one a request", "random"


@dataclass(frozen=True)
class Arm:
    """The results of one grid and arranger. Arrays have the images in the order of their keys."""

    grid: str
    name: str
    results: Sequence[TrialResult]

    @cached_property
    def right(self) -> Floats:
        """For each image, the share of the points that got it right."""
        return np.asarray(np.mean([r.outcomes.right[_by_key(r)] for r in self.results], axis=0))

    @cached_property
    def groupings(self) -> list[Indices]:
        return [_by_key(result) // int(self.grid[0]) ** 2 for result in self.results]

    @cached_property
    def row(self) -> ReportRow:
        seconds = [reply.seconds for result in self.results for reply in result.history.replies]
        unusable = [failed for result in self.results for failed in unusable_replies(result)]
        timed = seconds and None not in seconds
        items = len(self.right) * len(self.results)
        return {
            "grid": self.grid,
            "arm": self.name,
            "accuracy": float(self.right.mean()),
            "seconds_per_item": sum(filter(None, seconds)) / items if timed else None,
            "usd_per_1000": Setting(self.results).row()["usd_per_1000"],
            "unusable_replies": fmean(unusable) if unusable else None,
        }

    def against(self, other: Arm | None) -> ReportRow:
        if other is None or other is self:
            return {}
        gain = mean_among_mates(self.right - other.right, [*self.groupings, *other.groupings])
        interval = {"low": gain.low, "high": gain.high} if gain else {}
        return {"difference": float((self.right - other.right).mean()), **interval}

    def shuffles(self) -> Shuffles | None:
        readings = [reading for result in self.results for reading in first_readings(result)]
        if not readings:
            return None
        numbers: defaultdict[object, int] = defaultdict(lambda: len(numbers))
        truth = np.array([[numbers[test.labels] for test in r.tests] for r in readings])
        predicted = np.array(
            [[numbers[s.labels] if s.labels else -1 for s in r.predictions] for r in readings]
        )
        return Shuffles(
            truth,
            np.where(
                [reading.right for reading in readings],
                truth,
                np.where(predicted == truth, -1, predicted),
            ),
            np.array([numbers[frozenset(test.item for test in r.tests)] for r in readings]),
            adjacency(side_of(self.grid)),
        )


def arms_of(results: Iterable[TrialResult]) -> dict[tuple[str, str], Arm]:
    grouped = defaultdict(list)
    for result in results:
        if "search" not in result.trial.tags:
            grouped[result.trial.tags["grid"], result.trial.tags["arm"]].append(result)
    return {key: Arm(*key, members) for key, members in grouped.items()}


@dataclass(frozen=True)
class Reading:
    """A whole collage, and what the first reply to it said of each cell."""

    tests: Sequence[Example]
    predictions: Sequence[Prediction]
    right: Sequence[bool]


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


def _by_key(result: TrialResult) -> Indices:
    return np.argsort([test.item.key for test in result.trial.tests])
