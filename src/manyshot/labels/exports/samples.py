"""An export's rows as pictures with labels, as a dataset for classification has them."""

import logging
from collections.abc import Iterator
from typing import NamedTuple

from manyshot.core.errors import InputError, UnreadableImage
from manyshot.core.scratch import Scratch
from manyshot.core.task import NO_CLASS, Labels
from manyshot.images.decoding import Decoder
from manyshot.labels.exports.exported_rows import ExportedRows, Mishaps, says_nothing_is_there
from manyshot.labels.exports.placing import File, file_for
from manyshot.labels.row import Row

logger = logging.getLogger(__name__)


class Sample(NamedTuple):
    file: File
    labels: Labels
    """Empty for a negative, where an image may have several."""
    split: str
    row: Row


def samples(rows: ExportedRows, for_training: bool = True) -> Iterator[Sample]:
    """Training takes only common kinds of file, and has no use for images of no class."""
    rows.table.require_images()
    unlabelled, missing, decoder = 0, Mishaps(), Decoder()
    seen = Scratch("CREATE TABLE seen (key TEXT PRIMARY KEY)")
    for row in rows:
        if says_nothing_is_there(row, (item := rows.table.item(row)).part):
            continue
        is_kept_apart = rows.is_of_no_class(row) and not for_training
        labels = (NO_CLASS,) if is_kept_apart else rows.labels_of(row)
        if not (labels or (row.written.is_ok and rows.multi_label)):
            unlabelled += 1
            continue
        key = ascii((row.name, str(item.part), labels))
        if not list(seen.read("SELECT 1 FROM seen WHERE key = ?", key)):
            seen.write("INSERT INTO seen VALUES (?)", [(key,)])
            try:
                yield Sample(file_for(item, decoder, for_training), labels, rows.split_of(row), row)
            except UnreadableImage:
                missing.add(f"{row.name}{item.part}")
    missing.warn("Left out %s, damaged or missing, such as %s.", "image")
    if unlabelled:
        logger.warning("Left out %d images that have no label.", unlabelled)
    if seen.count("seen") == missing.count:
        raise InputError("No image has both a label and a file, so there is nothing to export.")
