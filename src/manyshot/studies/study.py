"""What studies share: their inputs, and the way from points to a summary and a report."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from manyshot.errors import BudgetReached, InputError, ManyshotError
from manyshot.inputs.sampling import most_shots, take_shots
from manyshot.inputs.sources import Source, read_labelled, source_files
from manyshot.inputs.task_setup import define_task, examples_for, truth_for
from manyshot.jobs.run import commonest_failures, why_stopped
from manyshot.jobs.truth import warn_of_leaks
from manyshot.labelers.base import Progress, total_of
from manyshot.labelers.choice import is_local, options_for_each
from manyshot.options import Options
from manyshot.report.content import Report, Section
from manyshot.report.folder import check_folder, write_report
from manyshot.report.protocol import departures, recorded_settings
from manyshot.report.sections import paper_reference
from manyshot.store import Store
from manyshot.studies.tables import closing_sections, prediction_table, result_rows, result_table
from manyshot.studies.trials import DONE, UNFIT, Bench, Point, Trial
from manyshot.task import Example, Status, Task, fingerprint

_LADDER = (1, 2, 5, 10, 20, 50, 100, 200, 500, 1000)


@dataclass(frozen=True)
class Request:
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
    title: str
    lead: str
    sections: Sequence[Section]
    """The first section's first table is the headline."""
    departures: Sequence[str] = ()
    styles: Sequence[str] = ()
    settings: dict[str, Any] = field(default_factory=dict)
    of_manyicl: bool = True
    """Whether that paper's protocol and results are the ones to compare with."""


@dataclass(frozen=True)
class Study:
    request: Request
    task: Task
    pool: list[Example]
    truth: list[Example]
    bench: Bench

    @property
    def models(self) -> list[Options]:
        return options_for_each(self.request.models, self.request.options)

    def prompted_models(self) -> list[Options]:
        if any(map(is_local, self.request.models)):
            raise InputError("This study is about prompts: choose a prompted model with --model.")
        return self.models

    @property
    def ladder(self) -> list[int]:
        """Examples per class, from zero up: those asked for, or up to what every class has."""
        most, _ = most_shots(self.pool)
        usual = [*(shots for shots in _LADDER if shots < most), most]
        return sorted({0, *(usual if self.request.shots is None else self.request.shots)})

    def trials(self, model: Options, shots: Iterable[int], **tags: Any) -> list[Trial]:
        """One for each count and seed. A count that the examples cannot supply is listed."""
        trials = []
        for count in shots:
            for seed in self.request.seeds:
                trial = Trial(
                    {"model": model.model, **tags, "shots": count, "seed": seed},
                    replace(model, shots=count, seed=seed),
                    self.truth,
                )
                try:
                    trials.append(
                        replace(trial, examples=take_shots(self.task, self.pool, count, seed))
                    )
                except InputError as error:
                    self.bench.skip(trial, UNFIT, str(error))
        return trials

    def run(self, trials: Sequence[Trial]) -> list[Point]:
        """The points that are done."""
        return [point for point in self.bench.run(self.task, trials) if point.state == DONE]


def run_study(
    design: Callable[[Study], Findings], request: Request, progress: Progress
) -> dict[str, Any]:
    options = request.options
    example_sets, truth_sets = read_labelled(request.examples), read_labelled(request.truth)
    task = define_task(options, example_sets, truth_sets)
    pool, truth = examples_for(task, example_sets), truth_for(task, truth_sets)
    warn_of_leaks(pool, truth)
    if not options.dry_run:
        check_folder(request.output, options.overwrite)
    with Store(options.store) as store:
        job = fingerprint(str(request.output.resolve()))
        bench = Bench(store, job, progress, dry_run=options.dry_run)
        findings = design(Study(request, task, pool, truth, bench))
    summary = {"study": findings.title, "items": len(truth)} | bench_summary(bench)
    if options.dry_run:
        return summary | {"notes": [findings.lead] if findings.lead else []}
    headline = findings.sections[0].tables[0] if findings.sections else None
    page = write_report(_report(findings, request, task, bench), request.output, options.overwrite)
    return summary | {
        "finding": findings.lead,
        "results": list(headline.rows) if headline else [],
        "table": headline.cells() if headline else [],
        "report": str(page),
    }


def bench_summary(bench: Bench) -> dict[str, Any]:
    """Raises what stopped the bench, if it got nowhere."""
    points, stopper = bench.points, bench.stopped_by
    is_error = isinstance(stopper, ManyshotError) and not isinstance(stopper, BudgetReached)
    if stopper and is_error and not any(point.state == DONE for point in points):
        raise stopper
    reports = [point.estimate if bench.dry_run else point.facts for point in points]
    amounts = ("requests", "input_tokens", "cached_tokens", "output_tokens", "cost_usd")
    totals = {key: total_of(key, reports) for key in amounts}
    if bench.dry_run and totals["cost_usd"] is not None:
        totals["cost_usd_without_cache"] = total_of("cost_usd_without_cache", reports)
    said = [prediction for point in points for prediction in point.predictions]
    return totals | {
        "dry_run": bench.dry_run,
        "labelled": sum(prediction.status is Status.OK for prediction in said),
        "failures": commonest_failures(said),
        "points": result_rows(points, bench.dry_run),
        "stopped": why_stopped(stopper),
    }


def _shrunk_batches(points: Sequence[Point]) -> list[str]:
    fitted = [p for p in points if p.trial.options.batch_size is None and "batch_size" in p.facts]
    if len(sizes := {point.facts["batch_size"] for point in fitted}) < 2:
        return []
    return [
        f"Batches ranged from {min(sizes)} to {max(sizes)} queries, to fit the model's limits. "
        "That can move the score too; --batch-size holds it fixed."
    ]


def _report(findings: Findings, request: Request, task: Task, bench: Bench) -> Report:
    options, files = request.options, source_files(request.truth)
    models = list(dict.fromkeys(point.trial.options.model for point in bench.points))
    data, closing = closing_sections(bench.points)
    usual = departures(options, models, findings.styles) if findings.of_manyicl else []
    return Report(
        findings.title,
        findings.lead or "No point was finished, so nothing is scored.",
        [*findings.sections, *closing, *paper_reference(files if findings.of_manyicl else [])],
        [*findings.departures, *_shrunk_batches(bench.points), *usual],
        recorded_settings(
            options,
            models,
            truth=request.truth,
            examples=request.examples,
            classes=task.classes,
            seed=request.seeds,
            shots=sorted({p.trial.tags["shots"] for p in bench.points if "shots" in p.trial.tags}),
            **findings.settings,
        ),
        [result_table(bench.points), prediction_table(bench.points, request.output), *data],
    )
