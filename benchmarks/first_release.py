"""The local labeler's accuracy beside the first release's method, on the same stored features.

Each figure is a mean over draws of the examples and, in a skewed mix, of the common class.
"""

from unittest.mock import patch

import numpy as np

import manyshot
from benchmarks.common import parser, print_table, skewed, truth_of
from manyshot.labelers.local import Version1Labeler

SHOTS = {
    "eurosat": (2, 5, 16, None),
    "ucmerced": (2, None),
    "ham10000": (5, None),
    "pets": (2, None),
    "tiles": (5, None),
}
MIXES = {"as given": None, "one class 30%": 0.3, "one class 90%": 0.9}


def accuracy(folder, truth, shots, seed):
    run = manyshot.label(list(truth), folder / "examples", shots=shots, seed=seed, progress=False)
    return (run.table.label == list(truth.values())).mean()


def cell(folder, shots, share, seeds):
    truth, pairs = truth_of(folder), []
    classes = np.random.default_rng(0).permutation(sorted(set(truth.values())))
    for seed in range(seeds if shots or share else 1):
        some = skewed(truth, classes[seed], share, seed) if share else truth
        now = accuracy(folder, some, shots, seed)
        with patch("manyshot.labelers.local.LocalLabeler", Version1Labeler):
            pairs.append((now, accuracy(folder, some, shots, seed)))
    (now, before), gains = np.mean(pairs, axis=0), -np.diff(pairs)
    noise = f" ± {100 * gains.std(ddof=1) / len(gains) ** 0.5:.1f}" if len(gains) > 1 else ""
    return f"{now:.1%} ({100 * (now - before):+.1f}{noise})"


def main():
    arguments = parser(__doc__)
    arguments.add_argument("--seeds", type=int, default=5)
    given = arguments.parse_args()
    print("In brackets is the gain in points, with its standard error over the draws.")
    print_table(
        ["Set", "Examples a class", *MIXES],
        (
            [name, shots or "all"]
            + [cell(given.data / name, shots, share, given.seeds) for share in MIXES.values()]
            for name, counts in SHOTS.items()
            for shots in counts
        ),
    )


if __name__ == "__main__":
    main()
