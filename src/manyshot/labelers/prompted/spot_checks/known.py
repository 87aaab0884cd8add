"""The images whose answers are known: which they are, how many are due, and where they go."""

import math
import random
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, cycle, islice, zip_longest
from typing import NamedTuple

from manyshot.core.items import fingerprint
from manyshot.core.task import Labels, Prediction
from manyshot.labelers.prompted.styles.style import Demonstration
from manyshot.store.job_records import UnconfirmedReply

CHECK_SHARE = 0.06
SMALLEST_JOB = 16
"""Fewer labels than this are quicker to look over than to check."""
PARTS = 5
"""A request is checked in fifths, since a fault may touch only one part of it."""
_OPENING_CHECKS = 2 * PARTS
_OPENING_QUERIES = 200
_FEWEST_TO_VOUCH = 8
_REPEATS_A_LABEL = 50
_MOST_LABELS = 20


class SpotCheck(NamedTuple):
    """A known image that was answered."""

    key: str
    expected: Labels
    given: Labels

    @property
    def is_hit(self) -> bool:
        return self.expected == self.given


@dataclass(frozen=True)
class Reading:
    """What a reply said."""

    answers: dict[int, Prediction] = field(default_factory=dict)
    """By position among the queries alone."""
    checks: Sequence[SpotCheck] = ()
    reply: UnconfirmedReply | None = None
    """Itself, as it is kept if the run stops before it can be vouched for."""


