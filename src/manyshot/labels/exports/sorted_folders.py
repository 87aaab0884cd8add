"""A folder for each class, of links to its images, copies of them, or crops."""

import logging

from manyshot.core.errors import UnreadableImage
from manyshot.core.replacing import filling
from manyshot.core.scratch import Scratch
from manyshot.core.task import NO_CLASS
from manyshot.labels.exports.exported_rows import (
    ExportedRows,
    Facts,
    Mishaps,
    Target,
    says_nothing_is_there,
)
from manyshot.labels.exports.file_names import class_folders, safe_name
from manyshot.labels.exports.placing import Placer

logger = logging.getLogger(__name__)


def write_class_folders(rows: ExportedRows, target: Target) -> Facts:
    """The folder appears whole, or not at all."""
    rows.table.require_images()
    folders = class_folders([*rows.classes, NO_CLASS])
    unlabelled, missing = 0, Mishaps()
    placed = Scratch("CREATE TABLE placed (pair TEXT PRIMARY KEY)")
    with filling(target.path) as draft, Placer(draft, target) as placer:
        for row in rows:
            if says_nothing_is_there(row, (item := rows.table.item(row)).part):
                continue
            labels = (NO_CLASS,) if rows.is_of_no_class(row) else rows.labels_of(row)
            unlabelled += not labels
            try:
                for label in labels:
                    pair = ascii((row.name, str(item.part), label))
                    if not list(placed.read("SELECT 1 FROM placed WHERE pair = ?", pair)):
                        placed.write("INSERT INTO placed VALUES (?)", [(pair,)])
                        placer.add(folders[label], placer.file_for(item), row.written.source)
            except UnreadableImage:
                missing.add(f"{row.name}{item.part}")
    missing.warn("Left out %s, damaged or missing, such as %s.", "image")
    if unlabelled:
        logger.warning("Left out %d images that have no label.", unlabelled)
    if moved := [name for name, folder in folders.items() if folder != safe_name(name)]:
        logger.warning(
            "%d classes have names too long, or too alike, for some file systems; "
            "the folder of %r is %s.",
            *(len(moved), moved[0], folders[moved[0]]),
        )
    return {"files": placer.files}
