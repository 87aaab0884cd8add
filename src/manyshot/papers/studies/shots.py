"""ManyICL's Figures 2 and 6 and Table 2: the score against the number of examples."""

import math
from collections.abc import Sequence

from manyshot.core.wording import counted, in_points, percent, whole
from manyshot.labelers.factory import is_local
from manyshot.papers.studies.groups import Setting, find, series, settings_of, split_by
from manyshot.papers.studies.study import Findings, Study
from manyshot.papers.studies.tables import (
    BANDS,
    BATCH,
    EXAMPLES,
    MODEL,
    SHOTS,
    cost_columns,
    score_columns,
)
from manyshot.report.content import Column, ReportRow, ReportTable, Section
from manyshot.report.plots import Curves
from manyshot.report.sections import EFFICIENCY

TITLE = "How many examples?"

_COLUMNS = (
    Column("model", "Model"),
    Column("zero_shot", "Zero-shot", percent),
    Column("best", "Best", percent),
    Column("best_examples", "With examples", whole),
    Column("gain", "Gain", in_points),
    EFFICIENCY,
)


def data_efficiency(examples: Sequence[float], scores: Sequence[float], zero_shot: float) -> float:
    """The least-squares slope on log10(N + 1) of a line forced through the zero-shot score."""
    x = [math.log10(count + 1) for count in examples]
    return sum(a * (y - zero_shot) for a, y in zip(x, scores, strict=True)) / sum(a * a for a in x)


def study_shots(study: Study, with_local: bool = True) -> Findings:
    models = study.models
    is_text = bool(study.truth[0].item.question)
    if with_local and not is_text and not any(is_local(model.model) for model in models):
        models.append(models[0].changed(model="local"))
    settings = settings_of(study.run([t for m in models for t in study.trials(m, study.ladder)]))
    if not settings:
        return Findings(TITLE, "", [], limit=study.ladder_limit)
    by_model, name = split_by(settings, "model"), settings[0].metric_name
    rows = [_summary(group) for group in by_model.values()]
    top = max(rows, key=lambda row: row["best"])
    start = "" if top["zero_shot"] is None else f", from {percent(top['zero_shot'])} with none"
    lines = [series(model, group, (s.examples for s in group)) for model, group in by_model.items()]
    columns = [MODEL, SHOTS, EXAMPLES, BATCH, *score_columns(settings[0]), *cost_columns(settings)]
    return Findings(
        TITLE,
        f"The best score was {percent(top['best'])}, by {top['model']} with "
        f"{counted(round(top['best_examples']), 'example')}{start}, "
        f"on {counted(len(study.truth), 'test item')}. Best is picked on the test set.",
        [
            Section(
                f"{name} against examples",
                "Zero-shot is the score from the class names alone, and gain is how many "
                "percentage points the best score adds to it. The best is picked after seeing the "
                "test results, so it is a little too high. Efficiency is the typical gain from "
                f"ten times as many examples. {BANDS}",
                [Curves("shots", lines, "Examples, all classes together", name)],
                [ReportTable("summary", rows, _COLUMNS)],
            ),
            Section(
                "Each setting",
                "Shots are the examples of each class. Each larger set of examples includes the "
                "smaller ones.",
                tables=[ReportTable("curve", [setting.row() for setting in settings], columns)],
            ),
        ],
        limit=study.ladder_limit,
    )


def _summary(curve: Sequence[Setting]) -> ReportRow:
    zero, best = find(curve, shots=0), max(curve, key=lambda setting: setting.score)
    row = {"model": best["model"], "zero_shot": zero and zero.score, "best": best.score}
    row |= {"best_shots": best["shots"], "best_examples": best.examples}
    if zero is None or len(curve) == 1:
        return row | {"gain": None, "efficiency": None}
    slope = data_efficiency([s.examples for s in curve], [s.score for s in curve], zero.score)
    return row | {"gain": best.score - zero.score, "efficiency": slope}
