"""Whether the local labeler's confidence holds when one class is 90% of the collection.

"Before" is the same run with `--class-mix equal`. Each row pools its draws of the rare images.
"""

import numpy as np
import pandas as pd

import manyshot
from benchmarks.common import parser, print_table, skewed, truth_of
from manyshot.stats.metrics import calibration_error

SHARE = 0.9


def labelled(labeler, truth, **options):
    table = labeler.label(list(truth), progress=False, **options).table
    return table.assign(right=table.label == list(truth.values()))


def skewed_rows(name, labelers, truth, common):
    collections = [skewed(truth, common, SHARE, seed) for seed in range(len(labelers))]
    before, after, likeliest = (
        pd.concat(labelled(*pair, **options) for pair in zip(labelers, collections, strict=True))
        for options in ({"class_mix": "equal"}, {}, {"aim": "accuracy"})
    )
    rare = (after.label != common).to_numpy()
    shares = (after.right[rare], before.confidence[rare], after.confidence[rare])
    return [name, common, *(f"{s.mean():.1%}" for s in (*shares, after.right, likeliest.right))]


def equal_row(name, labelers, truth):
    def error(**options):
        tables = (labelled(labeler, truth, **options) for labeler in labelers)
        return np.mean([calibration_error(t.confidence.values, t.right.values) for t in tables])

    return [name, f"{error(class_mix='equal'):.3f}", f"{error():.3f}"]


def labelers_for(folder, seeds, share=0.9):
    """Each from another random part of the examples."""
    paths = sorted(folder.glob("examples/*/*"))
    for seed in range(seeds):
        kept = np.random.default_rng(seed).permutation(paths)[: round(share * len(paths))]
        yield manyshot.fit([(path, path.parent.name) for path in kept], progress=False)


def main():
    arguments = parser(__doc__)
    arguments.add_argument("--seeds", type=int, default=5)
    given, rows, equal = arguments.parse_args(), [], []
    for name in ("eurosat", "tiles", "ucmerced", "ham10000", "pets"):
        truth = truth_of(given.data / name)
        labelers = list(labelers_for(given.data / name, given.seeds))
        commons = {"eurosat": labelers[0].classes, "tiles": ["free"]}.get(name, ())
        rows += [skewed_rows(name, labelers, truth, common) for common in commons]
        equal += [equal_row(name, labelers, truth)] if name != "tiles" else []
    rare = ["Rare labels right", "Their confidence before", "Their confidence"]
    print_table(["Set", "Common class", *rare, "Accuracy", "With `--aim accuracy`"], rows)
    print_table(["Equal mix", "Calibration error before", "Calibration error"], equal)


if __name__ == "__main__":
    main()
