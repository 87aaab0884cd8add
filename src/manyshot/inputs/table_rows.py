"""A table's rows as items, and as labelled rows."""

import logging
from collections import defaultdict
from typing import Any

from manyshot.errors import InputError
from manyshot.inputs.boxes import OnlyBoxes, has_box_columns
from manyshot.inputs.label_columns import UNCERTAIN, LabelColumns, choose_label_columns, mark
from manyshot.inputs.labelled import LabelledRow, LabelledSet
from manyshot.inputs.pixels import as_image
from manyshot.inputs.separators import splitter_for
from manyshot.items import Item, ItemId
from manyshot.tables.headers import HEADINGS, is_output, squash
from manyshot.tables.questions import answer_letter, read_question
from manyshot.tables.reading import Heading, Table
from manyshot.tables.settings import ReadSettings
from manyshot.tables.values import is_pixels
from manyshot.task import HUMAN, Labels, Status
from manyshot.wording import abridged, counted

logger = logging.getLogger(__name__)


def row_item(table: Heading, line: int, row: dict[str, Any]) -> Item:
    if "image" not in row:
        return Item(read_question(row, table.at_line(line)), row)
    image = row["image"]
    columns = {name: str(value) for name, value in row.items() if name != "image"}
    if not isinstance(image, str):
        return Item(as_image(image) if is_pixels(image) else image, columns)
    if not image:
        raise InputError(f"{table.at_line(line)}: the image cell is empty.")
    within = row[table.folder_column] if table.folder_column else ""
    return Item(table.locator.locate(str(image), within), columns)


def labelled_rows(table: Table, settings: ReadSettings) -> LabelledSet:
    chosen = choose_label_columns(table, settings)
    declared = list(map(table.as_written, chosen.marks))
    found = LabelledSet(table.name, declared=declared, origin=_origin(table, chosen))
    labels, joined = _names(table, chosen, settings)
    # In an output, `status` and `source` are about its own labels, not a column beside them.
    has_provenance = chosen.names == "label" or not is_output(table.written)
    has_statuses = {row.get("status", "").lower() for row in table.rows} <= {"", *Status}
    denied = _denied_rows(table, chosen)
    for line, row, names in zip(table.lines, table.rows, labels, strict=True):
        if line in denied:
            continue
        # A class that is called `group` or `source` has no other meaning.
        row = {c: cell for c, cell in row.items() if c not in chosen.marks or c not in HEADINGS}
        item, place = row_item(table, line, row), table.at_line(line)
        if names and item.question:
            names = (answer_letter(item.question, names[0], place),)
        source, status = _provenance(row, has_statuses) if has_provenance else (HUMAN, Status.OK)
        if names and status is not Status.OK:
            # A failed row that a person has filled in, or else the user's own kind of status.
            source, status = HUMAN if is_output(table.written) else source, Status.OK
        found.rows.append(LabelledRow(item, names, place, source, status, joined))
    if has_box_columns(table.written) and not is_output(table.written):
        _allow_boxes(found, settings)
    models = [row.source for row in found.rows if row.source != HUMAN]
    if models and not is_output(table.written):
        logger.warning(
            "%s gives %r as a source, so %d rows count as model-labelled; "
            "if people labelled them, rename that column.",
            *(table.name, models[0], len(models)),
        )
    return found


def _names(table: Table, chosen: LabelColumns, settings: ReadSettings) -> tuple[list[Labels], bool]:
    """Each row's labels, and whether `;` may yet stand between several."""
    if chosen.names is None:
        if unsure := sum(mark(row[c]) == UNCERTAIN for row in table.rows for c in chosen.marks):
            logger.warning(
                "%s has -1 in %s, which counts as absent; to count one as present, make it 1.",
                *(table.name, counted(unsure, "cell")),
            )
        written = {column: table.as_written(column) for column in chosen.marks}
        return [tuple(written[c] for c in written if mark(r[c]) == 1) for r in table.rows], False
    cells = [row[chosen.names] for row in table.rows]
    is_ours = (is_output(table.written) and chosen.names == "label") or "image" not in table.columns
    if is_ours or not (split := splitter_for(table.name, cells, settings)):
        return [(str(cell),) if cell else () for cell in cells], True
    return list(map(split, cells)), False


def _denied_rows(table: Table, chosen: LabelColumns) -> set[int]:
    """Their lines. Open Images also lists each label that people found absent, with a 0."""
    if squash(chosen.names) != "labelname" or "confidence" not in table.columns:
        return set()
    rows = zip(table.lines, table.rows, strict=True)
    if denied := {line for line, row in rows if row["confidence"] and mark(row["confidence"]) == 0}:
        logger.warning(
            "Left out %s of %s with a confidence of 0, which says that the label is absent.",
            *(counted(len(denied), "row"), table.name),
        )
    return denied


def _provenance(row: dict[str, Any], has_statuses: bool) -> tuple[str, Status]:
    if {"annotation_id", "annotator"} <= row.keys():  # Label Studio, where `source` is the task's.
        return HUMAN, Status.OK if row["annotation_id"] else Status.PENDING
    source = row.get("source", "")
    status = Status((has_statuses and row.get("status", "").lower()) or Status.OK)
    return HUMAN if source.lower() in ("", HUMAN) else source, status


def _allow_boxes(found: LabelledSet, settings: ReadSettings) -> None:
    """The class of a box can stand for its image only if the image has no other, or may have."""
    classes = defaultdict[ItemId, set[str]](set)
    for row in found.rows:
        classes[row.item.id].update(row.names)
    if not settings.multi_label and any(len(names) > 1 for names in classes.values()):
        raise OnlyBoxes(found.name)
    logger.warning(
        "%s has boxes, which are not supported yet, so each label stands for its whole image.",
        found.name,
    )


def _origin(table: Table, chosen: LabelColumns) -> str:
    if chosen.names is None:
        labels = f"the 0/1 columns {abridged(map(table.as_written, chosen.marks))}"
    else:
        labels = f"the column {table.as_written(chosen.names)!r}"
    if "image" not in table.columns:
        return labels
    image = table.as_written("image")
    return f"{labels}, for the images in {repr(image) if image else 'the column with no heading'}"
