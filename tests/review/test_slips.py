"""A decision belongs to the image that was shown, however slow the server or quick the hand."""

import mimetypes
from pathlib import Path

import pytest

from tests.review.browser import glance, press, reviewing, settle
from tests.review.test_page import corrections
from tests.review.test_server import Page
from tests.support import read_rows, write_rows

SLOW = """() => {
  const quick = fetch;
  window.fetch = (...given) => new Promise((go) => setTimeout(go, 300)).then(() => quick(...given));
}"""


def draw(page, size=14):
    page.click("[data-tab=audit]")
    settle(page)
    page.fill("#max-error", "50")
    press(page, "Tab")
    page.fill("#draw", str(size))
    press(page, "Enter")
    page.click("#yes")
    page.locator("#checking").wait_for()
    settle(page)


def test_keys_that_outrun_the_server_go_to_the_images_under_the_cursor(predicted, browser):
    predicted()
    with reviewing(browser, "labels.csv") as page:
        page.evaluate(SLOW)
        page.keyboard.press("Enter")
        assert page.get_attribute("#grid", "aria-activedescendant") == "card-1"
        page.keyboard.type("ca\nfo\n")
        press(page, "2")
    assert [label for _, label in corrections()] == ["dog", "cat", "fox", "dog"]


def test_the_picker_keeps_its_image_when_the_grid_changes_behind_it(predicted, browser):
    predicted()
    with reviewing(browser, "labels.csv") as page:
        press(page, "ArrowRight", "c")
        page.evaluate("order.value = 'surest'; order.onchange()")
        settle(page)
        press(page, "Enter")
    assert corrections() == [("images/1.png", "cat")]


def test_only_what_was_seen_is_accepted(predicted, browser):
    pets = predicted(tests=48)
    (pets.images / "1.png").unlink()
    with reviewing(browser, "labels.csv") as page:
        page.set_viewport_size({"width": 800, "height": 500})
        page.reload()
        glance(page)
        page.evaluate("grid.scrollTop = grid.scrollHeight")
        glance(page)
        page.dblclick("#accept-shown")
        settle(page)
        accepted = {int(Path(image).stem) for image, _ in corrections()}
        assert {0, 47} <= accepted
        assert not accepted & {1, *range(12, 36)}
        page.click("#card-1")
        press(page, "Enter")
        assert "missing or cannot be read" in page.inner_text("#problem")
    assert len(corrections()) == len(accepted)


def test_a_double_click_checks_one_image_and_undo_there_reaches_only_checks(predicted, browser):
    predicted(tests=60)
    with reviewing(browser, "labels.csv") as page:
        draw(page)
        page.dblclick("#audit-picker .choice", delay=80)
        settle(page)
        assert page.inner_text("#audit-count") == "Image 2 of 14"
        assert "at most 50%" in page.inner_text("#audit-bound")
        page.click("[data-tab=review]")
        settle(page)
        press(page, "Enter")
        page.click("[data-tab=audit]")
        press(page, "Control+z")
        assert "nothing to undo here" in page.inner_text("#work")
    assert len(corrections()) == 2


def test_enter_in_the_bound_shows_its_forecast_and_draws_nothing(predicted, browser):
    predicted(tests=60)
    with reviewing(browser, "labels.csv") as page:
        page.click("[data-tab=audit]")
        settle(page)
        page.fill("#draw", "50")
        page.fill("#max-error", "40")
        press(page, "Enter")
        assert page.is_visible("#planning")
    assert not Path("labels.audit.json").exists()


def test_new_classes_can_be_typed_and_shift_no_key(predicted, browser):
    predicted(classes=("airplane", "boat", "car"))
    with reviewing(browser, "labels.csv") as page:
        page.keyboard.type("plane\n\nant\n\n")
        settle(page)
        press(page, "2", " ")
        page.keyboard.type("4x4\n\n")
        settle(page)
    assert [label for _, label in corrections()] == ["plane", "ant", "boat", "4x4"]


def test_a_second_tab_cannot_change_a_check(predicted):
    predicted()
    page = Page()
    (number,) = page.ask("open_audit", max_error=0.99, per_class=False, draw=1)["queue"]
    page.ask("decide", labels={number: ["cat"]}, is_check=True)
    assert "stands" in page.ask("decide", labels={number: ["dog"]}, is_check=True)["error"]
    assert [row["label"] for row in read_rows("labels.checks.csv")] == ["cat"]


def test_scripts_are_scripts_whatever_the_registry_says(predicted):
    predicted()
    mimetypes.add_type("text/plain", ".js")
    assert Page().get("main.js").headers["content-type"].startswith("text/javascript")


