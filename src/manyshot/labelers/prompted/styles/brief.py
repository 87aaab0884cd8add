"""The compact style, with long class names cut short in the reply."""

from collections.abc import Sequence
from dataclasses import replace

from manyshot.core.items import Question
from manyshot.core.prompt import Prompt
from manyshot.core.task import Labels, Prediction, Task
from manyshot.labelers.prompted.styles.matching import Matcher, Vocabulary
from manyshot.labelers.prompted.styles.replies import ParsedAnswer
from manyshot.labelers.prompted.styles.style import Demonstration, Subject
from manyshot.labelers.prompted.styles.template import TemplateStyle

_LETTERS_OF_A_TOKEN = 4


class BriefStyle(TemplateStyle):
    """Where first words tell the classes apart, the rest is paid for and says nothing.

    The model has chosen by then, so the key is that of `compact`, and its stored answers stand.
    """

    def __init__(self, task: Task) -> None:
        super().__init__("compact", task)
        self._names = {name.partition(" ")[0]: name for name in task.classes}
        self._first_words = Matcher(self._names)

    @staticmethod
    def suits(task: Task) -> bool:
        words = [name.partition(" ")[0] for name in Vocabulary(task).words]
        are_distinct = all(map(str.isalpha, words)) and len({*map(str.lower, words)}) == len(words)
        saved = sum(len(name.partition(" ")[2]) for name in task.classes) / len(words)
        return are_distinct and saved >= _LETTERS_OF_A_TOKEN and not task.multi_label

    def write(self, shown: Sequence[Demonstration], queries: Sequence[Subject]) -> Prompt:
        prompt = super().write(shown, queries)
        return replace(prompt, suffix=(*prompt.suffix, "Write only the first word of each label."))

    def judge(self, readings: Sequence[ParsedAnswer], question: Question | None) -> Prediction:
        found = ((one, self._first_words.find(str(one.label))) for one in readings)
        spelt_out = [replace(one, label=self._names[word]) for one, word in found if word]
        return super().judge([*readings, *spelt_out], question)

    def sample_answer(self, labels: Labels) -> str:
        return super().sample_answer(tuple(name.partition(" ")[0] for name in labels))
