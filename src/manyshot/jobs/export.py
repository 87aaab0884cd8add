"""The `export` job: the labels, with people's corrections, in the form that the next tool takes."""

import logging
import os
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

from manyshot.core.errors import InputError
from manyshot.core.replacing import check_file, is_empty, would_lose
from manyshot.core.wording import counted
from manyshot.inputs.tables.writing import WRITTEN_SUFFIXES
from manyshot.labels.audit import Audit
from manyshot.labels.exports.exported_rows import ExportedRows
from manyshot.labels.exports.sorted_folders import write_class_folders
from manyshot.labels.exports.studio_tasks import LOCAL_FILES, write_label_studio
from manyshot.labels.row import CERTIFIED, Row
from manyshot.labels.table import LabelTable

logger = logging.getLogger(__name__)


def export_job(
    predictions: Path,
    output: Path,
    *,
    trusted: bool = False,
    copy: bool = False,
    image_url: str | None = None,
    multi_label: bool | None = None,
    overwrite: bool = False,
) -> dict[str, Any]:
    check_file(output)
    table = LabelTable(predictions, on_disk=True)
    audit, suffix = Audit(table), output.suffix.lower()
    kept = [predictions, table.corrections.path, table.checks.path, audit.path]
    if os.path.realpath(output) in (os.path.realpath(str(path)) for path in kept):
        raise InputError(f"{output} is an input of this export; choose another output.")
    chosen = _trusted(audit.final_rows()) if trusted else audit.final_rows()
    if not (first := next(chosen, None)):
        raise InputError(f"No label in {predictions} is certified or reviewed yet.")
    if trusted and audit.certified() is None:
        logger.warning("%s has no certificate now, so only people's labels count.", predictions)
    rows = ExportedRows(table, chain([first], chosen), multi_label, suffix in WRITTEN_SUFFIXES)
    more: dict[str, Any] = {}
    if suffix in WRITTEN_SUFFIXES:
        _refuse_to_replace([output], overwrite)
        table.copy_to(output, rows, more=[CERTIFIED] if audit.terms else [])
    elif suffix == ".json":
        _refuse_to_replace([output, output.with_suffix(".xml")], overwrite)
        prefix = image_url.rstrip("/") + "/" if image_url else LOCAL_FILES
        more = write_label_studio(rows, output, prefix, overwrite)
    else:
        _require_empty_folder(output)
        more = {"files": write_class_folders(rows, output, copy)}
    counts = {"items": rows.items, "labelled": rows.labelled, "human": rows.human}
    return counts | {"cost_usd": None, "output": str(output)} | more


def _trusted(rows: Iterable[Row]) -> Iterator[Row]:
    unseen = 0
    for row in rows:
        if row.edited or row.cells.get(CERTIFIED) is True:
            yield row
        else:
            unseen += row.is_flagged
    if unseen:
        logger.warning("This leaves out %s, still to be reviewed.", counted(unseen, "flagged row"))


def _require_empty_folder(output: Path) -> None:
    if output.suffix and not output.is_dir():
        endings = ", ".join([*WRITTEN_SUFFIXES, ".json"])
        raise InputError(f"The output {output} must be a folder, or end in one of {endings}.")
    if output.exists() and not is_empty(output):
        raise InputError(f"{output} is not an empty folder; choose a new one.")


def _refuse_to_replace(paths: Sequence[Path], overwrite: bool) -> None:
    for path in filter(Path.exists, paths):
        if path.is_dir():
            raise InputError(f"{path} is a folder; choose another output.")
        if not overwrite:
            raise would_lose(path, "exists")
