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
STYLES = {"default": [], "paper, reshuffled": ["--style", "paper", "--reshuffle"]}


def patches(path):
    with Image.open(path) as image:
        return math.prod(math.ceil(edge / 32) for edge in image.size)


def floor(folder, truth):
    """The examples and their labels from cache, each query's pixels, and one label out."""
    examples = sum(patches(p) + len(p.parent.name) / 4 for p in folder.glob("examples/*/*"))
    cached = examples * math.ceil(len(truth) / BATCH_SIZE)
    labels = len(truth) * fmean(len(label) / 4 for label in truth.values())
    return (cached * CACHED + sum(map(patches, truth)) * INPUT + labels * OUTPUT) / 1e6


def estimate_and_bill(folder, reader, flags):
    with serve("compatible", reader) as server, tempfile.TemporaryDirectory() as store:
        command = [
            *("eval", folder / "truth.csv", "-e", folder / "examples", "--store", store),
            *("--model", "compatible:stand-in", "--base-url", server.url),
            *("--batch-size", BATCH_SIZE, "--price", f"in={INPUT},cached={CACHED},out={OUTPUT}"),
            *flags,
        ]
        estimate = manyshot(*command, "--dry-run")["cost_usd"]
        assert manyshot(*command)["accuracy"] == 1, "an answer was lost on the way"
        return estimate, server.bill


def main():
    data = parser(__doc__).parse_args().data
    rows = []
    for name in ("eurosat", "ucmerced"):
        truth = truth_of(data / name)
        reader = PixelReader(labels_by_pixels(data / name))
        least = floor(data / name, truth)
        costs = {s: estimate_and_bill(data / name, reader, flags) for s, flags in STYLES.items()}
        rows += [
            [
                *(name, style, f"${bill:.3f}", f"{bill / costs['default'][1]:.1f}"),
                *(f"${least:.3f}", f"{bill / least:.1f}", f"{estimate / bill - 1:+.1%}"),
            ]
            for style, (estimate, bill) in costs.items()
        ]
    headings = ["Set", "Prompt", "Bill", "Times the default", "Floor", "Times the floor"]
    print_table([*headings, "Dry run's error"], rows)


if __name__ == "__main__":
    main()
