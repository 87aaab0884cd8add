"""Trials for tuning and studies: run cheapest first, within one budget, and none of them twice."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from manyshot.core.errors import (
    BudgetReached,
    ClassWithoutExample,
    DoesNotFit,
    InputError,
    ManyshotError,
    StoreError,
)
from manyshot.core.options import Options
from manyshot.core.progress import Progress
from manyshot.core.summary import Estimate, Forecast, Spending, Traffic, Usage
from manyshot.core.task import Example, Prediction, Status, Task
from manyshot.jobs.run import Tally, run_plan, why_stopped
from manyshot.jobs.score import outcomes_of
from manyshot.labelers.factory import LabelerFactory, is_local
from manyshot.labelers.interface import History, Plan
from manyshot.labelers.prompted.planning.sizing import Context
from manyshot.labelers.running import Stopper, submit_together
from manyshot.report.content import ReportRow, ReportTable, Section
from manyshot.report.mistakes import answer_row, error_sections, item_names, unanswered_sections
from manyshot.stats.arrays import Floats
from manyshot.stats.metrics import Outcomes

_TOTALS = ("requests", "input_tokens", "cached_tokens", "output_tokens")
DONE, UNFINISHED, UNFIT = "done", "unfinished", "does not fit"


@dataclass(frozen=True)
class Trial:
    """One labelling of some tests, with one choice of options and examples."""

    tags: dict[str, Any]
    """What tells it from the others, as columns of the results."""
    options: Options
    tests: Sequence[Example]
    examples: Sequence[Example] = ()
    context: Context = ()
    replicate: str = ""
    """Trials that differ only in this are sent separately."""
    is_scored: bool = True
    """False for a trial that is run for its labels or its timing."""
    arranged: bool = False
    """Whether the tests are distinct, and fill collages in their order."""

    @property
    def name(self) -> str:
        return ", ".join(f"{key.replace('_', ' ')} {value}" for key, value in self.tags.items())


@dataclass
class TrialResult:
    """A trial and what came of it. Only one that is `DONE` has predictions and a score."""

    trial: Trial
    state: str = UNFINISHED
    reason: str = "not reached"
    estimate: Estimate | None = None
    """None if it does not fit, or was never planned."""
    spent: Spending = field(default_factory=Spending)
    predictions: Sequence[Prediction] = ()
    history: History = field(default_factory=lambda: History(dollars=None))
    task: Task = field(default_factory=lambda: Task(()))
    forecast: Callable[[int], Forecast] | None = None
    """For so many new items, by what its replies have shown. None where `estimate` is."""

    @property
    def unanswered(self) -> int:
        return sum(not prediction.status.answered for prediction in self.predictions)

    @property
    def price(self) -> tuple[float, int]:
        """The estimate's dollars and input tokens. Tokens rank the models that have no price."""
        estimate = self.estimate or Estimate()
        return estimate.cost_usd or 0, (estimate.traffic or Traffic()).usage.input_tokens

    @cached_property
    def outcomes(self) -> Outcomes:
        return outcomes_of(self.task, self.trial.tests, self.predictions)

    @cached_property
    def replicates(self) -> Floats:
        """Every point is resampled alike, so their differences are paired."""
        return self.outcomes.replicates()


class TrialRunner:
    """Runs trials and keeps their results. On a dry run it only estimates them."""

    def __init__(
        self,
        factory: LabelerFactory,
        progress: Progress,
        *,
        dry_run: bool,
        paper_collages: bool = True,
        quiet: bool = False,
    ) -> None:
        self.dry_run, self._paper_collages, self._quiet = dry_run, paper_collages, quiet
        self.results: list[TrialResult] = []
        self.stopped_by: Stopper | None = None
        self.store, self._factory = factory.store, factory
        self.progress = progress
        self._estimated: set[str] = set()
        self._broken: set[str] = set()
        self._halted = False

    def run(self, task: Task, trials: Sequence[Trial]) -> list[TrialResult]:
        """The results, in the order of the trials."""
        results = [self._estimate(TrialResult(trial, task=task)) for trial in trials]
        self.results += results
        waiting = [result for result in results if result.state == UNFINISHED and not self.dry_run]
        waiting.sort(key=lambda result: result.price)
        batched = [r for r in waiting if r.trial.options.batch_api and not self._halted]
        plans = [self._plan(task, result.trial) for result in batched]
        if interruption := submit_together(plans, self.progress):
            self.stopped_by, self._halted = interruption, True
        for result in waiting:
            if self._halted:
                break
            if result.trial.options.model in self._broken:
                result.reason = "its model failed at an earlier point"
            else:
                self._measure(result)
        return results

    def skip(self, trial: Trial, state: str, reason: str) -> None:
        """List a trial that cannot be run."""
        self.results.append(TrialResult(trial, state, reason))

    def shots_with_room(self, task: Task, trial: Trial) -> int:
        """How many shots the trial's model has room for."""
        return self._plan(task, trial).spent().setup.shots or 0

    def forecast(self, task: Task, trial: Trial, items: int) -> Forecast:
        """What a whole run with the trial's settings would take. Caching helps it more."""
        return self._plan(task, trial).paid.forecast(items)

    def resume(self) -> None:
        """Forget what stopped it, for trials that have a higher budget or other settings."""
        self.stopped_by, self._halted = None, False
        self._broken.clear()

    @property
    def reached_budget(self) -> bool:
        return isinstance(self.stopped_by, BudgetReached)

    @property
    def spent(self) -> Spending:
        return sum((result.spent for result in self.results), Spending())

    def _estimate(self, result: TrialResult) -> TrialResult:
        try:
            plan = self._plan(result.task, result.trial)
        except DoesNotFit as error:
            result.state, result.reason = UNFIT, str(error)
            return result
        result.estimate = estimate = plan.estimate()
        result.forecast = plan.paid.forecast
        if plan.paid.recipe in self._estimated:  # An earlier trial pays for it.
            free = None if estimate.cost_usd is None else 0.0
            result.estimate = Estimate(estimate.setup, free, free)
        elif plan.paid.recipe:
            self._estimated.add(plan.paid.recipe)
        return result

    def _measure(self, result: TrialResult) -> None:
        # Planned afresh, since an earlier trial may have answered it.
        plan = self._plan(result.task, result.trial)
        run = run_plan(plan, len(result.trial.tests), self.progress, result.trial.name)
        result.spent, stopper = run.spent, run.stopped_by
        if stopper is None:
            result.state, result.reason, result.predictions = DONE, "", run.predictions
            result.history, result.forecast = plan.paid.history(), plan.paid.forecast
            return
        result.reason = str(stopper) or "interrupted"
        model = result.trial.options.model
        if isinstance(stopper, DoesNotFit) or (is_local(model) and isinstance(stopper, InputError)):
            result.state = UNFIT
            if isinstance(stopper, ClassWithoutExample):
                result.reason = _as_drawn(result.reason, result.trial)
            return
        self.stopped_by = stopper
        self._halted = isinstance(stopper, KeyboardInterrupt | BudgetReached | StoreError)
        if not self._halted:
            self._broken.add(model)

    def _plan(self, task: Task, trial: Trial) -> Plan:
        labeler = self._factory.one_model(
            trial.options,
            context=trial.context,
            replicate=trial.replicate,
            in_order=trial.arranged,
            paper_collages=self._paper_collages,
            quiet=self._quiet,
        )
        return labeler.plan(task, trial.examples, [test.item for test in trial.tests])


