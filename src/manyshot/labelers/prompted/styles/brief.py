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
        """A model may write a name's most telling word instead, or "none", or give up.

        So no first word may be part of anything else that it could mean. Other scripts may
        not end a word at a space.
        """
        vocabulary, parted = Vocabulary(task), [name.partition(" ") for name in task.classes]
        meanings = "\n".join([*task.classes, vocabulary.unknown, vocabulary.none]).lower()
        return (
            not task.multi_label
            and sum(len(rest) for _, _, rest in parted) >= _LETTERS_OF_A_TOKEN * len(parted)
            and all(
                word.isascii() and word.isalpha() and meanings.count(word.lower()) == 1
                for word, _, _ in parted
            )
        )

    def write(self, shown: Sequence[Demonstration], queries: Sequence[Subject]) -> Prompt:
        prompt = super().write(shown, queries)
        return replace(prompt, suffix=(*prompt.suffix, "Write only the first word of each label."))

    def judge(self, readings: Sequence[ParsedAnswer], question: Question | None) -> Prediction:
        found = ((one, self._first_words.find(str(one.label))) for one in readings)
        spelt_out = [replace(one, label=self._names[word]) for one, word in found if word]
        return super().judge([*readings, *spelt_out], question)

    def sample_answer(self, labels: Labels) -> str:
        return super().sample_answer(tuple(name.partition(" ")[0] for name in labels))
