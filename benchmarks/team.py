"""Accuracy against cost for the local labeler, a prompted model, collages and the team.

The prompted answers are replays of recorded ones, billed as Gemini would bill them. Each split
holds some groups of the test images out as the team's checks, and scores the others.
"""

import csv
import sqlite3
import tempfile
from collections import defaultdict
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import manyshot
from benchmarks.common import parser, print_table, truth_of
from benchmarks.record import RECORDED
from benchmarks.replay import MODEL, Replay, recorded, replaying
from manyshot.store.database import store_folder

HELD_OUT = 0.3
_PACKED = {"pack_examples": "3x3"}
# Each set's recording of single images, the prompt that it was made with, and the team's share.
SETS = {
    "tiles": ("reader/16_shot_all.csv", {"shots": 16}, 0.2),
    "ham10000": ("reader/36_shot_packed_all.csv", {"shots": 36, **_PACKED}, 1),
    "eurosat": ("gpt4v_zero_shot.csv", {"shots": 0}, 0.25),
}


def split(folder, seed):
    with (folder / "truth.csv").open(encoding="utf-8", newline="") as file:
        groups = {
            folder / row["image"]: row.get("group") or row["image"] for row in csv.DictReader(file)
        }
    names = np.random.default_rng(seed).permutation(sorted({*groups.values()}))
    held, truth = {*names[: round(HELD_OUT * len(names))]}, truth_of(folder)
    rows = [(path, truth[path], group) for path, group in groups.items()]
    return [r for r in rows if r[2] in held], [r for r in rows if r[2] not in held]


@contextmanager
def store_of_features():
    """A copy of the usual store's features alone, so that no split remembers another's rounds."""
    with tempfile.TemporaryDirectory() as folder:
        with closing(sqlite3.connect(store_folder(None) / "store.sqlite")) as usual:
            usual.execute("VACUUM INTO ?", (f"{folder}/store.sqlite",))
        yield folder


def forget_answers(store):
    with closing(sqlite3.connect(f"{store}/store.sqlite")) as connection, connection:
        for table in ("answers", "replies", "jobs"):
            connection.execute(f"DELETE FROM {table}")


def as_table(rows, path):
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([("image", "label", "group"), *rows])
    return path


def ways(name, held_out):
    _, prompt, share = SETS[name]
    yield "Local", {}
    yield "Prompted", {"model": MODEL, **prompt}
    team = {"escalate_to": MODEL, "escalate_share": share, "held_out": held_out, **prompt}
    yield "Team, single images", team | {"batch_size": 50}
    if (RECORDED / f"{name}_collage.csv").exists():
        collages = {"model": MODEL, **prompt, **_PACKED, "collage": "3x3"}
        yield "Collages alone", collages | {"ask_again": 0}
        yield "Collages", collages
        yield "Team", team


def measure(folder, seeds, store):
    """For each way and split: accuracy, dollars, the share sent, and the rare images caught."""
    cells, found = RECORDED / f"{folder.name}_collage.csv", defaultdict(list)
    singles = recorded(folder / SETS[folder.name][0])
    reader = Replay(list(truth_of(folder)), singles, cells.exists() and recorded(cells))
    for seed in range(seeds):
        held, tests = split(folder, seed)
        held_out, truth = as_table(held, Path(store, "held.csv")), np.array([t[1] for t in tests])
        for way, options in ways(folder.name, held_out):
            forget_answers(store)
            with replaying(reader) as served:
                options = options | (served if options else {"progress": False})
                run = manyshot.label(
                    [t[0] for t in tests], folder / "examples", store=store, **options
                )
            labels, summary = run.table.label.to_numpy(), run.summary
            sent = summary.get("escalated", len(tests) * (way != "Local")) / len(tests)
            caught = (labels != "free")[truth != "free"].mean()
            found[way].append(((labels == truth).mean(), summary["cost_usd"], sent, caught))
    return {way: np.array(splits) for way, splits in found.items()}


def rows(name, found):
    for way, splits in found.items():
        accuracy, dollars, sent, caught = splits.mean(axis=0)
        span = f"{splits[:, 0].min():.1%} to {splits[:, 0].max():.1%}"
        defects = f"{caught:.1%}" if name == "tiles" else ""
        yield [name, way, f"{accuracy:.1%}", span, f"${dollars:.3f}", f"{sent:.0%}", defects]


def draw(results, path):
    figure = Figure((9, 3.4), layout="constrained")
    for axes, name in zip(figure.subplots(1, 2), ("tiles", "ham10000"), strict=True):
        for way, splits in results[name].items():
            if way not in ("Collages alone", "Team, single images"):
                accuracy, dollars = splits.mean(axis=0)[:2]
                axes.scatter(dollars, 100 * accuracy, s=50)
                axes.annotate(way, (dollars, 100 * accuracy), (6, 4), textcoords="offset points")
        axes.set(title=name, xlabel="Dollars", ylabel="Accuracy, %")
        axes.margins(0.25)
        axes.set_xlim(left=-0.02 * axes.get_xlim()[1])
        axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=110)


def main():
    arguments = parser(__doc__)
    arguments.add_argument("--seeds", type=int, default=10)
    arguments.add_argument("--sets", nargs="*", default=SETS)
    arguments.add_argument("--plot", type=Path)
    given = arguments.parse_args()
    for name in given.sets:  # Fills the usual store with their features.
        manyshot.label(given.data / name / "test", given.data / name / "examples", progress=False)
    with store_of_features() as store:
        results = {name: measure(given.data / name, given.seeds, store) for name in given.sets}
    print_table(
        ["Set", "Way", "Accuracy", "Over the splits", "Bill", "Sent", "Defects caught"],
        (row for name, found in results.items() for row in rows(name, found)),
    )
    if given.plot:
        draw(results, given.plot)


if __name__ == "__main__":
    main()
