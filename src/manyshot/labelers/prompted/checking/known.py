"""The images whose answers are known, and their places among a request's queries."""

import random
from collections import defaultdict, deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import chain, cycle, islice, zip_longest

from manyshot.hashing import fingerprint
from manyshot.items import Question
from manyshot.labelers.prompted.planning.forecast import checks_due
from manyshot.styles.base import Demonstration
from manyshot.task import Labels, Prediction

CHECK_SHARE = 0.06
_REPEATS_A_LABEL = 30
_MOST_LABELS = 30
_THE_END = 0.9


@dataclass(frozen=True)
class Slot:
    """One place in a request: a query, or a spot check."""

    key: str
    question: Question | None
    is_check: bool = False
    expected: Labels | None = None
    """A check's right answer. None stands for what the model said of that image before."""


@dataclass(frozen=True)
class Reading:
    """What a reply said."""

    answers: dict[int, Prediction] = field(default_factory=dict)
    """By position among the queries alone."""
    checks: Sequence[tuple[Labels, Labels]] = ()
    """The expected and the given labels of each check that was answered."""
    labels: Sequence[Labels] = ()
    """Of every slot that was answered, in order."""

    @property
    def misses(self) -> int:
        return sum(expected != given for expected, given in self.checks)


class KnownImages:
    """The examples in the prompt or, where it has none, some of the queries already asked."""

    def __init__(self, shown: Sequence[Demonstration], cells: int, seed: int) -> None:
        self._cells, self._seed = cells, seed
        self._by_label = defaultdict[Labels | None, deque[Demonstration]](deque)
        for example in shown:
            if example.labels is not None:
                self._by_label[example.labels].append(example)
        self.are_examples = bool(self._by_label)
        self._queries = self._checks = self._redraws = 0

    def __bool__(self) -> bool:
        return bool(self._by_label)

    def add_repeats(self, asked: Iterable[Demonstration]) -> None:
        for one in () if self.are_examples else asked:
            if one.labels in self._by_label or len(self._by_label) < _MOST_LABELS:
                pile = self._by_label[one.labels]
                pile.append(one)
                if len(pile) > _REPEATS_A_LABEL:
                    pile.popleft()

    def place(self, keys: Sequence[str]) -> dict[int, Demonstration]:
        """The checks that are due with these queries, by their places among all the slots.

        They go in whole grids, so that no collage changes, and one goes near the end, where a
        model that loses count is furthest out.
        """
        cells = self._cells
        due = checks_due(self._queries + len(keys), CHECK_SHARE, cells) - self._checks
        count = min(due, max(len(keys) // cells // 4, 1) * cells) // cells
        if not self or count <= 0 or len(keys) < cells:
            return {}
        chance = random.Random(fingerprint(self._seed + self._redraws, keys))
        units = len(keys) // cells + count  # A part-filled collage must stay the last.
        places = chance.sample(range(units), count)
        near_the_end = range(min(int(_THE_END * units), units - 1), units)
        if max(places) < near_the_end.start and (count > 1 or chance.random() < 0.5):
            places[0] = chance.choice(near_the_end)
        slots = [unit * cells + cell for unit in sorted(places) for cell in range(cells)]
        return dict(zip(slots, self.draw(len(slots), chance), strict=True))

    def draw(self, count: int, chance: random.Random) -> list[Demonstration]:
        """With the labels taking turns, since a fault shows only on labels that differ."""
        piles = [chance.sample(pile, min(count, len(pile))) for pile in self._by_label.values()]
        chance.shuffle(piles)
        in_turns = [one for one in chain(*zip_longest(*piles)) if one]
        drawn = list(islice(cycle(in_turns), count))
        chance.shuffle(drawn)
        return drawn

    def redraw(self) -> None:
        """Give queries that are asked again other checks, since an example may be mislabelled."""
        self._redraws += 1

    def note_sent(self, queries: int, checks: int) -> None:
        self._queries += queries
        self._checks += checks
