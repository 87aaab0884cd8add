"""How strongly replies suggest that their answers do not belong to their images."""

import math
from collections import Counter
from collections.abc import Sequence

from manyshot.labelers.prompted.checking.known import Reading
from manyshot.task import Labels

USUAL_HIT_RATE = 0.95
"""How often a sound model gets a known image right, until a trial has measured it."""


def suspicion(reading: Reading, hit_rate: float, classes: int) -> float:
    """The log odds, from its checks, that a reply is unrelated to its images and is not sound.

    An unrelated answer is right as often as its label is common in the reply, so a hit on the
    only label that a reply ever gives says nothing.
    """
    counts, total = Counter(reading.labels), 0.0
    for expected, given in reading.checks:
        others = counts[expected] - (expected == given)
        by_chance = min((others + 1 / classes) / len(reading.labels), hit_rate)
        is_hit = expected == given
        total += math.log(by_chance / hit_rate if is_hit else (1 - by_chance) / (1 - hit_rate))
    return total


def surprise(labels: Sequence[Labels]) -> float:
    """The log odds against another batch of shuffled images getting these labels in this order."""
    return -sum(count * math.log(count / len(labels)) for count in Counter(labels).values())


def binomial_tail(hits: int, count: int, chance: float) -> float:
    """The chance of so many hits or more."""
    return sum(
        math.comb(count, some) * chance**some * (1 - chance) ** (count - some)
        for some in range(hits, count + 1)
    )
