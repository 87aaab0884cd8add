"""The whole `label` command on an empty store, and again with one example added."""

import shutil
import tempfile
from pathlib import Path

from benchmarks.common import distinct_images, measured, parser, print_table, truth_of


def main():
    arguments = parser(__doc__)
    arguments.add_argument("--model", default="local")
    arguments.add_argument("--images", type=int, default=10_000)
    given = arguments.parse_args()
    eurosat = given.data / "eurosat"
    with tempfile.TemporaryDirectory() as scratch:
        images = distinct_images(eurosat / "test", Path(scratch, "images"), given.images)
        examples = shutil.copytree(eurosat / "examples", Path(scratch, "examples"))
        command = ("label", images, "-e", examples, "-o", f"{scratch}/labels.csv")
        first = measured(*command, "--model", given.model, "--store", scratch)
        unseen, label = next(iter(truth_of(eurosat).items()))
        (examples / label).chmod(0o755)
        shutil.copy(unseen, examples / label)
        again = measured(*command, "--model", given.model, "--store", scratch)
    assert again.summary["examples"] == first.summary["examples"] + 1
    times = (f"{first.seconds:,.1f} s", f"{again.seconds:.1f} s")
    print_table(
        ["Model", "Images", "First run", "Repeat", "Times as fast"],
        [[given.model, f"{given.images:,}", *times, f"{first.seconds / again.seconds:.0f}"]],
    )


if __name__ == "__main__":
    main()
