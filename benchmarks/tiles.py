"""Eurosat images as one TIFF against the same as files, and peak memory as the regions grow."""

import csv
import math
import tempfile
from pathlib import Path

import numpy as np
import tifffile
from PIL import Image

from benchmarks.common import in_another_process, measured, parser, print_table, truth_of

EDGE = 64
LAYOUTS = {
    "tiles": {"tile": (256, 256), "compression": "zlib"},
    "strips": {"rowsperstrip": 8, "compression": "zlib"},
    "plain": {},
}


def write_mosaic(eurosat, folder, count, layout):
    """The files, the mosaic and a table of a box on each image. Returns the labels in order.

    Past the set's size, its images come again turned or mirrored, since copies would be free.
    """
    truth, across = [*truth_of(eurosat).items()], math.ceil(math.sqrt(count))
    mosaic = np.zeros((math.ceil(count / across) * EDGE, across * EDGE, 3), np.uint8)
    (folder / "files").mkdir(parents=True)
    with (folder / "boxes.csv").open("w", newline="") as file:
        (boxes := csv.writer(file)).writerow(["image", "region"])
        for number in range(count):
            turn, image = number // len(truth), Image.open(truth[number % len(truth)][0])
            image = image.transpose(turn - 1) if turn else image
            image.save(folder / f"files/{number}.png")
            y, x = (EDGE * place for place in divmod(number, across))
            mosaic[y : y + EDGE, x : x + EDGE] = image
            boxes.writerow(["mosaic.tif", f"{x + 5},{y + 5},{EDGE - 10},{EDGE - 10}"])
    tifffile.imwrite(folder / "mosaic.tif", mosaic, **LAYOUTS[layout])
    return [truth[number % len(truth)][1] for number in range(count)]


def write_large(eurosat, path, side):
    """In JPEG tiles and with no pyramid, which leaves the most to decode."""
    images = [Image.open(one).resize((512, 512)) for one in [*truth_of(eurosat)][:97]]
    tiles = (np.asarray(images[n % len(images)]) for n in range(math.ceil(side / 512) ** 2))
    layout = {"shape": (side, side, 3), "dtype": "u1", "tile": (512, 512)}
    tifffile.imwrite(path, tiles, compression="jpeg", bigtiff=True, **layout)


def labelled(source, labeler, *flags):
    """With an empty store. Returns the run and its labels."""
    with tempfile.TemporaryDirectory() as store:
        output = Path(store, "labels.csv")
        run = measured("label", source, "--model", labeler, "--store", store, "-o", output, *flags)
        with output.open(newline="") as file:
            return run, [row["label"] for row in csv.DictReader(file)]


def main():
    arguments = parser(__doc__)
    arguments.add_argument("--images", type=int, default=10_000, help="at most 16,000")
    arguments.add_argument("--layout", choices=LAYOUTS, default="tiles", help="of the mosaic")
    arguments.add_argument("--side", type=int, default=40_000, help="of the large TIFF; 0 for none")
    given = arguments.parse_args()
    eurosat, rows = given.data / "eurosat", []

    def report(name, run, labels, truth=None, files=None):
        right = f"{np.mean(np.equal(labels, truth)):.1%}" if truth else ""
        ratio = f" ({run.seconds / files.seconds:.2f}x)" if files else ""
        time, memory = f"{run.seconds:,.1f} s{ratio}", f"{run.megabytes:,.0f} MB"
        rows.append([name, f"{len(labels):,}", right, time, memory])

    with tempfile.TemporaryDirectory() as scratch:
        # Fitted once, so that the examples' time is in no run.
        labeler = Path(scratch, "eurosat.manyshot")
        fitting = ("--model", "local:fast", "--store", Path(scratch, "store"), "-o", labeler)
        measured("fit", "--examples", eurosat / "examples", *fitting)
        for count in (given.images // 10, given.images):
            folder = Path(scratch, str(count))
            truth = in_another_process(write_mosaic, eurosat, folder, count, given.layout)
            files, labels = labelled(folder / "files", labeler)
            report("Files", files, labels, truth)
            report("Tiles", *labelled(folder / "mosaic.tif", labeler, "--tile", EDGE), truth, files)
            report("Boxes", *labelled(folder / "boxes.csv", labeler), truth, files)
        if given.side:
            in_another_process(
                write_large, eurosat, large := Path(scratch, "large.tif"), given.side
            )
            report(f"{given.side:,} pixels square", *labelled(large, labeler, "--tile", 512))
    print_table(["Input", "Rows", "Right", "Time", "Peak memory"], rows)


if __name__ == "__main__":
    main()
