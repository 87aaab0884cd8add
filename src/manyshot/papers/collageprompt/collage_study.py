"""The trials of `study collage`: every grid with every arranger, beside plain batching."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from manyshot.core.errors import InputError
from manyshot.core.options import Options, side_of
from manyshot.core.task import Example
from manyshot.encoders.images import features_of
from manyshot.encoders.presets import encoders_for
from manyshot.inputs.sampling import take_shots
from manyshot.jobs.trial_runner import Trial
from manyshot.labelers.factory import is_prompted
from manyshot.papers.collageprompt.arms import PLAIN, RANDOM, SINGLE, laid_out, placeable_tests
from manyshot.papers.collageprompt.arrangers import SIMILAR, Method, learned, load_predictor
from manyshot.papers.collageprompt.collage_report import TITLE, findings, left_out_sections
from manyshot.papers.collageprompt.order_search import Features, whole_collages, with_collages
from manyshot.papers.collageprompt.search_methods import Searches
from manyshot.papers.experiment import Findings, Study
from manyshot.stats.arrays import Indices

if TYPE_CHECKING:
    from manyshot.papers.collageprompt.predictors import Predictor


@dataclass(frozen=True)
class Scope:
    """What the collage study covers."""

    grids: Sequence[str] = ("2x2", "3x3")
    predictors: Sequence[Path] = ()
    shuffles: int = 5
    search_collages: int = 20


def study_collage(study: Study, scope: Scope) -> Findings:
    if len(study.models) > 1 or len(study.spec.shots or ()) > 1:
        raise InputError("This study takes one --model and one number of --shots.")
    (model,), runner = study.models, study.runner
    model = model.changed(shots=study.spec.shots[0] if study.spec.shots else None)
    for grid in scope.grids:
        side_of(grid)  # Refuses a wrong one before any work is done.
    predictors = _predictors(study, scope, model)
    tests = placeable_tests(study.truth)
    if len(tests) < 2 * side_of(max(scope.grids)) ** 2:
        raise InputError(f"There are too few test images to fill two {max(scope.grids)} collages.")
    features = None
    if not runner.dry_run:  # A dry run prices random orders, which cost the same.
        encoders = encoders_for(model.encoder, runner.store, hardware=model)
        features, _ = features_of(encoders, [test.item for test in tests], runner.progress)
    trials, searched = list[Trial](), list[Trial]()
    searches = Searches(tests, features, scope.search_collages)
    for seed in study.spec.seeds:
        options = model.changed(seed=seed)
        examples = take_shots(study.task, study.pool, model.shots, seed)
        design = _Design(options, tests, examples, features)
        trials += design.without_collages()
        for grid in scope.grids:
            own = {name: p for (its_grid, name), p in predictors.items() if its_grid == grid}
            trials += design.with_collages(grid, own, scope.shuffles)
            if seed == study.spec.seeds[0]:
                for name, predictor in own.items():
                    searched += searches.trials(design.options_for(grid), examples, name, predictor)
    # The searches are cheapest, and would otherwise take a budget from the main comparison.
    done = study.run(trials) + study.run(searched)
    training = {key: predictor.training_usd for key, predictor in predictors.items()}
    if not done:
        return Findings(TITLE, "", [])
    found = findings(done, searches, training, scope.shuffles)
    left_out = left_out_sections(study.truth, tests, study.spec.output)
    return replace(found, sections=[*found.sections, *left_out])


def _predictors(study: Study, scope: Scope, model: Options) -> dict[tuple[str, str], Predictor]:
    """By grid, and the name of their arm."""
    found = {}
    for path in scope.predictors:
        predictor = load_predictor(path, scope.grids, model.encoder, study.runner.store)
        key = predictor.grid, f"{predictor.network.kind} LCP"
        found[(key[0], f"{key[1]} {path}") if key in found else key] = predictor
    return found


@dataclass(frozen=True)
class _Design:
    """Makes the trials of one seed."""

    options: Options
    tests: Sequence[Example]
    examples: Sequence[Example]
    features: Features | None

    def options_for(self, grid: str) -> Options:
        return self.options.changed(collage=grid, batch_size=None)

    def without_collages(self) -> Iterator[Trial]:
        yield Trial(self._tags("1x1", PLAIN), self.options, self.tests, self.examples)
        if is_prompted(self.options.model):
            singly = self.options.changed(batch_size=1)
            yield Trial(self._tags("1x1", SINGLE), singly, self.tests, self.examples)

    def with_collages(
        self, grid: str, predictors: dict[str, Predictor], shuffles: int
    ) -> Iterator[Trial]:
        side, seed = side_of(grid), self.options.seed
        random = np.random.default_rng([seed, side])
        start = random.permutation(len(self.tests))

        def trial(arm: str, order: Indices, **more: Any) -> Trial:
            tags = self._tags(grid, arm) | more
            return laid_out(self.options_for(grid), self.tests, order, self.examples, **tags)

        def arranged(arranger: Method, order: Indices) -> Indices:
            return order if self.features is None else arranger(self.features, order, side, seed)

        for shuffle in range(1, shuffles + 1):
            shuffled = random.permuted(whole_collages(start, side**2), axis=1)
            yield replace(
                trial(RANDOM, with_collages(start, shuffled), shuffle=shuffle),
                is_scored=shuffle == 1,
            )
        arrangers = {"similar": SIMILAR} | {name: learned(p) for name, p in predictors.items()}
        for name, arranger in arrangers.items():
            placing, groups = replace(arranger, regroup=None), start
            if arranger.regroup:
                groups = arranged(replace(arranger, place=None), start)
                unplaced = random.permuted(whole_collages(groups, side**2), axis=1)
                yield trial(f"{name}, groups only", with_collages(groups, unplaced))
                yield trial(f"{name}, cells only", arranged(placing, start))
            yield trial(name, arranged(placing, groups))

    def _tags(self, grid: str, arm: str) -> dict[str, Any]:
        return {"grid": grid, "arm": arm, "seed": self.options.seed}
