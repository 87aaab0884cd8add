"""Writing `labels.certified.csv` again without losing what a person did to it."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from manyshot.audit.prediction_file import PredictionFile, file_stamp
from manyshot.audit.sample import Audit
from manyshot.errors import InputError
from manyshot.replacing import check_file, copy_aside
from manyshot.tables.predictions import SCORE
from manyshot.tables.verbatim import read_verbatim

logger = logging.getLogger(__name__)

_NUMBERS = ("confidence", "calibrated", SCORE)


def write_certified(table: PredictionFile, rows: Sequence[dict[str, Any]]) -> Path:
    """Added columns are kept. No certificate covers an edited label, so that is left in a copy."""
    check_file(path := _path_for(table))
    columns, earlier = _read(path)
    ours = {*table.columns, "certified"}
    added = {n: kind for n, kind in columns.items() if n not in ours and not n.startswith(SCORE)}
    passed = [name for name in table.columns if name in columns and not name.startswith(_NUMBERS)]
    merged, is_lossy = [], path.is_file() and not earlier
    for predicted, row in zip(table.rows, rows, strict=True):
        old = olds.pop(0) if (olds := earlier.get(row["image"])) else {}
        merged.append(row | {name: old.get(name) for name in added})
        is_lossy |= any(_is_edited(old.get(n), predicted[n], row[n]) for n in passed if old)
    if is_lossy or any(earlier.values()):
        logger.warning(
            "%s differed from %s and its corrections, so it is kept as %s.",
            *(path, table.path, copy_aside(path)),
        )
    table.write(path, merged, more=[*added, "certified"], types=added)
    return path


def set_aside_if_void(audit: Audit) -> None:
    """Under its usual name, a script or a colleague would go on trusting it."""
    table = audit.predictions
    if audit.is_void and file_stamp(path := _path_for(table)):
        void = path.rename(table.unused_name("void", path.suffix))
        logger.warning("The labels have changed, so %s is void, and is now named %s.", path, void)


def _path_for(table: PredictionFile) -> Path:
    return table.beside(f"certified{table.path.suffix}")


def _read(path: Path) -> tuple[dict[str, Any], dict[str, list[dict[str, Any]]]]:
    """The columns, and the rows by image. Neither, of a file that is missing or no such table."""
    rows: dict[str, list[dict[str, Any]]] = {}
    try:
        table = read_verbatim(path)
        for row in table.rows:
            rows.setdefault(str(row.get("image")), []).append(row)
    except InputError:
        return {}, {}
    return table.columns, rows


def _is_edited(cell: Any, predicted: str, final: str) -> bool:
    return ("" if cell is None else str(cell)) not in (predicted, final)
