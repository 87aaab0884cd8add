"""Several attributes as one task, and the style that asks about them all at once."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

from manyshot.core.items import Question
from manyshot.core.task import Labels, Prediction, Status, Task
from manyshot.labelers.prompted.styles.matching import Matcher, Vocabulary
from manyshot.labelers.prompted.styles.replies import ParsedAnswer
from manyshot.labelers.prompted.styles.template import TemplateStyle, agreed, built_in


@dataclass(frozen=True)
class JointTask(Task):
    """Its classes are `<attribute>=<word>`, for every word that answers an attribute.

    An example or an answer has any of them, and an answer's `scores` are their confidences.
    """

    parts: Mapping[str, Task] = field(default_factory=dict)

    @classmethod
    def of(cls, parts: Mapping[str, Task]) -> Self:
        classes, described = list[str](), dict[str, str]()
        for name, task in parts.items():
            words = Vocabulary(task)
            classes += (f"{name}={word}" for word in words.words + [words.none] * task.multi_label)
            described |= {f"{name}={label}": text for label, text in task.descriptions.items()}
        instruction = "\n".join(dict.fromkeys(task.instruction for task in parts.values()))
        return cls(tuple(classes), described, instruction.strip(), multi_label=True, parts=parts)

    @cached_property
    def vocabularies(self) -> dict[str, Vocabulary]:
        return {name: Vocabulary(task) for name, task in self.parts.items()}

    def tagged(self, name: str, labels: Labels) -> Labels:
        return tuple(f"{name}={word}" for word in labels or [self.vocabularies[name].none])

    def words_for(self, name: str, labels: Labels) -> Labels:
        start = f"{name}="
        return tuple(label.removeprefix(start) for label in labels if label.startswith(start))

    def part_of(self, name: str, answer: Prediction) -> Prediction:
        """What it says about one attribute."""
        if answer.status is not Status.OK:
            return answer
        words, vocabulary = self.words_for(name, answer.labels), self.vocabularies[name]
        if not words:
            return Prediction(Status.UNANSWERED, reason="the reply gave none of its labels")
        sure = (answer.scores or {}).get(f"{name}={words[0]}")
        status = Status.UNKNOWN if words == (vocabulary.unknown,) else Status.OK
        labels = tuple(word for word in words if word not in (vocabulary.unknown, vocabulary.none))
        return Prediction(status, labels, sure, source=answer.source)


def as_checked(task: Task, labels: Labels | None) -> Labels | None:
    """What a spot check compares. One attribute shows a fault, and an example may lack others."""
    if labels is None or not isinstance(task, JointTask):
        return labels
    return task.words_for(next(iter(task.parts)), labels) or None


class JointStyle(TemplateStyle):
    """Each attribute has its own line in a reply, so a fault in one leaves the others standing."""

    def __init__(self, style: str, task: JointTask) -> None:
        super().__init__(style, task, built_in("attributes"))
        self._joint, self._names = task, Matcher(task.parts)
        self._styles = {name: TemplateStyle(style, part) for name, part in task.parts.items()}
        self._more = {"attributes": [(n, t, task.vocabularies[n]) for n, t in task.parts.items()]}
        names = "|".join(map(re.escape, task.parts))
        self._named = re.compile(rf"[\s*`\"]*({names})[\s*`\"]*[=:|](.*)", re.IGNORECASE)

    def judge(self, readings: Sequence[ParsedAnswer], question: Question | None) -> Prediction:
        for parsed in readings:
            found = self._named.match(str(parsed.label))
            if not (found and (name := self._names.find(found[1]))):
                continue
            own = self._styles[name].judge([replace(parsed, label=found[2])], None)
            if own.status.answered:
                unknown = (self._joint.vocabularies[name].unknown,)
                labels = self._joint.tagged(
                    name, own.labels if own.status is Status.OK else unknown
                )
                scores = {} if own.confidence is None else dict.fromkeys(labels, own.confidence)
                return Prediction(Status.OK, labels, scores=scores)
        return Prediction(Status.UNANSWERED, reason="the reply gave none of its labels")

    def sample_answer(self, labels: Labels) -> str:
        """With the longest class of any attribute that the labels leave out."""
        lines = []
        for name, task in self._joint.parts.items():
            words = self._joint.words_for(name, labels) or (max(task.classes, key=len),)
            said = ";".join(words) if task.multi_label else max(words, key=len)
            lines.append(self._styles[name].sample_answer((f"{name}={said}",)))
        return "".join(lines)

    def _merged(self, answers: Sequence[Prediction]) -> Prediction | None:
        by_name = defaultdict(list)
        for name in self._joint.parts:
            for answer in answers:
                if self._joint.words_for(name, answer.labels):
                    by_name[name].append(answer)
        if not (kept := list(filter(None, map(agreed, by_name.values())))):
            return None if by_name else answers[0]
        labels = tuple(label for one in kept for label in one.labels)
        scores = {label: sure for one in kept for label, sure in (one.scores or {}).items()}
        return Prediction(Status.OK, labels, scores=scores or None)

    def _spell(self, labels: Labels) -> str:
        """A grid of mixed examples comes with its own wording."""
        said = ((name, self._joint.words_for(name, labels)) for name in self._joint.parts)
        return ", ".join(f"{name}={';'.join(words)}" for name, words in said if words) or labels[0]

    def _label_schema(self) -> dict[str, Any]:
        is_listable = not any(task.multi_label for task in self._joint.parts.values())
        return {"type": "string"} | ({"enum": list(self._joint.classes)} if is_listable else {})
