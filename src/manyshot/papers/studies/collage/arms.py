"""The finished trials of one grid and arranger, and comparisons between such arms."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean

import numpy as np

from manyshot.core.grid_sizes import side_of
from manyshot.labelers.prompted.grids.layout import adjacency
from manyshot.labelers.prompted.grids.statistics import Shuffles, mean_among_mates
from manyshot.papers.studies.collage.readings import first_readings, unusable_replies
from manyshot.papers.studies.groups import Setting
from manyshot.papers.studies.trials import TrialResult
from manyshot.report.content import ReportRow
from manyshot.stats.arrays import Floats, Indices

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


def _by_key(result: TrialResult) -> Indices:
    return np.argsort([test.item.key for test in result.trial.tests])
