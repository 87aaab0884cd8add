"""The tables and sections that every study's report has."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from manyshot.core.summary import Traffic, Usage
from manyshot.core.wording import dollars, in_points, percent, whole
from manyshot.papers.studies.groups import Setting, series, settings_of, split_by
from manyshot.papers.studies.trials import DONE, UNFINISHED, TrialResult
from manyshot.report.content import Column, ReportRow, ReportTable, Section
from manyshot.report.mistakes import item_names, unanswered_sections
from manyshot.report.plots import Scatter
from manyshot.report.sections import error_sections

MODEL = Column("model", "Model", only_if_varied=True)
SHOTS = Column("shots", "Shots", whole)
EXAMPLES = Column("examples", "Examples", whole)
BATCH = Column("batch_size", "Batch", whole)
PAIRED = (
    Column("difference", "Difference", in_points),
    Column("low", "95% from", in_points),
    Column("high", "to", in_points),
)
_HOW_TO_RESUME = "Running the same command again goes on with what is unfinished."
BANDS = (
    "The ± and the plot show how far a score would typically move with other test items or "
    "another seed (one standard deviation)."
)
DIFFERENCES = "A difference is in percentage points, and may be chance if its interval includes 0."


def score_columns(setting: Setting) -> list[Column]:
    return [Column(setting.metric, setting.metric_name, percent), Column("std", "±", percent)]


def cost_columns(settings: Sequence[Setting]) -> list[Column]:
    """Only those that say something about these settings."""
    rows = [setting.row() for setting in settings]
    columns = [
        Column("unanswered", "Unanswered", percent),
        Column("tokens_per_item", "Tokens an item", whole),
        Column("usd_per_1000", "Cost of 1,000", dollars),
    ]
    return [column for column in columns if any(row[column.key] for row in rows)]


def result_rows(results: Sequence[TrialResult], dry_run: bool = False) -> list[ReportRow]:
    rows = []
    for result in results:
        estimate = result.estimate if dry_run else None
        row = result.trial.tags | {"state": "planned" if estimate else result.state}
        if estimate:
            traffic = estimate.traffic or Traffic()
            row |= {"requests": traffic.requests, "input_tokens": traffic.usage.input_tokens}
            row["cost_usd"] = estimate.cost_usd
        elif result.state == DONE:
            replies = result.history.replies
            row.setdefault("examples", result.spent.setup.examples)
            row.setdefault("batch_size", result.spent.setup.batch_size)
            row |= {
                "items": len(result.predictions),
                result.outcomes.metric: result.outcomes.value(),
                "std": float(result.replicates.std(ddof=1)),
                "unanswered": result.unanswered,
                "requests": len(replies),
                **asdict(sum((reply.usage for reply in replies if reply.usage), Usage())),
                "cost_usd": result.history.dollars,
            }
        else:
            row["reason"] = result.reason
        rows.append(row | {"name": result.trial.name})
    return rows


def result_table(results: Sequence[TrialResult]) -> ReportTable:
    return ReportTable("results", result_rows(results), ())


def prediction_table(results: Sequence[TrialResult], folder: Path) -> ReportTable:
    items = {test.item for result in results for test in result.trial.tests}
    name_of = item_names(folder)
    names = {item: name_of(item) for item in items}
    rows = [
        result.trial.tags
        | {
            "item": names[test.item],
            "truth": ";".join(test.labels),
            "label": ";".join(prediction.labels),
            "confidence": prediction.confidence and round(prediction.confidence, 4),
            "status": prediction.status.value,
        }
        for result in results
        for test, prediction in zip(result.trial.tests, result.predictions, strict=False)
    ]
    return ReportTable("answers", rows, ())


def unanswered_in(results: Sequence[TrialResult], folder: Path) -> list[Section]:
    answers = (pair for r in results for pair in zip(r.trial.tests, r.predictions, strict=False))
    return unanswered_sections(answers, folder)


def errors_of(result: TrialResult, which: str, folder: Path) -> list[Section]:
    of = f"This and the next three sections are about {which}."
    return error_sections(result.trial.tests, result.predictions, result.outcomes, folder, of)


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
        sections.append(_cost_against_score(settings_of(scored)))
        best = max(scored, key=lambda r: (len(r.predictions), r.outcomes.value()))
        sections += errors_of(best, f"the run that scored best ({best.trial.name})", folder)
    return sections


def _cost_against_score(settings: Sequence[Setting]) -> Section:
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
        return Section(title, "A server reported no token counts, so the cost is unknown.")
    if not any(row[key] for row in rows):
        return Section(title, "Every run was free.")
    tags = [
        tag
        for tag in ("model", "grid", "prompt", "arm", "regime")
        if all(tag in s.tags for s in settings)
    ]
    groups = split_by(settings, *tags)
    dots = [series(label, group, (s.row()[key] for s in group)) for label, group in groups.items()]
    text = (
        "Each dot is a setting, and the best value lies towards the top left. The cost includes "
        "any questions that had to be asked again."
    )
    text += "" if priced else " A model has no price, so tokens stand in for dollars."
    return Section(title, text, plots=[Scatter("cost", dots, label, name)])
