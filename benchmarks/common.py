"""What the benchmarks share."""

import argparse
import csv
import json
import os
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from itertools import chain, cycle
from pathlib import Path
from typing import NamedTuple

from PIL import Image

from tests.loopback import pixel_key

DATA_HELP = "a folder of image sets, each with examples/<class>/, test/ and truth.csv"
SOUND_CLASSES = {"pcb": "good", "tiles": "free", "coffee": "healthy", "traps": "empty"}
"""Of each set whose subjects are small things in a picture, the class that has none."""


def parser(description):
    arguments = argparse.ArgumentParser(description=description)
    arguments.add_argument("data", type=lambda text: Path(text).resolve(), help=DATA_HELP)
    return arguments


class Measured(NamedTuple):
    summary: dict
    seconds: float
    megabytes: float


def manyshot(*arguments):
    """Run the command as a user would, and return its summary."""
    return measured(*arguments).summary


def measured(*arguments, module="manyshot"):
    """The same, with the whole process's wall time and, on Linux, its peak memory."""
    command = [sys.executable, "-m", module, *map(str, arguments), "--json"]
    started = time.monotonic()
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        printed = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if not printed:
        raise SystemExit(os.waitstatus_to_exitcode(status))
    return Measured(json.loads(printed), time.monotonic() - started, usage.ru_maxrss / 1024)


def in_another_process(function, *arguments):
    """A child's peak memory starts from its parent's, so the parent must stay small."""
    with ProcessPoolExecutor(1) as pool:
        return pool.submit(function, *arguments).result()


def distinct_images(originals, folder, count):
    """One flat folder of JPEGs that all differ: real images, each with its number in a corner."""
    folder.mkdir()
    images = [Image.open(path).convert("RGB") for path in sorted(originals.iterdir())]
    for number, image in zip(range(count), cycle(images)):
        bits = bytes(255 * (number >> place & 1) for place in range(24))
        image.paste(Image.frombytes("L", (24, 1), bits).resize((48, 2), Image.Resampling.NEAREST))
        image.save(folder / f"image{number}.jpg")
    return folder


def truth_of(folder):
    with (folder / "truth.csv").open(encoding="utf-8", newline="") as file:
        return {folder / row["image"]: row["label"] for row in csv.DictReader(file)}


def labels_by_pixels(folder):
    """For a stand-in model, which must know the examples too, since spot checks ask about them."""
    examples = {path: path.parent.name for path in folder.glob("examples/*/*")}
    return {pixel_key(path): label for path, label in (truth_of(folder) | examples).items()}


def print_table(headings, rows):
    for row in chain([headings, ["---"] * len(headings)], rows):
        print(f"| {' | '.join(map(str, row))} |", flush=True)
