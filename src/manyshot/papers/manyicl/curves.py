"""ManyICL's curves: the score against the examples, the size of a batch, and the prompt."""

import math
from collections.abc import Sequence
from dataclasses import replace

from manyshot.core.options import Options
from manyshot.core.wording import counted, in_points, percent, whole
from manyshot.jobs.trial_runner import DONE, UNFINISHED, UNFIT, Trial
from manyshot.labelers.factory import is_local
from manyshot.papers.experiment import Findings, Study
from manyshot.papers.scored_settings import (
    BANDS,
    BATCH,
    DIFFERENCES,
    EXAMPLES,
    SHOTS,
    Setting,
    curves,
    find,
    score_table,
    settings_of,
    split_by,
)
from manyshot.report.content import Column, ReportRow, ReportTable, Section
from manyshot.report.protocol import EFFICIENCY

_SHOTS_TITLE = "How many examples?"

_ALL_EXAMPLES = Column("examples", "Examples, all classes together")
_COLUMNS = (
    Column("model", "Model"),
    Column("zero_shot", "Zero-shot", percent),
    Column("best", "Best", percent),
    Column("best_examples", "With examples", whole),
    Column("gain", "Gain", in_points),
    EFFICIENCY,
)

_BATCHING_TITLE = "How many queries a request?"

_SEARCH = "choosing the shots"

_PROMPTS_TITLE = "Does the prompt matter?"


def study_shots(study: Study, with_local: bool = True) -> Findings:
    """Figures 2 and 6 and Table 2: the score against the number of examples."""
    models = study.models
    is_text = bool(study.truth[0].item.question)
    if with_local and not is_text and not any(is_local(model.model) for model in models):
        models.append(models[0].changed(model="local"))
    settings = settings_of(study.run([t for m in models for t in study.trials(m, study.ladder)]))
    if not settings:
        return Findings(_SHOTS_TITLE, "", [], limit=study.ladder_limit)
    by_model, name = split_by(settings, "model"), settings[0].metric_name
    rows = [_summary(group) for group in by_model.values()]
    each = [setting.row() for setting in settings]
    top = max(rows, key=lambda row: row["best"])
    start = "" if top["zero_shot"] is None else f", from {percent(top['zero_shot'])} with none"
    return Findings(
        _SHOTS_TITLE,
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
                [curves("shots", by_model, _ALL_EXAMPLES)],
                [ReportTable("summary", rows, _COLUMNS)],
            ),
            Section(
                "Each setting",
                "Shots are the examples of each class. Each larger set of examples includes the "
                "smaller ones.",
                tables=[score_table("curve", settings, each, SHOTS, EXAMPLES, BATCH)],
            ),
        ],
        limit=study.ladder_limit,
    )


def study_batching(study: Study, sizes: Sequence[int]) -> Findings:
    """Figure 3: the score against the number of queries in a request."""
    models = study.prompted_models()
    sizes = sorted({min(size, len(study.truth)) for size in sizes})
    candidates = study.ladder[1:]

    def sweep(model: Options, regime: str, shots: int) -> list[Trial]:
        return [
            trial
            for size in sizes
            for trial in study.trials(
                model.changed(batch_size=size), [shots], regime=regime, batch_size=size
            )
        ]

    first = [trial for model in models for trial in sweep(model, "zero-shot", 0)]
    if len(candidates) == 1:
        first += [trial for model in models for trial in sweep(model, "many-shot", candidates[0])]
    else:
        first += [t for model in models for t in study.trials(model, candidates, regime=_SEARCH)]
    done = study.run(first)
    if len(candidates) > 1:
        best = [(model, _best_shots(study, model)) for model in models]
        done += study.run([t for m, shots in best if shots for t in sweep(m, "many-shot", shots)])
    settings = [setting for setting in settings_of(done) if setting["regime"] != _SEARCH]
    searched = len(candidates) > 1
    found = (
        _batching_findings(settings, searched, sizes)
        if settings
        else Findings(_BATCHING_TITLE, "", [])
    )
    if study.runner.dry_run and searched:
        found = Findings(
            _BATCHING_TITLE, "A dry run cannot pick the best shots, so it prices the most.", []
        )
    return replace(found, limit=study.ladder_limit)


