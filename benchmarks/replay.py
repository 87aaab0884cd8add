"""A loopback reader that knows each image by its looks, and gives the answer recorded for it."""

import csv
import json
import re
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

import numpy as np
from PIL import Image

from manyshot.labelers.prompted.grids import Grid
from tests.loopback import queries, serve, write_reply

MODEL = "gemini:gemini-3.8-flash"
PRICE = "in=0.75,cached=0.075,out=3.75"  # Its price in December 2026.
"""Whose billing the stand-in has. It has nothing to do with the answers."""
_THUMBNAIL = (12, 12)


def recorded(path):
    """By file name: the label, and the confidence from 0 to 100 or None."""
    with path.open(encoding="utf-8", newline="") as file:
        return {
            Path(row["image"]).name: (
                row["label"],
                round(100 * float(row["confidence"])) if row.get("confidence") else None,
            )
            for row in csv.DictReader(file)
        }


def thumbnail(cell):
    return np.asarray(cell.convert("RGB").resize(_THUMBNAIL, Image.Resampling.BOX), float).ravel()


def as_a_cell(image):
    return thumbnail(Grid(1, 128).draw([image.convert("RGB")]))


class Replay:
    """`singles` and `cells` are recordings: of the images alone, and in collages."""

    def __init__(self, paths, singles, cells=None):
        self._names, self.singles, self.cells = [path.name for path in paths], singles, cells
        self._looks = np.array([as_a_cell(Image.open(path)) for path in paths])
        self._lengths = np.square(self._looks).sum(axis=1)

    def __call__(self, call):
        grid = re.search(r"is a (\d)x\d grid of separate images. Its cells", call.text)
        if not grid:
            found = (
                (n, self.singles[self._name(as_a_cell(pic.image))]) for n, pic in queries(call)
            )
            return write_reply(call, [(n, label, sure or "-") for n, (label, sure) in found])
        counts = [
            int(last) + 1 for last in re.findall(r"collage_\d+ \(cells 0 to (\d+)", call.text)
        ]
        collages = zip(call.pics[-len(counts) :], counts, strict=True)
        return json.dumps(
            {
                f"collage_{number}": dict(enumerate(self._read(pic.image, int(grid[1]), count)))
                for number, (pic, count) in enumerate(collages, 1)
            }
        )

    def _read(self, collage, side, count):
        edge = collage.width // side
        for cell in range(count):
            left, top = edge * (cell % side), edge * (cell // side)
            name = self._name(thumbnail(collage.crop((left, top, left + edge, top + edge))))
            label, sure = self.cells[name]
            yield label if sure is None else f"{label}|{sure}"

    def _name(self, looks):
        return self._names[np.argmin(self._lengths - 2 * self._looks @ looks)]


@contextmanager
def replaying(reader):
    """The options for a new server, so that no answer comes from the store."""
    with (
        serve("gemini", reader) as server,
        patch.dict("os.environ", GEMINI_API_KEY=server.key or "unused"),
    ):
        yield {"base_url": server.url, "price": PRICE, "spot_checks": False, "progress": False}
