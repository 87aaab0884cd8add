"""Reading examples and truths, so that those from manyshot's own tables have people's labels."""

import logging
from dataclasses import replace

from manyshot.core.errors import InputError
from manyshot.core.items import Item, ItemId
from manyshot.core.options import ReadSettings
from manyshot.core.paths import AnyPath, is_path
from manyshot.core.task import Status
from manyshot.core.wording import counted
from manyshot.inputs.class_names import fold, listed_classes
from manyshot.inputs.labelled import LabelledRow, LabelledSet
from manyshot.inputs.sources import Source, each_source, read_labelled, source_files
from manyshot.inputs.tables.headers import is_output, position_of, squash
from manyshot.inputs.tables.writing import WRITTEN_SUFFIXES
from manyshot.inputs.task_setup import CORRECTIONS
from manyshot.labels.attributes import R_BLANK, AttributeTables, attribute_of
from manyshot.labels.row import (
    CONTENT_HASH,
    PREDICTED,
    Answer,
    Row,
    as_compared,
    content_hash,
    may_be_same_content,
)
from manyshot.labels.table import LabelTable

logger = logging.getLogger(__name__)


def read_examples(source: Source, settings: ReadSettings) -> list[LabelledSet]:
    """As `read_labelled`, with the edits and corrections that `LabelTable` finds."""
    if attribute := settings.one_attribute:
        return _of_attribute(source, replace(settings, attribute=()), attribute.name)
    files = {str(path): path for path in source_files(source)}
    sets = read_labelled(source, settings)
    return [_up_to_date(one, files.get(one.name), settings) if one.rows else one for one in sets]


def read_true_labels(source: Source, settings: ReadSettings) -> list[LabelledSet]:
    """As `read_examples`, but of a dataset with splits it takes the one that is held back."""
    return read_examples(source, replace(settings, is_truth=True))


def _of_attribute(source: Source, settings: ReadSettings, name: str) -> list[LabelledSet]:
    """A blank cell is no answer. Of an earlier run's files, only this attribute's count."""
    if settings.label_column:
        raise InputError("--attribute names the column of labels, so leave out --label-column.")
    own, theirs = [], []
    for one in each_source(source, pairs=True):
        if is_path(one) and (tables := AttributeTables.up_to_date(one)).names:
            own += [tables.path_of(name)] if tables.path_of(name).exists() else []
        elif is_path(one) and (attribute := attribute_of(_table_behind(one))):
            own += [one] if squash(attribute) == squash(name) else []
        else:
            theirs.append(one)
    sets = read_examples(theirs, replace(settings, label_column=name, label_flag="--attribute"))
    blank = () if fold(R_BLANK) in listed_classes(settings.classes) else (R_BLANK,)
    for labelled in sets:
        if not labelled.is_chosen or labelled.level:
            raise InputError(f"{labelled.name} has no column {name!r} for --attribute.")
        # An export says which labels were a model's.
        labelled.rows = [
            replace(row, source=row.item.columns.get(f"{name}_source") or row.source)
            for row in labelled.rows
            if row.names and row.names != blank
        ]
    filled = [labelled for labelled in sets if labelled.rows] or sets
    return [*filled, *read_examples(own, settings)]


def _table_behind(path: AnyPath) -> AnyPath:
    return (path.name.lower().endswith(CORRECTIONS) and _corrected_table(path)) or path


def _up_to_date(labelled: LabelledSet, path: AnyPath | None, settings: ReadSettings) -> LabelledSet:
    columns = list(labelled.rows[0].item.columns)
    chosen = position_of(settings.label_column or "label", columns)
    is_corrections = labelled.name.lower().endswith(CORRECTIONS)
    if not (is_output(columns) or is_corrections) or (chosen and columns[chosen] != "label"):
        return labelled
    table = _corrected_table(path) if path and is_corrections else path
    if table and table.suffix.lower() in WRITTEN_SUFFIXES:
        latest = _peoples_rows(labels := LabelTable(table, on_disk=True))
        rows = [_as_in(latest.get(row.item.id), row) for row in labelled.rows]
        rows += _other_boxes(labels, rows) if is_corrections else []
    else:
        rows = [_as_in(_edited(row), row) for row in labelled.rows]
    if changed := [row for row in rows if _has_changed(row)]:
        logger.warning(
            "Left out %s that changed after %s labelled them, such as %s.",
            *(counted(len(changed), "file"), labelled.name, changed[0].item.name),
        )
    left_out = set(map(id, changed))
    return replace(labelled, rows=[row for row in rows if id(row) not in left_out])


def _corrected_table(corrections: AnyPath) -> AnyPath | None:
    stem = corrections.name[: -len(CORRECTIONS)]
    tables = (corrections.with_name(stem + end) for end in WRITTEN_SUFFIXES)
    return next((table for table in tables if table.is_file()), None)


def _peoples_rows(table: LabelTable) -> dict[ItemId, Row]:
    people = table.people()
    return {table.id_of(row): new for row in table.rows if (new := people.applied_to(row))}


def _other_boxes(table: LabelTable, rows: list[LabelledRow]) -> list[LabelledRow]:
    """The table's other boxes in the rows' images, lest a finder take them for background."""
    listed = {row.item.id for row in rows if row.item.part.is_boxed}
    files, others = {one.whole for one in listed}, []
    for row in table.rows if listed else ():
        if (one := table.id_of(row)).whole in files and one.part.region and one not in listed:
            item = Item(table.locate(row), part=one.part)
            others.append(LabelledRow(item, (), row.name, status=Status.PENDING))
    return others


def _edited(row: LabelledRow) -> Row | None:
    """Of a table in memory, such as a result's, in which numbers may have changed their type."""
    columns = row.item.columns
    label, status = columns.get("label", ""), columns.get("status", "").lower()
    is_edited = as_compared(label) != as_compared(columns.get(PREDICTED, label))
    answer = Answer.typed(label, status) if is_edited else None
    return Row.of(columns, answer) if answer else None


def _as_in(latest: Row | None, row: LabelledRow) -> LabelledRow:
    if not latest:
        return row
    label, _, _, status, source = latest.written
    item = replace(row.item, columns={**row.item.columns, CONTENT_HASH: latest.content_hash})
    names = (label,) if label else ()
    return replace(row, item=item, names=names, source=source, status=Status(status), joined=True)


def _has_changed(row: LabelledRow) -> bool:
    then = row.item.columns.get(CONTENT_HASH, "")
    return bool(then and row.names) and not may_be_same_content(then, content_hash(row.item))
