"""Searching for each collage's best order. All collages' candidates are scored together.

An order lists images cell by cell, row by row, collage by collage.
"""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from itertools import combinations, islice, permutations

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from manyshot.core.streams import chunks
from manyshot.stats.arrays import Indices

Features = NDArray[np.float32]
Scores = NDArray[np.float32]

Scorer = Callable[[Indices, Indices], Scores]
"""From some collages' numbers (G,) and candidate orders for them (G, P, cells), fitness (G, P)."""

_ORDERS_AT_ONCE = 2000


def adjacency(side: int) -> NDArray[np.bool_]:
    """(cells, cells): which share an edge."""
    rows, columns = np.divmod(np.arange(side**2), side)
    return np.asarray(abs(rows[:, None] - rows) + abs(columns[:, None] - columns) == 1)


def whole_collages(order: Indices, cells: int) -> Indices:
    """(collages, cells), without the part-filled last one."""
    return order[: len(order) - len(order) % cells].reshape(-1, cells)


def with_collages(order: Indices, collages: Indices) -> Indices:
    """The order with its whole collages replaced."""
    return np.concatenate([collages.ravel(), order[collages.size :]])


@dataclass(frozen=True)
class Evolution:
    """The settings of the genetic search.

    The paper's settings for 3x3. It gives no rates: children refill the population.
    """

    population: int = 100
    parents: int = 20
    generations: int = 10
    patience: int = 3
    """A collage is finished after this many generations without a better order."""
    mutation_rate: float = 0.2

    @staticmethod
    def for_cells(cells: int) -> "Evolution":
        return Evolution(population=5, parents=3, generations=5) if cells == 4 else Evolution()

    def lasting(self, steps: int) -> "Evolution":
        """Runs until one more generation would score more than `steps` candidates."""
        generations = (steps - self.population) // (self.population - self.parents)
        return replace(self, generations=generations, patience=generations + 1)


@dataclass(frozen=True)
class SearchResult:
    """The best order that a search found for each collage."""

    orders: Indices
    """(collages, cells): which of a collage's images goes in each cell."""
    fitness: Scores
    steps: float
    """Candidates scored for a collage, on average."""
    history: list[Indices] = field(default_factory=list)
    """The best orders of each generation, from the random first."""


def genetic(
    score: Scorer, count: int, cells: int, random: Generator, settings: Evolution | None = None
) -> SearchResult:
    """Algorithm 1 of the CollagePrompt paper, for `count` collages at once."""
    settings = settings or Evolution.for_cells(cells)
    active, stale = np.arange(count), np.zeros(count, dtype=int)
    first = _shuffles((count, settings.population), cells, random)
    parents, fitness = _fittest(first, score(active, first), settings.parents)
    steps, history = count * settings.population, [parents[:, 0].copy()]
    for _ in range(settings.generations):
        if not len(active := np.flatnonzero(stale < settings.patience)):
            break
        children = _cross(parents[active], settings.population - settings.parents, random)
        _mutate(children, settings.mutation_rate, random)
        before = fitness[active, 0]
        parents[active], fitness[active] = _fittest(
            np.hstack([parents[active], children]),
            np.hstack([fitness[active], score(active, children)]),
            settings.parents,
        )
        stale[active] = np.where(fitness[active, 0] > before, 0, stale[active] + 1)
        steps += children.size // cells
        history.append(parents[:, 0].copy())
    return SearchResult(parents[:, 0], fitness[:, 0], steps / count, history)


def random_search(
    score: Scorer, count: int, cells: int, random: Generator, steps: int
) -> SearchResult:
    return _best_of(score, count, [_shuffles((count, steps), cells, random)])


def exhaustive(score: Scorer, count: int, cells: int, steps: int | None = None) -> SearchResult:
    """Every order, or with `steps` the first so many, as in the paper's brute force."""
    orders = islice(permutations(range(cells)), steps)
    batches = (
        np.broadcast_to(np.array(batch), (count, len(batch), cells))
        for batch in chunks(orders, _ORDERS_AT_ONCE)
    )
    return _best_of(score, count, batches)


def polish(score: Scorer, found: SearchResult) -> SearchResult:
    """Make the best swap of two cells, until none helps."""
    orders, fitness = found.orders.copy(), found.fitness.copy()
    count, cells = orders.shape
    swaps = np.tile(np.arange(cells), (math.comb(cells, 2), 1))
    for swap, (a, b) in zip(swaps, combinations(range(cells), 2), strict=True):
        swap[[a, b]] = b, a
    active, steps = np.arange(count), 0
    while len(active):
        candidates = orders[active][:, swaps]
        steps += candidates.size // cells
        best, scores = _fittest(candidates, score(active, candidates), 1)
        better = scores[:, 0] > fitness[active]
        active = active[better]
        orders[active], fitness[active] = best[better, 0], scores[better, 0]
    return SearchResult(orders, fitness, found.steps + steps / count, [*found.history, orders])


def _best_of(score: Scorer, count: int, batches: Iterable[Indices]) -> SearchResult:
    winners, steps = [], 0
    for batch in batches:
        winners.append(_fittest(batch, score(np.arange(count), batch), 1))
        steps += batch.shape[1]
    orders, fitness = _fittest(
        np.hstack([orders for orders, _ in winners]), np.hstack([f for _, f in winners]), 1
    )
    return SearchResult(orders[:, 0], fitness[:, 0], steps)


def _shuffles(shape: tuple[int, int], cells: int, random: Generator) -> Indices:
    return random.random((*shape, cells)).argsort(axis=-1)


def _fittest(orders: Indices, fitness: Scores, keep: int) -> tuple[Indices, Scores]:
    rows = np.arange(len(orders))[:, None]
    ranks = np.argsort(-fitness, axis=1, kind="stable")[:, :keep]
    return orders[rows, ranks], fitness[rows, ranks]


def _cross(parents: Indices, children: int, random: Generator) -> Indices:
    """Each cell comes from either parent. Repeats are blanked, and the rest fill in at random."""
    count, kept, cells = parents.shape
    rows, one = np.arange(count)[:, None], random.integers(kept, size=(count, children))
    other = (one + random.integers(1, kept, size=one.shape)) % kept
    mothers, fathers = (parents[rows, chosen].reshape(-1, cells) for chosen in (one, other))
    each = np.arange(len(mothers))[:, None]
    from_mother = random.random(mothers.shape) < 0.5
    placed = np.empty_like(from_mother)
    placed[each, mothers] = from_mother
    blank = ~from_mother & placed[each, fathers]
    placed[each, fathers] |= ~from_mother
    unplaced_first = (random.random(placed.shape) + placed).argsort(axis=1)
    fill = unplaced_first[each, blank.cumsum(axis=1) - 1]
    crossed = np.where(blank, fill, np.where(from_mother, mothers, fathers))
    return np.asarray(crossed).reshape(count, children, cells)


def _mutate(orders: Indices, rate: float, random: Generator) -> None:
    """An order has no bit to invert, so two cells swap."""
    cells = orders.shape[-1]
    collage, child = np.nonzero(random.random(orders.shape[:2]) < rate)
    a = random.integers(cells, size=len(child))
    b = (a + random.integers(1, cells, size=len(child))) % cells
    orders[collage, child, a], orders[collage, child, b] = (
        orders[collage, child, b],
        orders[collage, child, a],
    )