@dataclass
class Schedule:
    """How many spot checks each request carries, in a run or in its forecast.

    They come in groups that have different answers: a pair, or a whole grid of a collage. A fault
    that moves answers, or gives one to all, cannot get such a group right.
    """

    queries: int
    batch_size: int
    cells: int
    has_known_images: bool
    """From the start. Otherwise the first request has no checks."""
    is_new: bool
    """Whether the model has yet to be vouched for, which takes more checks at first."""
    most_groups: int = PARTS
    _asked: int = 0
    _checks: int = 0

    @property
    def group(self) -> int:
        """With one image to a request, a check has a request to itself."""
        return 1 if self.batch_size == 1 else max(self.cells, 2)

    @property
    def checks_to_vouch(self) -> int:
        """With fewer than this, a run ends with a trial."""
        return _FEWEST_TO_VOUCH if self.is_new else 0

    def groups_due(self, queries: int) -> int:
        """With the next request, if it has so many queries."""
        if not (self.has_known_images or self._asked):
            return 0
        asked = self._asked + queries
        opening = min(asked / min(self.queries, _OPENING_QUERIES), 1) if self.is_new else 0
        owed = CHECK_SHARE * asked + _OPENING_CHECKS * opening - self._checks
        room = max(2 * queries // 3 // self.group, 1)
        return max(min(math.ceil(round(owed / self.group, 6)), room, self.most_groups), 0)

    def note_sent(self, queries: int, checks: int) -> None:
        self._asked += queries
        self._checks += checks

    def anew(self, queries: int) -> "Schedule":
        """For so many queries that must be asked again."""
        return replace(
            self, queries=queries, has_known_images=True, is_new=True, _asked=0, _checks=0
        )

    def request_sizes(self) -> list[int]:
        """How many images each request of a run holds, if no check fails."""
        run, sizes = replace(self), []
        while queries := min(self.batch_size, self.queries - run._asked):
            checks = run.groups_due(queries) * self.group
            queries = 0 if checks and self.batch_size == 1 else queries
            run.note_sent(queries, checks)
            sizes.append(queries + checks)
        if sizes and run._checks < self.checks_to_vouch:
            sizes += [max(sizes)] * math.ceil(SMALLEST_JOB / max(sizes))
        return sizes


class KnownImages:
    """The examples in the prompt or, failing those, some of the queries already asked."""

    def __init__(self, shown: Sequence[Demonstration], schedule: Schedule, seed: int) -> None:
        self.schedule, self._seed = schedule, seed
        self.are_examples = differ(shown)
        self._images = {
            one.key: replace(one, labels=tuple(sorted(one.labels)))
            for one in shown
            if self.are_examples and one.labels is not None
        }
        self._counts = Counter[Labels | None]()
        self._turn = self._restarts = 0

    @property
    def images(self) -> list[Demonstration]:
        return list(self._images.values())

    def wants(self, labels: Labels | None) -> bool:
        """Whether a query with this answer would be kept, to be repeated as a check."""
        has_room = labels in self._counts or len(self._counts) < _MOST_LABELS
        return not self.are_examples and has_room and self._counts[labels] < _REPEATS_A_LABEL

    def add_repeats(self, asked: Iterable[Demonstration]) -> None:
        """Those with no labels are a batch job's, and give way to the first that are answered."""
        for one in asked:
            if one.labels is not None and self._counts.pop(None, 0):
                self._images = {k: v for k, v in self._images.items() if v.labels is not None}
            if one.labels is None and self._counts.keys() - {None}:
                return
            if self.wants(one.labels):
                self._images[one.key] = one
                self._counts[one.labels] += 1

    def place(self, keys: Sequence[str]) -> dict[int, Demonstration]:
        """The checks that are due with these queries, by their places among all the slots.

        Groups take the parts of a request in turn. Where there are several, one is at the very
        end, where a model that loses count is furthest out.
        """
        group, cells = self.schedule.group, self.schedule.cells
        if not (self._images and (count := self.schedule.groups_due(len(keys)))):
            return {}
        if group == 1:
            in_turns = sample(self.images, len(self._images), random.Random(self._seed))
            return {0: in_turns[self._turn % len(in_turns)]}
        chance = random.Random(fingerprint(self._seed + self._restarts, keys))
        turns = [PARTS - 2 * (self._turn + step) % PARTS for step in range(PARTS)]
        parts = list(dict.fromkeys([PARTS] * (count > 1) + turns))[:count]
        checks: dict[int, Demonstration] = {}
        for part in sorted(parts):
            before = len(keys)
            if part < PARTS:  # Never in quite the same place, or an old reply could match.
                before = max(round(before * part / PARTS) - chance.randrange(2), 0)
                before -= before % cells
            checks |= enumerate(deal(self.images, group, chance), before + len(checks))
        return checks

    def note_sent(self, queries: int, checks: int) -> None:
        self.schedule.note_sent(queries, checks)
        groups = checks // self.schedule.group
        self._turn += groups - (groups > 1)

    def start_again(self, queries: int, repeats: Iterable[Demonstration] | None = None) -> None:
        """Check these queries as closely as a new run's. `repeats` replace those known so far."""
        self._restarts += 1
        self.schedule = self.schedule.anew(queries)
        if repeats is not None and not self.are_examples:
            self._images.clear()
            self._counts.clear()
            self.add_repeats(repeats)


def differ(images: Iterable[Demonstration]) -> bool:
    """Whether they have several answers between them, without which no fault could show."""
    return len({one.labels for one in images} - {None}) > 1


def sample(
    images: Sequence[Demonstration], count: int, chance: random.Random
) -> list[Demonstration]:
    """Up to so many different images, with their labels taking turns."""
    in_turns = chain(*zip_longest(*_piles(images, chance)))
    return list(islice(filter(None, in_turns), count))


def deal(images: Sequence[Demonstration], count: int, chance: random.Random) -> list[Demonstration]:
    """Exactly so many in random order, with each label as often as any other."""
    dealt = list(islice(map(next, cycle(map(cycle, _piles(images, chance)))), count))
    chance.shuffle(dealt)
    return dealt


def _piles(images: Sequence[Demonstration], chance: random.Random) -> list[list[Demonstration]]:
    by_label: dict[Labels | None, list[Demonstration]] = {}
    for one in chance.sample(images, len(images)):
        by_label.setdefault(one.labels, []).append(one)
    return chance.sample(list(by_label.values()), len(by_label))
