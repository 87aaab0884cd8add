"""ManyICL's curves: the score against the size of a batch, and against the prompt."""

from collections.abc import Sequence
from dataclasses import replace

from manyshot.core.options import Options
from manyshot.core.wording import percent
from manyshot.jobs.trial_runner import DONE, UNFINISHED, UNFIT, Trial
from manyshot.papers.experiment import Findings, Study
from manyshot.papers.scored_settings import (
    BATCH,
    DIFFERENCES,
    SHOTS,
    Setting,
    about_bands,
    curves,
    find,
    score_table,
    settings_of,
    split_by,
)
from manyshot.report.content import Column, Section

_ALL_EXAMPLES = Column("examples", "Examples, all classes together")

_BATCHING_TITLE = "How many queries a request?"

_SEARCH = "choosing the shots"

_PROMPTS_TITLE = "Does the prompt matter?"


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
                f"fixed order. Shots are the examples of each class. {DIFFERENCES} "
                f"{about_bands(settings)}",
                [curves("prompts", groups, _ALL_EXAMPLES)],
                [score_table("summary", settings, rows, Column("prompt", "Prompt"), SHOTS)],
            )
        ],
        ["The paper compares its three prompts only; the other curves are additions."],
        styles,
        {"style": styles},
        limit=study.ladder_limit,
    )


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
                f"number that {how}. {DIFFERENCES} {about_bands(settings)}",
                [curves("batching", groups, Column("batch_size", "Queries a request"))],
                [score_table("summary", settings, rows, SHOTS, BATCH)],
            )
        ],
        settings={"batch_size": sizes},
    )