def study_prompts(study: Study, styles: Sequence[str]) -> Findings:
    """Figure 5, widened: does the wording, or the order of the examples, matter?

    The first style is the baseline, and is also run reshuffled.
    """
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
        return Findings(_PROMPTS_TITLE, "", [], limit=study.ladder_limit)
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
    return Findings(
        _PROMPTS_TITLE,
        f"In {len(clear)} of {len(compared)} comparisons with the {baseline} prompt, the 95% "
        "interval excludes zero. By chance alone, about one in twenty would.",
        [
            Section(
                f"{name} and cost by prompt",
                f"Each prompt is compared with the {baseline} prompt, on the same examples in a "
                f"fixed order. Shots are the examples of each class. {DIFFERENCES} {BANDS}",
                [curves("prompts", groups, _ALL_EXAMPLES)],
                [score_table("summary", settings, rows, Column("prompt", "Prompt"), SHOTS)],
            )
        ],
        ["The paper compares its three prompts only; the other curves are additions."],
        styles,
        {"style": styles},
        limit=study.ladder_limit,
    )


def data_efficiency(examples: Sequence[float], scores: Sequence[float], zero_shot: float) -> float:
    """The least-squares slope on log10(N + 1) of a line forced through the zero-shot score."""
    x = [math.log10(count + 1) for count in examples]
    return sum(a * (y - zero_shot) for a, y in zip(x, scores, strict=True)) / sum(a * a for a in x)


def _summary(curve: Sequence[Setting]) -> ReportRow:
    zero, best = find(curve, shots=0), max(curve, key=lambda setting: setting.score)
    row = {"model": best["model"], "zero_shot": zero and zero.score, "best": best.score}
    row |= {"best_shots": best["shots"], "best_examples": best.examples}
    if zero is None or not any(setting.examples for setting in curve):
        return row | {"gain": None, "efficiency": None}
    slope = data_efficiency([s.examples for s in curve], [s.score for s in curve], zero.score)
    return row | {"gain": best.score - zero.score, "efficiency": slope}


def _best_shots(study: Study, model: Options) -> int | None:
    search = {"model": model.model, "regime": _SEARCH}.items()
    results = [
        r for r in study.runner.results if search <= r.trial.tags.items() and r.state != UNFIT
    ]
    if study.runner.dry_run:
        return max((int(result.trial.tags["shots"]) for result in results), default=None)
    if results and all(result.state == DONE for result in results):
        return int(max(settings_of(results), key=lambda setting: setting.score)["shots"])
    trial = Trial({"model": model.model, "regime": "many-shot"}, model, study.truth)
    study.runner.skip(trial, UNFINISHED if results else UNFIT, "the best shots are not known")
    return None


def _batching_findings(
    settings: Sequence[Setting], searched: bool, sizes: Sequence[int]
) -> Findings:
    name, groups = settings[0].metric_name, split_by(settings, "model", "regime")
    rows = [
        s.row() | s.against(find(group, batch_size=sizes[0]))
        for group in groups.values()
        for s in group
    ]
    lead = " ".join(
        f"{label[0].upper()}{label[1:]}: {percent(g[0].score)} in batches of {g[0]['batch_size']}, "
        f"{percent(g[-1].score)} in batches of {g[-1]['batch_size']}."
        for label, g in groups.items()
    )
    how = "scored best on the test set, as in the paper" if searched else "was given"
    return Findings(
        _BATCHING_TITLE,
        lead,
        [
            Section(
                f"{name} against batch size",
                "A batch is the items that one request asks about, and each size is compared with "
                f"batches of {sizes[0]}. Zero-shot shows the model no examples, and many-shot the "
                f"number that {how}. {DIFFERENCES} {BANDS}",
                [curves("batching", groups, Column("batch_size", "Queries a request"))],
                [score_table("summary", settings, rows, SHOTS, BATCH)],
            )
        ],
        settings={"batch_size": sizes},
    )
