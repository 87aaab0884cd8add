"""Styles worded by a Jinja template: the built-in ones, and users' own files."""

import json
import secrets
from collections import defaultdict
from collections.abc import Container, Sequence
from functools import lru_cache
from importlib.resources import files
from itertools import chain
from pathlib import Path
from typing import Any

from jinja2 import StrictUndefined, TemplateSyntaxError
from jinja2.sandbox import SandboxedEnvironment

from manyshot.core.errors import InputError
from manyshot.core.items import Question, fingerprint
from manyshot.core.prompt import Part, Picture, Prompt
from manyshot.core.task import Labels, Prediction, Status, Task
from manyshot.inputs.tables.cells import read_short_text
from manyshot.labelers.prompted.styles.matching import Vocabulary
from manyshot.labelers.prompted.styles.replies import (
    ParsedAnswer,
    read_fields,
    read_json,
    read_lines,
    unwrap,
)
from manyshot.labelers.prompted.styles.style import Demonstration, Posed, Subject, picture_of

BUILT_IN = ("compact", "json", "paper", "paper2", "paper3")

_READING_VERSION = 1
_MOST_CHARACTERS = 1_000_000
_JINJA = SandboxedEnvironment(
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
# Each plan makes several styles, and compiling would be most of its time.
_compiled = lru_cache(maxsize=16)(_JINJA.from_string)


class TemplateStyle:
    """A style whose wording is a Jinja template, built in or the user's."""

    cells = 1

    def __init__(self, style: str, task: Task, source: str = "") -> None:
        """`style` is a built-in name, or the path of a template. A `source` rewords it."""
        self._name = style if style in BUILT_IN else "template"
        self._origin = style
        self._task = task
        self._vocabulary = Vocabulary(task)
        source = source or _source_of(style)
        self._more: dict[str, Any] = {}
        self._uses_fields = "confidence score" in source.lower()
        self.key = fingerprint(self._name, source, _READING_VERSION)
        if task.instruction and "instruction" not in source:
            raise InputError(f"The template {style} has no {{{{ instruction }}}} to put it in.")
        try:
            self._template = _compiled(source)
        except TemplateSyntaxError as error:
            raise InputError(f"{style}, line {error.lineno}: {error.message}") from error
        except (MemoryError, RecursionError, SyntaxError):  # From Jinja's parser, or Python's.
            raise InputError(f"The template {style} is nested too deeply to be read.") from None

    def write(self, shown: Sequence[Demonstration], queries: Sequence[Subject]) -> Prompt:
        marks = _Marks()
        labelled = [(s.subject, s.labels) for s in shown if s.labels is not None]
        variables = {
            "style": self._name,
            "classes": list(self._task.classes),
            "descriptions": dict(self._task.descriptions),
            "instruction": self._task.instruction,
            "multi_label": self._task.multi_label,
            "unknown": self._vocabulary.unknown if self._task.allow_unknown else "",
            "none": self._vocabulary.none,
            "is_text": any(isinstance(query, Posed) for query in queries),
            "context": [marks.fields(s.subject) for s in shown if s.labels is None],
            "examples": [marks.fields(s, label=self._spell(x)) for s, x in labelled],
            "queries": [marks.fields(query, id=i) for i, query in enumerate(queries, 1)],
            "end_of_prefix": marks.end_of_prefix,
        }
        try:
            text = self._template.render(variables | self._more)
        except Exception as error:  # A user's template can raise whatever its expressions do.
            raise InputError(f"The template {self._origin} failed: {error}.") from error
        prefix, _, suffix = text.rpartition(marks.end_of_prefix)
        prompt = Prompt(marks.parts(prefix), marks.parts(suffix), self._schema())
        if sum(isinstance(part, Picture) for part in prompt.parts) != len(marks.pictures):
            raise InputError(
                f"The template {self._origin} must show every example's and query's image once."
            )
        return prompt

    def read(
        self, text: str, questions: Sequence[Question | None], cut_off: bool
    ) -> dict[int, Prediction]:
        choices = [choice for question in questions if question for choice in question.choices]
        said = unwrap(text, [*self._task.classes, *choices])
        whole_lines = said[: said.rfind("\n") + 1] if cut_off else said
        parsed = list(chain(read_lines(whole_lines), read_fields(whole_lines), read_json(said)))
        ids = {readings[0].id for readings in parsed}
        if _is_miscounted(ids, len(questions)):
            return {}
        by_position = defaultdict(list)
        for readings in parsed:
            number = 1 if readings[0].id is None and len(questions) == 1 else readings[0].id
            if number is not None and 1 <= number <= len(questions):
                by_position[number - 1].append(self.judge(readings, questions[number - 1]))
        if not parsed and len(questions) == 1 and not cut_off:
            bare = self.judge([ParsedAnswer(1, text), ParsedAnswer(1, said)], questions[0])
            return {0: bare} if bare.status.answered else {}
        kept = {position: self._merged(answers) for position, answers in by_position.items()}
        return {position: answer for position, answer in kept.items() if answer is not None}

    def sample_answer(self, labels: Labels) -> str:
        label = self._vocabulary.spell(labels)
        if self._name == "json":
            return json.dumps({"id": 25, "label": label, "confidence": 90}) + ", "
        if self._uses_fields:
            frame = "---{} FORMAT TEMPLATE FOR QUESTION 25---\n"
            fields = f"Answer Choice 25: {label}\nConfidence Score 25: 0.9\n"
            return frame.format("BEGIN") + fields + frame.format("END")
        return f"25|{label}|90\n"

    def judge(self, readings: Sequence[ParsedAnswer], question: Question | None) -> Prediction:
        for parsed in readings:
            labels = self._vocabulary.match(parsed.label, question)
            if labels == (self._vocabulary.unknown,):
                return Prediction(Status.UNKNOWN, confidence=parsed.confidence)
            if labels is not None:
                return Prediction(Status.OK, labels, parsed.confidence)
        words = str(readings[0].label).strip()[:80]
        return Prediction(Status.UNANSWERED, reason=f"the answer {words!r} is not a class")

    def _merged(self, answers: Sequence[Prediction]) -> Prediction | None:
        return agreed(answers)

    def _spell(self, labels: Labels) -> str:
        return self._vocabulary.spell(labels)

    def _label_schema(self) -> dict[str, Any]:
        label = {"type": "string", "enum": self._vocabulary.words}
        return {"type": "array", "items": label} if self._task.multi_label else label

    def _schema(self) -> dict[str, Any] | None:
        if self._name != "json":
            return None
        label = self._label_schema()
        answer = _object(id={"type": "integer"}, label=label, confidence={"type": "integer"})
        return _object(answers={"type": "array", "minItems": 1, "items": answer})


class _Marks:
    """Stand-ins for pictures while a template renders, which no user's text can imitate."""

    def __init__(self) -> None:
        self._mark = secrets.token_hex(8)
        self.end_of_prefix = secrets.token_hex(8)
        self.pictures: list[Picture] = []

    def fields(self, subject: Subject, **more: object) -> dict[str, object]:
        image = ""
        if picture := picture_of(subject):
            image = f"{self._mark}{len(self.pictures)}{self._mark}"
            self.pictures.append(picture)
        if not isinstance(subject, Posed):
            return {"image": image, **more}
        # A question starts with its image, so that any template for questions shows that too.
        asked = subject.question
        choices = dict(zip(asked.letters, asked.choices, strict=True))
        return {"image": "", "question": image + asked.text, "choices": choices, **more}

    def parts(self, text: str) -> tuple[Part, ...]:
        pieces = text.replace(self.end_of_prefix, "").split(self._mark)
        parts: list[Part] = []
        for index, piece in enumerate(pieces):
            if index % 2:
                parts.append(self.pictures[int(piece)])
            elif piece.strip():
                parts.append(piece)
            elif 0 < index < len(pieces) - 1:
                parts.append("-")  # Some servers fuse pictures that touch; some refuse blank text.
        return tuple(parts)


def built_in(name: str) -> str:
    """Stored answers are keyed by a template's source, so any edit has them paid for again."""
    return files(__package__).joinpath(f"templates/{name}.jinja").read_text("utf-8")


def _source_of(style: str) -> str:
    if style in BUILT_IN:
        return built_in("paper" if style.startswith("paper") else "compact")
    if not Path(style).is_file():
        raise InputError(f"The style {style!r} is neither a file nor one of {', '.join(BUILT_IN)}.")
    return read_short_text(Path(style), _MOST_CHARACTERS, "a template")


def _is_miscounted(ids: Container[int | None], queries: int) -> bool:
    """Numbering that starts early or runs late puts answers on the wrong images."""
    return (0 in ids and queries not in ids) or (queries > 1 and queries + 1 in ids)


def agreed(answers: Sequence[Prediction]) -> Prediction | None:
    """An id that was answered twice counts only if the answers agree."""
    return answers[0] if len({(a.status, a.labels) for a in answers}) == 1 else None


def _object(**properties: Any) -> dict[str, Any]:
    return {
        "type": "object",
        "properties": properties,
        "required": list(properties),
        "additionalProperties": False,
    }
