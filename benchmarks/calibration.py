"""How well the local labeler's confidence foretells its errors, on each set's test images."""

import numpy as np

import manyshot
from benchmarks.common import parser, print_table, truth_of
from manyshot.stats.metrics import brier, calibration_error

SETS = ("eurosat", "ucmerced", "ham10000", "pets")


def measure(folder):
    truth = truth_of(folder)
    table = manyshot.label(list(truth), folder / "examples", progress=False).table
    confidence, right = table.confidence.to_numpy(), table.label == np.array([*truth.values()])
    right = right.to_numpy()
    return {
        "Accuracy": right.mean(),
        "Mean confidence": confidence.mean(),
        "ECE": calibration_error(confidence, right),
        "Brier": brier(confidence, right),
        "Brier of the best constant": brier(right.mean(), right),
    }


if __name__ == "__main__":
    data = parser(__doc__).parse_args().data
    results = {name: measure(data / name) for name in SETS}
    rows = [[name, *(f"{x:.4f}" for x in found.values())] for name, found in results.items()]
    print_table(["Set", *results[SETS[0]]], rows)
