"""A write from a stale view is refused and said to be, and a tab that gets the focus catches up."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import pytest
from starlette.testclient import TestClient

from tests.review.browser import another_tab, focus, press, reviewing, settle
from tests.review.test_keeping_up import audit
from tests.review.test_server import Page, corrections
from tests.review.test_slips import SLOW
from tests.support import read_rows, write_rows


class Tab(Page):
    """A page that says what it has seen, as the real one does. It may share another's server."""

    def __init__(self, beside=None, *arguments, **options):
        if beside:
            TestClient.__init__(self, beside.app, base_url=str(beside.base_url))
        else:
            super().__init__(*arguments, **options)
        self.headers["tab"] = str(id(self))
        self.look()

    def look(self):
        self.headers["revision"] = self.post("api/overview", json={}).headers["revision"]


@pytest.fixture(params=["one server", "two servers"])
def tabs(request, predicted):
    predicted()
    one = Tab(None, "examples")
    return one, Tab(one) if request.param == "one server" else Tab(None, "examples")


@contextmanager
def two_tabs(browser, *flags):
    with reviewing(browser, "labels.csv", *flags) as one, another_tab(one) as other:
        yield one, other


def merge(page, name, into):
    page.click("[data-tab=classes]")
    page.get_by_label(f"Merge {name}").click()
    page.select_option("#confirm select", into)
    page.click("#yes")
    page.get_by_text("Saved the merging").wait_for()


def rewrite(change):
    rows = change(read_rows("labels.csv"))
    write_rows("labels.csv", [rows[0].keys(), *(row.values() for row in rows)])


def labels_shown(page):
    return page.locator(".card b").all_inner_texts()


def test_a_stale_tab_cannot_bring_back_a_merged_class(predicted, browser):
    predicted(wrong=0)
    with two_tabs(browser) as (stale, other):
        merge(other, "cat", "dog")
        press(stale, "Enter")
        problem = stale.inner_text("#problem")
        assert "Not saved: “cat” for images/0.png. The class “cat” was renamed" in problem
        assert stale.inner_text("#card-0") == "dog\nNot saved: cat"
        assert stale.locator("#classes span").all_inner_texts() == ["All classes", "dog", "fox"]
        assert not Path("labels.corrections.csv").exists()
        press(stale, "ArrowLeft", "Enter")
        assert stale.inner_text("#card-0") == "dog\nAccepted"
    assert corrections() == {"images/0.png": "dog"}


def test_an_open_dialog_cannot_erase_the_other_tabs_tick(predicted, browser):
    predicted(wrong=0)
    with two_tabs(browser, "--multi-label") as (stale, other):
        press(stale, " ")
        other.keyboard.type("dog\n\n")
        settle(other)
        focus(stale)  # The grid catches up, but the dialog's ticks are still the old ones.
        stale.keyboard.type("fox\n\n")
        settle(stale)
        assert "Not saved: “cat, fox” for images/0.png" in stale.inner_text("#problem")
        assert corrections() == {"images/0.png": "cat;dog"}
        press(stale, "ArrowLeft")
        stale.keyboard.type("fox\n\n")
        settle(stale)
    assert corrections() == {"images/0.png": "cat;dog;fox"}


def test_a_tab_catches_up_when_it_gets_the_focus_and_undoes_only_its_own(predicted, browser):
    predicted(wrong=0)
    with two_tabs(browser) as (one, other):
        press(one, "3")
        press(other, "ArrowRight", "1")
        focus(one)
        assert labels_shown(one)[:2] == ["fox", "cat"]
        assert one.get_attribute("#grid", "aria-activedescendant") == "card-1"
        press(one, "Control+z")
        assert one.inner_text("#work") == "Took back the label of images/0.png."
        assert one.is_disabled("#undo")
    assert corrections() == {"images/1.png": "cat"}


def test_two_commands_on_one_table_follow_each_other(predicted, browser):
    predicted(wrong=0)
    with reviewing(browser, "labels.csv") as one, reviewing(browser, "labels.csv") as other:
        press(one, "2")
        merge(other, "dog", "fox")
        focus(one)
        assert labels_shown(one)[:3] == ["fox", "fox", "fox"]
        press(one, "1")
        assert one.is_hidden("#problem")
    assert corrections() == {"images/0.png": "fox", "images/1.png": "cat"}


def test_keys_pressed_before_the_tab_has_caught_up_are_each_reported(predicted, browser):
    predicted(wrong=0)
    with reviewing(browser, "labels.csv") as page:
        Page().ask("decide", labels={0: ["fox"], 1: ["fox"]})
        page.evaluate(SLOW)
        page.evaluate("dispatchEvent(new Event('focus'))")
        press(page, "2", "1", "1")
        assert page.locator("#problems div").count() == page.locator(".unsaved").count() == 2
    assert list(corrections().values()) == ["fox", "fox", "cat"]


def test_a_table_that_is_sorted_while_the_page_is_open_gets_no_wrong_label(predicted, browser):
    predicted(wrong=0)
    with reviewing(browser, "labels.csv") as page:
        rewrite(lambda rows: rows[::-1])
        press(page, "2")
        assert "Not saved: “dog” for images/0.png" in page.inner_text("#problem")
        assert page.get_attribute("#card-0 img", "src") == "image/11?edition=1"
        press(page, "2")
    assert corrections() == {"images/0.png": "dog"}


