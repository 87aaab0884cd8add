"""Matching a model's words to whole class names, never to parts of them."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from itertools import count

from manyshot.core.items import Question
from manyshot.core.task import Labels, Task
from manyshot.inputs.class_names import ClassIndex, fold

# Not + # or -, which tell apart such names as C, C++ and A-.
_STRAY = " \t\"'`*_.,;:!?()[]{}<>\u2018\u2019\u201c\u201d\u3002"
_JOINER = re.compile(r"(?<=\w)[\s_-]+(?=\w)")
_LONGEST_PATH = 1000
_DECORATION = " \t\"'`*."


def _plain(text: str) -> str:
    return " ".join(text.split()).strip(_DECORATION)


def _loose(text: str) -> str:
    return _JOINER.sub(" ", fold(text).strip(_STRAY))


class Matcher:
    """Finds the name that a reply means.

    Tries ever looser spellings. One that two names share matches neither.
    """

    def __init__(self, names: Iterable[str]) -> None:
        spellings: list[Callable[[str], str]] = [str.strip, _plain, fold, _loose]
        self._levels = [(spell, defaultdict[str, set[str]](set)) for spell in spellings]
        self._longest = 0
        for name in names:
            self._longest = max(self._longest, len(name))
            for spell, index in self._levels:
                index[spell(name)].add(name)

    def find(self, text: str) -> str | None:
        # Normalising a long run of accents takes quadratic time, and no spelling is this long.
        if len(" ".join(text.split()).strip(_STRAY)) > 4 * self._longest + 100:
            return None
        for spell, index in self._levels:
            if (spelling := spell(text)) and len(names := index.get(spelling, ())) == 1:
                return next(iter(names))
        return None


class Vocabulary:
    """The words that answer a task: its classes, and words for "unknown" and "no label"."""

    def __init__(self, task: Task) -> None:
        self._task = task
        self.unknown = _unused("unknown", task.classes)
        self.none = _unused("none", task.classes)
        self._beyond_classes = [self.unknown] if task.allow_unknown else []
        self.words = [*task.classes, *self._beyond_classes]
        self._matcher = Matcher([*self.words, self.none] if task.multi_label else self.words)
        self._paths = ClassIndex(task.classes if task.is_tree else (), is_tree=True)

    def spell(self, labels: Labels) -> str:
        return ";".join(labels) or self.none

    def match(self, answer: str | Sequence[str], question: Question | None = None) -> Labels | None:
        """The classes named, or `(self.unknown,)`; None if anything said is off the list."""
        if isinstance(answer, str):
            answer = self._split(answer)
        found = {self._find(text, question) for text in answer}
        if not self._task.multi_label:
            return (name,) if len(found) == 1 and (name := found.pop()) is not None else None
        if found == {self.unknown}:
            return (self.unknown,)
        labels = tuple(name for name in self._task.classes if name in found)
        return labels if len(labels) == len(found) or found == {self.none} else None

    def _split(self, text: str) -> list[str]:
        if not self._task.multi_label or self._matcher.find(text) is not None:
            return [text]
        pieces = text.split(";" if ";" in text else ",")
        return [piece for piece in pieces if piece.strip()] or [text]

    def _leaf(self, text: str) -> str | None:
        """Of a tree, a model may give only the end of a path."""
        found = self._paths.find(_plain(text[:_LONGEST_PATH]))
        return found if found in self._task.classes else None

    def _find(self, text: str, question: Question | None) -> str | None:
        if question is None:
            return self._matcher.find(text) or self._leaf(text)
        choices = list(zip(question.letters, question.choices, strict=True))
        forms = {choice: x for x, choice in choices if question.choices.count(choice) == 1}
        forms |= {f"{x}{mark} {choice}": x for x, choice in choices for mark in ".):"}
        forms |= {word: word for word in (*question.letters, *self._beyond_classes)}
        return forms.get(Matcher(forms).find(text) or "")


def _unused(word: str, classes: Sequence[str]) -> str:
    taken = set(map(_loose, classes))
    candidates = (word + " of these" * repeats for repeats in count())
    return next(candidate for candidate in candidates if candidate not in taken)
