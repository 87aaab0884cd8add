"""What studies share: their inputs, and the way from results to a summary and a report."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from manyshot.core.errors import InputError
from manyshot.core.items import fingerprint
from manyshot.core.options import Options
from manyshot.core.progress import Progress
from manyshot.core.task import Example, Task
from manyshot.core.wording import counted
from manyshot.inputs.sampling import most_shots, take_shots
from manyshot.inputs.sources import Source, source_files
from manyshot.inputs.task_setup import define_task, examples_for, say_classes, truth_for
from manyshot.jobs.preparing import on_the_range, with_a_range, with_held_out
from manyshot.jobs.score import warn_of_leaks
from manyshot.jobs.trial_runner import (
    DONE,
    UNFIT,
    Trial,
    TrialResult,
    TrialRunner,
    prediction_table,
    result_table,
    trials_summary,
)
from manyshot.labelers.factory import LabelerFactory, is_prompted, options_for_each
from manyshot.labels.examples import read_examples, read_true_labels
from manyshot.papers.scored_settings import closing_sections
from manyshot.report.content import Report, Section
from manyshot.report.folder import require_report_folder, write_report
from manyshot.report.protocol import departures, paper_reference, recorded_settings
from manyshot.store import Store

_LADDER = (1, 2, 5, 10, 20, 50, 100, 200, 500, 1000)


@dataclass(frozen=True)
class StudySpec:
    """What the user asked of a study."""

    truth: Source
    examples: Source
    output: Path
    options: Options
    models: Sequence[str]
    seeds: Sequence[int]
    shots: Sequence[int] | None = None


@dataclass(frozen=True)
class Findings:
    """What a study concluded, for its report."""

    title: str
    lead: str
    sections: Sequence[Section]
    """The first section's first table is the headline."""
    departures: Sequence[str] = ()
    styles: Sequence[str] = ()
    settings: dict[str, Any] = field(default_factory=dict)
    of_manyicl: bool = True
    """Whether that paper's protocol and results are the ones to compare with."""
    limit: str = ""
    """Why it went no further, which a dry run says too."""


@dataclass(frozen=True)
class Study:
    """What a study's design works with: the task, its items, and a runner for trials."""

    spec: StudySpec
    task: Task
    pool: list[Example]
    truth: list[Example]
    runner: TrialRunner

    @property
    def models(self) -> list[Options]:
        return options_for_each(self.spec.models, self.spec.options)

    def prompted_models(self) -> list[Options]:
        if not all(map(is_prompted, self.spec.models)):
            raise InputError("This study is about prompts: choose a prompted model with --model.")
        return self.models

    @property
    def ladder(self) -> list[int]:
        """Examples per class, from zero up: those asked for, or up to what every class has."""
        most, _ = most_shots(self.pool)
        usual = [*(shots for shots in _LADDER if shots < most), most]
        return sorted({0, *(usual if self.spec.shots is None else self.spec.shots)})

    @property
    def ladder_limit(self) -> str:
        """Which classes have too few examples for the ladder to go on. Empty if none does."""
        most, _ = most_shots(self.pool)
        if not most or self.ladder[-1] < most:
            return ""
        sizes = Counter(name for example in self.pool for name in example.labels)
        scarcest = sorted(name for name in sizes if sizes[name] == most)
        start = f"The study can use at most {counted(most, 'example')} of each class"
        if len(scarcest) == len(self.task.classes):
            return f"{start}, which is all that they have."
        if len(scarcest) == 1:
            return f"{start}, because {scarcest[0]!r} has no more."
        return f"{start}, because these classes have no more: {', '.join(map(repr, scarcest))}."

    def trials(self, model: Options, shots: Iterable[int], **tags: Any) -> list[Trial]:
        """One for each count and seed. A count that the examples cannot supply is listed."""
        trials = []
        for count in shots:
            for seed in self.spec.seeds:
                trial = Trial(
                    {"model": model.model, **tags, "shots": count, "seed": seed},
                    model.changed(shots=count, seed=seed),
                    self.truth,
                )
                try:
                    trials.append(
                        replace(trial, examples=take_shots(self.task, self.pool, count, seed))
                    )
                except InputError as error:
                    self.runner.skip(trial, UNFIT, str(error))
        return trials

    def run(self, trials: Sequence[Trial]) -> list[TrialResult]:
        """The results that are done."""
        return [result for result in self.runner.run(self.task, trials) if result.state == DONE]


