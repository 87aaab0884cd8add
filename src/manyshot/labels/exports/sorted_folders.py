"""A folder for each class, of links to its images, copies of them, or crops."""

import logging
from contextlib import ExitStack

from manyshot.core.replacing import filling
from manyshot.core.task import NO_CLASS
from manyshot.labels.exports.exported_rows import ExportedRows, Facts, Target
from manyshot.labels.exports.file_names import class_folders, safe_name
from manyshot.labels.exports.placing import Placer
from manyshot.labels.exports.samples import samples

logger = logging.getLogger(__name__)


def write_class_folders(rows: ExportedRows, target: Target, for_training: bool = False) -> Facts:
    """The folder appears whole, or not at all. Each split is an export with its own manifest."""
    nested = rows.table.is_tree and not for_training  # A loader reads only one level.
    folders = class_folders([*rows.classes, NO_CLASS], nested)
    with filling(target.path) as draft, ExitStack() as stack:
        placers = {
            split: stack.enter_context(Placer(draft, target, split)) for split in {"", *rows.splits}
        }
        for file, labels, split, row in samples(rows, for_training):
            for label in labels or [NO_CLASS]:
                placers[split].add(folders[label], file, row.written.source)
        # Loaders number the classes by each split's own folders.
        for split in rows.splits if for_training else ():
            for name in rows.classes:
                (draft / split / folders[name]).mkdir(parents=True, exist_ok=True)
    plain = {n: "/".join(map(safe_name, n.split("/") if nested else [n])) for n in folders}
    if moved := [name for name, folder in folders.items() if folder != plain[name]]:
        logger.warning(
            "%d classes have names too long, or too alike, for some file systems; "
            "the folder of %r is %s.",
            *(len(moved), moved[0], folders[moved[0]]),
        )
    return {"files": sum(placer.files for placer in placers.values())}
