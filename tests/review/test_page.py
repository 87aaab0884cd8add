"""The real command, in real Chromium, by keyboard."""

from tests.review.browser import glance, press, reviewing, settle
from tests.support import read_rows, write_rows

MARKUP = "<img src=x onerror=document.title='ran'>"


def corrections():
    return [(row["image"], row["label"]) for row in read_rows("labels.corrections.csv")]


def test_decisions_survive_a_crash_and_class_names_stay_text(predicted, browser):
    predicted(classes=("<script>", "dog", "=1+1"), tests=60)
    with reviewing(browser, "labels.csv") as page:
        page.keyboard.type("<sc")
        press(page, "Enter", "3", "Enter", "-", "Control+z")
        page.keyboard.type(MARKUP)
        press(page, "Enter", "Enter")
        labels = ["<script>", "dog", "=1+1", MARKUP]
        assert page.locator(".card b").all_inner_texts()[:4] == labels
        assert page.locator("script, img[src=x]").count() == 1
        page.server.kill()
        page.server.wait()
        press(page, "Enter")
        assert "Nothing more is being saved" in page.inner_text("#problem")
    labels[2] = "'=1+1"
    assert corrections() == [(f"images/{n}.png", label) for n, label in enumerate(labels)]

    with reviewing(browser, "labels.csv") as page:
        assert page.inner_text("#tally") == "4 of 60 reviewed"
        assert page.locator(".card").first.get_attribute("title") == "images/4.png"
        assert MARKUP in page.inner_text("#classes")
        glance(page)
        press(page, "Shift+Enter")
        assert 4 < len(corrections()) < 4 + 48  # What lies below the window was not seen.
        press(page, "Control+z")
        assert len(corrections()) == 4
        for _ in range(6):
            glance(page)
            press(page, "Shift+Enter")
        assert len(corrections()) == 60
        assert page.is_visible("#empty")


def test_a_blind_audit_goes_on_after_a_restart_and_certifies(predicted, browser, cli):
    pets = predicted(classes=("<script>", "dog", "fox"), tests=60, wrong=0)

    def check(page, images):
        for _ in range(images):
            number = page.get_attribute("#specimen", "src").removeprefix("image/").split("?")[0]
            assert page.locator("#checking [aria-current=true], .card:visible").count() == 0
            press(page, str(pets.classes.index(pets.expected[int(number)]) + 1))

    with reviewing(browser, "labels.csv") as page:
        page.click("[data-tab=audit]")
        page.fill("#max-error", "25")
        press(page, "Tab")
        page.fill("#draw", "14")
        press(page, "Enter")
        page.click("#yes")
        page.locator("#checking").wait_for()
        settle(page)
        check(page, 5)
        press(page, "-", "Control+z")
    with reviewing(browser, "labels.csv") as page:
        assert page.inner_text("#audit-count") == "Image 6 of 14"
        check(page, 9)
        assert page.inner_text("#verdict") == "60 of 60 labels certified"
        assert "<script>" in page.inner_text("#coverage")
    assert cli("certify", "labels.csv", "--json").json["certified"] == 60
    assert len(corrections()) == 14


def test_several_labels_are_ticked_and_the_page_fits_a_phone(predicted, browser):
    predicted()
    write_rows("labels.csv", [("image", "label"), ("images/0.png", "a;b"), ("images/1.png", "b;c")])
    with reviewing(browser, "labels.csv") as page:
        page.set_viewport_size({"width": 360, "height": 700})
        press(page, "c")
        press(page, "Enter", "a", "Enter", "Enter")
        page.click("#none")
        settle(page)
        assert page.evaluate("document.documentElement.scrollWidth") == 360
        page.click("[data-tab=classes]")
        box = page.get_by_label("Delete b").bounding_box()
        assert box["x"] + box["width"] <= 360
    assert [[*row.values()][:4] for row in read_rows("labels.corrections.csv")] == [
        ["images/0.png", "b;c", "ok", "human"],
        ["images/1.png", "", "ok", "human"],
    ]
