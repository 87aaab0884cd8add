"""The finished trials of one grid and arranger, and comparisons between such arms."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean

import numpy as np

from manyshot.collage.layout import adjacency
from manyshot.collage.statistics import Shuffles, mean_among_mates
from manyshot.options import side_of
from manyshot.report.content import Row
from manyshot.stats.arrays import Floats, Indices
from manyshot.studies.collage.readings import first_readings, unusable_replies
from manyshot.studies.groups import Setting
from manyshot.studies.trials import Point

PLAIN, SINGLE, RANDOM = "no collage", "one a request", "random"


@dataclass(frozen=True)
class Arm:
    """Its points differ by seed or shuffle. Arrays have the images in the order of their keys."""

    grid: str
    name: str
    points: Sequence[Point]

    @cached_property
    def right(self) -> Floats:
        """For each image, the share of the points that got it right."""
        return np.asarray(np.mean([p.outcomes.right[_by_key(p)] for p in self.points], axis=0))

    @cached_property
    def groupings(self) -> list[Indices]:
        return [_by_key(point) // int(self.grid[0]) ** 2 for point in self.points]

    @cached_property
    def row(self) -> Row:
        seconds = [reply.seconds for point in self.points for reply in point.history.replies]
        unusable = [failed for point in self.points for failed in unusable_replies(point)]
        timed = seconds and None not in seconds
        items = len(self.right) * len(self.points)
        return {
            "grid": self.grid,
            "arm": self.name,
            "accuracy": float(self.right.mean()),
            "seconds_per_item": sum(filter(None, seconds)) / items if timed else None,
            "usd_per_1000": Setting(self.points).row()["usd_per_1000"],
            "unusable_replies": fmean(unusable) if unusable else None,
        }

    def against(self, other: Arm | None) -> Row:
        if other is None or other is self:
            return {}
        gain = mean_among_mates(self.right - other.right, [*self.groupings, *other.groupings])
        interval = {"low": gain.low, "high": gain.high} if gain else {}
        return {"difference": float((self.right - other.right).mean()), **interval}

    def shuffles(self) -> Shuffles | None:
        readings = [reading for point in self.points for reading in first_readings(point)]
        if not readings:
            return None
        numbers: defaultdict[object, int] = defaultdict(lambda: len(numbers))
        truth = np.array([[numbers[test.labels] for test in r.tests] for r in readings])
        said = np.array([[numbers[s.labels] if s.labels else -1 for s in r.said] for r in readings])
        return Shuffles(
            truth,
            np.where(
                [reading.right for reading in readings], truth, np.where(said == truth, -1, said)
            ),
            np.array([numbers[frozenset(test.item for test in r.tests)] for r in readings]),
            adjacency(side_of(self.grid)),
        )


def arms_of(points: Iterable[Point]) -> dict[tuple[str, str], Arm]:
    grouped = defaultdict(list)
    for point in points:
        if "search" not in point.trial.tags:
            grouped[point.trial.tags["grid"], point.trial.tags["arm"]].append(point)
    return {key: Arm(*key, members) for key, members in grouped.items()}


def _by_key(point: Point) -> Indices:
    return np.argsort([test.item.key for test in point.trial.tests])
