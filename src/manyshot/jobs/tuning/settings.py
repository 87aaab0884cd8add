"""The cheaper settings that are worth trying, each with its price for the whole job."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from manyshot.core.errors import DoesNotFit, InputError
from manyshot.core.items import Item
from manyshot.core.options import Options, grid_name, side_of
from manyshot.core.summary import Forecast
from manyshot.core.task import Example, Task
from manyshot.core.wording import flag
from manyshot.images.comparing import usual_edge
from manyshot.inputs.sampling import most_shots, take_shots
from manyshot.labelers.factory import LabelerFactory
from manyshot.labelers.interface import Plan
from manyshot.labelers.prompted.grids import fitting_side

LARGEST_BATCH = 200
_SMALLEST_EDGE = 48
_WORTH_A_TRIAL = 0.85
"""A setting is tried only if it costs at most this share of the next safer one."""

Changes = dict[str, Any]


@dataclass(frozen=True)
class Setting:
    changes: Changes
    """To the user's options."""
    forecast: Forecast
    plan: Plan
    """Kept so that the next setting need not draw the same grids again."""

    @property
    def flags(self) -> str:
        return " ".join(f"{flag(name)} {value}" for name, value in self.changes.items())


@dataclass(frozen=True)
class Pricing:
    """A job to price: `count` items like these, asked of the options' model."""

    options: Options
    task: Task
    examples: Sequence[Example]
    items: Sequence[Item]
    count: int
    factory: LabelerFactory

    def settings(self, largest_batch: int = LARGEST_BATCH) -> list[Setting]:
        """The cheapest first, and the user's own last. What the user set stays as it is."""
        try:
            own = self._priced({})
        except DoesNotFit:  # A team goes by shortlists then.
            return []
        found = self._all(self._changes(largest_batch))
        fewer = most_shots(self.examples)[0] // 4
        if fewer > 1:
            cheapest = min([own, *found], key=lambda one: one.forecast.price).changes
            found += self._all(iter([cheapest | {"shots": fewer}, {"shots": fewer}]))
        kept = [own]
        for setting in sorted(found, key=lambda one: -one.forecast.price):
            if setting.forecast.price <= _WORTH_A_TRIAL * kept[0].forecast.price:
                kept.insert(0, setting)
        return kept

    def _changes(self, largest_batch: int) -> Iterator[Changes]:
        options, edge = self.options, usual_edge(self.items)
        batch: Changes = {"batch_size": largest_batch} if largest_batch > 50 else {}
        yield batch
        if not edge:
            return
        if (half := min(edge, options.image_size) // 2) >= _SMALLEST_EDGE:
            yield {"image_size": half} | batch
        if options.style != "compact":
            return
        side = fitting_side(edge, options.image_size)
        packed: Changes = {"pack_examples": grid_name(side)} if self.examples else {}
        yield from (packed, packed | batch, packed | {"collage": grid_name(side)})
        # One grid finer than the images suggest, since many tasks need little detail.
        for finer in range(2, min(side + 1, 5) + 1):
            yield packed | {"collage": grid_name(finer)} | batch

    def _all(self, tries: Iterator[Changes]) -> list[Setting]:
        found: list[Setting] = []
        for changes in map(self._allowed, tries):
            if changes and all(changes != one.changes for one in found):
                with suppress(InputError):  # It does not fit the model's limits.
                    found.append(self._priced(changes))
        return found

    def _allowed(self, changes: Changes) -> Changes:
        changes = {name: value for name, value in changes.items() if not self.options.given(name)}
        if "batch_size" in changes and (grid := changes.get("collage", self.options.collage)):
            changes["batch_size"] -= changes["batch_size"] % side_of(grid) ** 2
        return changes

    def _priced(self, changes: Changes) -> Setting:
        options = self.options.changed(**changes)
        shown = take_shots(self.task, self.examples, options.shots, options.seed)
        labeler = self.factory.one_model(options, quiet=True)
        plan = labeler.plan(self.task, shown, self.items[:LARGEST_BATCH])
        return Setting(changes, plan.forecast(self.count), plan)
