"""Pooling the seeds of one setting, comparing settings, and what every study's report shows."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np

from manyshot.core.wording import dollars, in_points, percent, whole
from manyshot.jobs.trial_runner import DONE, UNFINISHED, TrialResult, errors_of, unanswered_in
from manyshot.report.content import Column, Curves, ReportRow, ReportTable, Scatter, Section, Series
from manyshot.report.mistakes import metric_name

MODEL = Column("model", "Model", only_if_varied=True)
SHOTS = Column("shots", "Shots", whole)
EXAMPLES = Column("examples", "Examples", whole)
BATCH = Column("batch_size", "Batch", whole)
PAIRED = (
    Column("difference", "Difference", in_points),
    Column("low", "95% from", in_points),
    Column("high", "to", in_points),
)
_COSTS = (
    Column("unanswered", "Unanswered", percent),
    Column("tokens_per_item", "Tokens an item", whole),
    Column("usd_per_1000", "Cost of 1,000", dollars),
)
_HOW_TO_RESUME = "Running the same command again goes on with what is unfinished."
DIFFERENCES = "A difference is in percentage points, and may be chance if its interval includes 0."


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
        """As the labeler reports them, since it may take fewer than it was given."""
        counts = ((result.spent.setup.examples, result.trial.examples) for result in self.results)
        return fmean(len(given) if used is None else used for used, given in counts)

    def row(self) -> ReportRow:
        items = sum(len(result.predictions) for result in self.results)
        cost = total_cost(result.history.dollars for result in self.results)
        usages = [reply.usage for result in self.results for reply in result.history.replies]
        tokens = sum(usage.input_tokens + usage.output_tokens for usage in usages if usage)
        return self.tags | {
            "examples": self.examples,
            "batch_size": self.tags.get("batch_size", self.results[0].spent.setup.batch_size),
            "seeds": len(self.results),
            self.metric: self.score,
            "std": self.std,
            "unanswered": sum(result.unanswered for result in self.results) / items,
            "usd_per_1000": None if cost is None else 1000 * cost / items,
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


def total_cost(costs: Iterable[float | None]) -> float | None:
    """None if any part is unknown."""
    parts = list(costs)
    return None if None in parts else sum(filter(None, parts))


def find(settings: Iterable[Setting], **tags: Any) -> Setting | None:
    return next((setting for setting in settings if tags.items() <= setting.tags.items()), None)


def score_table(
    name: str, settings: Sequence[Setting], rows: Sequence[ReportRow], *naming: Column
) -> ReportTable:
    """Columns that name each setting, then its score, any difference, and any cost."""
    score = Column(settings[0].metric, settings[0].metric_name, percent)
    costs = [column for column in _COSTS if any(row[column.key] for row in rows)]
    columns = [MODEL, *naming, score, Column("std", "±", percent), *PAIRED, *costs]
    return ReportTable(name, rows, columns)


def curves(name: str, groups: Mapping[str, Sequence[Setting]], against: Column) -> Curves:
    """A line for each group: its score against a column of its settings' rows."""
    lines = _series(groups, against.key)
    return Curves(name, lines, against.heading, next(iter(groups.values()))[0].metric_name)


def about_bands(settings: Sequence[Setting]) -> str:
    seeds = " or another seed" if any(len(setting.results) > 1 for setting in settings) else ""
    return (
        "The ± and the plot show how far a score would typically move with other test items"
        f"{seeds} (one standard deviation)."
    )


def closing_sections(results: Sequence[TrialResult], folder: Path) -> list[Section]:
    """What was not scored, cost against score, and the errors of the best point."""
    sections = []
    if unscored := [result for result in results if result.state != DONE]:
        rows = [{"point": r.trial.name, "state": r.state, "reason": r.reason} for r in unscored]
        columns = [Column("point", "Run"), Column("state", "State"), Column("reason", "Why")]
        can_resume = any(result.state == UNFINISHED for result in unscored)
        text = _HOW_TO_RESUME if can_resume else ""
        sections.append(
            Section("Not scored", text, tables=[ReportTable("not_scored", rows, columns)])
        )
    sections += unanswered_in(results, folder)
    if scored := [result for result in results if result.state == DONE and result.trial.is_scored]:
        sections += _cost_against_score(settings_of(scored))
        best = max(scored, key=lambda r: (len(r.predictions), r.outcomes.value()))
        sections += errors_of(best, f"the run that scored best ({best.trial.name})", folder)
    return sections


def _cost_against_score(settings: Sequence[Setting]) -> list[Section]:
    """Nothing if every run was free."""
    name = settings[0].metric_name
    title = f"Cost against {name if name != 'Accuracy' else 'accuracy'}"
    rows = [setting.row() for setting in settings]
    priced = all(row["usd_per_1000"] is not None for row in rows)
    key, label = (
        ("usd_per_1000", "Dollars for 1,000 items")
        if priced
        else ("tokens_per_item", "Tokens an item")
    )
    if any(row[key] is None for row in rows):
        return [Section(title, "A server reported no token counts, so the cost is unknown.")]
    if not any(row[key] for row in rows):
        return []
    tags = [
        tag
        for tag in ("model", "grid", "prompt", "arm", "regime")
        if all(tag in s.tags for s in settings)
    ]
    dots = _series(split_by(settings, *tags), key)
    text = (
        "Each dot is a setting, and the best value lies towards the top left. The cost includes "
        "any questions that had to be asked again."
    )
    text += "" if priced else " A model has no price, so tokens stand in for dollars."
    return [Section(title, text, plots=[Scatter("cost", dots, label, name)])]


def _series(groups: Mapping[str, Sequence[Setting]], key: str) -> list[Series]:
    return [
        Series(
            label, [s.row()[key] for s in group], [s.score for s in group], [s.std for s in group]
        )
        for label, group in groups.items()
    ]
