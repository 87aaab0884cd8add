"""The `tune` job. One part of the labelled images chooses, and a fresh part scores the choice."""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import product
from pathlib import Path
from typing import Any

from manyshot.core.errors import DoesNotFit, InputError
from manyshot.core.items import fingerprint
from manyshot.core.options import Options, side_of
from manyshot.core.progress import Progress, no_progress
from manyshot.core.task import Example, Task
from manyshot.core.wording import flag
from manyshot.images.decoding import usual_edge
from manyshot.inputs.grouping import require_groups
from manyshot.inputs.sampling import apart_from, most_shots, split_off, take_shots
from manyshot.inputs.sources import Source, read_items
from manyshot.inputs.task_setup import define_task, examples_for, say_classes
from manyshot.jobs.preparing import on_the_range, with_a_range, with_bursts_as_groups, with_held_out
from manyshot.jobs.trial_runner import DONE, UNFIT, Trial, TrialRunner, trials_summary
from manyshot.jobs.tuning.race import Candidate, Race, rounds
from manyshot.jobs.tuning.standings import FRESH, finding, report, standings
from manyshot.labelers.factory import LabelerFactory, is_local, is_prompted, options_for_each
from manyshot.labelers.held_out import held_out_among, read_held_out
from manyshot.labels.examples import read_examples
from manyshot.report.folder import require_report_folder, write_report
from manyshot.stats.metrics import scores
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
    images: Source = None
    """What is to be labelled afterwards. Only their number is used, to price a whole run."""
    output: Path | None = None


def tune(spec: TuneSpec, progress: Progress) -> dict[str, Any]:
    options, output = spec.options, spec.output
    if not (sets := read_examples(spec.examples, options.reading)):
        raise InputError("Give --examples to compare settings on.")
    task = define_task(options, sets)
    say_classes(task, examples := examples_for(task, sets, options.store))
    require_groups(options.group_by, (example.item for example in examples))
    options = with_held_out(task, with_a_range(options, examples))
    spec = replace(spec, options=options)
    examples = on_the_range(examples, options)
    if output and not options.dry_run:
        require_report_folder(output, options.overwrite)
    with Store(options.store) as store:
        contents = sorted(example.item.key for example in examples)
        job = fingerprint("tune", str(output.resolve()) if output else contents)
        factory = LabelerFactory(store, job)
        if options.held_out is None:
            local = next(filter(is_local, models := _models(spec, examples)), None)
            examples = with_bursts_as_groups(
                task,
                examples,
                options.changed(model=local or models[0]),
                factory,
                progress,
                pays=not all(map(is_local, models)),
            )
        planner = TrialRunner(factory, no_progress, dry_run=True, paper_collages=False)
        comparison = _Comparison(spec, task, examples, planner)
        if options.dry_run:
            return comparison.estimate()
        runner = TrialRunner(factory, progress, dry_run=False, paper_collages=False)
        summary = comparison.run(runner)
    if output:
        written = report(summary, runner.results, spec.examples, options, output)
        summary["report"] = str(write_report(written, output, options.overwrite))
    return summary


