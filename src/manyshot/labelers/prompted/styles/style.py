"""What a style is."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from manyshot.core.items import Question
from manyshot.core.prompt import Picture, Prompt
from manyshot.core.task import Labels, Prediction


@dataclass(frozen=True)
class Posed:
    """A question, with the picture that it is about, if any."""

    question: Question
    picture: Picture | None = None

    @property
    def key(self) -> str:
        return self.question.key_with(self.picture.key if self.picture else None)


Subject = Picture | Posed
"""An item in the form in which a model is shown it."""


def picture_of(subject: Subject) -> Picture | None:
    return subject.picture if isinstance(subject, Posed) else subject


@dataclass(frozen=True)
class Demonstration:
    """An example as a prompt shows it."""

    subject: Subject
    labels: Labels | None
    """None for an image that is shown only as context."""
    key: str = ""
    """The item's. Unlike a picture's bytes, it does not change with the version of Pillow."""


class Style(Protocol):
    """The wording for one task."""

    @property
    def key(self) -> str:
        """Changes whenever the wording or the reading of replies does."""

    @property
    def cells(self) -> int:
        """How many queries share one picture."""

    def write(self, shown: Sequence[Demonstration], queries: Sequence[Subject]) -> Prompt: ...

    def read(
        self, text: str, questions: Sequence[Question | None], cut_off: bool
    ) -> dict[int, Prediction]:
        """Answers by position among the queries; `questions` has None for each plain image.

        A missing answer is left out, and one that names no class is `UNANSWERED`.
        """

    def sample_answer(self, labels: Labels) -> str:
        """One query's share of a reply, to size replies by."""
