"""Search methods by steps (the paper's Table 6), and one search by generation (Figure 10)."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from manyshot.core.options import Options, side_of
from manyshot.core.task import Example
from manyshot.jobs.trial_runner import Trial
from manyshot.papers.collageprompt.arms import laid_out
from manyshot.papers.collageprompt.order_search import (
    Evolution,
    Features,
    Scorer,
    SearchResult,
    exhaustive,
    genetic,
    random_search,
    whole_collages,
)
from manyshot.report.content import ReportRow
from manyshot.stats.arrays import Indices

if TYPE_CHECKING:
    from manyshot.papers.collageprompt.predictors import Predictor

GENERATIONS = "by generation"

_STEPS = (100, 500, 1000, 1500)
_STEPS_FOR_2X2 = (5, 10, 15, 24)
_COLLAGES_TO_FOLLOW = 2

Search = Callable[[Scorer], SearchResult]


@dataclass
class Searches:
    """Runs each search method, and keeps what it took.

    Each search's winners are also read by the model, for their real accuracy.
    """

    tests: Sequence[Example]
    features: Features | None
    """None on a dry run, which searches nothing."""
    count: int
    rows: dict[str, ReportRow] = field(default_factory=dict)
    """What each search took and found, by the name of its trial."""

    def trials(
        self, options: Options, examples: Sequence[Example], arm: str, predictor: Predictor
    ) -> Iterator[Trial]:
        cells, network = side_of(predictor.grid) ** 2, predictor.network
        random = np.random.default_rng(options.seed)
        groups = whole_collages(random.permutation(len(self.tests)), cells)[: self.count]
        if not len(groups):
            return

        def trial(orders: Indices, **more: Any) -> Trial:
            order = np.take_along_axis(groups[: len(orders)], orders, axis=1)
            tags = {"grid": predictor.grid, "arm": arm, **more, "seed": options.seed}
            return replace(laid_out(options, self.tests, order, examples, **tags), is_scored=False)

        score = None
        if self.features is not None:
            score = network.scorer(network.embedded(self.features[groups]))
        unsearched = SearchResult(np.indices(groups.shape)[1], np.zeros(1, np.float32), 0)
        for name, steps, search in _methods(len(groups), cells, random):
            started = time.perf_counter()
            found = search(score) if score else unsearched
            seconds = (time.perf_counter() - started) / len(groups)
            yield (searched := trial(found.orders, search=name, steps=steps))
            fitness = float(found.fitness.mean())
            self.rows[searched.name] = {
                "scored": found.steps,
                "seconds": seconds,
                "fitness": fitness,
            }
        followed = min(_COLLAGES_TO_FOLLOW, len(groups))
        history = genetic(score, followed, cells, random).history if score else []
        for generation in _first_middle_last(len(history)):
            yield trial(history[generation], search=GENERATIONS, generation=generation)


def _methods(
    count: int, cells: int, random: np.random.Generator
) -> Iterator[tuple[str, int, Search]]:
    ladder = _STEPS_FOR_2X2 if cells == 4 else _STEPS
    size: dict[str, Any] = {"count": count, "cells": cells}
    for steps in ladder:
        settings = Evolution.for_cells(cells).lasting(steps)
        yield "genetic", steps, partial(genetic, **size, random=random, settings=settings)
    for steps in ladder:
        yield "random", steps, partial(random_search, **size, random=random, steps=steps)
    for steps in ladder:
        yield "exhaustive", steps, partial(exhaustive, **size, steps=steps)


def _first_middle_last(count: int) -> list[int]:
    return sorted({0, count // 2, count - 1}) if count else []
