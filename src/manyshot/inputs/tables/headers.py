"""Finding a table's header among its first rows, and the columns that have a meaning."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

from manyshot.core.errors import InputError
from manyshot.core.options import ReadSettings
from manyshot.core.wording import abridged
from manyshot.images.signatures import has_image_suffix
from manyshot.inputs.tables.cells import NumberedRows
from manyshot.inputs.tables.doubts import Doubt, NoLabels, Way, ways_with

ROWS_TO_SEARCH = 30
OUTPUT_COLUMNS = ("label", "confidence", "calibrated", "status", "source")
_TELLING_COLUMNS = ("label", "source", "predicted", "contenthash")

_IMAGE_NAMES = ("image", "imagepath", "imagefile", "path", "filepath", "file", "filename")
# Each column that has a meaning, with the headings that it goes by, best first. An export to
# Label Studio has `manyshot_image` where its `image` is only a picture of the file.
HEADINGS = {
    "image": ("manyshotimage", *_IMAGE_NAMES, "imagename", "images", "img"),
    "label": ("label", "labels", "class", "classname", "category"),
    "question": ("question",),
    "group": ("group",),
    "status": ("status",),
    "source": ("source",),
    "confidence": ("confidence",),
    "calibrated": ("calibrated",),
}
# These name the image only where no column does so more plainly.
_ID_NAMES = (
    "imageid", "imgid", "imgname", "imgpath", "fileid", "fname", "photoid", "photo", "imageurl",
    "id", "idcode",
)  # fmt: skip
_TYPE = re.compile(
    r"[\[<(]\w+[\]>)]|(str(ing)?|text|(var)?char(acter)?|u?int(eger)?|float|double|numeric|number"
    r"|bool(ean)?|date(time)?|object|categor(y|ical)|factor|discrete|continuous)\d*",
    re.IGNORECASE,
)


class NoImageColumn(NoLabels):
    def __init__(self, cause: str, ways: Iterable[Way]) -> None:
        super().__init__(cause, ways, "If a column names the images, give it to --image-column.")


def squash(heading: object) -> str:
    return re.sub(r"[\s_-]", "", str(heading)).casefold()


def with_header(rows: NumberedRows, settings: ReadSettings) -> NumberedRows:
    """The rows from the header on, without any title above it. Empty if there is no header."""
    top = [cells for _, cells in rows[:ROWS_TO_SEARCH]]
    listing = next((i for i, cells in enumerate(top) if any(map(has_image_suffix, cells))), None)
    names = {*HEADINGS["image"], "question", *filter(None, [_unless_number(settings)])}
    ids, labels = (_rows_with(top[:listing], some) for some in (_ID_NAMES, HEADINGS["label"]))
    # Above a list of image files, one of these words alone may be part of a title.
    vaguer = ids | labels if listing is None else ids & labels
    if named := sorted(_rows_with(top[:listing], names) | vaguer):
        return rows[max(named, key=lambda i: sum(map(bool, top[i]))) :]
    if listing is None:
        return numbered(rows) if rows and (settings.image_column or "").isdecimal() else []
    # The first rows may name videos, or lack an extension.
    while listing > 1 and _is_data(top[listing - 1], top[listing - 2], top[listing:]):
        listing -= 1
    above = [row for row in rows[:listing] if not (is_rule(row[1]) or are_types(row[1]))]
    header = above[-1][1] if above else []
    if len(header) + 1 == len(top[listing]) > 3 and has_image_suffix(top[listing][0]):
        header = ["", *header]  # CelebA and R give the names of rows no heading.
    if len(header) >= len(top[listing]):
        return [(rows[listing][0] - 1, header), *rows[listing:]]
    return numbered(rows[listing:])


def numbered(rows: NumberedRows) -> NumberedRows:
    """Rows that have no header, under one that counts their columns from 1."""
    line, first = rows[0]
    return [(line - 1, [str(number) for number in range(1, len(first) + 1)]), *rows]


def is_rule(cells: Iterable[str]) -> bool:
    return not "".join(cells).strip("-:")


def are_types(cells: Sequence[Any]) -> bool:
    """Whether a row gives the columns' types, such as `[t]`, `<chr>` or `float64`."""
    filled = [cell for cell in cells if not isinstance(cell, str) or cell]
    return len(filled) > 1 and all(isinstance(c, str) and _TYPE.fullmatch(c) for c in filled)


