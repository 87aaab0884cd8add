"""Keys mean the same wherever they are pressed, and what the page says of them is true."""

from pathlib import Path

import pytest

from manyshot.review.starting import start_table
from tests.review.browser import InputMethod, press, reviewing, settle
from tests.review.test_server import Page, corrections
from tests.review.test_slips import draw
from tests.review.test_two_tabs import merge, rewrite
from tests.support import read_rows

MANY = tuple(f"class {letter}{other}" for letter in "abcd" for other in "abcdefghij")
SCREENS = [{"width": 1280, "height": 600}, {"width": 360, "height": 640}]
IS_ON_TOP = """(button) => {
  const { x, y, width, height } = button.getBoundingClientRect();
  return button.contains(document.elementFromPoint(x + width / 2, y + height - 2));
}"""


def as_one_burst():
    rewrite(lambda rows: [row | {"group": "one"} for row in rows])


def keys(page):
    return page.ask("overview")["key_order"]


def checks():
    return [row["label"] for row in read_rows("labels.checks.csv") if row["label"]]


def test_a_burst_is_saved_whole_or_not_at_all(predicted, browser):
    predicted()
    as_one_burst()
    with reviewing(browser, "labels.csv") as page:
        held = []
        page.route("**/image/{5,6,7,8,9,10,11}", lambda r: held.append(r))
        page.reload(wait_until="domcontentloaded")
        page.locator("#card-11").wait_for()
        page.keyboard.press("=")
        page.locator("#shown button").nth(11).wait_for()
        page.wait_for_function("() => [...shown.children].filter((t) => t.firstChild.complete)[4]")
        page.keyboard.type("fo\n")
        assert "Nothing was saved: 7 of these images had not" in page.inner_text("#detail[open]")
        assert (page.inner_text("#saved"), Path("labels.corrections.csv").exists()) == ("", False)
        for route in held:
            route.continue_()
        settle(page)
        press(page, "Enter")
        assert page.inner_text("#saved") == "Saved 12 labels in labels.corrections.csv"
    assert list(corrections().values()) == ["fox"] * 12


def test_a_burst_takes_digit_keys_and_names_an_image_that_cannot_be_read(predicted, browser):
    (predicted().images / "4.png").unlink()
    as_one_burst()
    with reviewing(browser, "labels.csv") as page:
        press(page, "=")
        press(page, "7")
        assert "No class has the key 7" in page.inner_text("#detail[open]")
        press(page, "3")
        assert "1 of these images cannot be read" in page.inner_text("#detail[open]")
        page.click("#shown [title='images/4.png']")
        press(page, "3")
    assert list(corrections().values()) == ["fox"] * 11


def test_in_the_enlarged_view_a_digit_and_enter_give_its_class(predicted, browser):
    predicted()
    with reviewing(browser, "labels.csv") as page:
        press(page, " ", "3", "Enter")
    assert corrections() == {"images/0.png": "fox"}


def test_a_semicolon_makes_no_class(predicted, browser):
    predicted()
    with reviewing(browser, "labels.csv") as page:
        page.keyboard.type("cat;dog\n\n")
        assert "cannot contain “;”" in page.inner_text("#detail[open]")
    page = Page()
    assert "--multi-label" in page.ask("decide", labels={0: ["cat;dog"]})["error"]
    assert "--multi-label" in page.ask("rename_class", old="cat", new="cat;dog")["error"]
    assert not Path("labels.corrections.csv").exists()
    assert not Page().ask("overview")["multi_label"]


def test_a_semicolon_in_the_table_counts_only_while_it_is_there(predicted):
    predicted(wrong=0)
    page = Page()
    for label, is_multi_label in (("cat;dog", True), ("cat", False)):
        rewrite(lambda rows, label=label: [rows[0] | {"label": label}, *rows[1:]])
        page.ask("decide", labels={1: ["dog"]})
        assert Page().ask("overview")["multi_label"] is is_multi_label


def test_a_class_whose_name_has_a_semicolon_can_still_be_given(predicted):
    predicted(classes=("cat", "Canis; grey"))
    Page().ask("decide", labels={0: ["Canis; grey"]})
    assert corrections() == {"images/0.png": "Canis; grey"}


def test_digit_keys_stay_after_a_merge_and_a_reload(predicted, browser):
    predicted()
    with reviewing(browser, "labels.csv") as page:
        merge(page, "cat", "dog")
        page.reload()
        settle(page)
        press(page, "1", "3", "2")
        assert "No class has the key 1" in page.inner_text("#problem")
    assert list(corrections().values()) == ["fox", "dog"]


def test_a_key_follows_its_class_through_renaming_undo_and_restarts(predicted):
    predicted(classes=tuple("abcdefghijk"), wrong=0)
    Page().ask("rename_class", old="b", new="a")
    Page().ask("rename_class", old="a", new="z")
    assert keys(Page()) == ["z", None, *"cdefghij"]
    Page().ask("undo")
    Page().ask("undo")
    assert keys(Page()) == [*"abcdefghij"]


