"""Peak memory of `label` on a zip and a Parquet file, and on ones with ten times the images."""

import tempfile
import zipfile
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.common import distinct_images, in_another_process, measured, parser, print_table
from benchmarks.scale import answer, stand_in
from tests.loopback.wire import listen


def write_containers(originals, folder, count):
    """The Parquet file is one row group, which is the hardest kind to stream."""
    files = sorted(distinct_images(originals, folder, count).iterdir())
    with zipfile.ZipFile(folder.with_suffix(".zip"), "w") as archive:
        for file in files:
            archive.write(file, file.name)
    images = [{"bytes": file.read_bytes(), "path": file.name} for file in files]
    pq.write_table(pa.table({"image": images}), folder.with_suffix(".parquet"))


def main():
    arguments = parser(__doc__)
    arguments.add_argument("--images", type=int, default=2_000, help="in the smaller files")
    given = arguments.parse_args()
    eurosat, counts, rows = given.data / "eurosat", (given.images, 10 * given.images), []
    with tempfile.TemporaryDirectory() as scratch, listen(answer) as origin:
        for count in counts:
            in_another_process(write_containers, eurosat / "test", Path(scratch, str(count)), count)
        # A stand-in server leaves the container the largest share of the memory.
        model = stand_in(origin)
        for suffix in (".zip", ".parquet"):
            runs = []
            for count in counts:
                with tempfile.TemporaryDirectory() as store:
                    run = measured(
                        *("label", Path(scratch, f"{count}{suffix}"), "--classes", "Forest,River"),
                        *(*model, "-o", Path(store, "labels.csv"), "--store", store),
                    )
                assert run.summary["labelled"] == count
                runs.append(run)
                memory = f"{run.megabytes:,.0f} MB ({run.megabytes / runs[0].megabytes:.2f}x)"
                rows.append([suffix, f"{count:,}", f"{run.seconds:,.0f} s", memory])
    print_table(["File", "Images", "Time", "Peak memory"], rows)


if __name__ == "__main__":
    main()
