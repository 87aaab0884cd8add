"""A row of a table of labels: what it is about, what the model said, and what a person said."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from manyshot.core.errors import UnreadableImage
from manyshot.core.items import Item, Member
from manyshot.core.paths import is_remote
from manyshot.core.scratch import Spool
from manyshot.core.task import HUMAN, NO_CLASS, Prediction, Status
from manyshot.inputs.class_names import split_label

PREDICTED, CONTENT_HASH = "predicted", "content_hash"
FLAGGED, DISPUTED, UNFAMILIAR = "flagged", "disputed", "unfamiliar"
ODDNESS, WHERE = "oddness", "where"
MARKS = (FLAGGED, DISPUTED, UNFAMILIAR, ODDNESS, WHERE)
CERTIFIED, SURE_LABEL = "certified", "sure_label"
SCORE = "score:"
"""What a class's name follows in the heading of its scores."""
NO_SOURCE = "none"
STATUSES = frozenset(status.value for status in Status)

CONFIDENCE_DIGITS = 4
_HASH_DIGITS = 16
_NUMBER = re.compile(r"[+-]?(?:\d+[.,]?\d*|[.,]\d+)(?:[eE][+-]?\d+)?")


class Answer(NamedTuple):
    """A label and who gave it. The fields are the table's columns after the image."""

    label: str = ""
    confidence: float | None = None
    calibrated: bool = False
    status: str = Status.PENDING.value
    source: str = NO_SOURCE

    @classmethod
    def of_model(cls, prediction: Prediction, source: str) -> Answer:
        sure = prediction.confidence
        return cls(
            ";".join(prediction.labels),
            None if sure is None else round(sure, CONFIDENCE_DIGITS),
            prediction.calibrated,
            prediction.status.value,
            prediction.source or source,
        )

    @classmethod
    def of_person(cls, label: str) -> Answer:
        """`NO_CLASS` becomes a status, and never a class."""
        if label.lower() == NO_CLASS:
            return cls(status=Status.UNKNOWN.value, source=HUMAN)
        return cls(label, status=Status.OK.value, source=HUMAN)

    @classmethod
    def typed(cls, label: str, status: str) -> Answer | None:
        """What a person meant by these cells. A blank label needs a status that says why."""
        if label or status == Status.OK:  # With several labels to an image, none is an answer.
            return cls.of_person(label)
        return cls.of_person(NO_CLASS) if status == Status.UNKNOWN else None

    @property
    def is_ok(self) -> bool:
        return self.status == Status.OK

    def agrees_with(self, other: Answer) -> bool:
        return self.status == other.status and same_labels(self.label, other.label)


class Row(NamedTuple):
    """The cells of one row, by column. It has all of `Answer`'s, and the two that follow them."""

    cells: Mapping[str, Any]

    @classmethod
    def of(cls, cells: Mapping[str, Any], answer: Answer) -> Row:
        """A row with these cells, and with a run's own answer."""
        row = cls({CONTENT_HASH: "", **cells, **answer._asdict(), PREDICTED: answer.label})
        return row.with_label(answer) if answer.source == HUMAN or not answer.label else row

    @property
    def name(self) -> str:
        """The image's path, or the question."""
        return self.text("image") or self.text("question")

    @property
    def content_hash(self) -> str:
        return self.text(CONTENT_HASH)

    @property
    def is_flagged(self) -> bool:
        return self.text(FLAGGED).lower() == "true"

    @property
    def unfamiliar(self) -> int | None:
        """From 1, its group of images that resemble each other and no example."""
        group = self.number(UNFAMILIAR) or 0.0
        return int(group) if group >= 1 and group.is_integer() else None

    @property
    def is_relabelled(self) -> bool:
        """Whether the label is another than the run gave it."""
        return not same_labels(self.cells["label"], self.cells[PREDICTED])

    @property
    def written(self) -> Answer:
        return Answer._make(map(self.cells.__getitem__, Answer._fields))

    @property
    def edited(self) -> Answer | None:
        """The label that a person put into the row, if any."""
        label, status = self.cells["label"], self.cells["status"]
        if self.is_relabelled:
            return Answer.typed(label, status)
        if label and status == Status.UNKNOWN:
            return Answer.of_person(NO_CLASS)
        return Answer.typed(label, status) if self.cells["source"] == HUMAN else None

    @property
    def predicted(self) -> Answer:
        """The model's answer. It is pending once a person's has taken the place of its cells."""
        written, label = self.written, self.cells[PREDICTED]
        if not self.edited:
            return written
        if written.source == HUMAN and (written.confidence is None or not label):
            return Answer(label)
        return written._replace(label=label, status=Status.OK.value if label else written.status)

    @property
    def answer(self) -> Answer:
        return self.edited or self.written

    def text(self, column: str) -> str:
        cell = self.cells.get(column)
        return "" if cell is None else str(cell)

    def number(self, column: str) -> float | None:
        return as_number(self.text(column))

    def with_cells(self, cells: Mapping[str, Any]) -> Row:
        return Row({**self.cells, **cells})

    def with_label(self, person: Answer) -> Row:
        """With a person's answer in place of the model's, of which only `predicted` stays."""
        sure = {SURE_LABEL: person.label} if SURE_LABEL in self.cells else {}
        return self.with_cells(person._asdict() | sure)


class RowSpool(Spool[Row]):
    """Rows on disk. Only their cells are pickled, which takes half the time."""

    def _pack(self, value: Row) -> Mapping[str, Any]:
        return value.cells

    def _unpack(self, packed: Mapping[str, Any]) -> Row:
        return Row(packed)


def out_of_the_way(names: Sequence[str], taken: Iterable[str]) -> dict[str, str]:
    """Columns by their new names, which have `input_` before any name that is taken."""
    renamed: dict[str, str] = {}
    taken = set(taken)
    for name in names:
        new = name
        while new in taken or new in renamed or (new != name and new in names):
            new = f"input_{new}"
        renamed[new] = name
    return renamed


def same_labels(one: str, other: str) -> bool:
    """Whether two cells have the same labels, in any order."""
    return one == other or {*split_label(one)} == {*split_label(other)}


def as_number(text: str) -> float | None:
    """Some spreadsheets save a decimal comma."""
    return float(text.replace(",", ".")) if _NUMBER.fullmatch(text) else None


def as_share(text: str) -> float | None:
    """A number, which a spreadsheet may have saved as a percentage."""
    if not text.endswith("%"):
        return as_number(text)
    percent = as_number(text[:-1].rstrip())
    return None if percent is None else round(percent / 100, CONFIDENCE_DIGITS)


def as_compared(cell: Any) -> str:
    """Text that is blind to what a spreadsheet changes by saving, such as `007` to `7`."""
    text = "" if cell is None else " ".join(str(cell).split())
    if (number := as_number(text)) is not None:
        return repr(number)
    return text.lower() if text.lower() in ("true", "false") else text


def content_hash(item: Item, digest: str = "") -> str:
    """Blank for an image that cannot be read, or that would have to be downloaded again.

    With its `digest`, the file is not read.
    """
    if is_remote(item.content.container if isinstance(item.content, Member) else item.content):
        return ""
    try:
        return f"sha256:{(digest or item.digest)[:_HASH_DIGITS]}"
    except UnreadableImage:
        return ""


def may_be_same_content(one: str, other: str) -> bool:
    return one == other or not (one and other)
