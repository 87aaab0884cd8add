"""Exporting several attributes as one table, with a row for each image and a column for each."""

from collections.abc import Callable, Mapping
from pathlib import Path

from manyshot.core.errors import InputError
from manyshot.core.summary import Json
from manyshot.core.task import HUMAN
from manyshot.inputs.tables.locating import paths_from
from manyshot.inputs.tables.writing import write_table
from manyshot.labels.attributes import Joined
from manyshot.labels.audit import Audit
from manyshot.labels.exports.attribute_rows import AttributeRows
from manyshot.labels.exports.exported_rows import ExportedRows, Facts, Target
from manyshot.labels.exports.formats import SPLIT
from manyshot.labels.row import CERTIFIED, Row, out_of_the_way
from manyshot.labels.table import LabelTable


def export_attributes(
    predictions: Path,
    paths: Mapping[str, Path],
    target: Target,
    trusted: bool,
    divide: Callable[[ExportedRows], Facts] | None,
) -> Json:
    """With `trusted`, any other label is left blank."""
    tables = {name: LabelTable(path, on_disk=True) for name, path in paths.items()}
    own = (
        file
        for one in tables.values()
        for file in (one.path, one.corrections.path, one.checks.path)
    )
    if target.path.resolve() in {file.resolve() for file in (predictions, *own)}:
        raise InputError(f"{target.path} is an input of this export; choose another output.")
    target.require_free(target.path)
    each = {name: ExportedRows(Audit(one), None, trusted) for name, one in tables.items()}
    joined = Joined.of(
        {name: one.table.sheet(one, [CERTIFIED] * one.is_audited) for name, one in each.items()}
    )
    if not joined.rows:
        raise InputError(f"No label in {predictions} is certified or reviewed yet.")
    together, cell_for = AttributeRows(each), paths_from(target.path.parent)
    facts, table = divide(together) if divide else {}, together.table
    is_beside = predictions.parent.resolve() == target.path.parent.resolve()

    def values(row: Row) -> list[object]:
        split = [together.split_of(row)] if divide else []
        image = row.name if is_beside else cell_for(table.item(row).path or target.path)
        return [*row.with_cells({"image": image}).cells.values(), *split]

    split = [SPLIT] * bool(divide)
    columns = [*out_of_the_way(joined.columns, split), *split]
    write_table(target.path, columns, map(values, joined.rows), joined.types)
    counts = {name: {"labelled": one.labelled, "human": one.human} for name, one in each.items()}
    sources = [column for column, (_, own) in joined.origins.items() if own == "source"]
    return facts | {
        "items": len(joined.rows),
        "labelled": min(one.labelled for one in each.values()),
        "human": sum(HUMAN in map(row.text, sources) for row in joined.rows),
        "cost_usd": None,
        "output": str(target.path),
        "attributes": counts,
    }
