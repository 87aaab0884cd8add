"""Time, memory and leaks of `export --split`, on small images that come in bursts of four."""

import argparse
import csv
import tempfile
from collections import defaultdict
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.common import measured, print_table
from manyshot.inputs.tables.writing import write_table

BURST = 4


def rows_in(folder, count):
    """A burst's images get different labels, as a model's mistakes would give them."""
    random = np.random.default_rng(0)
    for number in range(count):
        if number % BURST == 0:
            scene = random.uniform(40, 215, (16, 16))
        pixels = (scene + random.normal(0, 5, scene.shape)).astype(np.uint8)
        Image.fromarray(pixels).save(folder / f"{number}.png")
        yield f"{number}.png", "rare" if number % 997 == 0 else f"class {number % 10}"


def main():
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("--rows", type=int, default=100_000)
    count = arguments.parse_args().rows
    with tempfile.TemporaryDirectory() as scratch:
        table, output = Path(scratch, "labels.csv"), Path(scratch, "split.csv")
        write_table(table, ["image", "label"], rows_in(Path(scratch), count))
        run, sets = (
            measured("export", table, "-o", output, "--split", "0.8,0.1,0.1"),
            defaultdict(set),
        )
        with output.open() as file:
            for number, row in enumerate(csv.DictReader(file)):
                sets[number // BURST].add(row["split"])
    sizes = " / ".join(f"{size:,}" for size in run.summary["splits"].values())
    parted = f"{sum(len(one) > 1 for one in sets.values())} of {len(sets):,}"
    line = [f"{count:,}", sizes, parted, f"{run.seconds:,.1f} s", f"{run.megabytes:,.0f} MB"]
    print_table(["Rows", "Sets", "Bursts parted", "Time", "Peak memory"], [line])


if __name__ == "__main__":
    main()
