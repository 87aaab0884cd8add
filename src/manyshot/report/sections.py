"""The sections that reports share: what went wrong, and what the paper found."""

import json
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from manyshot.core.paths import AnyPath
from manyshot.core.task import Example, Prediction
from manyshot.core.wording import percent
from manyshot.papers.datasets.paper import paper_results
from manyshot.report.classes import class_sections
from manyshot.report.content import Column, ReportTable, Section
from manyshot.report.mistakes import mistake_section
from manyshot.stats.metrics import Outcomes

EFFICIENCY = Column("efficiency", "Efficiency", lambda slope: f"{100 * slope:.2f}")


def metric_name(outcomes: Outcomes) -> str:
    return "Macro-F1" if outcomes.multi_label else "Accuracy"


def error_sections(
    truth: Sequence[Example],
    predictions: Sequence[Prediction],
    outcomes: Outcomes,
    folder: Path,
    of: str = "",
) -> list[Section]:
    """`of` says which run this is, in a report with several."""
    return [*class_sections(outcomes, of), mistake_section(truth, predictions, outcomes, folder)]


def paper_reference(truth_files: Sequence[AnyPath]) -> list[Section]:
    """`manyshot dataset` leaves the dataset's name beside its tables. Else the folder may say."""
    for folder in (file.resolve().parent for file in truth_files):
        name = folder.name.lower()
        with suppress(OSError, ValueError, KeyError, TypeError):
            name = str(json.loads((folder / "dataset.json").read_bytes())["dataset"])
        if published := paper_results(name):
            rows = [
                {
                    "model": model,
                    "zero_shot": zero / 100,
                    "best": best / 100,
                    "efficiency": slope / 100,
                }
                for model, zero, best, slope in published
            ]
            columns = [
                Column("model", "Model"),
                Column("zero_shot", "Zero-shot", percent),
                Column("best", "Best", percent),
                EFFICIENCY,
            ]
            text = (
                f"Table 2 of the ManyICL paper for {name}, on its own split and with its own "
                "models. These are for reference, and were not measured here."
            )
            return [Section("In the paper", text, tables=[ReportTable("paper", rows, columns)])]
    return []