def meanings(
    table: str, written: list[str], sample: Sequence[list[Any]], settings: ReadSettings
) -> list[str]:
    """The header, in which each column that has a meaning goes by that meaning's name."""
    header = list(written)
    for meaning in list(HEADINGS)[1:]:
        if found := positions(written, HEADINGS[meaning]):
            header[found[0]] = meaning
    if (image := _image_position(table, written, sample, settings)) is not None:
        header = ["input_image" if name == "image" else name for name in header]
        header[image] = "image"
        if written == ["1", "2"]:
            header[1 - image] = "label"
    elif "question" not in header:
        raise NoImageColumn(
            f"{table} has no image column; it has {abridged(written) or 'nothing'}.",
            ways_with("image_column", filter(None, written)),
        )
    if repeated := [h for h, count in Counter(filter(None, written)).items() if count > 1] or [
        h for h, count in Counter(filter(None, header)).items() if count > 1
    ]:
        raise InputError(f"{table} has two columns named {repeated[0]!r}.")
    return header


def positions(header: Iterable[object], names: Iterable[str]) -> list[int]:
    """Of the columns with these squashed headings, in the order of the names."""
    squashed = [squash(heading) for heading in header]
    return [squashed.index(name) for name in names if name in squashed]


def position_of(name: str, written: Sequence[str]) -> int | None:
    """Of the column that a flag names, by its heading or else by its number from 1."""
    if name in written:
        return written.index(name)
    if squash(name) and (found := positions(written, [squash(name)])):
        return found[0]
    return int(name) - 1 if name.isdecimal() and 0 < int(name) <= len(written) else None


def is_output(header: Iterable[str]) -> bool:
    """Whether the table has the columns that manyshot writes, or those that only it does."""
    squashed = {*map(squash, header)}
    return squashed >= {*OUTPUT_COLUMNS} or squashed >= {*_TELLING_COLUMNS}


def is_plain(written: Sequence[str]) -> bool:
    """Whether the table leaves no choice of columns, so that a flag must be meant for another."""
    known = {name for names in HEADINGS.values() for name in names}
    return is_output(written) or all(squash(heading) in known for heading in written if heading)


def _rows_with(rows: Sequence[list[str]], names: Iterable[str]) -> set[int]:
    return {i for i, cells in enumerate(rows) if positions(cells, names)}


def _is_data(cells: list[str], above: list[str], below: Sequence[list[str]]) -> bool:
    """Whether a row shares a value with those below, and has a row above that could head it."""
    if not len(cells) == len(below[0]) == len(above) or not all(above[1:]) or cells in below:
        return False
    pairs = (pair for row in below for pair in zip(cells, row, strict=False))
    return any(cell and cell == other for cell, other in pairs)


def _image_position(
    table: str, written: list[str], sample: Sequence[list[Any]], settings: ReadSettings
) -> int | None:
    # An output has passed the named column on, or has its own in that one's place.
    if (name := settings.image_column) and not is_output(written):
        if (position := position_of(name, written)) is not None:
            return position
        if not is_plain(written):
            raise InputError(
                f"{table} has no column {name!r} for --image-column; it has {abridged(written)}."
            )
    listing = [at for at in range(len(written)) if any(_is_image(r[at : at + 1]) for r in sample)]
    named = positions(written, HEADINGS["image"])
    if named:
        return next((at for at in named if at in listing and not is_output(written)), named[0])
    if positions(written, ["question"]):
        return None
    ids = positions(written, _ID_NAMES)
    listing = [at for at in listing if "mask" not in squash(written[at])] or listing
    found = [at for at in ids if at in listing] or listing or ids
    if found is listing and len(listing) > 1 and written[listing[0]]:
        headings = [written[at] for at in listing]
        raise Doubt(
            f"{table} has images in the columns {abridged(headings)}.",
            ways_with("image_column", headings),
            otherwise="Name the one to use with --image-column.",
        )
    if found:
        return found[0]
    if len(written) == 2 and len(label := positions(written, HEADINGS["label"])) == 1:
        return 1 - label[0]
    return 0 if written[:1] == ["1"] else None


def _is_image(cells: list[Any]) -> bool:
    return any(not isinstance(cell, str) or has_image_suffix(cell) for cell in cells)


def _unless_number(settings: ReadSettings) -> str:
    name = settings.image_column or ""
    return "" if name.isdecimal() else squash(name)
