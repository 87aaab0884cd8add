"""ManyICL's Figure 4: which part of a batch helps a query that has no examples."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain

from manyshot.core.errors import InputError
from manyshot.core.items import fingerprint
from manyshot.core.options import Options
from manyshot.core.task import Example
from manyshot.core.wording import in_points, percent
from manyshot.inputs.sampling import balanced_rounds
from manyshot.jobs.trial_runner import DONE, Trial, TrialResult
from manyshot.labelers.prompted.context import placeholder_labels, self_labelled
from manyshot.labelers.prompted.planning.sizing import Context
from manyshot.papers.experiment import Findings, Study
from manyshot.papers.scored_settings import (
    DIFFERENCES,
    Setting,
    about_bands,
    find,
    score_table,
    settings_of,
    split_by,
)
from manyshot.report.content import Bar, Bars, Column, Section

TITLE = "Why does batching help?"
SINGLE = "single query"
ONE_CLASS = "unlabelled, one class"
ALL_CLASSES = "unlabelled, all classes"
SELF_LABELLED = "self-labelled"
BATCHED = "batched queries"
ARMS = (SINGLE, ONE_CLASS, ALL_CLASSES, SELF_LABELLED, BATCHED)

_PAPER_CONTEXT = 49


def study_ablation(study: Study) -> Findings:
    if not study.pool or study.pool[0].item.question:
        raise InputError("The ablation draws its context from --examples, which must be images.")
    # Every arm gets as many images, or the comparison would be of numbers too.
    largest_class = max(Counter(name for e in study.pool for name in e.labels).values())
    size = min(study.spec.options.context_size, largest_class)
    first: list[Trial] = []
    for model in study.prompted_models():
        for seed in study.spec.seeds:
            first += _first_stage(study, model.changed(seed=seed, shots=0), size)
    ran = study.runner.run(study.task, first)
    second = [_self_labelled_arm(study, result) for result in ran if not result.trial.is_scored]
    done = [result for result in ran if result.state == DONE and result.trial.is_scored]
    done += study.run([trial for trial in second if trial])
    settings = sorted(settings_of(done), key=lambda s: (s["model"], ARMS.index(s["arm"])))
    return _findings(settings, size, len(study.truth)) if settings else Findings(TITLE, "", [])


def _first_stage(study: Study, model: Options, size: int) -> list[Trial]:
    dealt = list(chain(*balanced_rounds(study.task, study.pool, model.seed)))
    counts = Counter(name for example in dealt for name in example.labels)
    chosen = min((n for n in counts if counts[n] >= size), key=lambda n: fingerprint(model.seed, n))
    alike, mixed = [e for e in dealt if chosen in e.labels][:size], dealt[:size]
    return [
        _arm(SINGLE, model, study.truth),
        _arm(ONE_CLASS, model, study.truth, [(example.item, None) for example in alike]),
        _arm(ALL_CLASSES, model, study.truth, [(example.item, None) for example in mixed]),
        replace(_arm("labelling the context", model, mixed), is_scored=False),
        _arm(BATCHED, model, study.truth, batch_size=size + 1),
    ]


def _self_labelled_arm(study: Study, labelling: TrialResult) -> Trial | None:
    items = [example.item for example in labelling.trial.tests]
    trial = _arm(SELF_LABELLED, labelling.trial.options, study.truth)
    if labelling.state == DONE:
        return replace(trial, context=self_labelled(items, labelling.predictions))
    if study.runner.dry_run:
        return replace(trial, context=placeholder_labels(study.task, items))
    study.runner.skip(trial, labelling.state, "its context is not labelled")
    return None


def _arm(
    name: str, model: Options, tests: Sequence[Example], context: Context = (), batch_size: int = 1
) -> Trial:
    tags = {"model": model.model, "arm": name, "seed": model.seed}
    return Trial(tags, model.changed(batch_size=batch_size), tests, context=context)


def _findings(settings: Sequence[Setting], size: int, tests: int) -> Findings:
    name = settings[0].metric_name
    rows = [s.row() | s.against(find(settings, model=s["model"], arm=SINGLE)) for s in settings]
    labels = list(split_by(settings, "model", "arm"))
    bars = [
        Bar(label, s.score, percent(s.score), (s.score - s.std, s.score + s.std))
        for label, s in zip(labels, settings, strict=True)
    ]
    plot = Bars("ablation", name, bars, are_shares=True)
    better = [
        f"“{label}” by {in_points(row['difference'])} points"
        for label, row in zip(labels, rows, strict=True)
        if (row["low"] or 0) > 0
    ]
    departures = [
        "The context comes from the examples, whose labels choose it but are never shown. "
        "One seeded context serves all the queries of an arm.",
        "A little text stands between the context images, since some servers fuse adjacent ones.",
    ]
    if size != _PAPER_CONTEXT or tests <= size:
        departures.append(
            f"The context has {size} images and a batch {min(size + 1, tests)} queries, "
            "where the paper has 49 and 50."
        )
    text = (
        f"Three arms show {size} other images before a single query: of one class, which tells "
        "the domain; of all classes, which tells the classes; and those with the model's own "
        f"labels. The last asks {size + 1} queries at once. Each is compared with the single "
        f"query. {DIFFERENCES} {about_bands(settings)}"
    )
    table = score_table("summary", settings, rows, Column("arm", "Arm"))
    return Findings(
        TITLE,
        f"Clearly above the single query: {'; '.join(better) or 'no arm'}.",
        [Section("The five arms", text, [plot], [table])],
        departures,
        settings={"context_size": size},
    )
