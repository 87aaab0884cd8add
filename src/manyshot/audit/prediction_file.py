"""A table of predictions read back."""

import math
import os
import re
from collections import defaultdict
from collections.abc import Container, Iterable, Mapping, Sequence
from functools import cached_property, lru_cache
from itertools import count, starmap
from pathlib import Path
from typing import Any

from manyshot.audit.review_record import read_review
from manyshot.errors import InputError, ManyshotError
from manyshot.images.ranges import on_ranges
from manyshot.inputs.classes import split_label
from manyshot.inputs.labelled import LabelledRow, LabelledSet
from manyshot.items import Item, ItemId, Member, RangeOption
from manyshot.paths import AnyPath
from manyshot.scratch import Spool
from manyshot.tables.cells import WRITTEN_SUFFIXES, write_table
from manyshot.tables.locating import paths_from
from manyshot.tables.predictions import COLUMNS, DISPUTED, FLAGGED, SCORE
from manyshot.tables.reading import stream_table
from manyshot.tables.verbatim import read_verbatim
from manyshot.task import HUMAN, Status
from manyshot.trust.record import CollectionRecord

TextRow = dict[str, str]

_UNNAMED_MODEL = "model"
_PATHS_TO_REMEMBER = 2**14
_SCORE_CELL = re.compile(r"(?:\d+\.?\d*(?:e-?\d+)?)?", re.IGNORECASE)


