"""Which rows of the table belong together, so that they can be decided at once."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from manyshot.core.items import key_or_fault
from manyshot.core.options import ReadSettings
from manyshot.core.progress import Progress
from manyshot.core.task import Example, Task
from manyshot.inputs.grouping import GROUP, grouped_items
from manyshot.labelers.example_bursts import find_bursts
from manyshot.labelers.local import LocalLabeler
from manyshot.labels.table import LabelTable


class Bursts:
    """`groups` has each row's group, or None where it has none."""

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
        if not settings.group_by:
            return cls(row.text(GROUP) for row in table.rows)
        items = [table.item(row) for row in table.rows]
        grouped = grouped_items(items, settings.group_by, [table.path.parent])
        return cls(item.group for item in grouped)

    @classmethod
    def found(cls, rows: Sequence[Example], labeler: LocalLabeler, progress: Progress) -> "Bursts":
        """Copies, and near-copies among the rows of each label, as `label` finds them."""
        task = Task(tuple(sorted({name for row in rows for name in row.labels})) or ("",))
        bursts = find_bursts(task, rows, labeler, progress)
        numbers = {key: number for number, keys in enumerate(bursts, 1) for key in keys}
        keys = (key_or_fault(row.item) for row in rows)
        groups = (numbers.get(key, key) if isinstance(key, str) else None for key in keys)
        return cls(groups, are_guessed=True)

    def of(self, number: int) -> list[int]:
        return self._members.get(number, [number])
