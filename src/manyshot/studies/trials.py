"""Running a study's trials: cheapest first, within one budget, and none of them twice."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from manyshot.errors import BudgetReached, DoesNotFit, InputError, StoreError
from manyshot.jobs.run import run_plan
from manyshot.jobs.truth import outcomes_of
from manyshot.labelers.base import Labeler, Plan, Progress, Stopper, is_amount
from manyshot.labelers.choice import is_local
from manyshot.labelers.local import CollageReader, LocalLabeler
from manyshot.labelers.prompted import PromptedLabeler
from manyshot.labelers.prompted.labeler import Context, Subjects
from manyshot.labelers.prompted.plan import History, PromptedPlan
from manyshot.labelers.prompted.planning.forecast import Forecast
from manyshot.options import Options
from manyshot.stats.arrays import Floats
from manyshot.stats.metrics import Outcomes
from manyshot.store import Store
from manyshot.task import Example, Prediction, Task
from manyshot.usage import Usage

DONE, UNFINISHED, UNFIT = "done", "unfinished", "does not fit"


@dataclass(frozen=True)
class Trial:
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
    estimate: dict[str, Any] = field(default_factory=dict)
    facts: dict[str, Any] = field(default_factory=dict)
    predictions: Sequence[Prediction] = ()
    history: History = field(default_factory=History)
    task: Task = field(default_factory=lambda: Task(()))

    @property
    def unanswered(self) -> int:
        return sum(not prediction.status.answered for prediction in self.predictions)

    @cached_property
    def outcomes(self) -> Outcomes:
        return outcomes_of(self.task, self.trial.tests, self.predictions)

    @cached_property
    def replicates(self) -> Floats:
        """Every point is resampled alike, so their differences are paired."""
        return self.outcomes.replicates()


class TrialRunner:
    """On a dry run it only estimates, and every point that fits stays unfinished."""

    def __init__(self, store: Store, job: str, progress: Progress, *, dry_run: bool) -> None:
        self.dry_run = dry_run
        self.results: list[TrialResult] = []
        self.stopped_by: Stopper | None = None
        self.store = store
        self._job = job
        self.progress = progress
        self._subjects: Subjects = {}
        self._local: dict[str, Labeler] = {}
        self._estimated: set[str] = set()
        self._broken: set[str] = set()
        self._halted = False

    def run(self, task: Task, trials: Sequence[Trial]) -> list[TrialResult]:
        """The points, in the order of the trials."""
        results = [self._estimate(TrialResult(trial, task=task)) for trial in trials]
        self.results += results
        waiting = [result for result in results if result.state == UNFINISHED and not self.dry_run]
        waiting.sort(key=lambda r: (r.estimate["cost_usd"] or 0, r.estimate.get("input_tokens", 0)))
        for result in waiting:
            if result.trial.options.batch_api and not self._halted:
                self._submit(result)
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

    def fitted_shots(self, task: Task, trial: Trial) -> int:
        """How many shots the trial's model has room for."""
        return int(self._plan(task, trial).spent()["shots"])

    def forecast(self, task: Task, trial: Trial, items: int) -> Forecast:
        """What a whole run with the trial's settings would take. Caching helps it more."""
        plan = self._plan(task, trial)
        return plan.forecast(items) if isinstance(plan, PromptedPlan) else Forecast(0, Usage(), 0)

    def resume(self) -> None:
        """Go on after a budget was reached, for trials that have a higher one."""
        if isinstance(self.stopped_by, BudgetReached):
            self.stopped_by, self._halted = None, False

    def _estimate(self, result: TrialResult) -> TrialResult:
        try:
            plan = self._plan(result.task, result.trial)
        except DoesNotFit as error:
            result.state, result.reason = UNFIT, str(error)
            return result
        result.estimate = plan.estimate()
        if isinstance(plan, PromptedPlan):
            if plan.recipe in self._estimated:  # An earlier trial pays for it.
                result.estimate |= {k: 0 for k, v in result.estimate.items() if v and is_amount(k)}
            self._estimated.add(plan.recipe)
        return result

    def _submit(self, result: TrialResult) -> None:
        if isinstance(plan := self._plan(result.task, result.trial), PromptedPlan):
            plan.submit(self.progress)

    def _measure(self, result: TrialResult) -> None:
        plan = self._plan(
            result.task, result.trial
        )  # Afresh: an earlier trial may have answered it.
        run = run_plan(plan, len(result.trial.tests), self.progress, result.trial.name)
        result.facts, stopper = run.spent, run.stopped_by
        if stopper is None:
            result.state, result.reason, result.predictions = DONE, "", run.predictions
            result.history = (
                plan.history() if isinstance(plan, PromptedPlan) else History(dollars=0)
            )
            return
        result.reason = str(stopper) or "interrupted"
        model = result.trial.options.model
        if isinstance(stopper, DoesNotFit) or (is_local(model) and isinstance(stopper, InputError)):
            result.state = UNFIT
            return
        self.stopped_by = stopper
        self._halted = isinstance(stopper, KeyboardInterrupt | BudgetReached | StoreError)
        if not self._halted:
            self._broken.add(model)

    def _collage_reader(self, trial: Trial) -> Labeler:
        options = trial.options
        key = f"{options.model} {options.collage} {options.arrange} {options.seed} {trial.arranged}"
        if key not in self._local:
            self._local[key] = CollageReader(options, self.store, arranged=trial.arranged)
        return self._local[key]

    def _labeler(self, trial: Trial) -> Labeler:
        """Local ones are kept, since their models are slow to load."""
        options = trial.options
        if not is_local(options.model):
            return PromptedLabeler(
                options,
                self.store,
                self._job,
                trial.context,
                trial.replicate,
                self._subjects,
                in_order=trial.arranged,
            )
        if options.collage:
            return self._collage_reader(trial)
        if options.model not in self._local:
            self._local[options.model] = LocalLabeler(options.model, self.store)
        return self._local[options.model]

    def _plan(self, task: Task, trial: Trial) -> Plan:
        return self._labeler(trial).plan(task, trial.examples, [test.item for test in trial.tests])
