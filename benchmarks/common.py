"""What the benchmarks share."""

import argparse
import csv
import json
import subprocess
import sys
from pathlib import Path

DATA_HELP = "a folder of image sets, each with examples/<class>/, test/ and truth.csv"


def parser(description):
    arguments = argparse.ArgumentParser(description=description)
    arguments.add_argument("data", type=lambda text: Path(text).resolve(), help=DATA_HELP)
    return arguments


def manyshot(*arguments):
    """Run the command as a user would, and return its summary."""
    command = [sys.executable, "-m", "manyshot", *map(str, arguments), "--json"]
    finished = subprocess.run(command, stdout=subprocess.PIPE, check=False)
    if not finished.stdout:
        raise SystemExit(finished.returncode)
    return json.loads(finished.stdout)


def truth_of(folder):
    with (folder / "truth.csv").open(encoding="utf-8", newline="") as file:
        return {folder / row["image"]: row["label"] for row in csv.DictReader(file)}


def print_table(headings, rows):
    for row in (headings, ["---"] * len(headings), *rows):
        print(f"| {' | '.join(map(str, row))} |", flush=True)
