"""Reading takes linear time. Nothing is timed: at this length a quadratic reader never ends."""

import pytest

from manyshot.core.task import Task
from manyshot.labelers.prompted.grids import CollageStyle, Grid
from manyshot.labelers.prompted.styles.template import TemplateStyle

LENGTH = 200_000
TASK = Task(("cat", "dog"), multi_label=True)
# A start, what is repeated after it, and an end that spoils the match.
LINES = [
    ("", " ", "x"),
    ("", "|", "x"),
    ("", "7", "x"),
    ("", "\n", "x"),
    ("2|x", " ", "x"),
    ("2|x", "|", "x"),
    ("2|x", "_", "@"),
    ("2|x", "-", "@"),
    ("2|x", "\u0301\u0316", ""),
    ("2|x|", "7", "-"),
    ("2|x|", " ", "x"),
    ("2|x|", ".", "x"),
    ("2|x|confidence", "-", "x"),
    ("Answer", " ", "x"),
    ("", "<answer>", ""),
    ("<answer>", " ", "x"),
    ("", "<think>", ""),
    ("", "<|", ""),
    ("", "\\boxed{", ""),
    ("Confidence 2: ", "7", "x"),
    ("Confidence 9: " + " " * LENGTH, "\nAnswer 9: x", ""),
]
OBJECTS = [
    ("", "{", ""),
    ("", '"', ""),
    ("", '{"', ""),
    ('{"', '{\\"', ""),
    ("", '{"a"}', ""),
    ("", '{"2":', ""),
    ("", '"2":{"a"}', ""),
    ('"2"', " ", "x"),
    ('"2.', "7", "x"),
    ('{"id":2,"label":', "[", "]" * LENGTH + "}"),
    ('{"label":"x","id":', "7", "}"),
]


def long(start, unit, end):
    return start + unit * (LENGTH // len(unit)) + end


def short(shape):
    return ascii("".join(part[:12] for part in shape))


@pytest.mark.parametrize("shape", LINES + OBJECTS, ids=short)
def test_a_line_is_read_beside_a_long_run(shape):
    answers = TemplateStyle("compact", TASK).read(f"1|cat|90\n{long(*shape)}", [None] * 2, False)
    assert answers[0].labels == ("cat",)
    assert not (1 in answers and answers[1].status.answered)


@pytest.mark.parametrize("shape", OBJECTS, ids=short)
def test_a_collage_is_read_beside_a_long_run(shape):
    text = '{"collage_1": {"0": "cat"}}' + long(*shape)
    assert CollageStyle(Grid(2), TASK).read(text, [None] * 8, False)[0].labels == ("cat",)


def test_padding_does_not_hide_an_answer():
    text = f"1|{' ' * LENGTH}cat{' ' * LENGTH}|{' ' * LENGTH}90"
    answer = TemplateStyle("compact", TASK).read(text, [None], False)[0]
    assert (answer.labels, answer.confidence) == (("cat",), 0.9)


def test_an_answer_may_hold_other_objects_and_braces_in_strings():
    text = '{"why": {"seen": ["a }", "\\" {"]}, "id": 1, "label": "dog"}'
    assert TemplateStyle("json", TASK).read(text, [None], False)[0].labels == ("dog",)
