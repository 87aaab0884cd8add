"""Classes as paths, such as `Fruit/Apple/Granny-Smith`. A task's classes are its tree's leaves."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import lru_cache
from itertools import accumulate

SEPARATOR = "/"
SURE = 0.9
"""How likely a row's `sure_label` is, at the least."""


@lru_cache(2**16)
def lineage(name: str) -> tuple[str, ...]:
    """The paths from the top level down to this one."""
    return tuple(accumulate(name.split(SEPARATOR), lambda above, own: above + SEPARATOR + own))


def depth_of(names: Iterable[str]) -> int:
    return max((len(lineage(name)) for name in names), default=0)


def at_level(name: str, level: int | None) -> str:
    """From 1. A leaf stands for itself at every level below its own, and at None."""
    return lineage(name)[:level][-1]


def branches_of(names: Iterable[str]) -> list[str]:
    """The paths that have others below them."""
    return list(dict.fromkeys(above for name in names for above in lineage(name)[:-1]))


def steps_of(path: str) -> list[str]:
    """The names along a path, however it was spaced."""
    return [name.strip() for name in path.split(SEPARATOR) if name.strip()] or [path]


def sure_class(label: str, confidence: float, scores: Mapping[str, float]) -> str:
    """The deepest class whose leaves' scores add up to `SURE`, or ''.

    Doubt that the scores do not explain, as of a false find or an unfamiliar image, is no class's.
    """
    if confidence >= SURE:
        return label
    others = {name: score for name, score in scores.items() if name != label}
    scale = min(1, (1 - confidence) / (sum(others.values()) or 1))
    sums = defaultdict(float, dict.fromkeys(lineage(label), confidence))
    for name, score in others.items():
        for path in lineage(name):
            sums[path] += scale * score
    return max((path for path, total in sums.items() if total >= SURE), key=len, default="")
