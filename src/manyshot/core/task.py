"""The task, its examples, and a labeler's predictions."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, Self

from manyshot.core.class_tree import branches_of
from manyshot.core.items import Item
from manyshot.core.parts import Box

HUMAN = "human"
NO_CLASS = "(no class)"
"""Where it needs a name, the label of an item that fits none of the task's classes."""

Labels = tuple[str, ...]
"""One class name, or in a multi-label task any number of them, in the task's order."""


@dataclass(frozen=True)
class Task:
    """The classes, and how an item may be labelled with them."""

    classes: tuple[str, ...]
    descriptions: Mapping[str, str] = field(default_factory=dict)
    instruction: str = ""
    multi_label: bool = False
    allow_unknown: bool = False
    is_tree: bool = False
    """Whether the classes are paths, as in `core/class_tree.py`."""
    ordered: bool = False
    """Whether the classes are grades, from the lowest."""

    @property
    def branches(self) -> list[str]:
        """A tree's inner classes. A person may give one as a label, but no model does."""
        return branches_of(self.classes) if self.is_tree else []

    @property
    def has_one_class(self) -> bool:
        """Whether all that is asked of an image is if it belongs to that class."""
        return len(self.classes) == 1 and not self.multi_label


@dataclass(frozen=True)
class Example:
    """An item with its labels, and who gave them."""

    item: Item
    labels: Labels
    source: str = HUMAN


def contents_of(examples: Iterable[Example]) -> list[tuple[str, Labels]]:
    """What the examples show, whatever their names and order. Stored fingerprints include it."""
    return sorted((example.item.key, example.labels) for example in examples)


class Status(StrEnum):
    """How an item's labelling ended."""

    OK = "ok"
    UNKNOWN = "unknown"
    UNREADABLE = "unreadable"
    REFUSED = "refused"
    UNANSWERED = "unanswered"
    PENDING = "pending"

    @property
    def answered(self) -> bool:
        return self in (Status.OK, Status.UNKNOWN)

    @property
    def failed(self) -> bool:
        return not self.answered and self is not Status.PENDING


@dataclass(frozen=True)
class Prediction:
    """A labeler's answer about one item, or why there is none."""

    status: Status
    labels: Labels = ()
    confidence: float | None = None
    """The estimated chance, from 0 to 1, that the whole row is right."""
    calibrated: bool = False
    reason: str = ""
    """Why there is no answer."""
    source: str = ""
    """The model that answered, where it is not the run's own."""
    scores: Mapping[str, float] | None = None
    """The likeliest classes with their probabilities, best first, if a labeler was asked."""
    flagged: bool | None = None
    """With `--catch`, whether a person should look at it."""
    disputed: Labels | None = None
    """Where two labelers disagreed, the answer that did not win."""
    unfamiliar: int | None = None
    """From 1, its group of images that resemble each other and no example."""
    oddness: float | None = None
    """Where no class may fit, how unlike the examples it is."""
    where: Box | None = None
    """With `--where`, its oddest spot."""
    time: float | None = None
    """Of a clip, the seconds to the frame that decided it."""
    digest: str = field(default="", compare=False, repr=False)
    """Its item's, if the labeler has it at hand, so that the file need not be read again."""

    def but(self, **changes: Any) -> Self:
        """As `dataclasses.replace`, which is too slow for every row of a large collection."""
        changed = object.__new__(type(self))
        vars(changed).update(vars(self), **changes)
        return changed
