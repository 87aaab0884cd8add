"""The three reply formats. Each reader yields what was said, and leaves judging it to the style."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

from manyshot.styles.objects import objects_in

# No two repeats in a row may compete for the same characters: a long run of them would hang.
_LINE = re.compile(
    r"^[ \t|*`<>\-]*(?:(?:image|question|id)[ :]*)?(\d{1,9})[ \t*`>:.]*\|(.*)$",
    re.IGNORECASE | re.MULTILINE,
)
_FIELD = re.compile(
    r"^[ \t*#\-]*(answer(?: choice)?|confidence(?: score)?) *+(\d{1,9})?[ *]*:(.*)$",
    re.IGNORECASE | re.MULTILINE,
)
_NUMBER = re.compile(
    r"[\s*`<\[]*(?:confidence[ :=]*)?(\d*\.\d+|\d+) ?(%?)[\s*`>\].]*", re.IGNORECASE
)
_ANY_CONFIDENCE = re.compile(
    r"\W*+(?:confidence\W*+)?(?:\d[\d./%-]*+|high|medium|low|n/a)\W*+"
    r"|(?:\W*+confidence)?(?=.*[./%-])\W*+",  # A dash or the like, in place of a number.
    re.IGNORECASE,
)


@dataclass(frozen=True)
class ParsedAnswer:
    """One answer as a reply wrote it, before it is matched to a class."""

    id: int | None
    label: str | Sequence[str]
    confidence: float | None = None


def read_lines(text: str) -> Iterator[list[ParsedAnswer]]:
    """`<id>|<label>|<confidence>`."""
    return (readings_of(int(number), line) for number, line in _LINE.findall(text))


def readings_of(number: int, line: str) -> list[ParsedAnswer]:
    """`<label>|<confidence>`. A class name may hold a `|`, so it can have two readings."""
    rest = line.rstrip(" \t\r").removesuffix("|")
    label, bar, last = rest.rpartition("|")
    whole = ParsedAnswer(number, rest)
    if bar and _ANY_CONFIDENCE.fullmatch(last):
        return [ParsedAnswer(number, label, _confidence(last, scale=100)), whole]
    return [whole]


def read_fields(text: str) -> Iterator[list[ParsedAnswer]]:
    """`Answer Choice 3:` and `Confidence Score 3:`, the number optional."""
    fields = [(n[0].lower(), int(i) if i else None, value) for n, i, value in _FIELD.findall(text)]
    scores = {number: _confidence(value, scale=1) for kind, number, value in fields if kind == "c"}
    for kind, number, value in fields:
        if kind == "a":
            yield [ParsedAnswer(number, value, scores.get(number))]


def read_json(text: str) -> Iterator[list[ParsedAnswer]]:
    """Objects with an `id` and a `label`, wherever they are."""
    for answer in map(dict, objects_in(text)):
        with suppress(ValueError, KeyError):
            label = answer["label"]
            yield [
                ParsedAnswer(
                    int(str(answer["id"])),
                    list(map(str, label)) if isinstance(label, list) else _as_text(label),
                    _confidence(str(answer.get("confidence")), scale=100),
                )
            ]


def _as_text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value)


def _confidence(text: str, scale: int) -> float | None:
    """Models mix up the scales; 0.9 and 90 each have only one sensible meaning."""
    if not (match := _NUMBER.fullmatch(text)):
        return None
    value = float(match[1])
    is_fraction = not match[2] and value <= 1 and (scale == 1 or "." in match[1])
    value = value if is_fraction else value / 100
    return value if value <= 1 else None
