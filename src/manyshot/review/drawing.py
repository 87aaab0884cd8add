"""Drawing a box and removing one, each a step that swaps one row of the table for another.

A drawn box is a person's row of the table, so every command sees it. Its label is in the
corrections too, from which `label` can learn. An image has a `no box` row only while it has no box.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Annotated, Any

from pydantic import Field

from manyshot.core.errors import InputError
from manyshot.core.items import ItemId
from manyshot.core.parts import Box, Kind, Part
from manyshot.core.task import Status
from manyshot.images.decoding import upright_size
from manyshot.inputs.class_names import ClassIndex
from manyshot.inputs.tables.writing import was_saved_elsewhere
from manyshot.labels.people import Cells
from manyshot.labels.review_record import RowSwap, Step
from manyshot.labels.row import CONTENT_HASH, PREDICTED, Answer, Row, out_of_the_way
from manyshot.review.deciding import label_cell
from manyshot.review.history import change_rows, require_rewritable
from manyshot.review.session import Session

Seconds = Annotated[float, Field(ge=0, lt=1e9)]


def draw_box(
    session: Session, number: int, box: Box, names: list[str], time: Seconds | None = None
) -> None:
    """On the image of that row, or for a clip, on its frame at that `time`."""
    session.require_fresh(*names)
    table, item = session.table, session.image(number)
    if session.is_example(number):
        raise InputError("Your examples are never changed, so no box can be drawn on one.")
    own_time = session.time(number)
    time = round(time, 3) if time is not None and session.kind(number) is Kind.CLIP else own_time
    size = upright_size(replace(item, part=Part(Kind.BOX, box, time)))
    if not (box := box.within(Box(0, 0, *size))).area:
        raise InputError("That box covers no part of the image.")
    part, beside = Part(Kind.BOX, box, time), session.rows_of_file(number)
    if part in map(session.part, beside):
        raise InputError("The image has that very box already; click it to change its class.")
    answer = Answer.of_person(label_cell(session, ClassIndex(session.classes), names))
    cells = {"image": session.rows[number].name, CONTENT_HASH: table.hash_now(session.rows[number])}
    row = Row.of(cells | _said(part), answer).with_cells({PREDICTED: ""})
    changes: dict[ItemId, Cells | None] = {table.id_of(row): table.correction(row, answer)}
    placeholder = None
    for other in (n for n in beside if session.part(n) == Part(time=time)):
        if session.kind(other) is Kind.NO_BOX:
            placeholder = session.rows[other]
        if session.answer(other).status == Status.UNKNOWN:  # The image is not empty after all.
            changes[table.id_of(session.rows[other])] = None
    _take_step(session, f"the box that you drew on {_file(row)}", placeholder, row, changes)


def remove_box(session: Session, number: int) -> None:
    session.require_fresh(number)
    if not session.is_drawn(number):
        raise InputError("Only a box that a person drew can be removed; reject any other.")
    row, time, placeholder = session.rows[number], session.part(number).time, None
    others = (n for n in session.rows_of_file(number) if n != number)
    if not any(session.kind(n) is Kind.CLIP or session.part(n).time == time for n in others):
        cells = {"image": row.name, CONTENT_HASH: row.content_hash}
        placeholder = Row.of(cells | _said(Part(Kind.NO_BOX, time=time)), Answer())
    summary = f"the removal of a box from {_file(row)}"
    _take_step(session, summary, row, placeholder, {session.table.id_of(row): None})


def can_swap_back(session: Session, swap: RowSwap) -> bool:
    before, after = _rows_of(swap)
    is_there = not after or _numbers_of(session, after)
    return bool(is_there and not (before and _numbers_of(session, before)))


def swap_back(session: Session, swap: RowSwap) -> None:
    before, after = _rows_of(swap)
    _swap(session, after, before)


def rows_after_undoing(session: Session, swap: RowSwap) -> list[int]:
    """The row that is back, or else one that shows the image."""
    before, after = _rows_of(swap)
    if before:
        return _numbers_of(session, before)
    return session.rows_of(session.table.id_of(after).whole)[:1] if after else []


def _take_step(
    session: Session,
    summary: str,
    old: Row | None,
    new: Row | None,
    corrections: Mapping[ItemId, Cells | None],
) -> None:
    _swap(session, old, new)
    step = Step(summary=summary, swap=RowSwap(before=_stored(old), after=_stored(new)))
    step.corrections = change_rows(session.table.corrections, corrections)
    session.remember_multi_label()
    session.history.add(step, [session.view.tab])
    session.reload()


def _swap(session: Session, old: Row | None, new: Row | None) -> None:
    """The new row takes the old one's place, or else follows the others of its image."""
    table = session.table
    require_rewritable(table)
    sheet = table.widened(parts := _said(table.part_of(new)) if new else {})
    rows, replaced = list(sheet.rows), _numbers_of(session, old)[:1] if old else []
    beside = session.rows_of(table.id_of(new).whole) if new else []
    if new and not beside:
        raise InputError(f"{table.path} no longer lists {_file(new)}.")
    added = []
    if new:
        names = out_of_the_way(table.columns_about_files, parts)
        sibling = table.rows[beside[0]]
        added = [Row({**{name: sibling.cells[old] for name, old in names.items()}, **new.cells})]
    start = replaced[0] if replaced else beside[-1] + 1
    rows[start : start + len(replaced)] = added
    if was_saved_elsewhere(table.path):  # Only its values can be written.
        table.keep_a_copy()
    with session.history.amending_the_table():
        table.replace(replace(sheet, rows=rows))


def _said(part: Part) -> Cells:
    return {name: cell for name, cell in part.cells.items() if cell}


def _numbers_of(session: Session, row: Row) -> list[int]:
    return [n for n in session.numbers_of(session.table.id_of(row)) if not session.is_example(n)]


def _stored(row: Row | None) -> dict[str, Any] | None:
    """JSON has no dates, which a Parquet file may have. They come back from the image's rows."""
    return row and {n: c for n, c in row.cells.items() if isinstance(c, str | int | float)}


def _rows_of(swap: RowSwap) -> list[Row | None]:
    blank = Row.of({}, Answer()).cells
    return [Row({**blank, **cells}) if cells else None for cells in (swap.before, swap.after)]


def _file(row: Row) -> str:
    return row.name.encode(errors="replace").decode()
