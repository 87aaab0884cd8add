"""Pooling the seeds of one setting, and comparing settings on the same test items."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

import numpy as np

from manyshot.papers.studies.trials import TrialResult
from manyshot.report.content import ReportRow
from manyshot.report.plots import Series
from manyshot.report.sections import metric_name


@dataclass(frozen=True)
class Setting:
    """The finished trials that differ only by seed."""

    results: Sequence[TrialResult]

    def __getitem__(self, tag: str) -> Any:
        return self.tags[tag]

    @property
    def tags(self) -> ReportRow:
        return {key: value for key, value in self.results[0].trial.tags.items() if key != "seed"}

    @property
    def metric(self) -> str:
        return self.results[0].outcomes.metric

    @property
    def metric_name(self) -> str:
        return metric_name(self.results[0].outcomes)

    @property
    def score(self) -> float:
        return fmean(result.outcomes.value() for result in self.results)

    @property
    def std(self) -> float:
        """Of one run's score, over both the test items and the seeds."""
        return float(np.std([result.replicates for result in self.results], ddof=1))

    @property
    def examples(self) -> float:
        return fmean(result.spent.setup.examples or 0 for result in self.results)

    def row(self) -> ReportRow:
        items = sum(len(result.predictions) for result in self.results)
        costs = [result.history.dollars for result in self.results]
        usages = [reply.usage for result in self.results for reply in result.history.replies]
        tokens = sum(usage.input_tokens + usage.output_tokens for usage in usages if usage)
        return self.tags | {
            "examples": self.examples,
            "batch_size": self.tags.get("batch_size", self.results[0].spent.setup.batch_size),
            "seeds": len(self.results),
            self.metric: self.score,
            "std": self.std,
            "unanswered": sum(result.unanswered for result in self.results) / items,
            "usd_per_1000": None if None in costs else 1000 * sum(filter(None, costs)) / items,
            "tokens_per_item": None if None in usages else tokens / items,
        }

    def against(self, other: Setting | None) -> ReportRow:
        """The difference, with a paired 95% bootstrap interval over the test items."""
        if other is None or other is self:
            return {"difference": None, "low": None, "high": None}
        mine, theirs = (np.mean([r.replicates for r in s.results], axis=0) for s in (self, other))
        low, high = np.percentile(mine - theirs, [2.5, 97.5]).tolist()
        return {"difference": self.score - other.score, "low": low, "high": high}


def settings_of(results: Iterable[TrialResult]) -> list[Setting]:
    grouped = defaultdict(list)
    for result in results:
        grouped[tuple(Setting([result]).tags.items())].append(result)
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
