"""The `export` job: the labels, with people's corrections, in the form that the next tool takes."""

import logging
import os
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from manyshot.core.errors import InputError
from manyshot.core.grades import Attribute
from manyshot.core.paths import AnyPath
from manyshot.core.progress import Progress, no_progress
from manyshot.core.replacing import check_file, is_empty
from manyshot.core.wording import counted
from manyshot.jobs.export_attributes import export_attributes
from manyshot.labels.attributes import one_table, tables_for
from manyshot.labels.audit import Audit
from manyshot.labels.exports.attribute_rows import AttributeRows
from manyshot.labels.exports.coco import path_for
from manyshot.labels.exports.exported_rows import ExportedRows, Target
from manyshot.labels.exports.formats import FOLDER, FORMATS, format_for, suffix_of
from manyshot.labels.exports.original import files_behind
from manyshot.labels.exports.splits import divide, shares_in
from manyshot.labels.table import LabelTable

logger = logging.getLogger(__name__)

_FOR_A_CLASSIFIER = {"train": 0.8, "val": 0.2}
"""Ultralytics cannot train one with no validation set, and its own split parts near-copies."""


def export_job(
    predictions: Path,
    output: Path,
    *,
    format: str | None = None,
    attribute: Sequence[Attribute] = (),
    split: str | Sequence[float] | None = None,
    seed: int = 0,
    trusted: bool = False,
    copy: bool = False,
    image_url: str | None = None,
    multi_label: bool | None = None,
    overwrite: bool = False,
    progress: Progress = no_progress,
) -> dict[str, Any]:
    check_file(output)
    shares, chosen = {} if split is None else shares_in(split), format_for(output, format)
    target, several = Target(output, copy, image_url, overwrite), tables_for(predictions, attribute)
    if "" not in several and chosen is FORMATS["table"]:
        divider = partial(divide, shares=shares, seed=seed, progress=progress) if shares else None
        return export_attributes(predictions, several, target, trusted, divider)
    are_joined = "" not in several and chosen.has_attributes
    predictions = (
        next(iter(several.values())) if are_joined else one_table(predictions, attribute)[0]
    )
    audit = Audit(table := LabelTable(predictions, on_disk=True))
    if shares and not chosen.has_splits:
        names = ", ".join(name for name, one in FORMATS.items() if one.has_splits)
        raise InputError(f"This format has no place for --split; those that have are {names}.")
    kept = [predictions, table.corrections.path, table.checks.path, audit.path]
    kept += files_behind(table) if output.suffix.lower().endswith("json") else ()
    of_splits = [path_for(output, name) for name in shares if chosen is FORMATS["coco"]]
    for file in of_splits or [output]:
        _require_room(file, kept, target, may_be_full=chosen is FORMATS["xmp"])
    if are_joined:
        audits = {name: Audit(LabelTable(path, on_disk=True)) for name, path in several.items()}
        each = {name: ExportedRows(one, None, trusted) for name, one in audits.items()}
        rows: ExportedRows = AttributeRows(each)
    else:
        rows = ExportedRows(audit, multi_label, trusted, chosen.needs_one_pass and not shares)
    if not rows.items:
        raise InputError(f"No label in {predictions} is certified or reviewed yet.")
    if trusted and audit.certified() is None:
        logger.warning("%s has no certificate now, so only people's labels count.", predictions)
    if chosen is FORMATS["yolo"] and not (shares or rows.has_boxes or rows.multi_label):
        shares = _FOR_A_CLASSIFIER
    more = divide(rows, shares, seed, progress) if shares else {}
    more |= chosen.write(rows, target)
    if rows.unseen_flags:
        unseen = counted(rows.unseen_flags, "flagged row")
        logger.warning("This leaves out %s, still to be reviewed.", unseen)
    counts = {"items": rows.items, "labelled": rows.labelled, "human": rows.human}
    return counts | {"cost_usd": None, "output": str(output)} | more


def _require_room(file: Path, kept: Sequence[AnyPath], target: Target, may_be_full: bool) -> None:
    if os.path.realpath(file) in (os.path.realpath(str(path)) for path in kept):
        raise InputError(f"{file} is an input of this export; choose another output.")
    if suffix_of(file) != FOLDER:
        target.require_free(file)
    elif file.exists() and not is_empty(file) and not may_be_full:
        raise InputError(f"{file} is not an empty folder; choose a new one.")
