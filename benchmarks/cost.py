"""The bill for the default prompt against the ManyICL code's, on a token-counting stand-in.

The server imports no product code. It counts 32 px patches and four characters a token, and
charges $2, $0.10 and $10 a million input, cached and output tokens.
"""

import math
import tempfile
from statistics import fmean

from PIL import Image

from benchmarks.common import labels_by_pixels, manyshot, parser, print_table, truth_of
from tests.loopback import PixelReader, serve

INPUT, CACHED, OUTPUT = 2, 0.1, 10
BATCH_SIZE = 50
PAPER = "paper, reshuffled"
# Ollama may cut a prompt silently, so its first job pays to test that. Another seed is a new job.
SERVERS = [
    (None, {"default": []}),
    ("Ollama", {"default, may cut: first job": [], "default, may cut: later job": ["--seed", 1]}),
    (None, {PAPER: ["--style", "paper", "--reshuffle"]}),
]


def patches(path):
    with Image.open(path) as image:
        return math.prod(math.ceil(edge / 32) for edge in image.size)


def floor(folder, truth):
    """The examples and their labels from cache, each query's pixels, and one whole label out."""
    examples = sum(patches(p) + len(p.parent.name) / 4 for p in folder.glob("examples/*/*"))
    cached = examples * math.ceil(len(truth) / BATCH_SIZE)
    labels = len(truth) * fmean(len(label) / 4 for label in truth.values())
    return (cached * CACHED + sum(map(patches, truth)) * INPUT + labels * OUTPUT) / 1e6


def run(folder, server, store, *flags):
    return manyshot(
        *("eval", folder / "truth.csv", "-e", folder / "examples", "--store", store),
        *("--model", "compatible:stand-in", "--base-url", server.url),
        *("--batch-size", BATCH_SIZE, "--price", f"in={INPUT},cached={CACHED},out={OUTPUT}"),
        *flags,
    )


def estimates_and_bills(folder, reader, program, jobs):
    """Of jobs that follow each other with one server and one store."""
    with (
        serve("compatible", reader, program=program) as server,
        tempfile.TemporaryDirectory() as store,
    ):
        for name, flags in jobs.items():
            before, estimate = server.bill, run(folder, server, store, *flags, "--dry-run")
            assert run(folder, server, store, *flags)["accuracy"] == 1, "an answer was lost"
            yield name, (estimate["cost_usd"], server.bill - before)


def main():
    data = parser(__doc__).parse_args().data
    rows = []
    for name in ("eurosat", "ucmerced"):
        truth = truth_of(data / name)
        reader = PixelReader(labels_by_pixels(data / name))
        least = floor(data / name, truth)
        costs = {k: v for one in SERVERS for k, v in estimates_and_bills(data / name, reader, *one)}
        rows += [
            [
                *(name, style, f"${bill:.3f}", f"{costs[PAPER][1] / bill:.1f}"),
                *(f"${least:.3f}", f"{bill / least:.1f}", f"{estimate / bill - 1:+.1%}"),
            ]
            for style, (estimate, bill) in costs.items()
        ]
    headings = ["Set", "Prompt", "Bill", "Times cheaper", "Floor", "Times the floor"]
    print_table([*headings, "Dry run's error"], rows)


if __name__ == "__main__":
    main()
