"""ManyICL's Figure 3: the score against the number of queries in a request."""

from collections.abc import Sequence
from dataclasses import replace

from manyshot.core.options import Options
from manyshot.core.wording import percent
from manyshot.papers.studies.groups import Setting, find, series, settings_of, split_by
from manyshot.papers.studies.study import Findings, Study
from manyshot.papers.studies.tables import (
    BANDS,
    BATCH,
    DIFFERENCES,
    MODEL,
    PAIRED,
    SHOTS,
    cost_columns,
    score_columns,
)
from manyshot.papers.studies.trials import DONE, UNFINISHED, UNFIT, Trial
from manyshot.report.content import ReportTable, Section
from manyshot.report.plots import Curves

TITLE = "How many queries a request?"

_SEARCH = "choosing the shots"


def study_batching(study: Study, sizes: Sequence[int]) -> Findings:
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
    found = _findings(settings, searched, sizes) if settings else Findings(TITLE, "", [])
    if study.runner.dry_run and searched:
        found = Findings(TITLE, "A dry run cannot pick the best shots, so it prices the most.", [])
    return replace(found, limit=study.ladder_limit)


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


def _findings(settings: Sequence[Setting], searched: bool, sizes: Sequence[int]) -> Findings:
    name, groups = settings[0].metric_name, split_by(settings, "model", "regime")
    rows = [
        s.row() | s.against(find(group, batch_size=sizes[0]))
        for group in groups.values()
        for s in group
    ]
    lines = [series(label, g, (s["batch_size"] for s in g)) for label, g in groups.items()]
    columns = [MODEL, SHOTS, BATCH, *score_columns(settings[0])]
    lead = " ".join(
        f"{label[0].upper()}{label[1:]}: {percent(g[0].score)} in batches of {g[0]['batch_size']}, "
        f"{percent(g[-1].score)} in batches of {g[-1]['batch_size']}."
        for label, g in groups.items()
    )
    how = "scored best on the test set, as in the paper" if searched else "was given"
    return Findings(
        TITLE,
        lead,
        [
            Section(
                f"{name} against batch size",
                "A batch is the items that one request asks about, and each size is compared with "
                f"batches of {sizes[0]}. Zero-shot shows the model no examples, and many-shot the "
                f"number that {how}. {DIFFERENCES} {BANDS}",
                [Curves("batching", lines, "Queries a request", name)],
                [ReportTable("summary", rows, [*columns, *PAIRED, *cost_columns(settings)])],
            )
        ],
        settings={"batch_size": sizes},
    )
