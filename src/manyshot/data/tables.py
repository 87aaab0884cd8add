"""Tables as people save them: finding the separator, the header and the columns that matter."""

from __future__ import annotations

import math
import os
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from PIL import Image

from manyshot.data.cells import JSON_SUFFIXES, Rows, read_json_lines, read_text, split_rows
from manyshot.data.listing import has_image_suffix
from manyshot.data.parquet import read_parquet
from manyshot.data.questions import with_choice_columns
from manyshot.errors import InputError

if TYPE_CHECKING:
    from pandas import DataFrame

TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx", ".parquet", *JSON_SUFFIXES)
SEPARATORS = ",;\t|"

_ROWS_TO_SEARCH = 30
_IMAGE_NAMES = ("image", "imagepath", "imagefile", "path", "filepath", "file", "filename")
# Each column that has a meaning, with the headings that it goes by, best first.
_HEADINGS = {
    "image": (*_IMAGE_NAMES, "imagename", "images", "img"),
    "label": ("label", "labels", "class", "classname", "category"),
    "question": ("question",),
    "group": ("group",),
    "status": ("status",),
    "source": ("source",),
    "confidence": ("confidence",),
    "calibrated": ("calibrated",),
}


@dataclass(frozen=True)
class Table:
    """Cells are text, except that a DataFrame's may be PIL images."""

    name: str
    folder: Path
    columns: tuple[str, ...]
    rows: list[dict[str, Any]]
    lines: list[int]

    def place(self, index: int) -> str:
        return f"{self.name}, line {self.lines[index]}"

    def locate(self, cell: str) -> Path:
        """The file that a cell names. It may not exist."""
        written = Path(cell)
        candidates = [self.folder / written, self.folder / cell.replace("\\", "/")]
        if len(written.parts) == 1:
            candidates.append(self.folder / "images" / written)
        return next(filter(os.path.exists, candidates), candidates[0])


def read_table(path: Path) -> Table:
    suffix = path.suffix.lower()
    if suffix in JSON_SUFFIXES:
        return _from_records(str(path), path.parent, read_json_lines(path))
    if suffix == ".parquet":
        return _from_records(str(path), path.parent, enumerate(read_parquet(path), 1))
    if suffix == ".xlsx":
        raise InputError(f"{path} is an Excel workbook; save it as CSV UTF-8.")
    text = read_text(path)
    readings = [_with_header(split_rows(text, separator, path)) for separator in SEPARATORS]
    rows = max(readings, key=lambda rows: len(rows[0][1]) if rows else 0)
    if not rows:
        raise InputError(f"{path} has no header with an image column, such as image,label.")
    return _from_rows(str(path), path.parent, rows)


def table_from_frame(frame: DataFrame) -> Table:
    if frame.index.dtype.kind not in "iu" and _first_heading(frame.columns, "image") is None:
        frame = frame.rename_axis("image").reset_index()
    # One missing value turns a column of whole numbers into floats, and the class 1 into 1.0.
    gappy = frame.columns[frame.isna().any()]
    frame = frame.astype(frame[gappy].convert_dtypes().dtypes.to_dict())
    records = frame.astype(object).where(frame.notna(), None).to_dict("records")
    return _from_records("The DataFrame", Path(), enumerate(records, 1))


def squash(heading: object) -> str:
    return re.sub(r"[\s_-]", "", str(heading)).casefold()


def _with_header(rows: Rows) -> Rows:
    """The rows from the header on, without any title above it. Empty if there is no header."""
    top = [cells for _, cells in rows[:_ROWS_TO_SEARCH]]
    names = (*_HEADINGS["image"], "question")
    named = [i for i, cells in enumerate(top) if any(squash(cell) in names for cell in cells)]
    listing = next((i for i, cells in enumerate(top) if any(map(has_image_suffix, cells))), None)
    if named := [i for i in named if listing is None or i < listing]:
        return rows[max(named, key=lambda i: sum(map(bool, top[i]))) :]
    if listing is None:
        return []
    # No known heading, as in the ManyICL layout: the image column is the one with file names.
    first = top[listing]
    column = next(i for i, cell in enumerate(first) if has_image_suffix(cell))
    if listing > 0 and len(top[listing - 1]) >= len(first):
        header = list(top[listing - 1])
    elif len(first) <= 2:
        header = ["label"] * len(first)
    else:
        return []
    header[column] = "image"
    return [(0, header), *rows[listing:]]


def _from_records(
    name: str, folder: Path, records: Iterable[tuple[int, Mapping[Any, Any]]]
) -> Table:
    flat = [(line, with_choice_columns(record)) for line, record in records]
    header = list(dict.fromkeys(key for _, record in flat for key in record))
    rows = [(line, [_as_cell(record.get(key)) for key in header]) for line, record in flat]
    return _from_rows(name, folder, [(0, list(map(str, header))), *rows])


def as_names(value: Any) -> tuple[str, ...]:
    """A Python value as text: none for a missing one, and several for a collection."""
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, list | tuple | set | frozenset):
        return tuple(name for one in value for name in as_names(one))
    if isinstance(value, float) and math.isnan(value):
        return ()
    return () if value is None or not str(value).strip() else (str(value).strip(),)


def _as_cell(value: Any) -> Any:
    return value if isinstance(value, Image.Image) else ";".join(as_names(value))


def _from_rows(name: str, folder: Path, rows: Rows) -> Table:
    (_, written), *body = rows
    header = list(written)
    for meaning in _HEADINGS:
        if (found := _first_heading(written, meaning)) is not None:
            header[found] = meaning
    if "image" not in header and "question" not in header:
        raise InputError(f"{name} has no image column; it has {', '.join(written) or 'nothing'}.")
    if repeated := [h for h, count in Counter(filter(None, header)).items() if count > 1]:
        raise InputError(f"{name} has two columns named {repeated[0]!r}.")
    body = [(line, cells) for line, cells in body if cells != written and any(cells)]
    for line, cells in body:
        if any(cells[len(header) :]):
            raise InputError(
                f"{name}, line {line}: {len(cells)} cells under {len(header)} headings; "
                "put quotes around a value that contains the separator."
            )
    padding = [""] * len(header)
    return Table(
        name,
        folder,
        tuple(filter(None, header)),
        [{h: c for h, c in zip(header, cells + padding, strict=False) if h} for _, cells in body],
        [line for line, _ in body],
    )


def _first_heading(header: Iterable[object], meaning: str) -> int | None:
    squashed = [squash(heading) for heading in header]
    return next((squashed.index(name) for name in _HEADINGS[meaning] if name in squashed), None)
