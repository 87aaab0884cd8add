"""How often spot checks catch a simulated fault, stop a sound model, and what they cost.

Each run labels 16, 50 or 300 images, through a provider that answers in this process.
"""

import argparse
import logging
import random
import tempfile
from dataclasses import dataclass
from statistics import mean
from typing import NamedTuple
from unittest.mock import patch

from benchmarks.common import print_table
from manyshot.core.items import Item
from manyshot.core.options import Options
from manyshot.core.progress import no_progress
from manyshot.core.prompt import Picture
from manyshot.core.task import Example, Status, Task
from manyshot.labelers.factory import LabelerFactory
from manyshot.labelers.running import collect
from manyshot.providers.provider import Provider, Reply, Stop
from manyshot.store import Store
from tests.loopback import unsound

SIZES = (16, 50, 300)
OPTIONS = Options(model="openai:gpt-6-luna", price="in=0,out=0", concurrency=1)


@dataclass(frozen=True)
class Collection:
    """How common each class is, and how many examples it has."""

    weights: tuple[int, ...]
    shots: int

    @property
    def classes(self):
        return tuple(f"c{number}" for number in range(len(self.weights)))


COLLECTIONS = {
    "2 classes": Collection((1, 1), 5),
    "10 classes": Collection((1,) * 10, 3),
    "4 classes, no examples": Collection((1,) * 4, 0),
    "2 classes, no examples": Collection((1, 1), 0),
    "2 classes at 85 to 15": Collection((85, 15), 5),
    "2 classes at 85 to 15, no examples": Collection((85, 15), 0),
}
USUAL_COLLECTIONS = list(COLLECTIONS)[:3]

FAULTS = {
    "Every answer shifted": lambda model, *_: unsound.shifted(model),
    "Last fifth shifted": lambda model, *_: unsound.shifted_in_part(model),
    "Middle fifth shifted": lambda model, *_: unsound.shifted_in_part(model, 0.4, 0.6),
    "Shifted from the fourth request": lambda model, *_: unsound.only_when(
        lambda number: number >= 3, unsound.shifted(model), model
    ),
    "One answer for everything": lambda _, classes, __: unsound.one_answer(classes[0]),
    "First image only": lambda model, *_: unsound.first_image_only(model),
    "Stale cache": lambda model, *_: unsound.stale_cache(model),
    "Stale cache, already filled": lambda model, *rest: unsound.warmed(
        unsound.stale_cache(model), *rest
    ),
    "Small silent cut": unsound.cut,
}
SOUND = {
    "Always right": {"accuracy": 1, "on_examples": 1},
    "60% right, 97% on examples": {"accuracy": 0.6},
    "60% right, on examples too": {"accuracy": 0.6, "on_examples": 0.6},
    "60% right, anew each time": {"accuracy": 0.6, "on_examples": 0.6, "noisy": True},
}


def picture_of(item, *_):
    """Nothing here looks at pixels, so an image is only its class and a number."""
    return Picture(item.content, "image/png", 32, 32)


class Simulated(Provider):
    """Bills one unit for each image that it is shown, with no discount for the examples."""

    def __init__(self, read):
        self.read, self.bill = read, 0

    def send(self, request):
        keys = [part.data.decode() for part in request.prompt.suffix if isinstance(part, Picture)]
        self.bill += sum(isinstance(part, Picture) for part in request.prompt.parts)
        labels = self.read([key.split()[0] for key in keys], keys)
        lines = (f"{number}|{label}|90" for number, label in enumerate(labels, 1))
        return Reply("\n".join(lines), Stop.FINISHED, None)

    def close(self):
        pass


class Outcome(NamedTuple):
    wrong: int
    """How many rows are wrong and `ok`."""
    was_stopped: bool
    bill: int


def run(case, collection, size, seed, **options):
    """Label a collection with one of the faulty or sound models."""
    classes, chance = collection.classes, random.Random(seed)
    truth = chance.choices(classes, collection.weights, k=size)
    keys = [f"{name} {number} of {seed}" for number, name in enumerate(truth)]
    shown = [f"{name} example {n}" for name in classes for n in range(collection.shots)]
    settings = SOUND.get(case, {"accuracy": 1})
    model = unsound.sound(classes=classes, examples=set(shown), seed=seed, **settings)
    provider = Simulated(FAULTS[case](model, classes, seed) if case in FAULTS else model)
    examples = [Example(Item(key.encode()), (key.split()[0],)) for key in shown]
    with (
        tempfile.TemporaryDirectory() as folder,
        Store(folder) as store,
        patch("manyshot.labelers.prompted.plan.connect", lambda _: provider),
        patch("manyshot.labelers.prompted.planning.builder.to_picture", picture_of),
        patch("manyshot.labelers.prompted.planning.builder._DECODING_THREADS", 0),
        patch("manyshot.labelers.prompted.planning.sizing._SAMPLE_SIZE", 1),
    ):
        with store.reading() as connection:
            connection.execute("PRAGMA synchronous = OFF")
        labeler = LabelerFactory(store, "job").build(OPTIONS.changed(seed=seed, **options))
        plan = labeler.plan(Task(classes), examples, [Item(key.encode()) for key in keys])
        rows, stopper = collect(plan.run(no_progress), size, no_progress, "")
    pairs = zip(rows, truth, strict=True)
    wrong = sum(row.status is Status.OK and row.labels != (name,) for row, name in pairs)
    return Outcome(wrong, stopper is not None, provider.bill)


def measure(case, collection, size, seeds, **options):
    """For a fault, in how many runs it was contained. For a sound model, its stops and its bill."""
    runs = [run(case, collection, size, seed, **options) for seed in seeds]
    if case in FAULTS:
        return str(sum(wrong <= size / 10 for wrong, _, _ in runs))
    *_, unchecked = run(case, collection, size, 0, spot_checks=False, **options)
    share = 1 - unchecked / mean(bill for *_, bill in runs)
    return f"{sum(stopped for _, stopped, _ in runs)} ({share:.0%})"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=100)
    parser.add_argument("--first-seed", type=int, default=1000, help="Develop on lower ones.")
    parser.add_argument(
        "--collection", action="append", choices=COLLECTIONS, help="2 classes, if not given."
    )
    parser.add_argument("--batch-size", type=int)
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    seeds = range(arguments.first_seed, arguments.first_seed + arguments.seeds)
    names, options = (
        arguments.collection or USUAL_COLLECTIONS[:1],
        {"batch_size": arguments.batch_size},
    )

    def row(case):
        cells = ([measure(case, COLLECTIONS[n], s, seeds, **options) for s in SIZES] for n in names)
        return [case, *map(" / ".join, cells)]

    print(f"Each cell is for {' / '.join(map(str, SIZES))} images, of {len(seeds)} seeds.")
    print_table(["Runs with at most a tenth wrong and `ok`", *names], list(map(row, FAULTS)))
    print_table(["Runs stopped (checks' share of the bill)", *names], list(map(row, SOUND)))


if __name__ == "__main__":
    main()
