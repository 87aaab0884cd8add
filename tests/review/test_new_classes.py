"""The page asks about each group of images that resemble no example, and learns from the answer."""

import threading
import time
from dataclasses import replace
from pathlib import Path

import pytest

from manyshot.review import worker
from tests.review.browser import another_tab, focus, press, reviewing, settle
from tests.review.conftest import HEADER
from tests.review.test_server import Page, corrections
from tests.review.test_two_tabs import Tab
from tests.support import read_rows, write_rows

OWLS, BATS = range(12, 42), range(42, 46)


def write_labels(pets, owls=1, bats=2, status="ok"):
    """The model took owls and bats for cats, and the last of each are the most typical."""
    rows = [
        (f"images/{n}.png", name, 0.9, "true", "ok", "local", name, "", "")
        for n, name in enumerate(pets.expected)
    ]
    for group, numbers in ((owls, OWLS), (bats, BATS)):
        for n in numbers:
            label, sure = ("cat", 0.5 - n / 100) if status == "ok" else ("", 0.5 + n / 100)
            rows.append((f"images/{n}.png", label, sure, "true", status, "local", label, group, ""))
    write_rows("labels.csv", [(*HEADER, "predicted", "unfamiliar", "content_hash"), *rows])


@pytest.fixture
def zoo(pets):
    for name, numbers in (("owl", OWLS), ("bat", BATS)):
        for number in numbers:
            pets.add(pets.images / f"{number}.png", name)
    write_labels(pets)
    return pets


def groups(page):
    return {one["group"]: one["images"] for one in page.ask("overview")["groups"]}


def shown(page, group=1):
    return [card["number"] for card in page.ask("unfamiliar_group", group=group)["cards"]]


def name_the_owls(page):
    page.ask("decide", labels={number: ["owl"] for number in shown(page)})
    return page.ask("start", work="relabel", joins_last_step=True)


@pytest.mark.parametrize("status", ["ok", "unknown"])
def test_a_group_shows_its_most_typical_images_that_no_person_has_labelled(zoo, status):
    write_labels(zoo, status=status)
    page = Page()
    page.ask("decide", labels={41: ["dog"], 42: ["dog"], 43: ["dog"], 44: ["dog"]})
    assert groups(page) == {1: 29}
    assert shown(page) == list(range(40, 16, -1))
    assert "has been answered" in page.ask("unfamiliar_group", group=2)["error"]


def test_no_is_remembered_when_a_run_numbers_the_groups_anew_until_it_is_undone(zoo):
    one, other = Tab(), Tab()
    one.ask("dismiss_group", numbers=shown(one))
    assert groups(one) == groups(other) == {2: 4}
    assert not Path("labels.corrections.csv").exists()
    write_labels(zoo, owls=2, bats=1)
    later = Page()
    assert groups(later) == {1: 4}
    later.ask("undo")
    assert groups(later) == groups(one) == {1: 4, 2: 30}


def test_a_group_that_another_tab_has_named_is_neither_named_again_nor_dismissed(zoo):
    other = Tab(one := Tab())
    numbers = shown(other, 2)
    one.ask("decide", labels={number: ["bat"] for number in shown(one, 2)})
    assert "another tab" in other.ask("decide", labels={n: ["owl"] for n in numbers})["error"]
    assert "another tab" in other.ask("dismiss_group", numbers=numbers)["error"]
    assert {*corrections().values()} == {"bat"}


def test_relabel_writes_the_groups_that_the_assessment_finds(zoo, model, monkeypatch):
    def assess(task, items, answers, *more):
        found = real(task, items, answers, *more)
        answers[:] = [
            replace(a, unfamiliar=1 if n in marked else None) for n, a in enumerate(answers)
        ]
        return found

    real, page = worker.assess, Page("examples", model=model)
    monkeypatch.setattr(worker, "assess", assess)
    for marked, expected in ((BATS, {1: 4}), ((), {})):
        page.work("relabel")
        assert groups(page) == expected
        assert ("unfamiliar" in read_rows("labels.csv")[0]) == bool(marked)


def test_a_name_that_is_undone_while_relabel_works_is_not_carried_on(zoo, model, monkeypatch):
    def assess(*arguments):
        is_fitted.set()
        is_undone.wait(60)
        return real(*arguments)

    real, is_fitted, is_undone = worker.assess, threading.Event(), threading.Event()
    monkeypatch.setattr(worker, "assess", assess)
    before, page = Path("labels.csv").read_bytes(), Page("examples", model=model)
    name_the_owls(page)
    is_fitted.wait(60)
    assert "still busy" in page.ask("start", work="relabel", joins_last_step=True)["error"]
    page.ask("undo")
    is_undone.set()
    while (status := page.ask("status"))["running"]:
        time.sleep(0.02)
    assert "taken back meanwhile" in status["error"]
    assert (Path("labels.csv").read_bytes(), corrections()) == (before, {})


def test_by_keyboard_a_group_is_named_in_one_step_and_undone_in_one(zoo, browser, model):
    before = Path("labels.csv").read_bytes()
    with reviewing(browser, "labels.csv", "-e", "examples", "--model", model) as page:
        assert "Is this a new class?" in page.inner_text("#unfamiliar")
        press(page, "?")
        assert "24 most typical of 30" in page.inner_text("#detail-caption")
        press(page, "ArrowRight", "ArrowRight", "Space")
        page.keyboard.type("owl")
        press(page, "Enter", "Enter")
        page.get_by_text("now calls “owl”").wait_for()
        assert corrections() == {f"images/{n}.png": "owl" for n in range(18, 42) if n != 40}
        unseen = [read_rows("labels.csv")[n] for n in (*range(12, 18), 40)]
        assert {(row["label"], row["source"]) for row in unseen} == {("owl", model)}
        assert {*page.locator(".card b").all_inner_texts()} == {"owl"}

        press(page, "Control+z")
        assert page.inner_text("#work") == "Took back 23 labels and the Relabel that followed."
        assert "Group 1: 30 images" in page.inner_text("#unfamiliar")
    assert (Path("labels.csv").read_bytes(), corrections()) == (before, {})


def test_without_the_examples_it_asks_before_it_relabels_and_no_reaches_other_tabs(zoo, browser):
    before = Path("labels.csv").read_bytes()
    with reviewing(browser, "labels.csv") as page, another_tab(page) as other:
        page.get_by_text("Group 2: 4 images").click()
        settle(page)
        page.click("#detail-picker [title=dog]")
        assert "start the review with --examples" in page.inner_text("#confirm[open]")
        press(page, "Escape")
        assert corrections() == {f"images/{n}.png": "dog" for n in BATS}
        press(page, "?")
        press(page, "-")
        focus(other)
        assert page.is_hidden("#unfamiliar")
        assert other.is_hidden("#unfamiliar")
        press(page, "Control+z")
        assert "30 images resemble each other" in page.inner_text("#unfamiliar:visible")
    assert Path("labels.csv").read_bytes() == before
