"""The `tune` job. One part of the labelled images chooses, and a fresh part scores the choice."""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import product
from pathlib import Path
from typing import Any

from manyshot.core.errors import BudgetReached, DoesNotFit, InputError
from manyshot.core.items import fingerprint
from manyshot.core.options import Options, side_of
from manyshot.core.progress import Progress, no_progress
from manyshot.core.task import Example, Prediction, Task
from manyshot.core.wording import flag
from manyshot.images.comparing import usual_edge
from manyshot.inputs.class_counts import say_classes
from manyshot.inputs.grouping import require_groups
from manyshot.inputs.sampling import apart_from, most_shots, split_off, take_shots
from manyshot.inputs.sources import Source, read_items
from manyshot.inputs.task_setup import define_task, examples_for
from manyshot.jobs.bursts import with_bursts_as_groups
from manyshot.jobs.trials import DONE, UNFIT, Trial, TrialResult, TrialRunner, trials_summary
from manyshot.jobs.truth import outcomes_of
from manyshot.jobs.tuning.race import Candidate, choose, drop_losers, rounds
from manyshot.jobs.tuning.standings import FRESH, finding, report, standings
from manyshot.jobs.value_range import on_the_range, with_a_range
from manyshot.labelers.factory import LabelerFactory, is_local, options_for_each
from manyshot.labelers.held_out import held_out_among, read_held_out
from manyshot.labels.examples import read_examples
from manyshot.report.folder import check_folder, write_report
from manyshot.stats.metrics import Outcomes
from manyshot.store import Store

_FEWEST_TESTS, _MOST_TESTS = 20, 800
_USUAL_RUN = 1000
_TOO_LITTLE = (
    "The budget, less what is kept to score the choice, covers no paid setting's first round. "
    "To go on, run the same command with a higher --budget."
)

Axes = Mapping[str, Sequence[Any]]
"""Values to try, by the option's name. None stands for the option's default."""

_MOST_USUAL_SHOTS = 50
_SMALLEST_EDGE = 64


@dataclass(frozen=True)
class TuneSpec:
    """What the user asked of `tune`."""

    examples: Source
    options: Options
    models: Sequence[str] = ()
    with_local: bool = True
    axes: Axes = field(default_factory=dict)
    target: float | None = None
    images: Source = None
    """What is to be labelled afterwards. Only their number is used, to price a whole run."""
    output: Path | None = None
    margin: float = 0.05
    """How far behind the best a cheaper setting may be."""


def tune(spec: TuneSpec, progress: Progress) -> dict[str, Any]:
    options, output = spec.options, spec.output
    if spec.target is not None and not 0 < spec.target <= 1:
        raise InputError("--target must be above 0 and at most 1, such as 0.95.")
    if not 0 <= spec.margin < 1:
        raise InputError("--margin must be from 0 to below 1, such as 0.05 for five points.")
    if not (sets := read_examples(spec.examples, options.reading)):
        raise InputError("Give --examples to compare settings on.")
    task = define_task(options, sets)
    say_classes(task, examples := examples_for(task, sets))
    require_groups(options.group_by, (example.item for example in examples))
    spec = replace(spec, options=(options := with_a_range(options, examples)))
    examples = on_the_range(examples, options)
    if output and not options.dry_run:
        check_folder(output, options.overwrite)
    with Store(options.store) as store:
        contents = sorted(example.item.key for example in examples)
        job = fingerprint("tune", str(output.resolve()) if output else contents)
        if options.held_out is None:
            local = next(filter(is_local, models := _models(spec, examples)), None)
            examples = with_bursts_as_groups(
                task,
                examples,
                (),
                options.changed(model=local or models[0]),
                LabelerFactory(store, job),
                progress,
                pays=not all(map(is_local, models)),
            )
        planner = TrialRunner(store, job, no_progress, dry_run=True, paper_collages=False)
        tuner = _Tuner(spec, task, examples, planner)
        if options.dry_run:
            return tuner.estimate()
        runner = TrialRunner(store, job, progress, dry_run=False, paper_collages=False)
        summary = tuner.run(runner)
    if output:
        written = report(summary, runner.results, spec.examples, options, output)
        summary["report"] = str(write_report(written, output, options.overwrite))
    return summary


