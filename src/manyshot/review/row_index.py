"""The rows as the page lists them: filtered and counted in arrays, and put into groups."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import Literal

import numpy as np

from manyshot.core.items import key_or_fault
from manyshot.core.options import ReadSettings
from manyshot.core.parts import Kind
from manyshot.core.progress import Progress
from manyshot.core.task import HUMAN, Example, Labels, Status, Task
from manyshot.inputs.grouping import GROUP, grouped_items
from manyshot.labelers.example_bursts import find_bursts
from manyshot.labelers.local import LocalLabeler
from manyshot.labels.row import DISPUTED, ODDNESS, Answer, Row
from manyshot.labels.table import LabelTable, names_in_cell
from manyshot.stats.arrays import Indices, Mask

Show = Literal["open", "reviewed", "certified", "all", "examples"]
Order = Literal["least_sure", "surest", "oddest"]


class RowIndex:
    """Selects and counts rows by their state and class, flagged, disputed and least sure first."""

    def __init__(
        self,
        rows: Sequence[Row],
        answers: Sequence[Answer],
        in_table: int,
        multi_label: bool,
        has_oddness: bool,
        boxless: Mask,
    ) -> None:
        """`answers` are from before any decision. The rows after `in_table` are the examples."""
        self._in_table = np.arange(len(rows)) < in_table
        self._multi_label = multi_label
        self._codes: dict[str, int] = {}
        self._predicted = np.array([self._code(answer.label) for answer in answers])
        self.classes, self.example_classes = (
            {name for label in {one.label for one in some} for name in self.names(label)}
            for some in (answers[:in_table], answers[in_table:])
        )
        self._human = np.array([answer.source == HUMAN for answer in answers])
        self.flagged = np.flatnonzero([row.is_flagged for row in rows[:in_table]])
        can_wait = [not (row.is_flagged or row.text(DISPUTED)) for row in rows]
        order = np.lexsort(([answer.confidence or 0.0 for answer in answers], can_wait))
        self.orders: dict[Order, Indices] = {"least_sure": order, "surest": order[::-1]}
        if has_oddness:  # A row without one comes last.
            oddness = np.array([row.number(ODDNESS) for row in rows], dtype=float)
            self.orders["oddest"] = np.argsort(-oddness, kind="stable")
        for name, numbers in self.orders.items():  # Or empty images would bury the boxes.
            self.orders[name] = numbers[np.argsort(boxless[numbers], kind="stable")]
        self.certified = np.zeros(len(rows), dtype=bool)
        self._current, self._reviewed = self._predicted.copy(), self._human.copy()

    def show_decision(self, number: int, answer: Answer | None) -> None:
        """None goes back to the label from before any decision."""
        self._current[number] = self._code(answer.label) if answer else self._predicted[number]
        self._reviewed[number] = answer is not None or self._human[number]

    def classes_in_use(self) -> list[str]:
        """Those that some row or example has now, in the order in which they were first met."""
        totals = np.bincount(self._current, minlength=len(self._codes)).tolist()
        labels = (label for label, total in zip(self._codes, totals, strict=True) if total)
        return list(dict.fromkeys(name for label in labels for name in self.names(label)))

    def select(self, show: Show, name: str | None, order: Order) -> Indices:
        wanted = self._shown(show)
        if name is not None:
            codes = [code for label, code in self._codes.items() if name in self.names(label)]
            wanted = wanted & np.isin(self._current, codes)
        numbers = self.orders.get(order, self.orders["least_sure"])
        return np.compress(wanted[numbers], numbers)

    def counts(self, show: Show) -> Counter[str]:
        totals = np.bincount(self._current[self._shown(show)], minlength=len(self._codes))
        counts = Counter[str]()
        for label, total in zip(self._codes, totals.tolist(), strict=True):
            counts.update(dict.fromkeys(self.names(label), total))
        return counts

    def total(self, show: Show) -> int:
        return int(self._shown(show).sum())

    def unreviewed(self, numbers: Indices) -> Indices:
        return np.compress(~self._reviewed[numbers], numbers)

    def names(self, label: str) -> Labels:
        return names_in_cell(label, self._multi_label)

    def _shown(self, show: Show) -> Mask:
        if show == "examples":
            return ~self._in_table
        masks: dict[Show, Mask] = {
            "open": ~self._reviewed & ~self.certified,
            "reviewed": self._reviewed,
            "certified": self.certified & ~self._reviewed,
            "all": np.ones_like(self._reviewed),
        }
        return masks[show] & self._in_table

    def _code(self, label: str) -> int:
        return self._codes.setdefault(label, len(self._codes))


class UnfamiliarGroups:
    """The table's groups of images that resemble each other and no example."""

    def __init__(self, table: LabelTable) -> None:
        rows = table.rows
        self._images = {
            number: f"{row.content_hash or row.name}{table.part_of(row)}"
            for number, row in enumerate(rows)
            if row.unfamiliar
        }
        self._group_of: dict[str, int] = {}
        members = defaultdict(list)
        for number in sorted(self._images, key=lambda n: _chance_of_a_known_class(rows[n])):
            group = rows[number].unfamiliar or 0
            self._group_of[self._images[number]] = group
            members[group].append(number)
        self.members = {group: np.array(members[group]) for group in sorted(members)}
        """Each group's rows, the most typical of it first."""

    def images_of(self, numbers: Iterable[int]) -> list[str]:
        """Names for rows of a group, which hold after a run has numbered the groups anew."""
        return [self._images[number] for number in numbers if number in self._images]

    def holding_most_of(self, images: Sequence[str]) -> int | None:
        votes = Counter(map(self._group_of.get, images))
        return next((group for group, count in votes.items() if count > len(images) / 2), None)


