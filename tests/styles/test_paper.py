import re

import pytest

from manyshot.core.prompt import Picture
from manyshot.core.task import Task
from manyshot.labelers.prompted.styles.style import Demonstration
from manyshot.labelers.prompted.styles.template import TemplateStyle
from tests.support import SHARED, needs_shared

CLASSES = ("tumor", "normal")
PICTURE = Picture(b"", "image/png", 1, 1)


def written(style, examples, queries):
    shown = [Demonstration(PICTURE, CLASSES[:1])] * examples
    parts = TemplateStyle(style, Task(CLASSES)).write(shown, [PICTURE] * queries).parts
    return "".join("<<IMG>>" if part is PICTURE else part for part in parts)


def appendix_a(examples, queries):
    text = (SHARED / "papers/manyicl.txt").read_text().split("A.2 Prompts used")[1]
    example, query, form = re.findall(r'f"""(.*?)"""', text.replace("-\nusing", " using"), re.S)[:3]
    numbered = (
        part.replace("{qn_idx}", str(n + 1)) for part in (query, form) for n in range(queries)
    )
    prompt = example.replace("{demo[1]}", CLASSES[0]) * examples + "".join(numbered)
    return prompt.replace("{str(class_desp)}", str(list(CLASSES)))


@needs_shared
@pytest.mark.parametrize(("examples", "queries"), [(0, 1), (0, 50), (1000, 50)])
def test_the_paper_style_is_as_long_as_the_papers_prompt(examples, queries):
    ours = written("paper", examples, queries)
    assert len(ours) == pytest.approx(len(appendix_a(examples, queries)), rel=0.1)


@pytest.mark.parametrize(
    ("style", "fields"),
    [
        (
            "paper",
            [
                "<<IMG>>",
                "Question:",
                "Choices:",
                "Answer Choice:",
                "<<IMG>>",
                "Question 1:",
                "Choices 1:",
            ],
        ),
        ("paper3", ["Question:", "<<IMG>>", "Answer Choice:", "Question 1:", "<<IMG>>"]),
    ],
)
def test_the_paper_styles_keep_the_papers_structure(style, fields):
    pattern = r"<<IMG>>|(?:Question|Choices|Answer Choice|Confidence Score)(?: 1)?:"
    found = re.findall(pattern, written(style, 1, 1))
    assert found == [*fields, "Answer Choice 1:", "Confidence Score 1:"]
