"""Skewed parts of a collection, and a person who checks them."""

from pathlib import Path

from tests.support import read_rows, write_rows


def truth_of(pets):
    return {str(pets.images / f"{n}.png"): name for n, name in enumerate(pets.expected)}


def skewed(pets, common="cat"):
    """All of one class, and a ninth as many of the others."""
    truth = truth_of(pets)
    some = [image for image, name in truth.items() if name == common]
    return some + [image for image, name in truth.items() if name != common][: len(some) // 9]


def only(images, **columns):
    """A table that lists these."""
    rows = zip(images, *columns.values(), strict=True)
    return write_rows("listed.csv", [("image", *columns), *rows])


def check_all(pets):
    truth = truth_of(pets)
    drawn = [row["image"] for row in read_rows("labels.checks.csv")]
    rows = [(image, truth[str(Path(image).absolute())]) for image in drawn]
    write_rows("labels.checks.csv", [("image", "label"), *rows])
