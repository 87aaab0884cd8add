"""The report of one `eval`."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from manyshot.core.options import Options
from manyshot.core.paths import AnyPath
from manyshot.core.task import Example, Prediction
from manyshot.core.wording import counted, dollars, percent, whole
from manyshot.report.content import Column, Report, ReportTable, Section
from manyshot.report.headline import has_unequal_classes, score_sentences
from manyshot.report.mistakes import (
    error_sections,
    metric_name,
    unanswered_sections,
    unfamiliar_sections,
)
from manyshot.report.protocol import departures, paper_reference, recorded_settings
from manyshot.stats.metrics import Outcomes


def evaluation_report(
    summary: Mapping[str, Any],
    truth: Sequence[Example],
    predictions: Sequence[Prediction],
    outcomes: Outcomes,
    options: Options,
    truth_files: Sequence[AnyPath],
    folder: Path,
) -> Report:
    metric, name = outcomes.metric, metric_name(outcomes)
    how = f", cross-validated in {summary['folds']} folds" if "folds" in summary else ""
    examples = f" and {counted(summary['examples'], 'example')}" if "examples" in summary else ""
    tested = f"That is on {counted(len(truth), 'item')}, with {options.model}{examples}{how}."
    lead = " ".join([*score_sentences(summary), tested])
    balanced = [
        Column("balanced_accuracy", "Balanced accuracy", percent),
        Column("balanced_low", "95% from", percent),
        Column("balanced_high", "to", percent),
    ]
    columns = [
        Column("model", "Model"),
        *(balanced if has_unequal_classes(summary) else ()),
        Column(metric, name, percent),
        Column("low", "95% from", percent),
        Column("high", "to", percent),
        Column("majority_baseline", "Majority baseline", percent),
        Column("unanswered", "Unanswered", whole),
        Column("input_tokens", "Input tokens", whole),
        Column("cost_usd", "Cost of this run", dollars),
    ]
    row = {key: value for key, value in summary.items() if not isinstance(value, dict | list)}
    row["unanswered"] = sum(not prediction.status.answered for prediction in predictions)
    meaning = (
        "Macro-F1 is the mean over the classes of their F1, which is explained below."
        if outcomes.multi_label
        else "Accuracy is the share of the items that got the right label."
    )
    if has_unequal_classes(summary):
        meaning += (
            " It favours the common classes. Balanced accuracy is the mean of that share in each "
            "class, so every class counts alike, and one with few items widens its interval."
        )
    text = (
        f"{meaning} The 95% interval is where the score on many more such items would probably "
        "lie. The majority baseline is the score for always giving the commonest answer."
    )
    if summary[metric] < summary["majority_baseline"]:
        text += " That would score higher here, so judge by class."
    answers = list(zip(truth, predictions, strict=True))
    sections = [
        Section("Score and cost", text, tables=[ReportTable("results", [row], columns)]),
        *unfamiliar_sections(summary.get("unfamiliar") or (), answers),
        *unanswered_sections(answers, folder),
        *error_sections(truth, predictions, outcomes, folder),
        *paper_reference(truth_files),
    ]
    return Report(
        "Evaluation",
        lead,
        sections,
        departures(options, [options.model]),
        recorded_settings(options, [options.model], truth=truth_files, classes=outcomes.classes),
    )
