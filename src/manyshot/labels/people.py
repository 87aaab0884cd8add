"""People's labels for a table's rows, and the one rule for which of them counts.

A person can edit the table itself, or make a *decision* in a file beside it: a correction, or an
audit's check. Each decision says which edit it replaced, so the later of the two is always known.
"""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from manyshot.core.class_tree import SEPARATOR, steps_of
from manyshot.core.errors import InputError
from manyshot.core.items import Item, ItemId
from manyshot.core.parts import PART_COLUMNS, Kind, Part
from manyshot.core.paths import AnyPath
from manyshot.core.replacing import file_stamp
from manyshot.core.task import HUMAN, NO_CLASS, Example, Status
from manyshot.core.wording import abridged
from manyshot.inputs.class_names import ClassIndex, fold, loosely, split_label
from manyshot.inputs.tables.reading import read_table
from manyshot.inputs.tables.writing import write_table
from manyshot.labels.row import (
    CONTENT_HASH,
    Answer,
    Row,
    as_number,
    may_be_same_content,
    same_labels,
)

if TYPE_CHECKING:
    from manyshot.labels.table import LabelTable

logger = logging.getLogger(__name__)

Cells = dict[str, str]
Content = tuple[str, Part]
"""A row's content hash, and its part: what it shows, whatever its file is called."""
Value = TypeVar("Value")

REPLACES = "replaces"


class DecisionFile:
    """A table of people's decisions. Each change is on disk at once, and keeps others' edits."""

    def __init__(
        self, path: AnyPath, columns: Sequence[str], id_of: Callable[[Row], ItemId]
    ) -> None:
        self.path, self._columns, self._id_of = path, list(columns), id_of
        self._rows: dict[ItemId, Cells] = {}
        self._decisions: dict[ItemId, Decision] = {}
        self._stamp: object = None

    def read(self) -> Mapping[ItemId, Cells]:
        if (now := file_stamp(self.path)) != self._stamp:
            rows = {}
            if now:
                table = read_table(self.path)
                if not {"image", "label"} <= {*table.columns}:
                    raise InputError(f"{self.path} needs an image column and a label column.")
                self._columns = list(dict.fromkeys([*self._columns, *table.columns]))
                rows = {self._id_of(Row(row)): self._stored(row) for row in table.rows}
            self._rows, self._decisions, self._stamp = rows, _decisions_in(rows), now
        return self._rows

    def decisions(self) -> Mapping[ItemId, Decision]:
        """Of the rows that a person filled in, as they are spelt."""
        self.read()
        return self._decisions

    def answers(self) -> dict[ItemId, Answer]:
        return {key: decision.answer for key, decision in self.decisions().items()}

    def change(self, changes: Mapping[ItemId, Cells | None]) -> dict[ItemId, Cells | None]:
        """Update rows, or with None remove them. Returns the changes that would undo this."""
        before = self.read()
        if not changes:
            return {}
        rows = dict(before)
        filled = (
            name for name in PART_COLUMNS for row in changes.values() if row and row.get(name)
        )
        # Without a column for its region, a decision would be read as about the whole image.
        if new := [name for name in dict.fromkeys(filled) if name not in self._columns]:
            self._columns += new
            rows = {key: self._stored(row) for key, row in rows.items()}
        for key, row in changes.items():
            if row is None:
                rows.pop(key, None)
            else:
                rows[key] = self._stored(rows.get(key, {}) | row)
        write_table(self.path, self._columns, ([*row.values()] for row in rows.values()))
        self._rows, self._stamp = rows, file_stamp(self.path)
        for key in changes:  # Only these are parsed again, so that one decision stays cheap.
            self._decisions.pop(key, None)
        self._decisions |= _decisions_in({key: rows[key] for key in changes if key in rows})
        return {key: before.get(key) for key in changes}

    def _stored(self, row: Cells) -> Cells:
        return {name: row.get(name, "") for name in self._columns}


