"""How often a certificate is wrong, and how much it covers, on the local labeler's predictions.

The dataset's labels play the checker. Each trial draws a new sample from the same predictions.
"""

import tempfile
from pathlib import Path

import numpy as np

from benchmarks.common import manyshot, parser, print_table, truth_of
from manyshot.labels.audit import Audit, risk_of_round
from manyshot.labels.table import LabelTable
from manyshot.trust.bounds import certified_rows

# Set, error bound, checks in the first round, rounds.
CASES = [
    ("eurosat", 0.03, 500, 1),
    ("eurosat", 0.03, 250, 2),
    ("eurosat", 0.01, 500, 1),
    ("eurosat", 0.05, 150, 1),
    ("ucmerced", 0.03, 150, 1),
    ("ham10000", 0.20, 100, 1),
]


def predictions(folder, scratch):
    table = scratch / f"{folder.name}.csv"
    manyshot("label", folder / "test", "--examples", folder / "examples", "-o", table)
    audit, truth = Audit(LabelTable(table)), truth_of(folder)
    wrong = [row.predicted.label != truth[audit.table.locate(row)] for row in audit.table.rows]
    return audit.confidence, np.array(wrong)


def trial(confidence, wrong, max_error, checks, rounds, seed):
    lots = np.random.default_rng(seed).permutation(len(wrong))
    certified = np.zeros(len(wrong), dtype=bool)
    for number in range(1, rounds + 1):
        checked = lots < checks * 2 ** (number - 1)
        certified |= certified_rows(confidence, checked, wrong, max_error, risk_of_round(number))
    # The error counts the labels that the checks found wrong, although `certify` takes them out.
    broken = certified.any() and wrong[certified].mean() > max_error
    return broken, (certified & ~(checked & wrong)).mean()


def main():
    arguments = parser(__doc__)
    arguments.add_argument("--trials", type=int, default=1000)
    given = arguments.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        sets = {
            name: predictions(given.data / name, Path(scratch)) for name in {c[0] for c in CASES}
        }
    rows = []
    for name, max_error, checks, rounds in CASES:
        confidence, wrong = sets[name]
        trials = [
            trial(confidence, wrong, max_error, checks, rounds, s) for s in range(given.trials)
        ]
        broken, coverage = np.array(trials).T
        drawn = " + ".join([str(checks)] * rounds)
        shares = (broken.mean(), np.median(coverage), np.quantile(coverage, 0.1))
        described = f"{name} ({len(wrong):,}, {wrong.mean():.1%} wrong)"
        rows.append((described, f"{max_error:.0%}", drawn, *(f"{s:.1%}" for s in shares)))
    headings = ("Set", "Bound", "Checks", "Bound broken", "Median certified", "10th percentile")
    print_table(headings, rows)


if __name__ == "__main__":
    main()
