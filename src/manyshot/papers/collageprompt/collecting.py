"""`collage collect`: groups of labelled images, each read in several shuffles (Section 4.1)."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np

from manyshot.core.errors import InputError
from manyshot.core.items import fingerprint
from manyshot.core.options import Options, side_of
from manyshot.core.progress import Progress
from manyshot.core.replacing import check_replaceable
from manyshot.core.task import HUMAN, Example, Task
from manyshot.encoders.images import features_of
from manyshot.encoders.presets import encoders_for
from manyshot.inputs.sampling import assign_folds, take_shots
from manyshot.inputs.sources import Source
from manyshot.jobs.trial_runner import DONE, UNFIT, Trial, TrialResult, TrialRunner, trials_summary
from manyshot.labelers.factory import LabelerFactory
from manyshot.papers.collageprompt.arms import first_readings, laid_out, placeable_tests
from manyshot.papers.collageprompt.arrangers import group_look_alikes
from manyshot.papers.collageprompt.collage_records import Cell, Records, read_records, write_records
from manyshot.papers.collageprompt.order_search import Features, whole_collages
from manyshot.papers.experiment import read_inputs
from manyshot.papers.scored_settings import total_cost
from manyshot.stats.arrays import Indices
from manyshot.store import Store

_FOLDS = 5


@dataclass(frozen=True)
class CollageSampling:
    """How many collages are read, and how their images are grouped."""

    groups: int | None = None
    """The paper's L. By default, as many as the images fill once."""
    shuffles: int | None = None
    """The paper's p. By default, its 5 for 2x2 and 10 for larger grids."""
    look_alikes: bool = False
    """Whether the groups are of similar images, and not random."""


def collect(
    truth: Source,
    examples: Source,
    output: Path,
    sampling: CollageSampling,
    options: Options,
    progress: Progress,
) -> dict[str, Any]:
    """Without a truth, each fold of the examples is read with the other folds as examples."""
    if not (grid := options.collage):
        raise InputError("Say which grid the records are for, as in --collage 3x3.")
    if truth is None and examples is None:
        raise InputError("Give labelled images to read, --examples to read out of fold, or both.")
    task, pool, truths, options = read_inputs(truth, examples, options)
    tests = placeable_tests(truths or [example for example in pool if example.source == HUMAN])
    if not options.dry_run:
        check_replaceable(output, read_records, options.overwrite)
    with Store(options.store) as store:
        features = None
        if sampling.look_alikes and not options.dry_run:
            encoders = encoders_for(options.encoder, store, hardware=options)
            features, _ = features_of(encoders, [test.item for test in tests], progress)
        factory = LabelerFactory(store, fingerprint(str(output.resolve())))
        runner = TrialRunner(factory, progress, dry_run=options.dry_run)
        trials = _trials(task, tests, pool, truth is None, features, sampling, options)
        results = runner.run(task, list(trials))
    summary = {"items": len(tests)} | trials_summary(runner)
    if options.dry_run:
        cells = sum(len(result.trial.tests) for result in results if result.state != UNFIT)
        if not cells:
            raise InputError(results[0].reason)
        return summary | {"collages": cells // side_of(grid) ** 2}
    if not (records := _records([result for result in results if result.state == DONE])).collages:
        if not summary["stopped"]:
            raise InputError(f"No collage was read: {results[0].reason or 'no reply was usable.'}")
        return summary | {"collages": 0}
    write_records(output, records, options.model)
    accuracy = np.mean([[cell.right for cell in collage] for collage in records.collages])
    return summary | {
        "collages": len(records.collages),
        "accuracy": accuracy,
        "output": str(output),
    }


def _trials(
    task: Task,
    tests: Sequence[Example],
    pool: Sequence[Example],
    out_of_fold: bool,
    features: Features | None,
    sampling: CollageSampling,
    options: Options,
) -> Iterator[Trial]:
    """Groups never cross folds, so that training can always hold some images out."""
    side = side_of(options.collage or "")
    if len(tests) < 2 * side**2:
        raise InputError(f"{options.collage} records take at least {2 * side**2} labelled images.")
    folds = np.array(assign_folds(tests, min(_FOLDS, len(tests) // side**2), options.seed))
    for fold, turn, groups in _groups(folds, features, side, sampling.groups, options.seed):
        held = [test.item for test, its in zip(tests, folds, strict=True) if its == fold]
        keys, bonds = {item.key for item in held}, {item.group for item in held} - {None}
        rest = [e for e in pool if e.item.key not in keys and e.item.group not in bonds]
        shown = take_shots(task, rest if out_of_fold else pool, options.shots, options.seed)
        for shuffle in range(1, 1 + (sampling.shuffles or (5 if side == 2 else 10))):
            random = np.random.default_rng([options.seed, fold, turn, shuffle])
            tags = {"fold": fold + 1, "deal": turn, "shuffle": shuffle}
            yield laid_out(options, tests, random.permuted(groups, axis=1), shown, **tags)


def _groups(
    folds: Indices, features: Features | None, side: int, wanted: int | None, seed: int
) -> Iterator[tuple[int, int, Indices]]:
    """Each fold is dealt into groups, and dealt again until there are enough."""
    sizes = np.bincount(folds) // side**2
    if not sizes.any():
        raise InputError("No fold of the images fills a collage; give more, or a smaller grid.")
    left = wanted or sizes.sum()
    for turn in count(1):
        for fold in np.flatnonzero(sizes).tolist():
            random = np.random.default_rng([seed, fold, turn])
            order = random.permutation(np.flatnonzero(folds == fold))
            if features is not None:
                order = group_look_alikes(features, order, side, random)
            groups = random.permutation(whole_collages(order, side**2))[:left]
            yield fold, turn, groups
            if not (left := left - len(groups)):
                return


def _records(results: Sequence[TrialResult]) -> Records:
    collages = [
        [
            Cell(Path(test.item.name), ";".join(test.labels), right)
            for test, right in zip(reading.tests, reading.right, strict=True)
        ]
        for result in results
        for reading in first_readings(result)
    ]
    return Records(collages, total_cost(result.history.dollars for result in results))
