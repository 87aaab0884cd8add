"""The Ray driver's own CPU time and peak memory in `label`, where encoding takes no time.

Workers read and hash real files, and label them with a real fit; only the vectors are made up.
"""

import argparse
import csv
import io
import json
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.common import print_table
from manyshot.cli import main as command
from manyshot.encoders.tower import Stage
from manyshot.labelers.local import local_labeler, worker
from manyshot.labelers.local.views import unit

CLASSES, SHOTS, WIDTH, IN_A_FOLDER = 10, 20, 384, 10_000
CENTRES, NOISE = np.split(np.random.default_rng(0).normal(size=(4107, WIDTH)), [CLASSES + 1])


def instant(encoders, items, decoder):
    """A file's name ends in its class, and its hash chooses its noise."""
    for item in items:
        noise = sum(NOISE[int(item.key[at : at + 3], 16)] for at in (0, 3, 6))
        yield [unit(CENTRES[int(item.file.stem.split("_")[1])] + noise).astype(np.float32)]


def stand_in():
    local_labeler.encode_images = instant
    local_labeler.LocalLabeler.stages = [Stage.LAST]


class InstantWorker(worker.Worker):
    def __call__(self, *given):
        stand_in()
        return super().__call__(*given)


def drive():
    """The command, and then a line with what this process alone has used."""
    stand_in()
    worker.Worker = InstantWorker
    try:
        command()
    finally:
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        print(json.dumps([time.process_time(), peak]))


def write_images(count, classes, folder_of):
    Image.new("RGB", (8, 8)).save(picture := io.BytesIO(), "PNG")
    for number in range(count):
        path = folder_of(number) / f"{number}_{number % classes}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(picture.getvalue() + f"{classes} {count} {number}".encode())


def label(folder, name, *flags):
    program = [sys.executable, "-c", "from benchmarks.cluster import drive; drive()", "label"]
    given = [folder / "images", "-e", folder / "examples", "--model", "local:fast", *flags]
    places = ["-o", folder / f"{name}.csv", "--store", folder / name]
    printed = subprocess.run([*program, *given, *places], stdout=subprocess.PIPE, check=True).stdout
    return json.loads(printed.splitlines()[-1])


def answers(path):
    with path.open(encoding="utf-8", newline="") as file:
        yield from ((r["image"], r["label"], r.get("unfamiliar")) for r in csv.DictReader(file))


def measure(count, classes):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_images(CLASSES * SHOTS, CLASSES, lambda n: folder / "examples" / f"c{n % CLASSES}")
        write_images(count, classes, lambda n: folder / "images" / str(n // IN_A_FOLDER))
        used = label(folder, "ray", "--ray")
        label(folder, "alone")
        pairs = zip(answers(folder / "ray.csv"), answers(folder / "alone.csv"), strict=True)
        same, unfamiliar = np.sum([(one == other, bool(one[2])) for one, other in pairs], axis=0)
    return *used, same, unfamiliar


def main():
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("--images", type=int, default=50_000, help="in the smaller collection")
    arguments.add_argument("--new-class", action="store_true", help="which takes a second pass")
    given = arguments.parse_args()
    counts = given.images, 10 * given.images
    runs = [measure(count, CLASSES + given.new_class) for count in counts]
    print_table(
        ["Images", "Driver's CPU", "Rows a second", "Peak memory", "As one process", "Unfamiliar"],
        [
            [f"{n:,}", f"{s:.1f} s", f"{n / s:,.0f}", f"{peak:.0f} MB", f"{same:,}", f"{new:,}"]
            for n, (s, peak, same, new) in zip(counts, runs, strict=True)
        ],
    )
    rate = (counts[1] - counts[0]) / (runs[1][0] - runs[0][0])
    print(f"Start-up and the fit aside, that is {rate:,.0f} rows a second.")


if __name__ == "__main__":
    main()
