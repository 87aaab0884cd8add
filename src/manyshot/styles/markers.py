"""Taking a model's own markers out of its reply, where a server has left them in."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import takewhile
from typing import NamedTuple

from manyshot.styles.matching import Matcher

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
