"""Multiple-choice questions in a table: `question`, a column per choice from `A` on, `label`."""

import string
from collections.abc import Mapping
from itertools import takewhile
from typing import Any

from manyshot.core.errors import InputError
from manyshot.core.items import Question


def with_choice_columns(record: Mapping[Any, Any]) -> Mapping[Any, Any]:
    """Bring a MedQA or MedMCQA record into this layout. Any other is left alone."""
    if "question" in record and isinstance(record.get("options"), dict):
        answer = record.get("answer_idx", record.get("label"))
        return {"question": record["question"], **record["options"], "label": answer}
    if "question" in record and "opa" in record:
        if record.get("cop") == 0:
            raise InputError("A MedMCQA record has cop 0, but the original files count it from 1.")
        choices = {letter: record.get(f"op{letter.lower()}") for letter in "ABCD"}
        answer = dict(enumerate("ABCD", 1)).get(record.get("cop", 0))
        return {"question": record["question"], **choices, "label": answer}
    return record


def read_question(row: Mapping[str, str], place: str) -> Question:
    cells = [row.get(letter) or row.get(letter.lower(), "") for letter in string.ascii_uppercase]
    choices = tuple(takewhile(bool, cells))
    if len(choices) < 2 or any(cells[len(choices) :]):
        raise InputError(f"{place}: a question needs its choices in columns A, B and on, no gaps.")
    return Question(row["question"], choices)


def answer_letter(question: Question, answer: str, place: str) -> str:
    """The letter of an answer that is written as a letter or as the choice itself."""
    if answer.upper() in question.letters:
        return answer.upper()
    if answer in question.choices:
        return question.letters[question.choices.index(answer)]
    raise InputError(f"{place}: {answer!r} is not one of the question's choices.")
