"""Pooling the seeds of one setting, and comparing settings on the same test items."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

import numpy as np

from manyshot.report.content import Row
from manyshot.report.plots import Series
from manyshot.report.sections import metric_name
from manyshot.studies.trials import Point


@dataclass(frozen=True)
class Setting:
    """The finished points that differ only by seed."""

    points: Sequence[Point]

    def __getitem__(self, tag: str) -> Any:
        return self.tags[tag]

    @property
    def tags(self) -> Row:
        return {key: value for key, value in self.points[0].trial.tags.items() if key != "seed"}

    @property
    def metric(self) -> str:
        return self.points[0].outcomes.metric

    @property
    def metric_name(self) -> str:
        return metric_name(self.points[0].outcomes)

    @property
    def score(self) -> float:
        return fmean(point.outcomes.value() for point in self.points)

    @property
    def std(self) -> float:
        """Of one run's score, over both the test items and the seeds."""
        return float(np.std([point.replicates for point in self.points], ddof=1))

    @property
    def examples(self) -> float:
        return fmean(point.facts["examples"] for point in self.points)

    def row(self) -> Row:
        items = sum(len(point.predictions) for point in self.points)
        costs = [point.history.dollars for point in self.points]
        usages = [reply.usage for point in self.points for reply in point.history.replies]
        tokens = sum(usage.input_tokens + usage.output_tokens for usage in usages if usage)
        return self.tags | {
            "examples": self.examples,
            "batch_size": self.tags.get("batch_size", self.points[0].facts.get("batch_size")),
            "seeds": len(self.points),
            self.metric: self.score,
            "std": self.std,
            "unanswered": sum(point.unanswered for point in self.points) / items,
            "usd_per_1000": None if None in costs else 1000 * sum(filter(None, costs)) / items,
            "tokens_per_item": None if None in usages else tokens / items,
        }

    def against(self, other: Setting | None) -> Row:
        """The difference, with a paired 95% bootstrap interval over the test items."""
        if other is None or other is self:
            return {"difference": None, "low": None, "high": None}
        mine, theirs = (np.mean([p.replicates for p in s.points], axis=0) for s in (self, other))
        low, high = np.percentile(mine - theirs, [2.5, 97.5]).tolist()
        return {"difference": self.score - other.score, "low": low, "high": high}


def settings_of(points: Iterable[Point]) -> list[Setting]:
    grouped = defaultdict(list)
    for point in points:
        grouped[tuple(Setting([point]).tags.items())].append(point)
    return list(map(Setting, grouped.values()))


def split_by(settings: Iterable[Setting], *tags: str) -> dict[str, list[Setting]]:
    """By the values of these tags, under a label that omits what all the settings share."""
    settings = list(settings)
    varying = [tag for tag in tags if len({setting[tag] for setting in settings}) > 1] or tags[-1:]
    groups = defaultdict(list)
    for setting in settings:
        groups[", ".join(str(setting[tag]) for tag in varying)].append(setting)
    return groups


def find(settings: Iterable[Setting], **tags: Any) -> Setting | None:
    return next((setting for setting in settings if tags.items() <= setting.tags.items()), None)


def series(label: str, settings: Sequence[Setting], x: Iterable[float]) -> Series:
    return Series(label, list(x), [s.score for s in settings], [s.std for s in settings])
