"""A run's predictions as the rows of a table."""

import logging
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from operator import attrgetter
from typing import Any

from manyshot.core.class_tree import sure_class
from manyshot.core.item_spool import varieties
from manyshot.core.items import Item, fingerprint
from manyshot.core.parts import KIND, PART_COLUMNS, REGION, TIME, Kind, Part
from manyshot.core.paths import AnyPath
from manyshot.core.task import HUMAN, Example, Prediction, Status, Task
from manyshot.core.wording import counted
from manyshot.inputs.tables.locating import paths_from
from manyshot.labels.people import unless_disputed
from manyshot.labels.row import (
    CERTIFIED,
    CONFIDENCE_DIGITS,
    CONTENT_HASH,
    DISPUTED,
    FLAGGED,
    MARKS,
    ODDNESS,
    PREDICTED,
    SCORE,
    SURE_LABEL,
    UNFAMILIAR,
    WHERE,
    Answer,
    Row,
    content_hash,
    out_of_the_way,
)
from manyshot.labels.table import Sheet
from manyshot.stats.scores import class_scores

logger = logging.getLogger(__name__)

_SCORE_DIGITS = 6
_ANSWERED = (*Answer._fields, PREDICTED)


@dataclass(frozen=True)
class PredictedRows:
    """One row for every item, in input order."""

    items: Sequence[Item]
    predictions: Sequence[Prediction]
    source: str
    task: Task = field(default_factory=lambda: Task(()))
    with_scores: bool = False
    marks: Sequence[str] = ()
    """Those of `MARKS` that the table has."""
    examples: Sequence[Example] = ()
    """An item that a person labelled among these gets that label, whatever the model said."""

    @property
    def own_columns(self) -> list[str]:
        return [
            *(self._first_column, *Answer._fields, PREDICTED),
            *(*self.part_columns, *self.marks, *[SURE_LABEL] * self.task.is_tree, CONTENT_HASH),
        ]

    @cached_property
    def part_columns(self) -> list[str]:
        """Those that say which part of its file a row is about, if any row is not of an image."""
        needed = set[str]()
        for item in varieties(self.items):
            if (kind := item.kind) is not Kind.IMAGE:
                needed.update(name for name, cell in item.part.cells.items() if cell)
                needed.add(TIME if kind is Kind.CLIP else REGION if item.part.is_boxed else KIND)
        return [name for name in PART_COLUMNS if name in needed]

    @property
    def score_columns(self) -> list[str]:
        return [SCORE + name for name in self.task.classes] if self.with_scores else []

    @cached_property
    def passed(self) -> dict[str, str]:
        """The input's other columns, by their names in the output."""
        # A blank cell for a part's column only says that the row is about the whole file.
        cells = (one for item in varieties(self.items) for one in item.columns.items())
        given = dict.fromkeys(name for name, cell in cells if cell or name not in self.part_columns)
        # A certificate is about the labels that it came with, so it never passes through.
        names = [n for n in given if n not in (self._first_column, CERTIFIED, CONTENT_HASH)]
        # Even without our own, an input's scores are renamed: they are about its labels.
        taken = {*self.own_columns, SURE_LABEL, *(SCORE + name for name in self.task.classes)}
        # Groups come and go from run to run, and an input's column must keep one name.
        taken.update(MARKS if "calibrated" in given else [UNFAMILIAR])
        return out_of_the_way(names, taken)

    @cached_property
    def input_hashes(self) -> dict[str, str]:
        """A hash of each passed column, by which a later run knows that the input is as it was."""
        return self.hashes_over(self.items)

    def hashes_over(self, items: Iterable[Item]) -> dict[str, str]:
        hashes = dict.fromkeys(self.passed, "")
        for item in items if hashes else ():
            for name, given in self.passed.items():
                hashes[name] = fingerprint(hashes[name], item.columns.get(given, ""))
        return hashes

    def sheet(self, folder: AnyPath | None = None) -> Sheet:
        """With a folder, paths are written to be found from there. The rows can be read once."""
        columns = [*self.own_columns, *self.passed, *self.score_columns]
        return Sheet(columns, self._rows(folder), self.score_columns)

    def _model_cells(self, item: Item, prediction: Prediction) -> dict[str, Any]:
        """The cells that depend on the model's answer."""
        answer = Answer.of_model(prediction, self.source)
        cells = dict(zip(_ANSWERED, (*answer, answer.label), strict=True))
        if self.part_columns:
            part = item.part if prediction.time is None else Part(time=prediction.time)
            said = part.cells | {KIND: item.kind.value}
            cells |= {name: said[name] for name in self.part_columns}
        for name in self.marks:
            cells[name] = _mark(prediction, name)
        if self.task.is_tree:
            cells[SURE_LABEL] = sure_label(prediction)
        if self.with_scores:
            cells |= zip(self.score_columns, _scores(self.task, item, prediction), strict=True)
        return cells

    def _rows(self, folder: AnyPath | None) -> Iterator[Row]:
        cell_for, known = folder and paths_from(folder), _OwnLabels(self.examples)
        among_examples = 0
        for item, prediction in zip(self.items, self.predictions, strict=True):
            cells, path = self._model_cells(item, prediction), item.path
            for name, given in self.passed.items():
                cells[name] = item.columns.get(given, "")
            cells[self._first_column] = cell_for(path) if cell_for and path else item.name
            if item.content is None and self._first_column == "image":
                cells["image"] = ""
            # A run that was stopped must not go on to read every file.
            is_reached = prediction.status is not Status.PENDING
            cells[CONTENT_HASH] = content_hash(item, prediction.digest) if is_reached else ""
            own = known.label_of(item, cells[CONTENT_HASH])
            among_examples += bool(own)
            yield Row.of(cells, own) if own else Row(cells)
        if among_examples:
            rows = counted(among_examples, "row")
            logger.info("Your examples are among the images, so your labels stand in %s.", rows)

    @cached_property
    def _first_column(self) -> str:
        has_images = any(item.image for item in varieties(self.items))
        return "question" if self.items and not has_images else "image"