class _Tuner:
    """Races the candidates in rounds, then scores the winner on fresh images."""

    def __init__(
        self, spec: TuneSpec, task: Task, examples: Sequence[Example], planner: TrialRunner
    ) -> None:
        """`planner` is a runner that only estimates."""
        self._task, self._options, self._target = task, spec.options, spec.target
        self._planner, self._margin = planner, spec.margin
        self._run_size = len(read_items(spec.images, spec.options.reading)) or _USUAL_RUN
        self._pool, self._choosing, self._fresh = _split(task, examples, spec.options)
        self._trials = {
            Candidate(described(trial)): trial
            for model in options_for_each(_models(spec, examples), spec.options)
            for trial in candidates(planner, task, model, spec.axes, self._pool)
        }
        finals = planner.run(task, [replace(t, tests=self._fresh) for t in self._trials.values()])
        for candidate, result in zip(self._trials, finals, strict=True):
            candidate.verdict = result.reason if result.state == UNFIT else ""
        if not self._running:
            raise InputError(finals[0].reason)
        self._dearest_final = max(
            (result for result in finals if result.state != UNFIT),
            key=lambda result: result.price,
        )

    def estimate(self) -> dict[str, Any]:
        """The most that it can take: no candidate is dropped, and the dearest is chosen."""
        self._planner.results = [self._dearest_final]
        for part in rounds(len(self._choosing)):
            self._round(self._planner, part, None)
        self._price(self._planner)
        return self._summary(self._planner)

    def run(self, runner: TrialRunner) -> dict[str, Any]:
        """A setting does not win because Ctrl-C, an error or the budget kept its rivals out."""
        self._race(runner)
        cut_short = isinstance(runner.stopped_by, BudgetReached)
        if cut_short and not any(e.predictions and not e.is_free for e in self._trials):
            return self._summary(runner) | {"stopped": _TOO_LITTLE}
        runner.resume()
        if runner.stopped_by or not self._running:
            return self._summary(runner)
        chosen = choose(self._running, self._score, self._target, self._margin)
        trial = self._trials[chosen.winner]
        tags = trial.tags | {"part": FRESH}
        (final,) = runner.run(self._task, [replace(trial, tags=tags, tests=self._fresh)])
        choice = {
            "name": chosen.winner.name,
            "options": trial.tags,
            "met_target": chosen.met_target,
            "is_best": chosen.is_best,
            "undecided": chosen.undecided,
        }
        summary = self._summary(runner) | {"choice": choice, "stopped_at_budget": cut_short}
        if final.state == DONE:
            low, high = final.outcomes.interval()
            summary |= {final.outcomes.metric: final.outcomes.value(), "low": low, "high": high}
            summary["std"] = float(final.replicates.std(ddof=1))
            summary["largest_batch"] = max(
                result.spent.setup.batch_size or 0
                for result in runner.results
                if result.state == DONE and result.trial.tags.items() >= trial.tags.items()
            )
        return summary | {"finding": finding(summary)}

    def _race(self, runner: TrialRunner) -> None:
        """Up to half of the budget is kept for the final."""
        budget = self._options.budget
        if budget is not None:
            # Twice the estimate, since a request needs room for its worst case.
            budget -= min(budget / 2, 2 * self._dearest_final.price[0])
        for part in rounds(len(self._choosing)):
            running, results = self._running, self._round(runner, part, budget)
            cut_short = isinstance(runner.stopped_by, BudgetReached)
            for candidate, result in zip(running, results, strict=True):
                candidate.predictions += result.predictions
                if result.state != DONE and not (cut_short and candidate.predictions):
                    candidate.verdict = (
                        "not reached within the budget" if cut_short else result.reason
                    )
            self._price(runner)
            if runner.stopped_by or not self._running:
                return
            if part.stop < len(self._choosing):
                drop_losers(self._running, self._score, self._target)
            if len(self._running) == 1 and not self._running[0].is_free:
                return

    def _round(self, runner: TrialRunner, part: slice, budget: float | None) -> list[TrialResult]:
        trials = [
            replace(
                trial,
                tags=trial.tags | {"part": f"{part.start + 1} to {part.stop}"},
                options=trial.options.changed(budget=budget),
                tests=self._choosing[part],
            )
            for trial in map(self._trials.__getitem__, self._running)
        ]
        return runner.run(self._task, trials)

    def _price(self, runner: TrialRunner) -> None:
        """After the first round, whose replies show how long the answers run."""
        first = self._choosing[next(rounds(len(self._choosing)))]
        for candidate in self._running:
            if candidate.price[1] == math.inf:
                trial = replace(self._trials[candidate], tests=first)
                whole = runner.forecast(self._task, trial, self._run_size)
                dollars = math.inf if whole.dollars is None else whole.dollars
                candidate.price = dollars, whole.usage.input_tokens + whole.usage.output_tokens

    def _score(self, predictions: Sequence[Prediction]) -> Outcomes:
        return outcomes_of(self._task, self._choosing[: len(predictions)], predictions)

    @property
    def _running(self) -> list[Candidate]:
        return [candidate for candidate in self._trials if not candidate.verdict]

    def _summary(self, runner: TrialRunner) -> dict[str, Any]:
        return trials_summary(runner) | {
            "items": len(self._choosing) + len(self._fresh),
            "examples": len(self._pool),
            "choosing_items": len(self._choosing),
            "fresh_items": len(self._fresh),
            "run_size": self._run_size,
            "metric": "macro_f1" if self._task.multi_label else "accuracy",
            "target": self._target,
            "margin": self._margin,
            "candidates": standings(self._trials, self._score),
            "choice": None,
        }


