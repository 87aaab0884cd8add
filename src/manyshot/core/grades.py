"""An attribute, which is one of several questions about each image, and the order of its grades."""

import csv
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

_FEWEST_GRADES = 3
_NUMBERED = re.compile(r"(\D*?)(-?\d+(?:\.\d+)?)(\D*)")
_LADDER = (
    "none no absent healthy normal",
    "trace minimal negligible",
    "low mild slight light small minor poor",
    "medium moderate intermediate average fair",
    "high severe heavy large major good",
    "extreme critical excellent",
)
_RUNGS = {word: rung for rung, words in enumerate(_LADDER) for word in words.split()}
_MIDDLE = _RUNGS["medium"]


class Attribute(NamedTuple):
    """A column of the examples, with its grades from the lowest if the user listed them."""

    name: str
    grades: tuple[str, ...] = ()


def read_attributes(given: Any) -> tuple[Attribute, ...]:
    """From `name` or `name=low,high`, several of those, or a mapping from names to grades."""
    found = []
    several = given.items() if isinstance(given, Mapping) else given
    for one in [given] if isinstance(given, str) else several:
        name, grades = one.partition("=")[::2] if isinstance(one, str) else one
        if isinstance(grades, str):
            grades = next(csv.reader([grades], skipinitialspace=True))
        found.append(Attribute(str.strip(name), tuple(map(str, grades or ()))))
    if len({one.name.casefold() for one in found} - {""}) < len(found):
        raise ValueError(given)
    return tuple(found)


def as_grades(classes: Sequence[str]) -> tuple[str, ...] | None:
    """From the lowest, if they differ only in a number, or are all usual words for an amount."""
    numbered = [found for name in classes if (found := _NUMBERED.fullmatch(name))]
    if len({(found[1], found[3]) for found in numbered}) == 1:
        # In `grade-2`, the hyphen is no minus sign.
        ranks = {n[0]: float(n[2].lstrip("-") if n[1].strip() else n[2]) for n in numbered}
    else:
        ranks = {name: rank for name in classes if (rank := _rank_of_words(name)) is not None}
    is_whole = len({*ranks.values()}) == len(classes) >= _FEWEST_GRADES
    return tuple(sorted(classes, key=ranks.__getitem__)) if is_whole else None


def _rank_of_words(name: str) -> float | None:
    word = re.sub(r"[\s_-]", "", name.lower())
    if (rung := _RUNGS.get(word.removeprefix("very"))) is None:
        return None
    return rung + word.startswith("very") * (0.5 if rung > _MIDDLE else -0.5)