class _OwnLabels:
    """The labels that a person gave the examples, by file and else by content."""

    def __init__(self, examples: Sequence[Example]) -> None:
        pairs = [
            (example.item, Answer.of_person(";".join(example.labels)))
            for example in examples
            if example.source == HUMAN
        ]
        hashed = [((content_hash(item), item.part), answer, answer) for item, answer in pairs]
        self._by_content, self._hashes = unless_disputed(hashed), {h for (h, _), _, _ in hashed}
        self._by_id = {item.id: answer for item, answer in pairs}

    def label_of(self, item: Item, hashed: str) -> Answer | None:
        if not self._by_id or (hashed and hashed not in self._hashes):
            return None
        return self._by_id.get(item.id) or self._by_content.get((hashed, item.part))


def marks_in(predictions: Iterable[Prediction]) -> set[str]:
    """Those of `MARKS` that any of them has."""
    found, blank = set[str](), (None,) * len(MARKS)
    for marks in filter(blank.__ne__, map(attrgetter(*MARKS), predictions)):
        found.update(name for name, mark in zip(MARKS, marks, strict=True) if mark is not None)
    return found


def mark_columns(marks: Collection[str], with_flags: bool) -> list[str]:
    return [name for name in MARKS if name in marks or (with_flags and name == FLAGGED)]


def sure_label(prediction: Prediction) -> str:
    """Of a row in a class tree. It agrees with the confidence as a table has it."""
    if not prediction.labels or prediction.confidence is None:
        return ""
    confidence = round(prediction.confidence, CONFIDENCE_DIGITS)
    return sure_class(prediction.labels[0], confidence, prediction.scores or {})


def _mark(prediction: Prediction, column: str) -> Any:
    """A mark's column has the name of its field."""
    value = getattr(prediction, column)
    if column == DISPUTED:
        return "" if value is None else ";".join(value) or "(none)"
    if column == WHERE:
        return str(value or "")
    return round(value, CONFIDENCE_DIGITS) if column == ODDNESS and value else value


def _scores(task: Task, item: Item, prediction: Prediction) -> list[float | None]:
    """One for each class, in agreement with the confidence as a table has it."""
    if prediction.confidence is not None:
        prediction = replace(prediction, confidence=round(prediction.confidence, CONFIDENCE_DIGITS))
    classes = item.question.letters if item.question else task.classes
    if (scores := class_scores(prediction, classes, task.multi_label)) is None:
        return [None] * len(task.classes)
    return [*scores.round(_SCORE_DIGITS).tolist(), *[0.0] * (len(task.classes) - len(classes))]