class Spelling:
    """Matches labels to classes. Of a class that is new, the first spelling that it meets wins."""

    def __init__(
        self, classes: Sequence[str], multi_label: bool = False, is_tree: bool = False
    ) -> None:
        self._multi_label, self._is_tree = multi_label, is_tree
        self._index, self._spelt = ClassIndex(classes, is_tree), dict[str, str]()
        self._others = {self._key(name): name for name in reversed(classes)}

    def __call__(self, label: str) -> str:
        if label not in self._spelt:
            names = [label] if self._index.find(label) else split_label(label)
            spelt = [self._name(one) for name in names for one in self._listed_in(name)]
            self._spelt[label] = label if spelt == names else ";".join(spelt)
        return self._spelt[label]

    def _listed_in(self, name: str) -> list[str]:
        """People put commas between classes, though a comma may also be part of a name."""
        parts = [part.strip() for part in name.split(",")]
        is_list = self._multi_label and not self._index.find(name)
        return parts if is_list and all(map(self._index.find, parts)) else [name]

    def _name(self, name: str) -> str:
        if self._is_tree and len(found := self._index.candidates(name)) != 1:
            if found:
                logger.warning("The label %r could be %s; give its path.", name, abridged(found))
            *above, own = steps_of(name)  # A new leaf joins the branch that it names.
            branch = above and self._index.find(SEPARATOR.join(above))
            name = SEPARATOR.join([*([branch] if branch else above), own])
        return self._index.find(name) or self._others.setdefault(self._key(name), name)

    @staticmethod
    def _key(name: str) -> str:
        return repr(number) if (number := as_number(name)) is not None else loosely(name)


class Decision(NamedTuple):
    key: ItemId
    answer: Answer
    cells: Cells

    @property
    def content_hash(self) -> str:
        return self.cells.get(CONTENT_HASH, "")

    @property
    def content(self) -> Content:
        return (self.content_hash, self.key.part)

    def as_correction(self) -> Cells:
        answer = self.answer
        return self.cells | {"label": answer.label, "status": answer.status, "source": HUMAN}


class People:
    """People's labels for a table's rows, as the files had them when this was made."""

    def __init__(self, table: LabelTable) -> None:
        self._table = table
        self.decisions = {**table.checks.decisions(), **table.corrections.decisions()}
        """A correction has the last word on a check."""
        # In handwriting, a and A are two classes, though a model may have given only one of them.
        corrected = (decision.answer.label for decision in table.corrections.decisions().values())
        letters = (label for label in corrected if len(label) == 1)
        self.spelt = Spelling([*table.classes, *letters], is_tree=table.is_tree)
        labels = dict.fromkeys(decision.answer.label for decision in self.decisions.values())
        if misspelt := {label for label in labels if self.spelt(label) != label}:
            self.decisions |= {
                key: one._replace(answer=one.answer._replace(label=self.spelt(one.answer.label)))
                for key, one in self.decisions.items()
                if one.answer.label in misspelt
            }

    @cached_property
    def _by_content(self) -> dict[Content, Decision]:
        return unless_disputed((d.content, d.answer, d) for d in self.decisions.values())

    def changes_from(self, other: People) -> list[Decision]:
        """The decisions that only one of the two has."""
        return [
            decision
            for one, rest in ((self, other), (other, self))
            for key, decision in one.decisions.items()
            if rest.decisions.get(key) != decision
        ]

    def label_of(self, row: Row) -> Answer | None:
        """A person's latest label for the row's image, or else for a copy of it."""
        decision = self.decision_on(row)
        return decision.answer if decision else self._table.edit_of(row)

    def applied_to(self, row: Row) -> Row | None:
        """The row with a person's label, and the hash of the image that they gave it to."""
        if not (decision := self.decision_on(row)):
            return row.with_label(edit) if (edit := self._table.edit_of(row)) else None
        given_to = decision.content_hash or row.content_hash
        return row.with_label(decision.answer).with_cells({CONTENT_HASH: given_to})

    def decision_on(self, row: Row) -> Decision | None:
        """The decision about the row, unless the table has been edited since."""
        if not self.decisions:
            return None
        table = self._table
        decision = self.decisions.get(table.id_of(row))
        if decision and not may_be_same_content(decision.content_hash, row.content_hash):
            decision = decision if decision.content_hash == table.hash_now(row) else None
        decision = decision or self._by_content.get(table.content_of(row))
        if not decision or not (edit := table.edit_of(row)):
            return decision
        # Where neither file records what came first, the decision has the last word.
        is_undated = not (table.has_predicted or decision.content_hash)
        return decision if is_undated or _stands_against(decision, edit) else None

    def carried_over(self, old: Row, new: Row) -> dict[ItemId, Cells | None]:
        """The correction that keeps the decision on a row true once that is rewritten, if any."""
        table = self._table
        if not (decision := self.decision_on(old)):
            return {table.id_of(old): None} if new.edited and self._is_overruled(old) else {}
        given_to = decision.content_hash or old.content_hash
        if not may_be_same_content(given_to, new.content_hash):
            return {table.id_of(old): table.correction(old, decision.answer, given_to)}
        is_overruled = new.edited and not _stands_against(decision, new.edited)
        if not is_overruled and table.id_of(old) == table.id_of(new):
            return {}
        moved = table.correction(new, decision.answer, given_to)
        return {table.id_of(old): None} | {table.id_of(new): moved}

    def _is_overruled(self, row: Row) -> bool:
        """Whether an edit has taken a correction's place, which must then never come back."""
        table = self._table
        if not (self.decisions and row.edited):
            return False
        correction = table.corrections.decisions().get(table.id_of(row))
        return bool(correction and may_be_same_content(correction.content_hash, row.content_hash))


