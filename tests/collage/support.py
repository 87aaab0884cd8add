"""A loopback reader that cuts collages apart, and knows each cell by its pixels."""

import json
import re

from tests.loopback import PixelReader, pixel_key


def collages_of(call, edge=32):
    """For each collage asked about, the pixel keys of the cells that the prompt says are filled."""
    counts = [int(last) + 1 for last in re.findall(r"collage_\d+ \(cells 0 to (\d+)", call.text)]
    pics = call.pics[len(call.pics) - len(counts) :]
    return [cells_of(pic.image, edge)[:count] for pic, count in zip(pics, counts, strict=True)]


def cells_of(image, edge=32):
    corners = range(0, image.width, edge)
    return [pixel_key(image.crop((x, y, x + edge, y + edge))) for y in corners for x in corners]


class CollageReader:
    """`read` takes a collage's true labels and keys, and gives what is said; None is left out."""

    def __init__(self, labels, read=lambda truth, keys: truth):
        self.labels, self.read = labels, read

    def __call__(self, call):
        if not (collages := collages_of(call)):
            return PixelReader(self.labels)(call)
        said = [self.read([self.labels.get(key) for key in keys], keys) for keys in collages]
        return json.dumps(
            {
                f"collage_{number}": {cell: label for cell, label in enumerate(labels) if label}
                for number, labels in enumerate(said, 1)
            }
        )