@pytest.mark.parametrize(
    ("action", "arguments"),
    [
        ("decide", {"labels": {0: ["cat"], 1: ["cat"]}}),
        ("accept", {"labels": {0: ["dog"], 1: ["fox"]}}),
        ("clear", {"number": 0}),
    ],
)
def test_no_write_goes_over_a_label_that_the_tab_has_not_seen(tabs, action, arguments):
    stale, other = tabs
    other.ask("decide", labels={0: ["fox"]})
    assert stale.post(f"api/{action}", json=arguments).status_code == 409
    assert corrections() == {"images/0.png": "fox"}
    stale.look()
    assert stale.post(f"api/{action}", json=arguments).status_code == 200


def test_tabs_that_work_on_different_images_never_refuse_each_other(tabs):
    for number in range(4):
        tabs[number % 2].ask("decide", labels={number: ["owl"]})
    tabs[0].ask("undo")
    assert [*corrections()] == ["images/0.png", "images/1.png", "images/3.png"]
    tabs[1].ask("undo")
    assert [step["number"] for step in Page().ask("undo")] == [1]


def test_a_stale_tab_cannot_merge_into_a_class_that_was_renamed(tabs):
    stale, other = tabs
    other.ask("rename_class", old="dog", new="hound")
    assert "classes were changed" in stale.ask("rename_class", old="cat", new="dog")["error"]
    assert stale.ask("overview")["key_order"] == ["cat", "hound", "fox"]


def test_undo_does_not_reach_past_another_tabs_merge(tabs):
    one, other = tabs
    one.ask("decide", labels={0: ["cat"]})
    one.ask("decide", labels={0: ["fox"]})
    other.ask("rename_class", old="cat", new="dog")
    assert "came after it, in another tab" in one.ask("undo")["error"]
    other.ask("undo")
    one.ask("undo")
    assert corrections() == {"images/0.png": "cat"}


@pytest.mark.parametrize("label", ["cat", "fox"])
def test_undo_says_so_if_the_other_tab_has_decided_again(tabs, label):
    one, other = tabs
    one.ask("decide", labels={0: ["cat"]})
    other.look()
    other.ask("decide", labels={0: [label]})
    assert "has been changed since" in one.ask("undo")["error"]
    assert corrections() == {"images/0.png": label}


def test_a_stale_tab_can_neither_draw_nor_void_an_audit_that_it_has_not_seen(predicted, cli):
    pets, stale = predicted(), Tab()
    audit(cli, pets, 4, max_error=0.6)
    for refused in (
        stale.ask("open_audit", max_error=0.6, per_class=False, draw=4),
        stale.ask("start", work="relabel"),
        stale.ask("rename_class", old="cat", new="dog"),
    ):
        assert "The audit was changed" in refused["error"]


def test_two_servers_that_write_at_the_same_moment_lose_nothing(predicted):
    def decide_half(first):
        page = Page()
        for number in range(first, 60, 2):
            page.ask("decide", labels={number: ["owl"]})

    predicted(tests=60)
    with ThreadPoolExecutor() as pool:
        list(pool.map(decide_half, (0, 1)))
    assert len(corrections()) == 60


def test_an_edit_of_the_table_is_shown_and_not_overruled(predicted, cli, model):
    predicted()
    cli("label", "images", "-e", "examples", "--model", model, "--overwrite")
    tab = Tab()
    rewrite(lambda rows: [rows[0] | {"label": "owl"}, *rows[1:]])
    assert "label was changed" in tab.ask("accept", labels={0: ["cat"]})["error"]
    assert tab.ask("cards", numbers=[0])[0]["labels"] == ["owl"]
    tab.ask("decide", labels={1: ["fox"]})
    assert corrections() == {"images/1.png": "fox"}


def test_a_table_that_is_labelled_again_is_shown_as_it_now_is(predicted, cli, model):
    pets, tab = predicted(wrong=6), Tab()
    cli("label", "images", "-e", "examples", "--model", model, "--overwrite")
    reply = tab.post("api/cards", json={"numbers": list(range(12))})
    assert [card["labels"][0] for card in reply.json()] == pets.expected
    assert reply.headers["behind"] == "true"


def test_a_damaged_table_is_named_until_it_is_mended(predicted):
    predicted()
    tab, table = Tab(), Path("labels.csv")
    whole = table.read_text()
    table.write_text("image\nimages/0.png\n")
    for _ in range(2):
        assert "labels.csv" in tab.ask("decide", labels={0: ["cat"]})["error"]
    table.write_text(whole)
    tab.ask("decide", labels={0: ["cat"]})
    assert corrections() == {"images/0.png": "cat"}


def test_a_decision_shows_on_the_copies_of_its_image_too(collection, cli, model):
    pets = collection()
    (pets.images / "3.png").write_bytes((pets.images / "0.png").read_bytes())
    cli("label", "images", "-e", "examples", "--model", model)
    page = Page()
    for cards, label in (
        (page.ask("decide", labels={3: ["owl"]}), "owl"),
        (page.ask("undo"), "cat"),
    ):
        assert [(card["number"], *card["labels"]) for card in cards] == [(3, label), (0, label)]
