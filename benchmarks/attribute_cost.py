"""The bill for coffee's stress and severity in one run, against each alone.

The stand-in and its prices are those of `benchmarks.cost`.
"""

import csv
import tempfile

from benchmarks.common import manyshot, parser, print_table
from benchmarks.cost import CACHED, INPUT, OUTPUT
from tests.loopback import PixelReader, pixel_key, serve

RUNS = (["stress"], ["severity"], ["stress", "severity"])


def answers_by_pixels(folder):
    known = {}
    for name in ("attributes_examples.csv", "attributes_truth.csv"):
        with (folder / name).open(encoding="utf-8", newline="") as file:
            known |= {pixel_key(folder / row.pop("image")): row for row in csv.DictReader(file)}
    return known


def measure(folder, reader, attributes):
    with serve("compatible", reader) as server, tempfile.TemporaryDirectory() as store:
        command = [
            *("eval", folder / "attributes_truth.csv", "-e", folder / "attributes_examples.csv"),
            *("--model", "compatible:stand-in", "--base-url", server.url, "--store", store),
            *("--price", f"in={INPUT},cached={CACHED},out={OUTPUT}"),
            *(word for name in attributes for word in ("--attribute", name)),
        ]
        estimate, summary = manyshot(*command, "--dry-run")["cost_usd"], manyshot(*command)
        assert all(one["accuracy"] == 1 for one in summary["attributes"].values()), "answers lost"
        return summary["requests"], server.bill, estimate


def main():
    folder = parser(__doc__).parse_args().data / "coffee"
    reader = PixelReader(answers_by_pixels(folder))
    runs = {" and ".join(names): measure(folder, reader, names) for names in RUNS}
    least = min(bill for _, bill, _ in runs.values())
    rows = (
        [name, requests, f"${bill:.3f}", f"{bill / least:.2f}", f"{estimate / bill - 1:+.1%}"]
        for name, (requests, bill, estimate) in runs.items()
    )
    print_table(["Attributes", "Requests", "Bill", "Times the cheapest", "Dry run's error"], rows)


if __name__ == "__main__":
    main()
