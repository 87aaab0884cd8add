"""The `export` job: the labels, with people's corrections, in the form that the next tool takes."""

import logging
import os
from pathlib import Path
from typing import Any

from manyshot.core.errors import InputError
from manyshot.core.replacing import check_file, is_empty
from manyshot.core.wording import counted
from manyshot.labels.audit import Audit
from manyshot.labels.exports.exported_rows import ExportedRows, Target
from manyshot.labels.exports.formats import FOLDER, format_for, suffix_of
from manyshot.labels.exports.original import files_behind
from manyshot.labels.table import LabelTable

logger = logging.getLogger(__name__)


def export_job(
    predictions: Path,
    output: Path,
    *,
    format: str | None = None,
    trusted: bool = False,
    copy: bool = False,
    image_url: str | None = None,
    multi_label: bool | None = None,
    overwrite: bool = False,
) -> dict[str, Any]:
    check_file(output)
    table = LabelTable(predictions, on_disk=True)
    audit, chosen = Audit(table), format_for(output, format)
    kept = [predictions, table.corrections.path, table.checks.path, audit.path]
    kept += files_behind(table) if output.suffix.lower().endswith("json") else ()
    if os.path.realpath(output) in (os.path.realpath(str(path)) for path in kept):
        raise InputError(f"{output} is an input of this export; choose another output.")
    target = Target(output, copy, image_url, overwrite)
    if suffix_of(output) != FOLDER:
        target.require_free(output)
    elif output.exists() and not is_empty(output):
        raise InputError(f"{output} is not an empty folder; choose a new one.")
    rows = ExportedRows(audit, multi_label, trusted, chosen.needs_one_pass)
    if not rows.items:
        raise InputError(f"No label in {predictions} is certified or reviewed yet.")
    if trusted and audit.certified() is None:
        logger.warning("%s has no certificate now, so only people's labels count.", predictions)
    more = chosen.write(rows, target)
    if rows.unseen_flags:
        unseen = counted(rows.unseen_flags, "flagged row")
        logger.warning("This leaves out %s, still to be reviewed.", unseen)
    counts = {"items": rows.items, "labelled": rows.labelled, "human": rows.human}
    return counts | {"cost_usd": None, "output": str(output)} | more
