"""The page's search, labelling a selection, and what is said after a Relabel."""

from pathlib import Path

import pytest

from manyshot.labels.row import UNFAMILIAR, Answer, Row
from manyshot.review.rounds import Round
from manyshot.review.starting import start_table
from manyshot.trust.collection_record import read_record
from tests.review.browser import glance, press, reviewing
from tests.review.test_server import Page, corrections


def test_a_search_lists_readable_unreviewed_rows_and_reads_the_images_once(pets, model):
    Path("images/11.png").write_text("no image")
    start_table(Path("images"), Path("labels.csv"))
    page = Page(model=model)
    assert "use --model local" in page.work("search", text="a dog")["error"]
    assert "no row 99" in page.ask("start", work="search", like=[99])["error"]
    numbers = page.work("search", like=[1])["numbers"]
    assert (numbers[0], {*numbers[:4]}, len(numbers)) == (1, {1, 4, 7, 10}, 11)

    page.ask("decide", labels={0: ["cat"], 1: ["dog"], 2: ["fox"]})
    assert page.work("relabel")["changed"] == 8  # Neither the person's, nor the unreadable one.
    assert read_record(Path("labels.csv")).relabelled_from == 3
    Path("images/4.png").unlink()
    assert page.work("search", like=[1])["numbers"] == [n for n in numbers if n > 2]


def test_bare_photos_are_searched_labelled_in_bulk_and_relabelled(pets, tiny_models, browser):
    def shown():
        return [int(Path(c.get_attribute("title")).stem) for c in page.locator(".card").all()]

    with reviewing(browser, "images", "--model", f"local:{tiny_models / 'clip'}") as page:
        page.set_default_timeout(120_000)
        page.fill("#words", "<b>a dog")  # The first set is still being chosen.
        press(page, "Enter")
        page.get_by_text("most like “<b>a dog”").wait_for()
        glance(page)
        page.locator(".card").nth(shown().index(1)).click()
        press(page, "+")
        page.get_by_text("most like that image").wait_for()
        glance(page)
        numbers = shown()
        assert numbers[0] == 1
        press(page, "Shift+ArrowRight", "Shift+ArrowRight")
        page.locator(".card .select").nth(1).click()
        assert page.inner_text("#label-selected") == "Label 2 selected"
        page.keyboard.type("dog")
        glance(page)
        press(page, "Enter", "Enter")
        assert corrections() == {f"images/{numbers[at]}.png": "dog" for at in (0, 2)}
        assert page.is_hidden("#label-selected")

        press(page, "Control+a", "Shift+Enter")
        assert page.inner_text("#label-selected") == "Label 10 selected"
        assert page.is_visible("dialog[open]")
        press(page, "Escape", "1")
        assert [*corrections().values()] == ["dog"] * 12
        press(page, "Control+z", "Control+a", "Escape")
        assert len(corrections()) == 2
        page.locator(".card").last.click()
        page.keyboard.type("cat")
        press(page, "Enter", "Enter")
        page.click("#relabel")
        page.click("#yes")
        page.get_by_text("Relabelled from 3 examples").wait_for()
        assert "too few examples to tell" in page.inner_text("#work")


def rows(count, label="a", sure=0.9, calibrated=True, group=None):
    return [Row.of({UNFAMILIAR: group}, Answer(label, sure, calibrated, "ok", "local"))] * count


def changing(count):
    return [row.written for row in rows(count, "b") + rows(1000 - count)]


@pytest.mark.parametrize(
    ("one", "words"),
    [
        (Round(rows(1000), [], 48, False), "about 90% of 1,000 unreviewed labels to be right."),
        (Round(rows(98, sure=1) + rows(2, "b", 0.4), [], 48, False), "40% for “b” (2 of them)"),
        (Round(rows(9, sure=1), [], 48, False), "about 99%"),
        (Round(rows(9) + rows(2, "a", 0.01, group=1), [], 48, False), "90% of 9 unreviewed"),
        (Round(rows(2) + rows(9, group=1), [], 48, False), "may be far off"),
        (Round(rows(9), [], 48, True), "may be far off"),
        (Round(rows(9, calibrated=False), [], 48, False), "too few examples"),
        (
            Round(rows(1000), changing(30), 24, False),
            "changed 30 of those labels, so another round is w",
        ),
        (Round(rows(1000), changing(11), 24, False), "unlikely to add much"),
        (Round(rows(1000), changing(9), 10, False), "unlikely to add much"),
        (Round(rows(9, "c", 0.2) + rows(991), changing(9), 48, False), "those labelled “c”"),
        (Round(rows(1000), changing(0), 2, False), "to see whether that still helps"),
    ],
)
def test_the_verdict_claims_only_what_the_confidences_and_changes_show(one, words):
    assert words in one.verdict()