def test_a_class_that_is_taken_back_shifts_no_key_and_frees_its_own(predicted):
    predicted()
    page = Page()
    page.ask("decide", labels={0: ["owl"], 1: ["ant"]})
    page.ask("clear", number=0)
    assert keys(Page())[3:] == [None, "ant"]
    page.ask("decide", labels={0: ["yak"]})
    assert keys(Page())[3:] == ["yak", "ant"]


def test_undo_reaches_back_past_added_photos(collection, browser, model):
    pets = collection(shots=0)
    page = Page(table=start_table(Path("images"), Path("labels.csv")), model=model)
    page.ask("decide", labels={0: ["cat"], 1: ["dog"], 2: ["fox"]})
    page.work("relabel")
    page.ask("rename_class", old="cat", new="lion")
    pets.add(pets.images / "new.png", "dog")
    with reviewing(browser, "images", "--model", model) as page:
        for what in ("the renaming of “cat” to “lion”", "the last Relabel", "3 labels"):
            press(page, "Control+z")
            assert page.inner_text("#work") == f"Took back {what}."
    assert ([row["label"] for row in read_rows("labels.csv")], corrections()) == ([""] * 13, {})


def test_a_relabel_that_cannot_be_undone_keeps_the_steps_before_it(predicted, cli, model):
    pets, page = predicted(), Page("examples", model=model)
    page.ask("decide", labels={0: ["cat"]})
    page.work("relabel")
    pets.add(pets.images / "new.png", "dog")
    cli("label", "images", "-e", "examples", "--model", model)
    assert "has changed since" in page.ask("undo")["error"]
    page.ask("undo")
    assert not corrections()


def test_what_the_page_says_of_a_step_goes_with_the_next(predicted, browser):
    predicted()
    with reviewing(browser, "labels.csv") as page:
        press(page, "Enter")
        press(page, "Control+z")
        assert (page.is_visible("#work"), page.inner_text("#saved")) == (True, "")
        press(page, "Enter")
        assert page.is_hidden("#work")


def test_a_tick_leaves_the_list_where_it_is(predicted, browser):
    predicted(classes=MANY, tests=40, wrong=0, shots=0)
    with reviewing(browser, "labels.csv", "--multi-label") as page:
        press(page, " ")
        choices = page.locator("#detail .choices")
        choices.get_by_title("class dd").scroll_into_view_if_needed()
        scrolled = choices.evaluate("list => list.scrollTop")
        choices.get_by_title("class dd").click()
        press(page, "ArrowDown", "Enter")
        assert choices.evaluate("list => list.scrollTop") == scrolled > 0
        press(page, "Enter")
    assert corrections() == {"images/0.png": "class aa;class dd;class de"}


def test_an_audits_keys_work_after_any_click(predicted, browser):
    predicted(tests=60)
    with reviewing(browser, "labels.csv") as page:
        draw(page)
        for place in ("#specimen", "#audit-picker [title=fox]", "#undo", "[data-tab=audit]", "h1"):
            page.click(place)
            settle(page)
            press(page, "2")
        page.focus("#export")
        page.keyboard.type("ca\n")
        settle(page)
    assert sorted(checks()) == ["cat", "dog", "dog", "dog", "dog", "fox"]


def test_no_class_fits_is_in_sight_in_an_audit_of_many_classes(predicted, browser):
    predicted(classes=MANY, tests=80, wrong=0, shots=0)
    with reviewing(browser, "labels.csv") as page:
        draw(page)
        for screen in SCREENS:
            page.set_viewport_size(screen)
            assert page.get_by_title("No class fits").evaluate(IS_ON_TOP)


@pytest.mark.parametrize("opener", ["Space", "the input method"])
def test_an_input_methods_keys_choose_words_and_not_classes(predicted, browser, opener):
    predicted(classes=("猫", "犬", "猫又"))
    with reviewing(browser, "labels.csv") as page:
        method = InputMethod(page)
        if opener == "Space":
            press(page, " ")
        method.compose("ね")
        method.press("Escape")
        method.compose("")
        method.compose("ねこ")
        method.press(" ", "ArrowDown", "2", "-")
        method.compose("猫")
        method.press("Enter")
        method.commit("猫")
        assert page.input_value("#detail[open] input:focus") == "猫"
        assert not Path("labels.corrections.csv").exists()
        press(page, "Enter")
    assert corrections() == {"images/0.png": "猫"}


def test_a_click_during_a_composition_gives_its_class(predicted, browser):
    predicted(classes=("cat", "\N{HANGUL CHOSEONG KIYEOK}\N{HANGUL JUNGSEONG AE}", "fox"))
    with reviewing(browser, "labels.csv") as page:
        press(page, " ")
        InputMethod(page).compose("\N{HANGUL SYLLABLE GAE}")
        page.click("#detail .choices button", delay=50)
        settle(page)
    assert corrections() == {"images/0.png": read_rows("labels.csv")[0]["label"]}


def test_a_full_width_digit_is_a_key_in_an_audit(predicted, browser):
    predicted(tests=60)
    with reviewing(browser, "labels.csv") as page:
        draw(page)
        page.click("#specimen")
        method = InputMethod(page)
        method.compose(three := "\N{FULLWIDTH DIGIT THREE}")
        method.press("Enter")
        method.commit(three)
        assert not checks()
        press(page, "Enter")
    assert checks() == ["fox"]
