"""Telling whether a browser tab's request rests on something that has changed since it looked.

Every change gets a revision number, and every request says which revision its tab has drawn. A
write is stale if one of its *subjects* has been changed since, by anyone but that tab.
"""

from collections.abc import Iterable
from enum import Enum, auto
from typing import NamedTuple

from manyshot.core.errors import InputError


class Whole(Enum):
    """The subjects that are more than one row or one class."""

    ROWS = auto()
    """Which image each number stands for, and how many labels it takes."""
    CLASSES = auto()
    AUDIT = auto()


Subject = int | str | Whole
"""A number is a person's label for that row, and a name is the removal of that class."""


class View(NamedTuple):
    """Who asks, and what they have seen. The default shows nothing, so it is never stale."""

    tab: str = ""
    revision: int | None = None


ELSEWHERE = View("(elsewhere)")
"""The author of a change that no open tab has drawn, such as one that was found on disk."""


class StaleView(InputError):
    """A request was refused, because the person could not see what it would have done."""


class Revisions:
    """When each subject was last changed, and by which tab."""

    def __init__(self) -> None:
        self.latest = 0
        self._changes: dict[Subject, tuple[int, str]] = {}
        self._latest_by_tab: dict[str, int] = {}

    def note(self, view: View, subjects: Iterable[Subject]) -> None:
        self.latest += 1
        self._latest_by_tab[view.tab] = self.latest
        self._changes |= dict.fromkeys(subjects, (self.latest, view.tab))

    def is_behind(self, view: View) -> bool:
        """Whether the tab has anything to redraw."""
        return any(_is_unseen(view, at, tab) for tab, at in self._latest_by_tab.items())

    def require_fresh(self, view: View, subjects: Iterable[Subject]) -> None:
        for subject in subjects:
            if subject in self._changes and _is_unseen(view, *self._changes[subject]):
                raise StaleView(f"{_described(subject)} in another tab or program meanwhile.")


def _is_unseen(view: View, revision: int, tab: str) -> bool:
    return view.revision is not None and revision > view.revision and tab != view.tab


def _described(subject: Subject) -> str:
    if isinstance(subject, str):
        return f"The class “{subject}” was renamed or removed"
    if isinstance(subject, int):
        return "The image's label was changed"
    return {
        Whole.ROWS: "The table's rows were changed",
        Whole.CLASSES: "The classes were changed",
        Whole.AUDIT: "The audit was changed",
    }[subject]
