"""What `label --tune` saves, and whether it declines collages that are read worse.

The stand-in knows the truth of EuroSAT's images and errs at random, and bills as Gemini does. Its
accuracy is a setting, not a finding. It errs on other images in collages than singly.
"""

import random
import tempfile
from pathlib import Path
from unittest.mock import patch

import manyshot
from benchmarks.common import distinct_images, parser, print_table, truth_of
from benchmarks.replay import MODEL, Replay, replaying
from manyshot.jobs.tuning.cheaper_settings import tune

ACCURACY = 0.95


def simulated(truth, accuracy, seed):
    chance, classes = random.Random(seed), sorted({*truth.values()})
    return {
        path.name: (
            name
            if chance.random() < accuracy
            else chance.choice([c for c in classes if c != name]),
            90,
        )
        for path, name in truth.items()
    }


def run(reader, images, examples, **options):
    with replaying(reader) as served, tempfile.TemporaryDirectory() as store:
        options |= served | {"spot_checks": True, "store": store, "model": MODEL}
        return manyshot.label(images, examples, **options).summary


def main():
    arguments = parser(__doc__)
    arguments.add_argument("--images", type=int, default=20_000)
    arguments.add_argument("--seeds", type=int, default=20)
    given = arguments.parse_args()
    folder = given.data / "eurosat"
    examples = folder / "examples"
    truth = truth_of(folder) | {path: path.parent.name for path in examples.glob("*/*")}
    reader = Replay(list(truth), None)
    with tempfile.TemporaryDirectory() as scratch:
        images = distinct_images(folder / "test", Path(scratch, "images"), given.images)
        reader.singles, reader.cells = (simulated(truth, ACCURACY, seed) for seed in "ab")
        default, tuned = (run(reader, images, examples, tune=x) for x in (False, True))
        print(tuned["tuning"]["finding"])
        costs = default["cost_usd"], tuned["cost_usd"], tuned["tuning"]["cost_usd"]
        print_table(
            ["Default", "With `--tune`", "Of which tuning", "Share of the default"],
            [[*(f"${cost:.2f}" for cost in costs), f"{costs[1] / costs[0]:.1%}"]],
        )
        print_table(
            ["Collages are read", "Chosen"],
            (choices(reader, truth, images, examples, loss, given.seeds) for loss in (0, 0.1)),
        )


def choices(reader, truth, images, examples, loss, seeds):
    chosen = 0
    for seed in range(seeds):
        reader.singles = simulated(truth, ACCURACY, f"single {seed}")
        reader.cells = simulated(truth, ACCURACY - loss, f"cell {seed}")
        chosen += "collage" in choice(reader, images, examples, seed)
    return [f"{100 * loss:.0f} points worse" if loss else "As well", f"{chosen} of {seeds}"]


def choice(reader, images, examples, seed):
    """The run is ended once it has chosen."""

    class Chosen(Exception):
        pass

    def stop(*arguments):
        raise Chosen(tune(*arguments).changes)

    with patch("manyshot.jobs.label.tune", stop):
        try:
            run(reader, images, examples, tune=True, seed=seed)
        except Chosen as chosen:
            return chosen.args[0]


if __name__ == "__main__":
    main()