class PredictionFile:
    """A table of predictions on disk, from manyshot or any other tool.

    Every row has all the output's columns. With no `source` column, a model made the table.
    """

    def __init__(
        self, path: Path, on_disk: bool = False, bands: tuple[int, ...] | None = None
    ) -> None:
        """`on_disk` keeps the rows out of memory, for a job that only passes through them."""
        if path.is_dir() or path.suffix.lower() not in WRITTEN_SUFFIXES:
            raise InputError(f"{path} is not a table of predictions, such as labels.csv.")
        self.path, self.bands = path, bands
        self.value_range: RangeOption = None
        self._stamp = file_stamp(path)
        self._folder = str(path.parent.resolve())
        self._resolve = lru_cache(_PATHS_TO_REMEMBER)(os.path.realpath)
        self.id_of = lru_cache(_PATHS_TO_REMEMBER)(self._id_of)
        table, records = stream_table(path)
        self._table = table
        rows = starmap(self._completed, records if {"image", "label"} <= {*table.columns} else ())
        self.rows: Sequence[TextRow] = Spool(rows) if on_disk else list(rows)
        if not self.rows:
            raise InputError(f"{path} needs rows with an image and a label.")
        self.names_sources = "source" in table.columns
        # A certificate is about the labels that it came with, so it never passes through.
        passed = [name for name in table.columns if name != "certified"]
        self.columns = list(dict.fromkeys(["image", *COLUMNS, *passed]))

    @cached_property
    def score_columns(self) -> list[str]:
        """Those that `--scores` wrote, which belong to the labels beside them."""
        names = [name for name in self.columns if name.startswith(SCORE)]
        if not names:
            return []
        labels = {row["label"] for row in self.rows if row["source"] != HUMAN} - {""}
        is_whole = all(
            SCORE + label in names or all(SCORE + name in names for name in split_label(label))
            for label in labels
        )
        cells = (row[name] for row in self.rows for name in names)
        return names if is_whole and all(_SCORE_CELL.fullmatch(cell) for cell in cells) else []

    def is_multi_label(self, record: CollectionRecord | None) -> bool:
        if record and record.multi_label:
            return True
        if (in_review := read_review(self.path).multi_label) is not None:
            return in_review
        return not record and any(";" in row["label"] for row in self.rows)

    def require_unchanged(self) -> None:
        if file_stamp(self.path) != self._stamp:
            raise InputError(f"{self.path} has changed since it was read; run the command again.")

    def require_images(self) -> None:
        if not any(_is_there(self.locate(row["image"])) for row in self.rows):
            raise InputError(
                f"None of the images in {self.path} is there, such as "
                f"{self._path_of(self.rows[0]['image'])}; paths count from the table's folder."
            )

    def beside(self, ending: str) -> Path:
        return self.path.with_name(f"{self.path.stem}.{ending}")

    def unused_name(self, kind: str, suffix: str) -> Path:
        return next(p for n in count(1) if not (p := self.beside(f"{kind}-{n}{suffix}")).exists())

    def locate(self, image: str) -> AnyPath | Member:
        return self._table.locate(image)

    def item(self, row: TextRow) -> Item:
        return on_ranges(Item(self.locate(row["image"]), row, self.bands), self.value_range)

    def _id_of(self, image: str) -> ItemId:
        """The `Item.id` of the file that a cell names, in this table or one beside it."""
        try:
            if isinstance(content := self.locate(image), Member):
                return Item(content).id
            return ItemId.of_file(content, self._resolve)
        except ManyshotError:  # Labels can be certified where their images cannot be reached.
            return ItemId(image)

    def as_labelled(self, rows: Iterable[TextRow]) -> LabelledSet:
        """The `ok` rows, in the form that tasks and examples are made from."""
        marked = [
            LabelledRow(
                self.item(row),
                (row["label"],) if row["label"] else (),
                row["image"],
                row["source"],
                joined=True,
            )
            for row in rows
            if row["status"] == Status.OK
        ]
        return LabelledSet(str(self.path), marked)

    def write(
        self,
        path: Path,
        rows: Iterable[Mapping[str, Any]],
        more: Sequence[str] = (),
        types: Mapping[str, Any] | None = None,
        without: Container[str] = (),
    ) -> None:
        """`more` are columns beyond the table's own, and `types` the Parquet types of any."""
        columns = [name for name in dict.fromkeys([*self.columns, *more]) if name not in without]
        is_moved, cell_for = str(path.parent.resolve()) != self._folder, paths_from(path.parent)
        scores = {*self.score_columns, *(name for name in more if name.startswith(SCORE))}
        scores.intersection_update(columns)

        def cells(row: Mapping[str, Any]) -> list[Any]:
            image = row["image"]
            typed = {
                **row,
                "image": cell_for(self._path_of(image)) if is_moved else image,
                "confidence": confidence_of(row),
                "calibrated": row["calibrated"].lower() == "true",
            }
            typed |= {name: float(row[name]) if row[name] else None for name in scores}
            return [typed[name] for name in columns]

        write_table(path, columns, map(cells, rows), types)

    def rewrite(self, rows: Sequence[TextRow], score_columns: Sequence[str]) -> None:
        """In place. `rows` are the table's own in order, and then any new ones.

        Other columns are carried over as they are, since as text they would lose their types.
        """
        ours = {"image", *COLUMNS, DISPUTED, *self.score_columns, *score_columns}
        table, olds = read_verbatim(self.path), defaultdict(list)
        for old in table.rows:
            olds[str(old.get("image")).strip()].append(old)
        marks = (str(old.get("certified")).lower() for some in olds.values() for old in some)
        ours |= {"certified"} if {*marks} <= {"true", "false"} else set()
        others = {name: kind for name, kind in table.columns.items() if name not in ours}
        others = others if "image" in table.columns else {}

        def carried(row: TextRow) -> dict[str, Any]:
            if not (same := olds.get(row["image"])):
                return {n: None if kind else row.get(n) or None for n, kind in others.items()}
            old = same.pop(0)
            flag = {FLAGGED: is_flagged(row)} if row.get(FLAGGED) in ("true", "false") else {}
            return {name: old[name] for name in others} | flag

        self.write(
            self.path,
            (row | carried(row) for row in rows),
            more=[*others, *score_columns],
            types=others,
            without={*self.score_columns} - {*score_columns},
        )

    def _path_of(self, image: str) -> AnyPath:
        path = Item(self.locate(image)).path
        assert path
        return path

    def _completed(self, line: int, given: TextRow) -> TextRow:
        status = Status.OK if given["label"] else Status.PENDING
        row = {"confidence": "", "calibrated": "", "source": _UNNAMED_MODEL, **given}
        row["status"] = given.get("status", "").lower() or status.value
        if is_human(row):
            row["source"] = HUMAN
        row["confidence"] = row["confidence"].replace(",", ".")  # As some spreadsheets save it.
        try:
            sure = float(row["confidence"] or 0)
        except ValueError:
            sure = math.nan
        if not 0 <= sure <= 1:
            raise InputError(f"{self._table.at_line(line)}: the confidence is not from 0 to 1.")
        if not row["image"]:
            raise InputError(f"{self._table.at_line(line)}: the image cell is empty.")
        return row


def _is_there(content: AnyPath | Member) -> bool:
    return Item(content).weight() > 0 if isinstance(content, Member) else content.is_file()


def is_human(row: TextRow) -> bool:
    return row.get("source", "").lower() in ("", HUMAN)


def is_flagged(row: TextRow) -> bool:
    return row.get(FLAGGED, "").lower() == "true"


def confidence_of(row: Mapping[str, str]) -> float | None:
    return float(row["confidence"]) if row["confidence"] else None


def file_stamp(path: Path) -> tuple[int, int] | None:
    """Changes when the file does."""
    is_there = os.path.exists(path)  # noqa: PTH110 (Path.exists raises for too long a name)
    return (path.stat().st_mtime_ns, path.stat().st_size) if is_there else None
