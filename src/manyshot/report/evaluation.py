"""The report of one `eval`."""

from collections.abc import Mapping, Sequence
from typing import Any

from manyshot.options import Options
from manyshot.paths import AnyPath
from manyshot.report.content import Column, Report, ReportTable, Section
from manyshot.report.plots import bars
from manyshot.report.protocol import departures, recorded_settings
from manyshot.report.sections import confusion_table, error_sections, metric_name, paper_reference
from manyshot.stats.metrics import Outcomes
from manyshot.task import Example, Prediction
from manyshot.wording import counted, dollars, percent, whole

_CLASSES_TO_DRAW = 12


def evaluation_report(
    summary: Mapping[str, Any],
    truth: Sequence[Example],
    predictions: Sequence[Prediction],
    outcomes: Outcomes,
    options: Options,
    truth_files: Sequence[AnyPath],
) -> Report:
    metric, name = outcomes.metric, metric_name(outcomes)
    how = f", cross-validated in {summary['folds']} folds" if "folds" in summary else ""
    examples = f" and {counted(summary['examples'], 'example')}" if "examples" in summary else ""
    interval = f"95% interval {percent(summary['low'])} to {percent(summary['high'])}"
    lead = (
        f"{name} {percent(summary[metric])} ({interval}) on "
        f"{counted(len(truth), 'item')}, with {options.model}{examples}{how}."
    )
    columns = [
        Column("model", "Model"),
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
    text = "Unanswered counts as wrong, and the interval allows for any groups."
    if summary[metric] < summary["majority_baseline"]:
        text += " Always giving the commonest answer would score higher, so judge by class."
    sections = [
        Section("Score and cost", text, tables=[ReportTable("results", [row], columns)]),
        _recall(summary["recall"]),
        Section("Each class", tables=[_by_class(summary)]),
        *error_sections(truth, predictions, outcomes),
        *paper_reference(truth_files),
    ]
    recall = [{"class": name, "recall": value} for name, value in summary["recall"].items()]
    return Report(
        "Evaluation",
        lead,
        sections,
        departures(options, [options.model]),
        recorded_settings(options, [options.model], truth=truth_files, classes=outcomes.classes),
        [
            ReportTable("recall", recall, ()),
            *([] if outcomes.multi_label else [confusion_table(outcomes)]),
        ],
    )


def _by_class(summary: Mapping[str, Any]) -> ReportTable:
    shares = {"recall": "Recall", "precision": "Precision", "f1": "F1"}
    rows = [
        {"class": name, "images": summary["support"][name]}
        | {key: summary[key].get(name) for key in shares}
        for name in summary["f1"]
    ]
    columns = [Column(key, heading, percent) for key, heading in shares.items()]
    return ReportTable(
        "classes", rows, [Column("class", "Class"), Column("images", "Images", whole), *columns]
    )


def _recall(recall: Mapping[str, float]) -> Section:
    lowest = sorted(recall, key=recall.__getitem__)[:_CLASSES_TO_DRAW]
    plots = [bars("recall", lowest, [recall[name] for name in lowest], "Recall")] if lowest else []
    text = f"The lowest {len(lowest)}; recall.csv has all." if len(lowest) < len(recall) else ""
    return Section("Recall by class", text, plots=plots)