def kept_by_a_search(people: People | None, examples: Iterable[Example] = ()) -> list[ItemId]:
    """What no search for things could bring back: people's labels, and boxes that are no finds."""
    kept = []
    if people:
        table = people._table
        for row in table.rows:
            if (label := people.label_of(row)) or table.part_of(row).kind is Kind.BOX:
                part = as_searched(table.item(row), label or row.written).part
                kept.append(table.id_of(row)._replace(part=part))
    return kept + [one.item.id for one in examples if one.source == HUMAN and one.item.part.region]


def as_searched(item: Item, answer: Answer) -> Item:
    """An image in which a person sees no class is one with no box."""
    is_nothing = answer.source == HUMAN and answer.status == Status.UNKNOWN
    is_empty = is_nothing and item.kind in (Kind.IMAGE, Kind.FRAME)
    return replace(item, part=Part(Kind.NO_BOX, time=item.part.time)) if is_empty else item


def unless_disputed(triples: Iterable[tuple[Content, Answer, Value]]) -> dict[Content, Value]:
    """Values by content, leaving out any whose copies people have labelled differently."""
    first: dict[Content, tuple[Answer, Value]] = {}
    disputed = set()
    for content, answer, value in triples:
        if content[0] and not first.setdefault(content, (answer, value))[0].agrees_with(answer):
            disputed.add(content)
    return {content: value for content, (_, value) in first.items() if content not in disputed}


def as_replaced(edit: Answer | None) -> str:
    """The cell in which a correction names the edit that it replaces."""
    return (edit.label or NO_CLASS) if edit else ""


def _stands_against(decision: Decision, edit: Answer) -> bool:
    replaced = fold(decision.cells.get(REPLACES, ""))
    return same_labels(replaced, fold(as_replaced(edit))) or decision.answer.agrees_with(edit)


def _decisions_in(rows: Mapping[ItemId, Cells]) -> dict[ItemId, Decision]:
    answers = ((key, _answer_in(cells), cells) for key, cells in rows.items())
    return {key: Decision(key, answer, cells) for key, answer, cells in answers if answer}


def _answer_in(cells: Cells) -> Answer | None:
    is_human = cells.get("source", "").lower() in ("", HUMAN)
    return Answer.typed(cells["label"], cells.get("status", "").lower()) if is_human else None
