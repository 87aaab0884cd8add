"""Finding the answers in a model's text, in time linear in its length.

`unwrap` takes out the model's own markers. A reader for each of the three reply formats then yields
what was said, and leaves judging it to the style.
"""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import takewhile
from typing import Any, NamedTuple

from manyshot.labelers.prompted.styles.matching import Matcher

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

Pairs = list[tuple[str, Any]]

# An answer is all but flat. The bound also limits how many scans can cover one character.
_DEEPEST = 6
_START = re.compile(r'\{\s*"')
_PUNCTUATION = re.compile(r'\\.|[{}\[\]"]', re.DOTALL)

_THINKING_TAG = r"(?:(?:seed:|mm:)?think|thinking|thought)"
_KINDS = {
    "thinks": (
        rf"<{_THINKING_TAG}>|◁think▷|\[THINK\]|<\|START_THINKING\|>|<\|channel>thought"
        r"|<\|open\|>think<\|sep\|>|<\|channel\|>(?:analysis|commentary)"
    ),
    "has_thought": (
        rf"</{_THINKING_TAG}>|◁/think▷|\[/THINK\]|<\|END_THINKING\|>|<channel\|>"
        r"|<\|close\|>think<\|sep\|>"
        r"|<\|channel\|>final ?(?:<\|constrain\|>[\w ]{0,20})?<\|message\|>"
    ),
    "opens": r"(?i:<answer>)|<\|(?:begin_of_box|START_RESPONSE)\|>|<\|open\|>response<\|sep\|>",
    "closes": r"(?i:</answer>)|<\|(?:end_of_box|END_RESPONSE)\|>|<\|close\|>response<\|sep\|>",
    "ends": (
        r"<\|(?:im_end|im_assistant|eot_id|eom_id|eot|end|return|call|endoftext|end_of_text"
        r"|user|observation|END_OF_TURN_TOKEN)\|>|<\|close\|>message<\|sep\|>|<turn\|>"
        r"|<(?:end_of_turn|end_of_utterance|eos|EOT|/s)>|\[(?:EOT|EOS)\]|\[e~\["
        "|<\uff5cend\u2581of\u2581sentence\uff5c>"
    ),
}
_MARKER = re.compile("|".join(f"(?P<{kind}>{pattern})" for kind, pattern in _KINDS.items()))
_BOXED = re.compile(r"\\boxed\{(?:\\text\{([^{}]*)\}|([^{}]*))\}")
_ANSWER_LINE = re.compile(r"\s*(?:\d{1,9} *\||---|Answer\b)")
# A line of any of the reply formats, or one that stands between two such.
_PART_OF_AN_ANSWER = re.compile(
    r"""\s*+(?:$|```|---|[{}\[\]]|"\w+"\s*:|\W*+\d{1,9} *\||(?:Answer|Confidence)[\w ]*:)"""
)
_BEFORE_A_LABEL = tuple('|:;,"[')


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


def objects_in(text: str) -> Iterator[Pairs]:
    """Every object, the inner ones too."""
    return (object_at(text, start.start()) for start in _START.finditer(text))


def object_at(text: str, start: int) -> Pairs:
    """The fields of the object that starts here, in order and with any repeats.

    Only a closed object has any, so a reply that was cut off is never patched into a label.
    """
    if not _START.match(text, start) or (end := _end(text, start)) is None:
        return []
    try:
        # On a slice, because each error counts the lines of the whole text before it.
        pairs: Pairs = json.loads(text[start:end], object_pairs_hook=_Object).pairs
    except ValueError:
        return []
    return pairs


class _Object(dict[str, Any]):
    """An object that remembers a key that came twice."""

    def __init__(self, pairs: Pairs) -> None:
        super().__init__(pairs)
        self.pairs = pairs


def _end(text: str, start: int) -> int | None:
    depth, in_string = 0, False
    for mark in _PUNCTUATION.finditer(text, start):
        if mark[0] == '"':
            in_string = not in_string
        elif not in_string:
            depth += 1 if mark[0] in "{[" else -1
            if depth > _DEEPEST or mark[0].startswith("\\"):
                return None
            if depth == 0:
                return mark.end()
    return None


class _Piece(NamedTuple):
    """Text, the kind of the marker that follows it, and where that marker ends."""

    text: str
    kind: str | None
    end: int


def unwrap(text: str, names: Sequence[str]) -> str:
    """The answer alone: no thinking, no wrappers, and nothing after the end of the turn.

    What could be one of `names`, or part of one, is left as it is.
    """
    if not any("\\boxed" in name for name in names):
        text = _BOXED.sub(r"<|begin_of_box|>\1\2<|end_of_box|>", text)
    kept: list[str] = []
    has_text = holds_lines = False
    for before, kind, after in _without_thinking(_pieces(text, names)):
        kept.append(before)
        has_text = has_text or bool(before.strip())
        if kind == "ends" and has_text:
            return "".join(kept) + "\n"
        if kind == "opens":  # A wrapper may hold whole lines, or just the label within one.
            in_line = before.rstrip(" ").endswith("|")
            holds_lines = not in_line and bool(_ANSWER_LINE.match(text, after))
        if kind in ("opens", "closes") and holds_lines:
            kept.append("\n")
            holds_lines = kind == "opens"
    return "".join(kept)


def conclusion(thinking: str) -> str:
    """The answer that a model's reasoning ends with, if any. A draft that it left is none."""
    if any(marker.lastgroup == "has_thought" for marker in _MARKER.finditer(thinking)):
        return thinking
    lines = thinking.strip().splitlines()
    if len(lines) == 1 and not set("{.") & set(thinking):  # It may be a bare label.
        return lines[0]
    last = list(takewhile(_PART_OF_AN_ANSWER.match, reversed(lines)))
    return "\n".join(reversed(last)).strip()


def _without_thinking(pieces: Iterable[_Piece]) -> list[_Piece]:
    kept: list[_Piece] = []
    thinking = has_thought = False
    for piece in pieces:
        if not thinking:
            kept.append(piece)
        if piece.kind == "thinks":
            thinking = True
        elif piece.kind == "has_thought":
            if not thinking:  # Some chat templates open the block themselves, in the prompt.
                kept.clear()
            thinking, has_thought = False, True
        elif piece.kind == "ends" and has_thought and not thinking:
            break  # Whatever follows is a turn of the model's own making.
    return kept


def _pieces(text: str, names: Sequence[str]) -> Iterator[_Piece]:
    position = 0
    for marker in _markers(text, names):
        yield _Piece(text[position : marker.start()], marker.lastgroup, marker.end())
        position = marker.end()
    yield _Piece(text[position:], None, len(text))


def _markers(text: str, names: Sequence[str]) -> Iterator[re.Match[str]]:
    """Leave out one that is in a name, or stands for a label as `[EOS]` does for the class EOS."""
    if not _MARKER.search(text):
        return
    matcher, spelt = Matcher(names), "\n".join(names).casefold()
    for marker in _MARKER.finditer(text):
        if marker[0].casefold() in spelt:
            continue
        before = text[max(marker.start() - 8, 0) : marker.start()].rstrip(" *`'")
        if not (before.endswith(_BEFORE_A_LABEL) and matcher.find(marker[0])):
            yield marker
