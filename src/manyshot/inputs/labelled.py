"""Labels as a source wrote them, before the task is known."""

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
