"""The interface that jobs, studies and the API know labelers by."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Generator, Iterator, Mapping, Sequence
from dataclasses import dataclass
from operator import add
from typing import TYPE_CHECKING

from manyshot.core.items import Item
from manyshot.core.progress import Progress
from manyshot.core.prompt import Prompt
from manyshot.core.summary import Estimate, Forecast, Spending, if_both
from manyshot.core.task import Example, Prediction, Task
from manyshot.encoders.lenses import Recipe
from manyshot.labelers.prompted.styles.style import Style
from manyshot.stats.scores import HeldOutScores
from manyshot.store.answers import PastReply

if TYPE_CHECKING:
    from manyshot.labelers.local.looks import Looks

Predictions = Generator[tuple[int, Prediction], None, None]
"""Each item's position with its prediction, once, in any order."""

STRANGEST = 10


@dataclass(frozen=True)
class History:
    """What a plan's answers took, in whichever runs they came, at today's price."""

    replies: Sequence[PastReply] = ()
    dollars: float | None = 0
    style: Style | None = None
    """What reads the replies."""

    def __add__(self, other: History) -> History:
        dollars = if_both(add, self.dollars, other.dollars)
        return History([*self.replies, *other.replies], dollars, other.style or self.style)


@dataclass(frozen=True)
class Drift:
    """Whether the items are unlike the labelled images, beyond a change in the mix of classes."""

    is_found: bool
    strangest: Sequence[int]
    """The positions of up to `STRANGEST` items, the most unlike first."""


@dataclass(frozen=True)
class Closeness:
    """How closely a local labeler looked, and from what oddness on it says that no class fits."""

    maps: str | None = None
    """What the store keeps the images' oddness maps under, if any were made."""
    bank: Recipe | None = None
    uses_spots: bool = False
    """Whether the patches count towards the labels."""
    false_alarms: float | None = None
    threshold: float | None = None
    ordinary: tuple[str, ...] = ()
    """The classes of the bank's members."""
    small_alone: bool = False
    """Whether the large encoder was left out, even for the examples."""


@dataclass(frozen=True)
class Observations:
    """What a run has seen, by which its predictions are judged."""

    held_out: HeldOutScores | None = None
    """Those that its confidence was calibrated on."""
    drift: Drift | None = None
    """By a test of its own. Without one, `looks` may tell."""
    taught: Sequence[Example] = ()
    """The items that it went on to learn from, with a model's labels."""
    looks: Looks | None = None
    """What the items and its examples look like to an encoder."""
    closeness: Closeness | None = None


class Plan(ABC):
    """A job that is ready to run, and has cost nothing yet. The defaults suit a free labeler."""

    @abstractmethod
    def estimate(self) -> Estimate:
        """What a dry run reports."""

    @abstractmethod
    def run(self, progress: Progress) -> Predictions:
        """Label the items. Progress on the items themselves is the caller's to report."""

    @abstractmethod
    def spent(self) -> Spending:
        """What has been used so far."""

    def observed(self) -> Observations:
        """What `run` has seen besides its predictions."""
        return Observations()

    @property
    def paid(self) -> PaidWork:
        """The part of it that asks a prompted model."""
        return PaidWork()


class PaidWork:
    """What tuning, studies and batch jobs need of a plan that pays. This one pays for nothing."""

    @property
    def recipe(self) -> str | None:
        """Plans that have the same one share their answers, and only the first pays."""
        return None

    def submit(self, progress: Progress) -> Iterator[None]:
        """Start batch jobs for `run` to collect, so that several plans' jobs overlap.

        Where a later stage needs an earlier one's answers, it yields after starting the jobs and
        again after collecting them. Plans that share a recipe wait for each other's open jobs.
        """
        yield from ()

    def forecast(self, items: int) -> Forecast:
        """What this many new items would take with the same examples and settings."""
        return Forecast()

    def history(self) -> History:
        return History()

    def first_prompt(self, progress: Progress) -> Prompt | None:
        """What `run` would send first about its items, if anything. Nothing is sent."""
        return None


class PaidPlan(Plan, PaidWork):
    """A plan that asks a prompted model itself."""

    @property
    def paid(self) -> PaidWork:
        return self


class Labeler(ABC):
    """A way to get from examples to predictions."""

    @property
    @abstractmethod
    def name(self) -> str:
        """The `source` of its predictions."""

    @abstractmethod
    def plan(self, task: Task, examples: Sequence[Example], items: Sequence[Item]) -> Plan:
        """The examples' files exist and have a known image header; the items may be anything."""

    def plan_together(
        self, asked: Mapping[str, tuple[Task, Sequence[Example]]], items: Sequence[Item]
    ) -> dict[str, Plan]:
        """A plan for each attribute of the same items, to be run in this order.

        The plans may share their work. Their estimates add up to the whole, as do their spendings.
        """
        return {name: self.plan(task, examples, items) for name, (task, examples) in asked.items()}

    def was_fitted_on(self, item: Item) -> bool:
        """Whether it learned from this image or its group before any `plan`: no fair test."""
        return False


@dataclass(frozen=True)
class Wrapper(Labeler):
    """A labeler that works through another, and goes by that one's name and fit."""

    labeler: Labeler

    @property
    def name(self) -> str:
        return self.labeler.name

    def was_fitted_on(self, item: Item) -> bool:
        return self.labeler.was_fitted_on(item)
