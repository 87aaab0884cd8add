"""Cross-validated accuracy with bursts ignored, found, and given; and one label for each group."""

from unittest.mock import patch

import numpy as np

import manyshot
from benchmarks.common import parser, print_table
from manyshot.stats.near_copies import Nearness


def accuracy(examples, seeds):
    runs = (manyshot.evaluate(None, examples, seed=seed, progress=False) for seed in range(seeds))
    return f"{np.mean([run.summary['accuracy'] for run in runs]):.1%}"


def row(folder, seeds):
    with patch("manyshot.labelers.local.fitting.NEARNESS", Nearness(0, 0, 0)):
        ignored = accuracy(folder / "examples", seeds)
    table = folder / "examples_grouped.csv"
    given = accuracy(table, seeds) if table.exists() else ""
    return [folder.name, ignored, accuracy(folder / "examples", seeds), given]


def main():
    arguments = parser(__doc__)
    arguments.add_argument("--seeds", type=int, default=5)
    given = arguments.parse_args()
    names = ("tiles", "eurosat", "ucmerced", "ham10000", "pets")
    print_table(
        ["Set", "Bursts ignored", "Bursts found", "True groups"],
        (row(given.data / name, given.seeds) for name in names),
    )
    tiles = given.data / "tiles"
    apart, pooled = (
        manyshot.evaluate(
            tiles / "truth.csv", tiles / "examples", label_groups=together, progress=False
        ).summary
        for together in (False, True)
    )
    print(
        f"\nOn tiles, {pooled['groups_in_conflict']} of {pooled['groups_labelled']} groups "
        f"disagreed. --label-groups takes {apart['accuracy']:.1%} to {pooled['accuracy']:.1%}."
    )


if __name__ == "__main__":
    main()
