"""Time and peak memory of `export`, for a table and one ten times as long.

Every image has the same file name, as in collections with a folder for each patient or camera.
"""

import argparse
import tempfile
from pathlib import Path

from benchmarks.common import manyshot, measured, print_table
from manyshot.inputs.tables.writing import write_table
from manyshot.labels.row import Answer

OUTPUTS = {"table": "final.csv", "tasks": "tasks.json", "folders": "sorted", "audited": "final.csv"}
WIDTH = 1000


def predictions(folder, count):
    """Links from a folder back to itself give one file a million paths, in little room."""
    (images := folder / "images").mkdir(parents=True)
    (images / "image.jpg").touch()
    for number in range(WIDTH):
        (images / str(number)).symlink_to(".")
    rows = (
        (f"images/{n // WIDTH}/{n % WIDTH}/image.jpg", f"class {n % 10}", n % 9973 / 10_000)
        for n in range(count)
    )
    write_table(
        table := folder / "labels.csv",
        ("image", *Answer._fields),
        ((*r, True, "ok", "local") for r in rows),
    )
    return table


def main():
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("forms", nargs="*", help=f"of {', '.join(OUTPUTS)}; by default all")
    arguments.add_argument("--rows", type=int, default=100_000, help="in the shorter table")
    given, lines = arguments.parse_args(), []
    for form in given.forms or OUTPUTS:
        runs = []
        for count in (given.rows, 10 * given.rows):
            with tempfile.TemporaryDirectory() as scratch:
                table = predictions(Path(scratch), count)
                if form == "audited":
                    manyshot("certify", table, "--max-error", "0.05", "--draw", "500")
                runs.append(run := measured("export", table, "-o", Path(scratch, OUTPUTS[form])))
            assert run.summary.get("files", run.summary["items"]) == count
            time = f"{run.seconds:,.1f} s ({run.seconds / runs[0].seconds:.1f}x)"
            memory = f"{run.megabytes:,.0f} MB ({run.megabytes / runs[0].megabytes:.2f}x)"
            lines.append([form, f"{count:,}", time, memory])
    print_table(["Form", "Rows", "Time", "Peak memory"], lines)


if __name__ == "__main__":
    main()
