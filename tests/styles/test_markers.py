"""Replies in a model's own markers."""

import pytest

from manyshot.core.items import Question
from manyshot.core.task import Task
from manyshot.labelers.prompted.grids import CollageStyle, Grid
from manyshot.labelers.prompted.styles.template import TemplateStyle
from tests.loopback import PixelReader
from tests.loopback.faults import wrapped

PETS = Task(("cat", "dog"))
# DRAFT is a wrong answer that must not be read.
FRAMES = [
    "<|begin_of_box|>%s<|end_of_box|>",
    "Here they are: <|begin_of_box|>%s<|end_of_box|>.",
    "<answer>%s</answer>",
    "<answer>%s",
    "<think>\nDRAFT\n</think>\n<answer><|begin_of_box|>%s<|end_of_box|></answer><|user|>",
    "DRAFT\n</think>%s",
    "DRAFT\nI end with <|im_end|>.</think>%s",
    "◁think▷DRAFT◁/think▷%s<|im_assistant|>◁think▷Again.◁/think▷\nDRAFT",
    "DRAFT<|close|>think<|sep|><|open|>response<|sep|>%s<|close|>response<|sep|>"
    "<|close|>message<|sep|>",
    "<|channel>thought\nDRAFT<channel|>%s<turn|>",
    "[THINK]DRAFT[/THINK]%s</s>",
    "<seed:think>DRAFT</seed:think>%s",
    "<mm:think>DRAFT</mm:think>%s[e~[",
    "<|START_THINKING|>DRAFT<|END_THINKING|><|START_RESPONSE|>%s<|END_RESPONSE|>",
    "<|channel|>analysis<|message|>\nDRAFT<|end|><|start|>assistant<|channel|>final<|message|>%s"
    "<|return|>",
    "<|channel|>final <|constrain|>json<|message|>%s<|return|>",
    "%s<end_of_utterance>\nDRAFT",
    "%s<end_of_turn><end_of_turn>",
    "%s<\uff5cend\u2581of\u2581sentence\uff5c>",
]
REPLIES = {
    "compact": "1|{0}|90\n2|{1}|80",
    "json": '{{"answers": [{{"id": 1, "label": "{0}"}}, {{"id": 2, "label": "{1}"}}]}}',
    "paper": "Answer Choice 1: {0}\nConfidence Score 1: 0.9\nAnswer Choice 2: {1}",
    "collage": '{{"collage_1": {{"0": "{0}", "1": "{1}"}}}}',
}


def read(text, style="compact", task=PETS, count=2, cut_off=False):
    reader = CollageStyle(Grid(2), task) if style == "collage" else TemplateStyle(style, task)
    answers = reader.read(text, [None] * count, cut_off)
    return [";".join(answers[i].labels) if i in answers else None for i in range(count)]


@pytest.mark.parametrize("style", REPLIES)
def test_only_the_answer_within_the_markers_is_read(style):
    for frame in FRAMES:
        text = frame.replace("DRAFT", REPLIES[style].format("dog", "cat"))
        assert read(text % REPLIES[style].format("cat", "dog"), style) == ["cat", "dog"], frame


@pytest.mark.parametrize("style", REPLIES)
def test_each_label_may_have_a_box_of_its_own(style):
    text = REPLIES[style].format("<|begin_of_box|>cat<|end_of_box|>", "\\boxed{\\text{dog}}")
    assert read(text, style) == ["cat", "dog"]


def test_each_line_may_have_a_wrapper_of_its_own():
    assert read("<answer>1|cat|90</answer> <answer>2|dog|90</answer> Done.") == ["cat", "dog"]


@pytest.mark.parametrize("text", ["<answer>cat</answer>", "cat<|im_end|>", "<think>dog</think>cat"])
def test_a_lone_answer_needs_no_id(text):
    assert read(text, count=1) == ["cat"]


@pytest.mark.parametrize("text", ["<think>\n1|cat|90\n", "<|channel|>analysis<|message|>\n1|cat\n"])
def test_thinking_that_never_ends_is_no_answer(text):
    assert read(text) == [None, None]


def test_a_cut_off_reply_keeps_its_last_line_only_if_a_marker_ends_it():
    assert read("1|cat|90\n2|dog<end_of_turn><end_of", cut_off=True) == ["cat", "dog"]
    assert read("<answer>1|cat|90\n2|dog", cut_off=True) == ["cat", None]


@pytest.mark.parametrize("style", REPLIES)
def test_a_class_may_be_named_like_a_marker(style):
    for name in ("<think>", "</think>", "</s>", "<answer>", "cat<eos>", "[EOS]", "<|im_end|>"):
        task = Task((name, "cat"))
        assert read(REPLIES[style].format(name, "cat"), style, task) == [name, "cat"]
        assert read(REPLIES[style].format("cat", name), style, task) == ["cat", name]


def test_a_class_in_brackets_is_not_taken_for_a_marker():
    task = Task(("EOS", "answer", "think"))
    assert read("Answer Choice 1: [EOS]\nAnswer Choice 2: [THINK]", task=task) == ["EOS", "think"]
    assert read("<answer>1|<answer>|90\n2|EOS|90</answer><eos>", task=task) == ["answer", "EOS"]
    assert read("<think>", task=task, count=1) == ["think"]


def test_a_questions_choice_may_be_named_like_a_marker():
    question = Question("Which?", ("x", "x</s>"))
    answers = TemplateStyle("compact", Task(("A", "B"))).read("1|x</s>|90", [question], False)
    assert answers[0].labels == ("B",)


@pytest.mark.parametrize("provider", ["compatible", "openai", "anthropic", "gemini", "vertex"])
def test_a_run_reads_them_from_any_provider(pets, provider):
    with pets.served(provider, wrapped(PixelReader(pets.labels), FRAMES[4])):
        assert pets.is_right(pets.label())
