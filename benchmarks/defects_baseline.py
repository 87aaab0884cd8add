"""From sound examples alone: manyshot against anomalib's PatchCore, each as a whole process."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.common import SOUND_CLASSES, measured, parser, print_table


def area(folder, scores):
    """`scores` go by the images' names. Imported late, since a child starts as large as we are."""
    import pandas as pd
    from sklearn.metrics import roc_auc_score

    truth = pd.read_csv(folder / "truth.csv")
    found = [scores[Path(image).name] for image in truth.image]
    return roc_auc_score(truth.label != SOUND_CLASSES[folder.name], found)


def by_patchcore(python, folder, sound, scratch):
    script, scores = Path(__file__).with_name("patchcore.py"), scratch / "scores.json"
    started = time.monotonic()
    with subprocess.Popen([python, script, sound, folder / "test", scores]) as process:
        *_, usage = os.wait4(process.pid, 0)
    seconds = time.monotonic() - started
    return area(folder, json.loads(scores.read_text())), seconds, usage.ru_maxrss / 1024


def rows(data, names, python):
    for folder in (data / name for name in names):
        sound = folder / "examples" / SOUND_CLASSES[folder.name]
        with tempfile.TemporaryDirectory() as scratch:
            ours = measured("eval", folder / "truth.csv", "-e", sound, "--store", scratch)
            theirs, seconds, memory = by_patchcore(python, folder, sound, Path(scratch))
        yield [
            folder.name,
            *(f"{ours.summary['auc']:.3f}", f"{theirs:.3f}"),
            f"{ours.seconds:.0f} s, {ours.seconds / seconds:.2f} of its {seconds:.0f} s",
            f"{ours.megabytes:,.0f} MB, {ours.megabytes / memory:.2f} of its {memory:,.0f} MB",
        ]


def main():
    flags = parser(__doc__)
    flags.add_argument(
        "--sets", nargs="+", choices=SOUND_CLASSES, default=["pcb", "tiles", "traps"]
    )
    flags.add_argument("--python", default=sys.executable, help="one that has anomalib")
    given = flags.parse_args()
    headings = ["Set", "Area", "PatchCore's area", "Time", "Peak memory"]
    print_table(headings, rows(given.data, given.sets, given.python))


if __name__ == "__main__":
    main()
