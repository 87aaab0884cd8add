"""Finding out why spot checks fail, with requests that hold only known images."""

import math
import random
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from manyshot.labelers.prompted.checking.evidence import USUAL_HIT_RATE, binomial_tail
from manyshot.labelers.prompted.checking.known import KnownImages
from manyshot.styles.base import Demonstration
from manyshot.task import Labels

Ask = Callable[[Sequence[Demonstration]], Sequence[Labels | None]]
"""Sends one request about these images, and gives each one's labels."""

_ANSWERS_TO_JUDGE = 14
_SMALLEST_BATCH = 3
_SIGNIFICANT = 0.005
_NEARLY_ALWAYS = 0.85
_WEAKEST = 0.4  # Of the way from chance to always right.

Pair = tuple[Labels, Labels]


@dataclass(frozen=True)
class Diagnosis:
    """How to go on: in batches of `size`, expecting `hit_rate`, or with no size, not at all."""

    size: int | None
    hit_rate: float = USUAL_HIT_RATE
    symptom: str = ""
    """What was wrong at the size in use. Blank if nothing but the model's weakness was."""
    works_singly: bool = False


@dataclass(frozen=True)
class _Trial:
    """Known images' expected and given labels, at one batch size."""

    pairs: Sequence[Pair]
    """Of the last third of each request, where faults of counting are at their worst."""
    symptom: str = ""
    """A pattern that no weakness explains."""

    @property
    def hits(self) -> int:
        return sum(expected == given for expected, given in self.pairs)

    @property
    def hit_rate(self) -> float:
        return (self.hits + 0.5) / (len(self.pairs) + 1)

    @property
    def follows_the_images(self) -> bool:
        return not self.symptom and _is_beyond_chance(self.pairs)

    @property
    def is_at_chance(self) -> bool:
        """Whether even a weak model would hardly do so badly."""
        chance, count = _chance(self.pairs), len(self.pairs)
        if len({expected for expected, _ in self.pairs}) < 2:  # Any answers would look like chance.
            return False
        weakest = chance + _WEAKEST * (1 - chance)
        return binomial_tail(count - self.hits, count, 1 - weakest) < _SIGNIFICANT

    def beats(self, other: "_Trial") -> bool:
        from scipy.stats import fisher_exact

        table = [[one.hits, len(one.pairs) - one.hits] for one in (self, other)]
        return bool(fisher_exact(table, alternative="greater").pvalue < 2 * _SIGNIFICANT)


def diagnose(ask: Ask, known: KnownImages, size: int, chance: random.Random) -> Diagnosis:
    """A model is blamed on evidence of a fault, never for want of evidence that it works."""
    trials = [full := _try(ask, known, size, chance)]
    if full.follows_the_images:
        return Diagnosis(size, min(full.hit_rate, USUAL_HIT_RATE))
    symptom = full.symptom or f"it got {full.hits} of {len(full.pairs)} of them right"
    for smaller in [s for s in (size // 4, size // 16) if s >= _SMALLEST_BATCH] + [1] * (size > 1):
        trials.append(trial := _try(ask, known, smaller, chance))
        if not trial.follows_the_images:
            continue
        if not (full.symptom or trial.hit_rate >= _NEARLY_ALWAYS or trial.beats(full)):
            break
        rate = min(trial.hit_rate, USUAL_HIT_RATE)
        return Diagnosis(smaller if smaller > 1 else None, rate, symptom, smaller == 1)
    pooled = _Trial([pair for trial in trials for pair in trial.pairs])
    if full.symptom or (known.are_examples and pooled.is_at_chance):
        return Diagnosis(None, symptom=symptom)
    return Diagnosis(size, pooled.hit_rate)


def _try(ask: Ask, known: KnownImages, size: int, chance: random.Random) -> _Trial:
    """A result that is neither clearly good nor clearly a fault gets a second hearing."""
    first = _try_once(ask, known, size, chance)
    if first.symptom or first.hit_rate >= _NEARLY_ALWAYS:
        return first
    second = _try_once(ask, known, size, chance)
    return _Trial([*first.pairs, *second.pairs], second.symptom)


def _try_once(ask: Ask, known: KnownImages, size: int, chance: random.Random) -> _Trial:
    late = math.ceil(size / 3)
    images = known.draw(size * math.ceil(_ANSWERS_TO_JUDGE / late), chance)
    expected = [image.labels for image in images]
    offsets: dict[int, list[Pair]] = {}
    first: list[Labels | None] = []
    if not known.are_examples:  # What it said before may be the fault's work, so it is asked twice.
        order = chance.sample(range(len(images)), len(images))
        first = _in_batches(ask, [images[i] for i in order], size)
    given = _in_batches(ask, images, size)
    for offset in (0, 1, -1):
        if not known.are_examples:
            by_image = dict(zip(order, _moved(first, offset, size), strict=True))
            expected = [by_image[i] for i in range(len(images))]
        answers = enumerate(zip(expected, _moved(given, offset, size), strict=True))
        offsets[offset] = [
            (one, other)
            for place, (one, other) in answers
            if one is not None and other is not None and (offset or place % size >= size - late)
        ]
    return _Trial(offsets[0], _symptom(offsets, expected, first + given, size, known.are_examples))


def _symptom(
    offsets: dict[int, list[Pair]],
    expected: Sequence[Labels | None],
    given: Sequence[Labels | None],
    size: int,
    is_truth: bool,
) -> str:
    if _is_beyond_chance(offsets[0]):
        return ""
    for shifted in (offsets[1], offsets[-1]):
        if _is_beyond_chance(shifted) and _Trial(shifted).hit_rate > _NEARLY_ALWAYS:
            return "each answer belonged to the image beside its own"
    replies = [set(given[start : start + size]) - {None} for start in range(0, len(given), size)]
    if is_truth and len(set(expected)) == 1:
        return ""
    if len(set[Labels | None]().union(*replies)) == 1:
        return "every image got the same answer" if is_truth else ""
    is_uniform = size > 1 and all(len(one) == 1 for one in replies)
    return "every image in a request got the same answer" if is_uniform else ""


def _in_batches(ask: Ask, images: Sequence[Demonstration], size: int) -> list[Labels | None]:
    return [
        one for start in range(0, len(images), size) for one in ask(images[start : start + size])
    ]


def _moved(answers: Sequence[Labels | None], offset: int, size: int) -> list[Labels | None]:
    """Each place gets the answer that stands `offset` places on in the same request."""
    return [
        answers[place + offset] if 0 <= place % size + offset < size else None
        for place in range(len(answers))
    ]


def _chance(pairs: Sequence[Pair]) -> float:
    """How often these answers would be right if they were dealt to the images at random."""
    expected, given = (Counter(pair[side] for pair in pairs) for side in (0, 1))
    return (
        sum(count * given[labels] for labels, count in expected.items()) / max(len(pairs), 1) ** 2
    )


def _is_beyond_chance(pairs: Sequence[Pair]) -> bool:
    hits = sum(expected == given for expected, given in pairs)
    return binomial_tail(hits, len(pairs), _chance(pairs)) < _SIGNIFICANT
