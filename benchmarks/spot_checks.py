"""How often spot checks catch a simulated fault, and how often they stop a sound, weak model.

Each run labels 600 images in batches of 50, through a provider that answers in this process.
"""

import argparse
import logging
import random
import tempfile
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import pairwise
from unittest.mock import patch

from benchmarks.common import print_table
from manyshot.items import Item
from manyshot.labelers.factory import LabelerFactory
from manyshot.labelers.running import collect
from manyshot.options import Options
from manyshot.progress import no_progress
from manyshot.prompt import Picture
from manyshot.providers.base import Provider, Reply, Stop
from manyshot.store import Store
from manyshot.task import Example, Status, Task
from tests.loopback import unsound

QUERIES, BATCH, SHOTS = 600, 50, 10
OPTIONS = Options(model="openai:gpt-6-luna", price="in=0,out=0")
CASES = {
    "Stale cache": lambda model, *_: unsound.stale_cache(model),
    "Shifted by one": lambda model, *_: unsound.shifted(model),
    "First image only": lambda model, *_: unsound.first_image_only(model),
    "Small silent cut": unsound.cut,
    "Sound, 60% accurate": None,
}


def picture_of(item, *_):
    """Nothing here looks at pixels, so an image is only its class and a number."""
    return Picture(item.content, "image/png", 32, 32)


class Simulated(Provider):
    def __init__(self, read):
        self.read, self.images = read, 0

    def send(self, request):
        parts = pairwise(request.prompt.suffix)
        keys = [part.data.decode() for _, part in parts if isinstance(part, Picture)]
        self.images += len(keys)
        labels = self.read([key.split()[0] for key in keys], keys)
        lines = (f"{number}|{label}|90" for number, label in enumerate(labels, 1))
        return Reply("\n".join(lines), Stop.FINISHED, None)

    def close(self):
        pass


def run(case, count, shots, seed):
    """How many rows are wrong and `ok`, whether it stopped, and the share of extra images."""
    logging.disable(logging.WARNING)
    fault = CASES[case]
    classes, chance = tuple(f"c{n}" for n in range(count)), random.Random(seed)
    keys = [f"{chance.choice(classes)} {n}" for n in range(QUERIES)]
    shown = [f"{name} example {n}" for name in classes for n in range(shots)]
    model = unsound.sound(1 if fault else 0.6, classes, set(shown), seed)
    provider = Simulated(fault(model, classes, seed) if fault else model)
    examples = [Example(Item(key.encode()), (key.split()[0],)) for key in shown]
    with (
        tempfile.TemporaryDirectory() as folder,
        Store(folder) as store,
        patch("manyshot.labelers.prompted.plan.connect", lambda _: provider),
        patch("manyshot.labelers.prompted.planning.builder.to_picture", picture_of),
    ):
        labeler = LabelerFactory(store, "job").build(OPTIONS.changed(seed=seed))
        plan = labeler.plan(Task(classes), examples, [Item(key.encode()) for key in keys])
        rows, stopper = collect(plan.run(no_progress), QUERIES, no_progress, "")
    pairs = zip(rows, keys, strict=True)
    wrong = sum(row.status is Status.OK and row.labels[0] != key.split()[0] for row, key in pairs)
    return wrong, stopper is not None, provider.images / QUERIES - 1


def cell(pool, case, count, shots, seeds):
    runs = pool.map(partial(run, case, count, shots), range(seeds))
    wrong, stopped, extra = zip(*runs, strict=True)
    if CASES[case]:
        return f"{sum(rows <= BATCH for rows in wrong)} caught"
    return f"{sum(stopped)} stopped, {sum(extra) / seeds:.1%} more images"


def main():
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("--seeds", type=int, default=100)
    seeds, tasks = arguments.parse_args().seeds, [(2, SHOTS), (10, SHOTS), (4, 0)]
    with ProcessPoolExecutor() as pool:
        rows = [[case, *(cell(pool, case, *task, seeds) for task in tasks)] for case in CASES]
    print_table([f"Of {seeds} seeds", "2 classes", "10 classes", "4 classes, no examples"], rows)


if __name__ == "__main__":
    main()
