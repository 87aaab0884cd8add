"""Labels as a source wrote them, before the task is known."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from manyshot.items import Item
from manyshot.task import HUMAN, Status


@dataclass(frozen=True)
class LabelledRow:
    """An item with its labels as written, before the task is known."""

    item: Item
    names: tuple[str, ...]
    place: str
    source: str = HUMAN
    status: Status = Status.OK
    joined: bool = False
    """The name came from one cell, so it may be several with `;` between them."""


@dataclass
class LabelledSet:
    """One source's rows, and the classes that it declares by folder or column."""

    name: str
    rows: list[LabelledRow] = field(default_factory=list)
    declared: list[str] = field(default_factory=list)
    origin: str = ""
    """Where in the source the labels were found, such as `the column 'breed'`."""


def merged(name: str, parts: Sequence[LabelledSet]) -> LabelledSet:
    """One set for the splits or shards of a dataset."""
    declared = dict.fromkeys(one for part in parts for one in part.declared)
    origins = dict.fromkeys(part.origin for part in parts)
    rows = [row for part in parts for row in part.rows]
    return LabelledSet(name, rows, list(declared), " and ".join(origins))
