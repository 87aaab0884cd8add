"""Writing `labels.certified.csv` again without losing what a person did to it."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from manyshot.core.errors import InputError
from manyshot.core.paths import AnyPath
from manyshot.core.replacing import check_file, copy_aside, file_stamp
from manyshot.inputs.tables.writing import was_saved_elsewhere
from manyshot.labels.audit import Audit
from manyshot.labels.row import CERTIFIED, PREDICTED, SCORE, Row, as_compared
from manyshot.labels.table import LabelTable, certified_path

logger = logging.getLogger(__name__)


def write_certified(table: LabelTable, rows: Sequence[Row]) -> AnyPath:
    """Added columns are kept. No certificate covers an edited label, so that is left in a copy."""
    check_file(path := certified_path(table.path))
    last, olds = None, defaultdict(list)
    with suppress(InputError):
        last = LabelTable(path)
    for old in last.rows if last else ():
        olds[old.name].append(old)
    columns = [name for name in last.columns if not name.startswith(SCORE)] if last else []
    added = [name for name in columns if name not in (*table.columns, CERTIFIED)]
    compared = [
        n for n in columns if n in ("label", "status", "source") or n not in table.own_columns
    ]
    merged, is_lossy = [], path.is_file() and (not last or was_saved_elsewhere(path))
    for given, row in zip(table.rows, rows, strict=True):
        old = olds[row.name].pop(0) if olds[row.name] else Row({})
        merged.append(row.with_cells({name: old.cells.get(name) for name in added}))
        is_lossy |= any(_is_edited(n, old, given, row) for n in compared if n in given.cells)
    if is_lossy or any(olds.values()):
        logger.warning(
            "%s differed from %s and its corrections, so it is kept as %s.",
            *(path, table.path, copy_aside(path)),
        )
    sheet = table.sheet(merged, [*added, CERTIFIED])
    replace(sheet, types={**(last.types if last else {}), **table.types}).write(path)
    return path


def set_aside_if_void(audit: Audit) -> None:
    """Under its usual name, a script or a colleague would go on trusting it."""
    table = audit.table
    if audit.is_void and file_stamp(path := certified_path(table.path)):
        void = path.rename(str(table.unused_name("void", path.suffix)))
        logger.warning("The labels have changed, so %s is void, and is now named %s.", path, void)


def _is_edited(column: str, old: Row, given: Row, final: Row) -> bool:
    cells = [given.cells[column], final.cells[column]]
    cells += [given.cells[PREDICTED]] if column == "label" else []
    return column in old.cells and as_compared(old.cells[column]) not in map(as_compared, cells)