def _as_drawn(reason: str, trial: Trial) -> str:
    """A labeler sees only the trial's examples, so it may say that a class with many "has none"."""
    if trial.examples:
        return reason.replace("has none", "has no readable one in this run")
    return f"{trial.options.model} learns from examples alone, so it has no zero-shot score."


def trials_summary(runner: TrialRunner) -> dict[str, Any]:
    """Raises what stopped the runner, if it got nowhere."""
    results, stopper = runner.results, runner.stopped_by
    is_error = isinstance(stopper, ManyshotError) and not isinstance(stopper, BudgetReached)
    if stopper and is_error and not any(result.state == DONE for result in results):
        raise stopper
    total: Estimate | Spending = runner.spent
    totals = {}
    if runner.dry_run:
        total = sum((result.estimate for result in results if result.estimate), Estimate())
        if total.cost_usd is not None:
            totals["cost_usd_without_cache"] = total.cost_usd_without_cache
    traffic = (total.traffic or Traffic()).as_json()
    totals |= {key: traffic[key] for key in _TOTALS} | {"cost_usd": total.cost_usd}
    tally = Tally(prediction for result in results for prediction in result.predictions)
    return totals | {
        "dry_run": runner.dry_run,
        "labelled": tally.statuses[Status.OK],
        "failures": tally.commonest_failures,
        "points": result_rows(results, runner.dry_run),
        "stopped": why_stopped(stopper),
    }


def result_rows(results: Sequence[TrialResult], dry_run: bool = False) -> list[ReportRow]:
    rows = []
    for result in results:
        estimate = result.estimate if dry_run else None
        row = result.trial.tags | {"state": "planned" if estimate else result.state}
        if estimate:
            traffic = estimate.traffic or Traffic()
            row |= {"requests": traffic.requests, "input_tokens": traffic.usage.input_tokens}
            row["cost_usd"] = estimate.cost_usd
        elif result.state == DONE:
            replies = result.history.replies
            row.setdefault("examples", result.spent.setup.examples)
            row.setdefault("batch_size", result.spent.setup.batch_size)
            row |= {
                "items": len(result.predictions),
                result.outcomes.metric: result.outcomes.value(),
                "std": float(result.replicates.std(ddof=1)),
                "unanswered": result.unanswered,
                "requests": len(replies),
                **asdict(sum((reply.usage for reply in replies if reply.usage), Usage())),
                "cost_usd": result.history.dollars,
            }
        else:
            row["reason"] = result.reason
        rows.append(row | {"name": result.trial.name})
    return rows


def result_table(results: Sequence[TrialResult]) -> ReportTable:
    return ReportTable("results", result_rows(results), ())


def prediction_table(results: Sequence[TrialResult], folder: Path) -> ReportTable:
    items = {test.item for result in results for test in result.trial.tests}
    name_of = item_names(folder)
    names = {item: name_of(item) for item in items}
    rows = [
        result.trial.tags | answer_row(names[test.item], test, prediction)
        for result in results
        for test, prediction in zip(result.trial.tests, result.predictions, strict=False)
    ]
    return ReportTable("answers", rows, ())


def unanswered_in(results: Sequence[TrialResult], folder: Path) -> list[Section]:
    answers = (pair for r in results for pair in zip(r.trial.tests, r.predictions, strict=False))
    return unanswered_sections(answers, folder)


def errors_of(result: TrialResult, which: str, folder: Path) -> list[Section]:
    of = f"This and the next three sections are about {which}."
    return error_sections(result.trial.tests, result.predictions, result.outcomes, folder, of)
