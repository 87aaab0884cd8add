"""Labels from a local Ray cluster that loses a worker, against those of one process."""

import csv
import tempfile
from pathlib import Path

from benchmarks.common import manyshot, parser, print_table
from tests.scale.workers import label_and_kill_a_worker


def rows_of(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def main():
    eurosat = parser(__doc__).parse_args().data / "eurosat"
    job = (eurosat / "test", "-e", eurosat / "examples", "--model", "local:fast", "-o")
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        manyshot("label", *job, scratch / "alone.csv", "--store", scratch / "alone")
        run = label_and_kill_a_worker([*job, scratch / "ray.csv"], scratch / "ray", 1500)
        alone, on_ray = rows_of(scratch / "alone.csv"), rows_of(scratch / "ray.csv")
    pairs = list(zip(alone, on_ray, strict=True))
    gap = max(abs(float(a["confidence"]) - float(b["confidence"])) for a, b in pairs)
    same = [sum(a[column] == b[column] for a, b in pairs) for column in ("image", "label")]
    print_table(
        ["Encoded at the kill", "Rows", "Same image", "Same label", "Largest gap in confidence"],
        [[f"{run.vectors_at_the_kill:,}", *(f"{n:,}" for n in (len(on_ray), *same)), f"{gap:.4f}"]],
    )


if __name__ == "__main__":
    main()