def _chance_of_a_known_class(row: Row) -> float:
    answer = row.written
    sure = answer.confidence or 0.0
    return 1 - sure if answer.status == Status.UNKNOWN else sure


class Bursts:
    """Rows that belong together, so that they can be decided at once.

    `groups` has each row's group, or None where it has none.
    """

    def __init__(self, groups: Iterable[object], are_guessed: bool = False) -> None:
        self.are_guessed = are_guessed
        members = defaultdict(list)
        for number, group in enumerate(groups):
            if group:
                members[group].append(number)
        self._members = {n: numbers for numbers in members.values() if numbers[1:] for n in numbers}
        self.are_known = bool(self._members)

    @classmethod
    def given(cls, table: LabelTable, settings: ReadSettings) -> "Bursts":
        """By `--group-by`, or else by the table's own column."""
        groups: Iterable[str | None] = (row.text(GROUP) for row in table.rows)
        if settings.group_by:
            items = [table.item(row) for row in table.rows]
            groups = (
                one.group for one in grouped_items(items, settings.group_by, [table.path.parent])
            )
        # An image with no box has nothing to take its burst's label.
        pairs = zip(table.rows, groups, strict=True)
        return cls(table.part_of(row).kind is not Kind.NO_BOX and group for row, group in pairs)

    @classmethod
    def found(cls, rows: Sequence[Example], labeler: LocalLabeler, progress: Progress) -> "Bursts":
        """Copies, and near-copies among the rows of each label, as `label` finds them."""
        task = Task(tuple(sorted({name for row in rows for name in row.labels})) or ("",))
        bursts = find_bursts(task, rows, labeler, progress, by_looks_alone=True)
        numbers = {key: number for number, keys in enumerate(bursts, 1) for key in keys}
        keys = (key_or_fault(row.item) for row in rows)
        groups = (numbers.get(key, key) if isinstance(key, str) else None for key in keys)
        return cls(groups, are_guessed=True)

    def of(self, number: int) -> list[int]:
        return self._members.get(number, [number])
