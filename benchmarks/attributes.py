"""Stress and severity of coffee leaves in one run, against a run for each.

Every run starts with an empty store, so that it encodes its own images.
"""

import logging
import tempfile
import time

import pandas as pd

import manyshot
from benchmarks.common import parser, print_table

NAMES = ("stress", "severity")


def timed(truth, examples, names, model):
    with tempfile.TemporaryDirectory() as store:
        started, cpu = time.monotonic(), time.process_time()
        result = manyshot.evaluate(
            truth, examples, attribute=names, model=model, store=store, progress=False
        )
        return result.summary["attributes"], time.monotonic() - started, time.process_time() - cpu


def cells(scores):
    stress, severity = (scores.get(name) for name in NAMES)
    return [
        *(f"{one['accuracy']:.1%}" if one else "" for one in (stress, severity)),
        f"{severity['within_one_grade']:.1%}" if severity else "",
        f"{severity['weighted_kappa']:.3f}" if severity else "",
    ]


def main():
    flags = parser(__doc__)
    flags.add_argument("--model", default="local")
    flags.add_argument("--images", type=int, help="how many of the test images to use")
    given = flags.parse_args()
    logging.disable(logging.WARNING)
    folder = given.data / "coffee"
    truth = pd.read_csv(folder / "attributes_truth.csv", keep_default_na=False)[: given.images]
    truth["image"] = [str(folder / image) for image in truth.image]
    with tempfile.TemporaryDirectory() as store:  # The first use of a model prepares its graphs.
        manyshot.embed(truth.image[0], model=given.model, store=store, progress=False)
    runs = {
        " and ".join(names): timed(truth, folder / "attributes_examples.csv", names, given.model)
        for names in (NAMES[:1], NAMES[1:], NAMES)
    }
    slower = max(runs[name][1] for name in NAMES)
    headings = ["Run", "Stress", "Severity", "Within one grade", "Weighted kappa", "Time", "CPU"]
    rows = (
        [name, *cells(scores), f"{seconds:.0f} s", f"{cpu:.0f} s", f"{seconds / slower:.2f}"]
        for name, (scores, seconds, cpu) in runs.items()
    )
    print_table([*headings, "Beside the slower one"], rows)


if __name__ == "__main__":
    main()
