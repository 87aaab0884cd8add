"""The report of one `eval`."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from manyshot.core.options import Options
from manyshot.core.paths import AnyPath
from manyshot.core.task import Example, Prediction
from manyshot.core.wording import counted, dollars, percent, whole
from manyshot.report.content import Column, Report, ReportTable, Section
from manyshot.report.headline import has_unequal_classes, score_sentences, scores_one_class
from manyshot.report.levels import level_sections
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
    if summary[metric] < summary["majority_baseline"] and not scores_one_class(summary):
        text += " That would score higher here, so judge by class."
    answers = list(zip(truth, predictions, strict=True))
    scored = [
        Section("Score and cost", text, tables=[ReportTable("results", [row], columns)]),
        *_detection_sections(summary),
        *level_sections(summary),
    ]
    sections = [
        *(reversed(scored) if scores_one_class(summary) else scored),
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


def _detection_sections(s: Mapping[str, Any]) -> list[Section]:
    area = "auc" in s and {"share": s["auc"], "low": s["auc_low"], "high": s["auc_high"]}
    alarms = s.get("unknown_false_alarms")
    figures = {
        "Area under the ROC curve": area,
        "Caught": s.get("unknown_caught"),
        "False alarms": alarms and alarms | {"asked": s.get("false_alarms")},
    }
    rows = [{"figure": name, **figure} for name, figure in figures.items() if figure]
    columns = [
        Column("figure", "Figure"),
        Column("share", "Score", percent),
        Column("low", "95% from", percent),
        Column("high", "to", percent),
        Column("asked", "Asked for", percent),
        Column("unknown", "Unknown", whole),
        Column("images", "Of images", whole),
    ]
    text = (
        "An image of no class is caught if it gets the status unknown. Any other image that gets "
        "that status is a false alarm."
    )
    if area:
        text += (
            " The area under the ROC curve is the chance that an image of no class is odder than "
            "one that has a class, whatever the threshold. Guessing would score 50%."
        )
    table = ReportTable("no_class", rows, columns)
    return [Section("Images of no class", text, tables=[table])] if rows else []
