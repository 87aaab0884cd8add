"""ManyICL's Figure 5, widened: does the wording, or the order of the examples, matter?"""

from collections.abc import Sequence

from manyshot.papers.studies.groups import find, series, settings_of, split_by
from manyshot.papers.studies.study import Findings, Study
from manyshot.papers.studies.tables import (
    BANDS,
    DIFFERENCES,
    MODEL,
    PAIRED,
    SHOTS,
    cost_columns,
    score_columns,
)
from manyshot.report.content import Column, ReportTable, Section
from manyshot.report.plots import Curves

TITLE = "Does the prompt matter?"


def study_prompts(study: Study, styles: Sequence[str]) -> Findings:
    """The first style is the baseline, and is also run reshuffled."""
    baseline = styles[0]
    prompts = {style: (style, False) for style in styles} | {
        f"{baseline}, reshuffled": (baseline, True)
    }
    trials = [
        trial
        for model in study.prompted_models()
        for prompt, (style, reshuffle) in prompts.items()
        for trial in study.trials(
            model.changed(style=style, reshuffle=reshuffle), study.ladder, prompt=prompt
        )
    ]
    if not (settings := settings_of(study.run(trials))):
        return Findings(TITLE, "", [], limit=study.ladder_limit)
    rows = [
        s.row() | s.against(find(settings, model=s["model"], shots=s["shots"], prompt=baseline))
        for s in settings
    ]
    compared = [
        row
        for row in rows  # With no examples there is nothing to reshuffle.
        if row["difference"] is not None and (row["shots"] or row["prompt"] in styles)
    ]
    clear = [row for row in compared if row["low"] > 0 or row["high"] < 0]
    name, groups = settings[0].metric_name, split_by(settings, "model", "prompt")
    lines = [series(label, group, (s.examples for s in group)) for label, group in groups.items()]
    columns = [MODEL, Column("prompt", "Prompt"), SHOTS, *score_columns(settings[0]), *PAIRED]
    return Findings(
        TITLE,
        f"In {len(clear)} of {len(compared)} comparisons with the {baseline} prompt, the 95% "
        "interval excludes zero. By chance alone, about one in twenty would.",
        [
            Section(
                f"{name} and cost by prompt",
                f"Each prompt is compared with the {baseline} prompt, on the same examples in a "
                f"fixed order. Shots are the examples of each class. {DIFFERENCES} {BANDS}",
                [Curves("prompts", lines, "Examples, all classes together", name)],
                [ReportTable("summary", rows, [*columns, *cost_columns(settings)])],
            )
        ],
        ["The paper compares its three prompts only; the other curves are additions."],
        styles,
        {"style": styles},
        limit=study.ladder_limit,
    )
