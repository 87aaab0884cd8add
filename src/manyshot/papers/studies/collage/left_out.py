"""The test images that are in no collage, and so in no score."""

from collections.abc import Sequence
from pathlib import Path

from manyshot.core.errors import UnreadableImage
from manyshot.core.items import Item
from manyshot.core.task import Example
from manyshot.core.wording import counted
from manyshot.images.decoding import decode
from manyshot.report.content import Column, ReportTable, Section
from manyshot.report.mistakes import item_names

_IMAGES_TO_LIST = 100


def left_out_sections(
    truth: Sequence[Example], placed: Sequence[Example], folder: Path
) -> list[Section]:
    kept, name_of = {test.item for test in placed}, item_names(folder)
    rows = [{"item": name_of(t.item), "reason": _why(t.item)} for t in truth if t.item not in kept]
    columns = [Column("item", "Item"), Column("reason", "Why")]
    table = ReportTable("left_out", rows, columns, _IMAGES_TO_LIST)
    text = f"The scores leave out {counted(len(rows), 'test image')}."
    return [Section("Left out", text, tables=[table])] if rows else []


def _why(item: Item) -> str:
    try:
        decode(item)
    except UnreadableImage as error:
        return f"unreadable: {error}"
    return "a copy of another test image"
