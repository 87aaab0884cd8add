"""Choosing the rows and the form, and refusing an output that would lose something."""

import logging
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from manyshot.audit.prediction_file import PredictionFile
from manyshot.audit.review_record import read_review
from manyshot.audit.sample import Audit
from manyshot.errors import InputError
from manyshot.jobs.certify import final_rows
from manyshot.jobs.export.class_folders import write_class_folders
from manyshot.jobs.export.label_studio import write_label_studio
from manyshot.jobs.export.rows import ExportedRows
from manyshot.jobs.overwriting import would_lose
from manyshot.replacing import check_file, is_empty
from manyshot.tables.cells import WRITTEN_SUFFIXES
from manyshot.task import HUMAN

logger = logging.getLogger(__name__)


def export_job(
    predictions: Path,
    output: Path,
    *,
    trusted: bool,
    copy: bool,
    image_url: str,
    multi_label: bool | None,
    overwrite: bool,
) -> dict[str, Any]:
    check_file(output)
    table = PredictionFile(predictions, on_disk=True)
    audit, suffix = Audit(table), output.suffix.lower()
    kept = [predictions, audit.corrections.path, audit.checks.path, audit.path]
    if os.path.realpath(output) in map(os.path.realpath, kept):
        raise InputError(f"{output} is an input of this export; choose another output.")
    chosen = (r for r in final_rows(audit) if not trusted or r["certified"] or r["source"] == HUMAN)
    if multi_label is None:
        multi_label = read_review(predictions).multi_label
    rows = ExportedRows(table, chosen, multi_label)
    if not rows:
        raise InputError(f"No label in {predictions} is certified or reviewed yet.")
    if trusted and audit.certified() is None:
        logger.warning("%s has no certificate now, so only people's labels count.", predictions)
    summary = {
        "items": len(rows),
        "labelled": rows.labelled,
        "human": rows.human,
        "cost_usd": None,
        "output": str(output),
    }
    if suffix in WRITTEN_SUFFIXES:
        _refuse_to_replace([output], overwrite)
        table.write(output, rows, more=["certified"] if audit.terms else [])
        return summary
    if suffix == ".json":
        _refuse_to_replace([output, output.with_suffix(".xml")], overwrite)
        return summary | write_label_studio(rows, output, image_url, overwrite)
    if suffix and not output.is_dir():
        endings = ", ".join([*WRITTEN_SUFFIXES, ".json"])
        raise InputError(f"The output {output} must be a folder, or end in one of {endings}.")
    if output.exists() and not is_empty(output):
        raise InputError(f"{output} is not an empty folder; choose a new one.")
    return summary | {"files": write_class_folders(rows, output, copy)}


def _refuse_to_replace(paths: Sequence[Path], overwrite: bool) -> None:
    for path in filter(Path.exists, paths):
        if path.is_dir():
            raise InputError(f"{path} is a folder; choose another output.")
        if not overwrite:
            raise would_lose(path, "exists")
