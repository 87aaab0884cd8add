import pytest

from manyshot.core.items import Question
from manyshot.core.task import Status, Task
from manyshot.labelers.prompted.styles.template import TemplateStyle

CLASSES = ("forest", "forest road", "C", "C++", "a|b", "sea, lake", "007", "tennis_court")


def read(text, count=2, cut_off=False, question=None, **task):
    style = TemplateStyle("compact", Task(**{"classes": CLASSES} | task))
    answers = style.read(text, [question] * count, cut_off)
    return {
        i + 1: ";".join(a.labels) if a.status is Status.OK else a.status for i, a in answers.items()
    }


@pytest.mark.parametrize(
    "text",
    [
        "2|C|10\n1|forest|90",
        "Sure!\n```\nImage 1 | **Forest**. | 90%\r\n2|'c'|\n```",
        "| id | label | confidence |\n|---|---|---|\n| 1 | forest | 90 |\n| 2 | C | 10 |",
        "1|forest|90\n1|FOREST|80\n2|C\n99|forest road|90",
        '{"answers": [{"id": 2, "label": "C", "confidence": 1}, {"id": "1", "label": "forest"}]}',
        "**Answer Choice 2:** [C]\nConfidence Score 2: 0.1\nAnswer Choice 1: forest",
    ],
)
def test_answers_bind_by_id_in_any_format(text):
    assert read(text) == {1: "forest", 2: "C"}


@pytest.mark.parametrize("name", CLASSES)
def test_every_name_matches_only_itself(name):
    assert read(f"1|{name}|90\n2|{name.upper()}.") == {1: name, 2: name}


def test_underscores_and_spaces_are_alike():
    assert read("1|Tennis Court|90") == {1: "tennis_court"}


@pytest.mark.parametrize(
    "label", ["a forest", "not forest", "fores", "road", "C#", "7", "unknown", ""]
)
def test_part_of_a_name_is_off_the_list(label):
    assert read(f"1|{label}|90") == {1: Status.UNANSWERED}


@pytest.mark.parametrize(
    "text",
    [
        "1|C|90\n2|forest",
        '{"answers":[{"id":1,"label":"C","confidence":9},{"id":2,"label":"forest',
        "Answer Choice 1: C\nAnswer Choice 2: forest",
    ],
)
def test_the_stump_of_a_cut_off_reply_is_no_answer(text):
    assert read(text, cut_off=True) == {1: "C"}


@pytest.mark.parametrize(
    "text",
    [
        "forest\nC",
        "1|forest|90\n1|C|90",
        "0|forest|90\n1|C|90",
        "1|C|9\n2|C|9\n3|forest|9",
        "Answer Choice: C",
        "",
    ],
)
def test_an_answer_that_could_belong_to_another_image_is_dropped(text):
    assert read(text) == {}


def test_a_lone_query_needs_no_id_but_still_a_whole_name():
    assert read(" Forest.", count=1) == {1: "forest"}
    assert read("It is a forest.", count=1) == {}


@pytest.mark.parametrize(
    ("said", "confidence"),
    [
        ("90", 0.9),
        ("1", 0.01),
        ("0.9", 0.9),
        ("87.5%", 0.875),
        ("250", None),
        ("high", None),
        ("-5", None),
    ],
)
def test_confidence_is_a_fraction_or_nothing(said, confidence):
    answer = TemplateStyle("compact", Task(CLASSES)).read(f"1|C|{said}", [None], False)[0]
    assert (answer.labels, answer.confidence) == (("C",), confidence)


def test_unknown_is_an_answer_only_where_allowed_and_not_a_class():
    assert read("1|Unknown|50", allow_unknown=True) == {1: Status.UNKNOWN}
    text = "1|unknown|50\n2|unknown of these|50"
    assert read(text, classes=("unknown", "x"), allow_unknown=True) == {
        1: "unknown",
        2: Status.UNKNOWN,
    }


def test_multi_label_answers_are_whole_or_off_the_list():
    text = "1|C; forest|90\n2|none|90\n3|C;mountain|90\n4|sea, lake|90"
    assert read(text, 4, multi_label=True) == {
        1: "forest;C",
        2: "",
        3: Status.UNANSWERED,
        4: "sea, lake",
    }


def test_a_question_takes_only_its_own_choices():
    question = Question("Which?", ("red", "green"))
    answers = read(
        "1|b|9\n2|Green|9\n3|A. red|9\n4|C|9", 4, question=question, classes=tuple("ABC")
    )
    assert answers == {1: "B", 2: "B", 3: "A", 4: Status.UNANSWERED}