def run_study(
    design: Callable[[Study], Findings], spec: StudySpec, progress: Progress
) -> dict[str, Any]:
    task, pool, truth, options = read_inputs(spec.truth, spec.examples, spec.options)
    spec = replace(spec, options=options)
    if not options.dry_run:
        require_report_folder(spec.output, options.overwrite)
    with Store(options.store) as store:
        job = fingerprint(str(spec.output.resolve()))
        runner = TrialRunner(LabelerFactory(store, job), progress, dry_run=options.dry_run)
        findings = design(Study(spec, task, pool, truth, runner))
    summary = {"study": findings.title, "items": len(truth)} | trials_summary(runner)
    if options.dry_run:
        return summary | {"notes": list(filter(None, [findings.lead, findings.limit]))}
    if findings.limit:
        summary["notes"] = [findings.limit]
    headline = findings.sections[0].tables[0] if findings.sections else None
    page = write_report(_report(findings, spec, task, runner), spec.output, options.overwrite)
    return summary | {
        "finding": findings.lead,
        "results": list(headline.rows) if headline else [],
        "table": headline.cells() if headline else [],
        "report": str(page),
    }


def read_inputs(
    truth: Source, examples: Source, options: Options
) -> tuple[Task, list[Example], list[Example], Options]:
    """The task, the examples, the tests, and the options with the images' range of values."""
    example_sets = read_examples(examples, options.reading)
    truth_sets = read_true_labels(truth, options.reading)
    task = define_task(options, example_sets, truth_sets)
    pool, tests = examples_for(task, example_sets, options.store), []
    if truth is not None and not (tests := truth_for(task, truth_sets)):
        raise InputError("The truth has no labelled rows.")
    options = with_a_range(options, pool, [test.item for test in tests])
    pool, tests = on_the_range(pool, options), on_the_range(tests, options)
    say_classes(task, pool, tests)
    warn_of_leaks(pool, [test.item for test in tests])
    return task, pool, tests, with_held_out(task, options)


def _shrunk_batches(results: Sequence[TrialResult]) -> list[str]:
    sized = [r.spent.setup.batch_size for r in results if r.trial.options.batch_size is None]
    if len(sizes := set(filter(None, sized))) < 2:
        return []
    return [
        f"Batches ranged from {min(sizes)} to {max(sizes)} queries, to fit the model's limits. "
        "That can move the score too; --batch-size holds it fixed."
    ]


def _report(findings: Findings, spec: StudySpec, task: Task, runner: TrialRunner) -> Report:
    options, files = spec.options, source_files(spec.truth)
    models = list(dict.fromkeys(result.trial.options.model for result in runner.results))
    closing = closing_sections(runner.results, spec.output)
    usual = departures(options, models, findings.styles) if findings.of_manyicl else []
    lead = findings.lead or "No run was finished, so nothing is scored."
    return Report(
        findings.title,
        f"{lead} {findings.limit}".strip(),
        [*findings.sections, *closing, *paper_reference(files if findings.of_manyicl else [])],
        [*findings.departures, *_shrunk_batches(runner.results), *usual],
        recorded_settings(
            options,
            models,
            truth=spec.truth,
            examples=spec.examples,
            classes=task.classes,
            seed=spec.seeds,
            shots=sorted(
                {r.trial.tags["shots"] for r in runner.results if "shots" in r.trial.tags}
            ),
            **findings.settings,
        ),
        [result_table(runner.results), prediction_table(runner.results, spec.output)],
    )
