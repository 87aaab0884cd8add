"""Seeded, class-balanced choices among examples. They go by content, never by name or order."""

from collections import Counter, deque
from collections.abc import Hashable, Iterable, Sequence
from itertools import chain

import numpy as np

from manyshot.core.errors import InputError
from manyshot.core.items import fingerprint
from manyshot.core.task import HUMAN, Example, Task
from manyshot.stats.arrays import Indices


def balanced_rounds(task: Task, examples: Sequence[Example], seed: int) -> list[list[Example]]:
    """Deal all the examples into rounds, so that the first N rounds are N shots.

    After round N each class has N examples or all that it has; in a multi-label task, at least
    N positives and N negatives. Human labels are dealt first.
    """
    deck = sorted(examples, key=lambda e: (e.source != HUMAN, fingerprint(seed, e.item.key)))
    piles: dict[tuple[str, bool], deque[int]] = {}
    for position, example in enumerate(deck):
        for side in _sides(task, example):
            piles.setdefault(side, deque()).append(position)
    rounds: list[list[Example]] = []
    dealt, held = set[int](), Counter[tuple[str, bool]]()
    while len(dealt) < len(deck):
        hand = []
        # Rare labels first: their examples tend to bring the common ones along.
        for side in sorted(piles, key=lambda side: (len(piles[side]), side)):
            pile = piles[side]
            while pile and pile[0] in dealt:
                pile.popleft()
            if pile and held[side] <= len(rounds):
                dealt.add(pile[0])
                hand.append(deck[pile[0]])
                held.update(_sides(task, hand[-1]))
        rounds.append(sorted(hand, key=lambda e: fingerprint("order", seed, e.item.key)))
    return rounds


def most_shots(examples: Sequence[Example]) -> tuple[int, str]:
    """The size and name of the smallest class that has examples."""
    counts = Counter(name for example in examples for name in example.labels)
    return min(((count, name) for name, count in counts.items()), default=(0, ""))


def take_shots(
    task: Task, examples: Sequence[Example], shots: int | None, seed: int
) -> list[Example]:
    """`shots` examples of each class, or all. Smaller choices are nested in larger ones."""
    if shots is None:
        return list(examples)
    most, scarcest = most_shots(examples)
    if shots > 0 and not examples:
        raise InputError(f"--shots {shots} needs --examples.")
    if shots > most:
        raise InputError(
            f"Too few examples for --shots {shots}: the class {scarcest!r} has only {most}."
        )
    return list(chain.from_iterable(balanced_rounds(task, examples, seed)[:shots]))


def assign_folds(examples: Sequence[Example], folds: int, seed: int) -> list[int]:
    """A fold for each example: classes spread evenly, each group and its copies in one fold."""
    units = sorted(
        bound_together(examples),
        key=lambda members: (-len(members), fingerprint(seed, examples[members[0]].item.key)),
    )
    dealt = stratified_folds(([examples[m].labels for m in members] for members in units), folds)
    by_position = {m: fold for members, fold in zip(units, dealt, strict=True) for m in members}
    return [by_position[position] for position in range(len(examples))]


def split_off(
    examples: Sequence[Example], count: int, seed: int
) -> tuple[list[Example], list[Example]]:
    """About `count` of the examples, and at most about half, in the same mix; then the rest."""
    folds = assign_folds(examples, max(2, round(len(examples) / max(count, 1))), seed)
    part = [example for example, fold in zip(examples, folds, strict=True) if fold == 1]
    return part, [example for example, fold in zip(examples, folds, strict=True) if fold != 1]


def apart_from(examples: Sequence[Example], others: Sequence[Example]) -> list[Example]:
    """The examples that no group or content binds to any of the others."""
    units = bound_together([*examples, *others])
    free = (position for unit in units if unit[-1] < len(examples) for position in unit)
    return [examples[position] for position in sorted(free)]


def bound_together(examples: Sequence[Example]) -> list[list[int]]:
    """The positions that no split may part: those that share a `group` or a scene."""
    from scipy.cluster.hierarchy import DisjointSet

    sets = DisjointSet(range(len(examples)))
    first: dict[tuple[str, str | None], int] = {}
    for position, example in enumerate(examples):
        for bond in (("scene", example.item.scene), ("group", example.item.group)):
            if bond[1] is not None:
                sets.merge(position, first.setdefault(bond, position))
    return [sorted(members) for members in sets.subsets()]


def group_numbers(examples: Sequence[Example]) -> Indices:
    """Those that are bound together share a number."""
    numbers = np.zeros(len(examples), dtype=np.intp)
    for number, members in enumerate(bound_together(examples)):
        numbers[members] = number
    return numbers


def stratified_folds(units: Iterable[Sequence[Sequence[Hashable]]], count: int) -> list[int]:
    """A fold for each unit, so that every fold gets a like share of each label.

    A unit is what no split may part, given as the labels of each of its members. Each in turn
    goes to the fold with the fewest of its labels, and among those to the smallest. Stored answers
    depend on the splits, so the same units in the same order must always get the same folds.
    """
    tallies, sizes, folds = [Counter[Hashable]() for _ in range(count)], [0] * count, []
    for members in units:
        labels = [label for member in members for label in member]
        fold = min(range(count), key=lambda f: (sum(tallies[f][n] for n in labels), sizes[f]))
        tallies[fold].update(labels)
        sizes[fold] += len(members)
        folds.append(fold)
    return folds


def _sides(task: Task, example: Example) -> list[tuple[str, bool]]:
    if task.multi_label:
        return [(name, name in example.labels) for name in task.classes]
    return [(example.labels[0], True)]
