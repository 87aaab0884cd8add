"""Rows that have an image, a question and its choices."""

import json
from pathlib import Path

import pandas as pd
import pytest

import manyshot
from tests.loopback import PixelReader, pixel_key, queries
from tests.support import read_rows, write_rows

HEADER = ("image", "question", "A", "B", "C", "answer")
WHICH, BARKS = "Which animal is it?", "Does it bark?"


def asked_of(image, name):
    return [
        (image, WHICH, "cat", "dog", "fox", name),
        (image, BARKS, "yes", "no", "", "yes" if name == "dog" else "no"),
    ]


@pytest.fixture
def quiz(pets):
    """Two questions about each image, and a model that knows their answers."""
    tests = [
        row for n, name in enumerate(pets.expected) for row in asked_of(f"images/{n}.png", name)
    ]
    solved = [row for name in pets.classes for row in asked_of(f"examples/{name}/0.png", name)]
    write_rows("quiz.csv", [HEADER, *tests])
    write_rows("solved.csv", [HEADER, *solved])
    known = {k: {row[1]: row[-1] for row in asked_of("", name)} for k, name in pets.labels.items()}
    with pets.served(reader=PixelReader(known)) as server:
        yield server


def labels():
    return [row["label"] for row in read_rows("labels.csv")]


@pytest.mark.parametrize("style", ["compact", "json"])
def test_each_question_about_an_image_is_answered_scored_and_paid_once(pets, quiz, cli, style):
    flags = ["-e", "solved.csv", "--style", style, *pets.flags, "--json"]
    assert cli("label", "quiz.csv", *flags).json["labelled"] == 24
    assert labels()[:6] == ["A", "B", "B", "A", "C", "B"]
    assert [row["question"] for row in read_rows("labels.csv")[:2]] == [WHICH, BARKS]
    assert cli("score", "labels.csv", "quiz.csv", "--json").json["accuracy"] == 1
    evaluation = cli("eval", "quiz.csv", *flags).json
    assert (evaluation["accuracy"], evaluation["requests"]) == (1, 0)


def test_an_edit_stays_with_its_own_question(pets, quiz, cli):
    ran = cli("label", "quiz.csv", *pets.flags)
    assert "class" not in (ran.out + ran.err).lower()
    rows = read_rows("labels.csv")
    rows[0]["label"] = "C"
    write_rows("labels.csv", [rows[0], *(row.values() for row in reversed(rows))])
    Path("images/0.png").rename("images/moved.png")
    Path("quiz.csv").write_text(Path("quiz.csv").read_text().replace("/0.png", "/moved.png"))
    assert cli("label", "quiz.csv", *pets.flags).code == 0
    assert labels()[:2] == ["C", "B"]
    assert "answers questions" in cli("export", "labels.csv", "-o", "final.csv").err


def test_an_answer_is_not_reused_for_another_picture(pets, quiz, cli):
    cli("label", "quiz.csv", *pets.flags)
    Path("images/0.png").write_bytes(Path("examples/dog/1.png").read_bytes())
    assert cli("label", "quiz.csv", *pets.flags, "--json").json["reused"] == 22
    assert labels()[:2] == ["B", "A"]


def test_cross_validation_keeps_an_images_questions_together(pets, quiz, cli):
    done = cli("eval", "-e", "quiz.csv", "--no-spot-checks", *pets.flags, "--json")
    assert done.json["accuracy"] == 1
    for call in quiz.calls:
        asked = [pic.key for _, pic in queries(call)]
        shown = [pic.key for pic in call.parts if not isinstance(pic, str)]
        assert all(shown.count(key) == asked.count(key) for key in asked)


@pytest.mark.parametrize("style", ["compact", "paper"])
def test_questions_with_and_without_an_image_share_a_table(pets, cli, style):
    options = {"A": "yes", "B": "no"}
    records = [{"question": "Is 2 even?"}, {"question": BARKS, "image": "images/1.png"}]
    Path("mixed.jsonl").write_text("\n".join(json.dumps(r | {"options": options}) for r in records))
    with pets.served(reader=lambda call: "1|yes|90\n2|yes|90") as server:
        cli("label", "mixed.jsonl", "--style", style, *pets.flags)
        rows = read_rows("labels.csv")
        write_rows("labels.csv", [rows[0], (rows[0] | {"label": "B"}).values(), rows[1].values()])
        result = manyshot.label("mixed.jsonl", output="labels.csv", style=style, **pets.model)
    assert [row["image"] for row in read_rows("labels.csv")] == ["", "images/1.png"]
    assert (list(result.table.label), result.table.image[0]) == (["B", "A"], "")
    (call,) = (call for call in server.calls if BARKS in call.text)
    (place,) = (n for n, part in enumerate(call.parts) if not isinstance(part, str))
    assert call.parts[place].key == pixel_key("images/1.png")
    assert call.parts[place + 1].startswith(BARKS)


def test_images_in_memory_take_questions(pets, quiz):
    rows = asked_of(Path("images/1.png").read_bytes(), "dog")
    for _ in range(2):
        result = manyshot.label(pd.DataFrame(rows, columns=HEADER), output="out.csv", **pets.model)
    assert (list(result.table.label), result.summary["requests"]) == (["B", "A"], 0)


def test_a_missing_image_gets_a_row_that_says_so(pets, quiz, cli):
    write_rows("gone.csv", [HEADER, *asked_of("images/gone.png", "fox")])
    cli("label", "gone.csv", "-e", "solved.csv", *pets.flags)
    assert [row["status"] for row in read_rows("labels.csv")] == ["unreadable"] * 2


def test_a_report_names_the_question_that_was_missed(pets, quiz, cli):
    write_rows("wrong.csv", [HEADER, *asked_of("images/0.png", "fox")])
    cli("eval", "wrong.csv", "-o", "report", *pets.flags)
    assert [row["item"] for row in read_rows("report/mistakes.csv")] == [
        f"../images/0.png ({WHICH})"
    ]


def test_a_question_without_choices_is_only_a_column(pets, cli):
    write_rows("noted.csv", [("image", "question"), ("images/1.png", "Why?")])
    with pets.served():
        cli("label", "noted.csv", "-e", "examples", *pets.flags)
    assert [(row["label"], row["question"]) for row in read_rows("labels.csv")] == [("dog", "Why?")]


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--collage", "2x2"], "cannot be put into grids"),
        (["--tile", "16"], "leave out --tile"),
        (["-e", "examples"], "rename its question column"),
        (["--model", "local:fast"], "need a prompted model"),
    ],
)
def test_what_cannot_answer_a_question_refuses(pets, quiz, cli, flags, words):
    done = cli("label", "quiz.csv", *([] if "--model" in flags else pets.flags), *flags)
    assert (done.code, quiz.calls) == (2, [])
    assert words in " ".join(done.err.split())