def _models(spec: TuneSpec, examples: Sequence[Example]) -> list[str]:
    is_text = bool(examples[0].item.question)
    models = list(spec.models)
    if spec.with_local and not is_text and not any(map(is_local, models)):
        models.insert(0, "local")
    if not models:
        raise InputError("Name a model to compare, with --model.")
    return models


def _split(
    task: Task, examples: Sequence[Example], options: Options
) -> tuple[list[Example], list[Example], list[Example]]:
    """The examples to learn from, the tests that choose, and the fresh tests."""
    seed = options.seed
    if options.held_out is None:
        spare = held_out_among(examples, take_shots(task, examples, 1, seed))
        tests, _ = split_off(spare, _MOST_TESTS, seed)
    else:
        tests = read_held_out(task, options, examples)
        if len(tests) > 1.5 * _MOST_TESTS:
            tests, _ = split_off(tests, _MOST_TESTS, seed)
    fresh, choosing = split_off(tests, len(tests), seed)
    if len(tests) < _FEWEST_TESTS or min(len(fresh), len(choosing)) < _FEWEST_TESTS / 4:
        raise InputError(
            f"Too few examples to tune on: it takes {_FEWEST_TESTS} human-labelled images to hold "
            f"out, in several groups, and {len(tests)} can be spared; give more, or --held-out."
        )
    choosing.sort(key=lambda test: fingerprint("race", seed, test.item.key))
    return apart_from(examples, tests), choosing, fresh


def candidates(
    runner: TrialRunner, task: Task, model: Options, asked: Axes, pool: Sequence[Example]
) -> list[Trial]:
    """Trials with no tests yet. Their tags are the options that they set."""
    if is_local(model.model):
        return [Trial({"model": model.model}, model, (), pool)]
    axes = {**_usual_axes(runner, task, model, pool), **asked}
    trials = []
    for values in product(*axes.values()):
        setting = {n: value for n, value in zip(axes, values, strict=True) if value is not None}
        if "collage" in setting and setting.get("batch_size", 0) % side_of(setting["collage"]) ** 2:
            continue  # A batch holds whole grids.
        try:
            shown = take_shots(task, pool, setting["shots"], model.seed)
        except InputError as error:
            raise InputError(f"{str(error).rstrip('.')} once the tests are held out.") from error
        trials.append(Trial({"model": model.model} | setting, model.changed(**setting), (), shown))
    if not trials:
        raise InputError("No --batch-size is a multiple of the cells in a --collage.")
    return trials


def described(trial: Trial) -> str:
    """As its flags, such as `openai:gpt --shots 5`."""
    model, *others = trial.tags.items()
    return " ".join([model[1], *(f"{flag(name)} {value}" for name, value in others)])


def _usual_axes(runner: TrialRunner, task: Task, model: Options, pool: Sequence[Example]) -> Axes:
    most = 0
    with suppress(DoesNotFit):
        # With a full batch of queries, as a real run would have.
        fitted = runner.fitted_shots(task, Trial({}, model, pool, pool))
        most = min(fitted, most_shots(pool)[0], _MOST_USUAL_SHOTS)
    edge = usual_edge([example.item for example in pool])
    half = min(edge, model.image_size) // 2
    return {
        "shots": sorted({0, math.ceil(most / 5), most}),
        "batch_size": [None, 10],
        "image_size": [None, half] if half >= _SMALLEST_EDGE else [None],
        "collage": [None, "2x2"] if edge and model.style == "compact" else [None],
    }
