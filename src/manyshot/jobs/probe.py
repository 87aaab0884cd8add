"""Two cheap tests of a model: does it learn from examples, and do its answers stay in place?"""

import random
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from PIL import Image
from scipy.stats import binomtest

from manyshot.core.errors import InputError
from manyshot.core.items import Item, fingerprint
from manyshot.core.options import Options, TaskOptions
from manyshot.core.progress import Progress
from manyshot.core.task import Example, Task
from manyshot.inputs.sampling import take_shots
from manyshot.inputs.sources import Source
from manyshot.inputs.task_setup import define_task, examples_for
from manyshot.jobs.demo import digits
from manyshot.jobs.preparing import on_the_range, with_a_range
from manyshot.jobs.trial_runner import DONE, Trial, TrialResult, TrialRunner, trials_summary
from manyshot.labelers.factory import LabelerFactory, is_prompted
from manyshot.labels.examples import read_examples
from manyshot.store import Store

BATCH_SIZES = (1, 5, 10, 25, 50, 100)

_INVENTED = ("blicket", "daxel", "fepo", "wuggen")
_SHOTS = 4
_TESTS_PER_CLASS = 6
_LEARNING_BATCH = 8
_SIGNIFICANCE = 0.01
_COLOURS = {"red": (220, 0, 0), "green": (0, 160, 0), "blue": (0, 0, 220), "yellow": (240, 230, 0)}
_SWATCH_EDGE = 64
_FEWEST_SWATCHES = 10
_IN_PLACE = 0.95


def probe(examples: Source, options: Options, progress: Progress) -> dict[str, Any]:
    if not is_prompted(options.model):
        raise InputError("The probe tests a prompted model; choose one with --model.")
    task, trial = _learning_trial(examples, options)
    largest = options.batch_size or BATCH_SIZES[-1]
    sizes = [*(size for size in BATCH_SIZES if size < largest), largest]
    with Store(options.store) as store:
        factory = LabelerFactory(store, fingerprint("probe", options.model))
        runner = TrialRunner(factory, progress, dry_run=options.dry_run)
        (learning,) = runner.run(task, [trial])
        placing = _placing(runner, options, sizes)
    summary = {"model": options.model, "items": sum(len(r.trial.tests) for r in runner.results)}
    summary |= trials_summary(runner)
    if options.dry_run:
        return summary
    safe = [row["batch_size"] for row in placing if row["in_place"]]
    return summary | {
        "learning": _verdict(learning) if learning.state == DONE else None,
        "batches": placing,
        "safe_batch_size": max(safe, default=None),
    }


def _learning_trial(source: Source, options: Options) -> tuple[Task, Trial]:
    """Under invented names, only the examples can say which class is which."""
    if sets := read_examples(source, options.reading):
        task = define_task(TaskOptions(multi_label=options.multi_label), sets)
        pool = examples_for(task, sets, options.store)
        pool = on_the_range(pool, with_a_range(options, pool))
    else:
        pool = [Example(Item(image), (name,)) for image, name in digits()]
    pool = [example for example in pool if len(example.labels) == 1]
    counts = Counter(example.labels[0] for example in pool)
    classes = sorted(
        counts,
        key=lambda n: (-min(counts[n], _SHOTS + _TESTS_PER_CLASS), fingerprint(options.seed, n)),
    )
    invented = dict(zip((name for name in classes if counts[name] > 1), _INVENTED, strict=False))
    if len(invented) < 2:
        raise InputError("Too few examples to probe: it takes two classes of two or more.")
    task = Task(tuple(invented.values()))
    renamed = [replace(e, labels=(invented[e.labels[0]],)) for e in pool if e.labels[0] in invented]
    each = min(_SHOTS + _TESTS_PER_CLASS, *(counts[name] for name in invented))
    dealt = take_shots(task, renamed, each, options.seed)
    shots = min(_SHOTS, each // 2)
    batch = min(_LEARNING_BATCH, options.batch_size or _LEARNING_BATCH)
    shown, tests = dealt[: shots * len(invented)], dealt[shots * len(invented) :]
    settings = options.changed(shots=shots, batch_size=batch)
    return task, Trial({"test": "invented names"}, settings, tests, shown)


def _verdict(result: TrialResult) -> dict[str, Any]:
    right, chance = result.outcomes.right, 1 / len(result.task.classes)
    p_value = float(binomtest(int(right.sum()), len(right), chance, "greater").pvalue)
    can_tell = chance ** len(right) < _SIGNIFICANCE
    return {
        "learns": p_value < _SIGNIFICANCE if can_tell else None,
        "accuracy": float(right.mean()),
        "chance": chance,
        "items": len(right),
        "examples": len(result.trial.examples),
        "p_value": p_value,
    }


def _placing(runner: TrialRunner, options: Options, sizes: Sequence[int]) -> list[dict[str, Any]]:
    """Any model can name a plain colour, so a wrong answer is one given to the wrong image."""
    rows = []
    for size in sizes:
        tests = _swatches(max(size, _FEWEST_SWATCHES), options.seed)
        settings = options.changed(shots=0, batch_size=size)
        tags = {"test": "colours", "batch_size": size}
        (result,) = runner.run(Task(tuple(_COLOURS)), [Trial(tags, settings, tests)])
        if result.state == DONE:
            # Asking again, in smaller batches, would hide the failure that is being looked for.
            asked_again = sum(reply.queries for reply in result.history.replies) - len(tests)
            share = max(result.outcomes.value() - asked_again / len(tests), 0)
            rows.append(
                {"batch_size": size, "right_first_time": share, "in_place": share >= _IN_PLACE}
            )
        if not (runner.dry_run or (result.state == DONE and rows[-1]["in_place"])):
            break
    return rows


def _swatches(count: int, seed: int) -> list[Example]:
    """Each in its own shade, since identical images would be asked about once."""
    generator, names = random.Random(seed), list(_COLOURS)
    swatches = []
    for number, shade in enumerate(generator.sample(range(16**3), min(count, 16**3))):
        name = names[number % len(names)]
        colour = tuple(base + (shade >> 4 * i & 15) for i, base in enumerate(_COLOURS[name]))
        swatches.append(Example(Item(Image.new("RGB", (_SWATCH_EDGE,) * 2, colour)), (name,)))
    return swatches
