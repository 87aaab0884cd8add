"""Sizing examples and batch size to a model's limits, before anything is sent."""

import math
from bisect import bisect_left
from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import cache
from itertools import chain, cycle, islice

from manyshot.core.errors import DoesNotFit
from manyshot.labelers.prompted.planning.builder import PromptBuilder
from manyshot.labelers.prompted.planning.server_limits import UNITS, needs
from manyshot.labelers.prompted.planning.tokens import RequestSize, TokenEstimator, text_tokens
from manyshot.labelers.prompted.styles.style import Demonstration, Subject
from manyshot.providers.profile import Profile

DEFAULT_BATCH_SIZE = 50
DEFAULT_COLLAGES = 4
_ANSWERS_TO_SIZE = 1000
TOKEN_MARGIN = 1.05  # Token counts are estimates.


@dataclass(frozen=True)
class RequestShape:
    """A request's size as a line in its number of queries, or of the grids that they fill."""

    prefix: RequestSize
    rest: RequestSize
    """What follows the prefix, apart from the queries."""
    query: RequestSize
    answer_tokens: float
    cells: int = 1
    """How many queries `query` is the size of."""

    def of(self, queries: int) -> RequestSize:
        return self.prefix + self.rest + self.query * math.ceil(queries / self.cells)


def shape_of(
    builder: PromptBuilder, estimator: TokenEstimator, sample: Sequence[Subject]
) -> RequestShape:
    def alone(*queries: Subject) -> RequestSize:
        return estimator.whole(builder.style.write((), queries))

    cells = builder.style.cells
    first, units = [sample[0]] * cells, math.ceil(len(sample) / cells)
    sample = list(islice(cycle(sample), units * cells))
    prompt = builder.prompt(first)
    prefix = estimator.prefix(prompt)
    labels = [s.labels for s in builder.shown if s.labels] or [(c,) for c in builder.task.classes]
    answers = "".join(map(builder.style.sample_answer, islice(cycle(labels), _ANSWERS_TO_SIZE)))
    return RequestShape(
        prefix=prefix,
        rest=estimator.whole(prompt) - prefix - (alone(*first, *first) - alone(*first)),
        query=(alone(*first, *sample) - alone(*first)) * (1 / units),
        answer_tokens=text_tokens(answers) / _ANSWERS_TO_SIZE,
        cells=cells,
    )


def limit_passed(profile: Profile, size: RequestSize, output_tokens: int) -> str | None:
    """The first limit that such a request would pass, in words."""
    for name, need in needs(size, output_tokens, TOKEN_MARGIN).items():
        if (most := getattr(profile, name)) and need > most:
            return f"{most:,} {UNITS[name]}"
    return None


class RequestSizer:
    """Chooses how many whole rounds of examples to show, which keeps the classes balanced."""

    def __init__(
        self,
        builder: PromptBuilder,
        estimator: TokenEstimator,
        rounds: Sequence[Sequence[Demonstration]],
        sample: Sequence[Subject],
        queries: int,
    ) -> None:
        self._base = builder
        self.estimator = estimator
        self.rounds = rounds
        self.sample = sample
        self.queries = queries
        self.shape = cache(self.measure)
        cells = builder.style.cells
        self._usual_batch = DEFAULT_COLLAGES * cells if cells > 1 else DEFAULT_BATCH_SIZE

    def under(self, profile: Profile, estimator: TokenEstimator) -> "RequestSizer":
        """The same examples and queries, under other limits."""
        base = replace(self._base, profile=profile)
        return RequestSizer(base, estimator, self.rounds, self.sample, self.queries)

    @property
    def least_batch(self) -> int:
        """The fewest queries that are worth keeping a prompt for: a fair share of all the room."""
        return max(self.largest_batch(0, 2 * self._usual_batch) // 4, 1)

    def measure(self, shots: int) -> RequestShape:
        """Afresh, with whatever the estimator has learned by now."""
        return shape_of(self.builder(shots), self.estimator, self.sample)

    def builder(self, shots: int) -> PromptBuilder:
        return replace(self._base, shown=(*self._base.shown, *chain(*self.rounds[:shots])))

    def obstacle(self, shots: int, batch_size: int) -> str | None:
        queries = min(batch_size, self.queries)
        size = self.shape(shots).of(queries)
        return limit_passed(self._base.profile, size, self._base.output_room(queries))

    def most_shots(self, batch_size: int) -> int:
        return largest(len(self.rounds), lambda shots: not self.obstacle(shots, batch_size))

    def largest_batch(self, shots: int, ceiling: int) -> int:
        """In whole grids, unless not even one fits."""
        size = largest(ceiling, lambda size: not self.obstacle(shots, size))
        return size - size % self._base.style.cells or size

    def usual_shots(self, batch_asked: int | None) -> int:
        """As many as fit beside a full batch, however few the queries are this time.

        Where room is short the batch gets at most half of it, and each class still one example.
        """
        everything, roomy = len(self.rounds), copy(self)
        roomy.queries = max(self.queries, 2 * self._usual_batch)
        batch_size = batch_asked or max(
            roomy.largest_batch(everything, self._usual_batch),
            roomy.largest_batch(0, 2 * self._usual_batch) // 2,
            1,
        )
        return (self if batch_asked else roomy).most_shots(batch_size) or min(everything, 1)

    def batch_for(self, shots: int, shots_asked: int | None, batch_asked: int | None) -> int:
        """What was asked for is kept or refused, never trimmed."""
        batch_size = self.largest_batch(shots, batch_asked or self._usual_batch)
        if batch_size < (batch_asked or 1):
            raise DoesNotFit(self.refusal(shots, shots_asked, batch_asked))
        return batch_size

    def refusal(self, needed: int, shots_asked: int | None, batch_asked: int | None) -> str:
        smallest = batch_asked or 1
        limit = f"the model's limit of {self.obstacle(needed, smallest)}"
        if shots_asked and (most := min(self.most_shots(smallest), shots_asked - 1)):
            roomy = self.usual_shots(batch_asked)
            aside = f" ({roomy} leaves room for full batches)" if 0 < roomy < most else ""
            return f"--shots {shots_asked} passes {limit}; --shots {most} fits{aside}."
        if most := self.largest_batch(needed, smallest):
            return f"--batch-size {batch_asked} passes {limit}; --batch-size {most} fits."
        if needed > 1:
            return f"These images pass {limit} beside {needed} shots; choose fewer with --shots."
        if needed:
            return f"Even one example of each class passes {limit}; --shots 0 sends none."
        return f"Even a single query passes {limit}."


def largest(ceiling: int, holds: Callable[[int], bool]) -> int:
    """The largest number from 1 to `ceiling` for which it holds, or 0."""
    if ceiling > 0 and holds(ceiling):  # The usual case, and each try may draw grids.
        return ceiling
    return bisect_left(range(1, ceiling), True, key=lambda number: not holds(number))