class _Comparison:
    """Races every candidate, then scores the winner on fresh images."""

    def __init__(
        self, spec: TuneSpec, task: Task, examples: Sequence[Example], planner: TrialRunner
    ) -> None:
        """`planner` is a runner that only estimates."""
        options = spec.options
        self._budget = options.budget
        self._pool, choosing, self._fresh = _split(task, examples, options)
        entered = [
            Candidate(_described(trial), trial)
            for model in options_for_each(_models(spec, examples), options)
            for trial in _trials(planner, task, model, spec.axes, self._pool)
        ]
        run_size = len(read_items(spec.images, options.reading)) or _USUAL_RUN
        self._race = Race(
            planner, task, choosing, entered, run_size, options.target, options.margin
        )
        finals = planner.run(task, [replace(one.trial, tests=self._fresh) for one in entered])
        for candidate, result in zip(entered, finals, strict=True):
            candidate.dropped = result.reason if result.state == UNFIT else ""
        if not self._race.running:
            raise InputError(finals[0].reason)
        self._dearest_final = max(
            (result for result in finals if result.state != UNFIT),
            key=lambda result: result.price,
        )

    def estimate(self) -> dict[str, Any]:
        """The most that it can take: no candidate is dropped, and the dearest is chosen."""
        race = self._race
        race.runner.results = [self._dearest_final]
        for part in rounds(len(race.tests)):
            race.label(race.running, part, None)
        return self._summary(race)

    def run(self, runner: TrialRunner) -> dict[str, Any]:
        """A setting does not win because Ctrl-C, an error or the budget kept its rivals out."""
        race, budget = replace(self._race, runner=runner), self._budget
        if budget is not None:
            # Up to half is kept for the final: twice its estimate, for a request's worst case.
            budget -= min(budget / 2, 2 * self._dearest_final.price[0])
        race.narrow(budget)
        if is_cut_short := runner.reached_budget:
            if not any(one.predictions and not one.is_free for one in race.candidates):
                return self._summary(race) | {"stopped": _TOO_LITTLE}
            runner.resume()
        if runner.stopped_by or not race.running or not (chosen := race.choose_among_running()):
            return self._summary(race)
        trial = chosen.winner.trial
        tags = trial.tags | {"part": FRESH}
        (final,) = runner.run(race.task, [replace(trial, tags=tags, tests=self._fresh)])
        choice = {
            "name": chosen.winner.name,
            "options": trial.tags,
            "met_target": chosen.met_target,
            "is_best": chosen.score == chosen.best_score,
            "undecided": chosen.undecided,
        }
        summary = self._summary(race) | {"choice": choice, "stopped_at_budget": is_cut_short}
        if final.state == DONE:
            summary |= scores(final.outcomes)
            summary["largest_batch"] = max(
                result.spent.setup.batch_size or 0
                for result in runner.results
                if result.state == DONE and result.trial.tags.items() >= trial.tags.items()
            )
        return summary | {"finding": finding(summary)}

    def _summary(self, race: Race) -> dict[str, Any]:
        return trials_summary(race.runner) | {
            "items": len(race.tests) + len(self._fresh),
            "examples": len(self._pool),
            "choosing_items": len(race.tests),
            "fresh_items": len(self._fresh),
            "run_size": race.run_size,
            "metric": "macro_f1" if race.task.multi_label else "accuracy",
            "target": race.target,
            "margin": race.margin,
            "candidates": standings(race),
            "choice": None,
        }


def _models(spec: TuneSpec, examples: Sequence[Example]) -> list[str]:
    models = list(spec.models)
    if spec.with_local and not examples[0].item.question and not any(map(is_local, models)):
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


def _trials(
    runner: TrialRunner, task: Task, model: Options, asked: Axes, pool: Sequence[Example]
) -> list[Trial]:
    """Trials with no tests yet. Their tags are the options that they set."""
    if not is_prompted(model.model):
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


def _described(trial: Trial) -> str:
    """As its flags, such as `openai:gpt --shots 5`."""
    model, *others = trial.tags.items()
    return " ".join([model[1], *(f"{flag(name)} {value}" for name, value in others)])


def _usual_axes(runner: TrialRunner, task: Task, model: Options, pool: Sequence[Example]) -> Axes:
    most = 0
    with suppress(DoesNotFit):
        # With a full batch of queries, as a real run would have.
        room = runner.shots_with_room(task, Trial({}, model, pool, pool))
        most = min(room, most_shots(pool)[0], _MOST_USUAL_SHOTS)
    edge = usual_edge([example.item for example in pool])
    half = min(edge, model.image_size) // 2
    return {
        "shots": sorted({0, math.ceil(most / 5), most}),
        "batch_size": [None, 10],
        "image_size": [None, half] if half >= _SMALLEST_EDGE else [None],
        "collage": [None, "2x2"] if edge and model.style == "compact" else [None],
    }
