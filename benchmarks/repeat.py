"""The whole `label` command on an empty store, then again, and then with one example added.

Start-up is the time of the same command on two images and two examples a class, all stored.
"""

import csv
import shutil
import tempfile
import time
from pathlib import Path

from benchmarks.common import distinct_images, measured, parser, print_table, truth_of

SECONDS_TO_SETTLE = 3
"""A file that was written a moment ago is read again by the next run."""


def labels_in(table):
    with table.open(encoding="utf-8", newline="") as file:
        return [(row["label"], row["confidence"]) for row in csv.DictReader(file)]


def main():
    arguments = parser(__doc__)
    arguments.add_argument("--model", default="local:fast")
    arguments.add_argument("--images", type=int, default=20_000)
    given = arguments.parse_args()
    eurosat = given.data / "eurosat"
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        images = distinct_images(eurosat / "test", scratch / "images", given.images)
        few = distinct_images(eurosat / "test", scratch / "few", 2)
        examples = shutil.copytree(eurosat / "examples", scratch / "examples")
        time.sleep(SECONDS_TO_SETTLE)

        def label(folder, *flags):
            places = ("-o", folder.with_suffix(".csv"), "--store", folder.with_suffix(".store"))
            return measured(
                "label", folder, "-e", examples, "--model", given.model, *places, *flags
            )

        start_up = min(label(few, "--shots", 2).seconds for _ in range(3))
        first, labels = label(images), labels_in(images.with_suffix(".csv"))
        stored = sum(file.stat().st_size for file in images.with_suffix(".store").rglob("*"))
        again = label(images)
        assert labels_in(images.with_suffix(".csv")) == labels
        unseen, its_class = next(iter(truth_of(eurosat).items()))
        (examples / its_class).chmod(0o755)
        shutil.copy(unseen, examples / its_class)
        added = label(images)
    assert added.summary["examples"] == first.summary["examples"] + 1
    encoded = given.images + first.summary["examples"]
    print(f"Start-up takes {start_up:.1f} s, and the store {stored / encoded:,.0f} bytes an image.")
    runs = {"First": first, "Again, with the same labels": again, "With one more example": added}
    print_table(
        ["Run", "Seconds", "Times as fast, start-up aside"],
        (
            [n, f"{r.seconds:.1f}", f"{(first.seconds - start_up) / (r.seconds - start_up):.1f}"]
            for n, r in runs.items()
        ),
    )


if __name__ == "__main__":
    main()