@pytest.mark.parametrize("order", [1, -1])
def test_corrections_mend_the_examples_in_either_order(pets, cli, order):
    rows = [("examples/cat/0.png", "", "unknown"), ("examples/cat/1.png", "dog", "ok")]
    write_rows("labels.corrections.csv", [("image", "label", "status"), *rows])
    first, second = ["examples", "labels.corrections.csv"][::order]
    with pets.served():
        finished = cli("label", "images", "-e", first, "-e", second, *pets.flags, "--dry-run")
    assert "cat (1), dog (4), fox (3)" in finished.err


def test_accepting_never_overrules_a_correction_that_is_still_on_its_way(predicted, browser):
    predicted()
    with reviewing(browser, "labels.csv") as page:
        glance(page)
        page.evaluate(SLOW)
        press(page, "3", "ArrowLeft", "Enter", "Shift+Enter")
    assert (corrections()[0], len(corrections())) == (("images/0.png", "fox"), 12)


def test_a_key_pressed_during_an_undo_labels_nothing(predicted, browser):
    predicted()
    with reviewing(browser, "labels.csv") as page:
        press(page, "Enter")
        page.evaluate(SLOW)
        press(page, "Control+z", "1")
        assert page.get_attribute("#grid", "aria-activedescendant") == "card-0"
    assert not corrections()


def test_the_picker_keeps_its_image_when_relabel_ends(predicted, browser, model):
    predicted()
    with reviewing(browser, "labels.csv", "-e", "examples", "--model", model) as page:
        page.click("#relabel")
        page.click("#yes")
        page.locator("#work").wait_for()
        press(page, "ArrowRight", "f")
        page.get_by_text("Relabelled from").wait_for(timeout=120_000)
        press(page, "Enter")
    assert corrections() == [("images/1.png", "fox")]


def test_an_image_that_is_still_loading_is_not_accepted(predicted, browser):
    predicted()
    with reviewing(browser, "labels.csv") as page:
        page.route("**/image/0", lambda _: None)
        page.reload(wait_until="domcontentloaded")
        page.locator("body[aria-busy=false]").wait_for(state="attached")
        page.wait_for_function("() => grid.children[11].firstChild.complete")
        page.wait_for_timeout(350)
        page.keyboard.press("Enter")
        assert "has not loaded yet" in page.inner_text("#problem")
        with page.expect_response("**/api/accept"):
            page.keyboard.press("Shift+Enter")
    assert corrections()
    assert "images/0.png" not in dict(corrections())


def test_a_second_enter_after_a_completed_name_accepts_nothing(predicted, browser):
    predicted(classes=("cattle", "dog", "fox"))
    with reviewing(browser, "labels.csv") as page:
        page.keyboard.type("cat\n\n")
        assert "“cat” was taken as “cattle”" in page.inner_text("#work")
        page.keyboard.type("cat")
        press(page, "ArrowDown", "Enter")
    assert [label for _, label in corrections()] == ["cattle", "cat"]


def test_the_classes_still_filter_while_undo_shows_its_images(predicted, browser):
    predicted(tests=120)
    Page().ask("decide", labels={119: ["cat"]})
    with reviewing(browser, "labels.csv") as page:
        press(page, "Control+z")
        page.click("#classes [title=fox]")
        settle(page)
        assert set(page.locator(".card b").all_inner_texts()) == {"fox"}
    assert not corrections()


def test_a_draw_is_confirmed_with_the_size_and_bound_that_were_typed(predicted, browser):
    predicted(tests=90, wrong=0)
    with reviewing(browser, "labels.csv") as page:
        page.click("[data-tab=audit]")
        settle(page)
        page.fill("#draw", "77")
        page.fill("#max-error", "20")
        page.click("#planning .primary", delay=150)
        question = page.inner_text("#confirm[open] h2")
        assert question == "Check 77 images, for an error of at most 20%?"
        assert not Path("labels.audit.json").exists()


def test_an_audit_keeps_its_keys_its_blindness_and_its_first_checks(predicted, browser):
    predicted(tests=60)
    with reviewing(browser, "labels.csv") as page:
        draw(page)
        page.keyboard.type("ant\n\n")
        settle(page)
        page.reload()
        settle(page)
        press(page, "1")
        assert [label for _, label in corrections()] == ["ant", "cat"]
        page.click("[data-tab=review]")
        settle(page)
        press(page, "Control+z")
        assert page.inner_text("#audit-count:visible") == "Image 2 of 14"
        other = browser.new_page()
        other.goto(page.url)
        settle(other)
        press(other, "2")
        other.close()
        press(page, "3")
        assert "its first check stands" in page.inner_text("#problem")
    assert [label for _, label in corrections()] == ["ant", "dog"]


def test_an_extra_enter_in_a_multi_label_audit_checks_nothing(predicted, browser):
    predicted(tests=60)
    with reviewing(browser, "labels.csv", "--multi-label") as page:
        draw(page)
        page.keyboard.type("cat\n\n")
        settle(page)
        press(page, "Enter")
        assert page.inner_text("#audit-count") == "Image 2 of 14"
