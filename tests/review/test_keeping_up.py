"""The page says what is so: of a Relabel, a stopped server, a certificate and the collection."""

import shutil
from pathlib import Path

import pytest

from manyshot.core.errors import InputError
from manyshot.review.starting import start_table
from manyshot.trust.assessment import assess
from tests.commands.test_rerun import edit
from tests.review.browser import press, reviewing, settle
from tests.review.test_server import Page, corrections
from tests.support import read_rows, write_rows


def audit(cli, pets, size, max_error=0.3):
    cli("certify", "labels.csv", "--max-error", max_error, "--draw", size)
    images = [row["image"] for row in read_rows("labels.checks.csv")]
    rows = [(image, pets.expected[int(Path(image).stem)]) for image in images]
    write_rows("labels.checks.csv", [("image", "label"), *rows])
    return cli("certify", "labels.csv", "--json").json


def test_a_reload_follows_a_relabel_that_is_under_way(predicted, browser, model):
    predicted()
    with reviewing(browser, "labels.csv", "-e", "examples", "--model", model) as page:
        page.click("#relabel")
        with page.expect_response("**/api/start"):
            page.click("#yes")
        page.reload()
        page.get_by_text("Relabelled from 9 examples: 2 labels changed").wait_for(timeout=120_000)


def test_a_photo_added_to_the_folder_joins_the_review(collection):
    pets = collection(shots=0, tests=3)
    Page(table=start_table(Path("images"), Path("labels.csv"))).ask("decide", labels={0: ["cat"]})
    pets.add(pets.images / "new.png", "dog")
    (pets.images / "1.png").unlink()
    page = Page(table=start_table(Path("images"), Path("labels.csv")))
    assert page.listed() == [1, 2, 3]
    assert read_rows("labels.csv")[3] == read_rows("labels.csv")[0] | {"image": "images/new.png"}
    shutil.copytree("images", "others")
    with pytest.raises(InputError, match="lists other images"):
        start_table(Path("others"), Path("labels.csv"))


def test_a_failure_stays_in_view(predicted, browser):
    pets = predicted()
    (pets.images / "0.png").unlink()
    with reviewing(browser, "labels.csv") as page:
        press(page, "Enter", "ArrowRight", "Enter")
        assert "nothing was saved" in page.inner_text("#problem:visible")
        page.click("#dismiss")
        assert page.is_hidden("#problem")
        page.server.kill()
        page.server.wait()
        press(page, "Enter")
        press(page, "ArrowRight")
        assert "Nothing more is being saved" in page.inner_text("#problem:visible")
        assert page.is_hidden("#dismiss")
        assert not page.inner_text("#saved")


def test_the_certificate_adds_up_and_ends_in_an_export(predicted, browser, cli):
    pets = predicted(tests=60, wrong=0)
    audit(cli, pets, 20)
    with reviewing(browser, "labels.csv") as page:
        page.click("[data-tab=audit]")
        settle(page)
        assert page.locator("#parts td:last-child").all_inner_texts() == [
            "40",
            "20",
            "0",
            "0",
            "60",
        ]
        assert page.is_hidden("#review-rest")
        assert page.is_hidden("#draw-more")
        page.click("#export-certified")
        page.select_option("#confirm select", "folders")
        page.click("#yes")
        page.get_by_text("Wrote 60 images to labels-sorted-1").wait_for()
    assert len(list(Path("labels-sorted-1/cat").iterdir())) == 20


@pytest.mark.parametrize("by", ["relabel", "label", "an edit"])
def test_a_void_certificate_loses_its_name(predicted, cli, model, by):
    audit(cli, predicted(tests=30, wrong=0), 20)
    certified = Path("labels.certified.csv").read_bytes()
    if by == "relabel":
        Page("examples", model=model).work("relabel")
    elif by == "label":
        cli("label", "images", "-e", "examples", "--model", model, "--overwrite")
    else:
        Path("labels.csv").write_text(Path("labels.csv").read_text().replace("fox", "owl"))
        cli("certify", "labels.csv")
    assert not Path("labels.certified.csv").exists()
    assert Path("labels.void-1.csv").read_bytes() == certified


def test_the_enlarged_view_shows_the_runners_up_with_their_examples(predicted, browser, model):
    predicted()
    with reviewing(browser, "labels.csv", "-e", "examples", "--model", model) as page:
        press(page, " ")
        page.locator("#why figure").first.wait_for(timeout=120_000)
        assert page.locator("#why button").all_inner_texts() == ["dog", "cat", "fox"]
        shown = page.locator("#why figure:nth-child(2) img").evaluate_all("a => a.map(i => i.src)")
        assert sorted(int(url.rpartition("/")[2]) for url in shown) == [12, 13, 14]
        page.click("#why [title=cat]")
        settle(page)
    assert corrections() == {"images/0.png": "cat"}


def test_drift_is_shown(collection, browser, cli, model):
    collection(shots=12)
    cli("label", "images", "-e", "examples", "--model", model)
    record = Path("labels.collection.json")
    record.write_text(record.read_text().replace('"drift":false', '"drift":true'))
    with reviewing(browser, "labels.csv") as page:
        assert "unlike the examples" in page.inner_text("#drift:visible")


def test_a_burst_is_decided_at_once_and_undone_at_once(predicted, browser):
    predicted()
    rows = [row | {"part": str(n % 3)} for n, row in enumerate(read_rows("labels.csv"))]
    write_rows("labels.csv", [rows[0].keys(), *(row.values() for row in rows)])
    Page().ask("decide", labels={9: ["fox"]})
    with reviewing(browser, "labels.csv", "--group-by", "part") as page:
        assert page.inner_text("#card-0 i") == "\N{MULTIPLICATION SIGN}4"
        press(page, "=")
        page.click("#shown [title='images/6.png']")
        page.keyboard.type("ca\n")
        settle(page)
        assert corrections() == {
            f"images/{n}.png": c for n, c in ((9, "fox"), (0, "cat"), (3, "cat"))
        }
        press(page, "Control+z")
    assert corrections() == {"images/9.png": "fox"}


def test_without_groups_near_copies_make_the_bursts(predicted, model):
    pets = predicted(tests=60, wrong=0)
    shutil.copy(pets.images / "0.png", pets.images / "3.png")
    page = Page(model=model)
    assert not page.ask("overview")["has_bursts"]
    page.work("bursts")
    burst = page.ask("burst", number=0)
    assert {0, 3} <= {card["number"] for card in burst["cards"]}
    assert burst["is_guessed"]


def test_relabel_warns_before_it_replaces_paid_answers(predicted, browser):
    predicted()
    table = Path("labels.csv")
    table.write_text(table.read_text().replace(",local", ",openai:gpt-6-luna", 5))
    with reviewing(browser, "labels.csv", "-e", "examples") as page:
        page.click("#relabel")
        assert "includes 5 labels from openai:gpt-6-luna" in page.inner_text("#confirm[open]")


def test_an_open_page_learns_of_an_audit_from_the_command_line(predicted, cli):
    pets, page = predicted(tests=60, wrong=0), Page()
    audit(cli, pets, 20)
    overview = page.ask("overview")
    assert (overview["audited"], overview["totals"]["open"]) == (True, 0)


def test_relabel_leaves_a_sample_that_was_drawn_while_it_ran(predicted, model, monkeypatch, cli):
    def drawing_meanwhile(*arguments):
        page.ask("open_audit", max_error=0.6, per_class=False, draw=4)
        return assess(*arguments)

    predicted()
    page = Page("examples", model=model)
    monkeypatch.setattr("manyshot.review.worker.assess", drawing_meanwhile)
    assert "A sample was drawn meanwhile" in page.work("relabel")["error"]
    assert cli("certify", "labels.csv", "--json").json["drawn"] == 4


def test_a_table_saved_with_decimal_commas_keeps_its_certificate(predicted, cli):
    certified = audit(cli, predicted(tests=30, wrong=0), 20)["certified"]
    table = Path("labels.csv")
    table.write_text(table.read_text().replace(",", ";").replace(";0.", ";0,"))
    assert cli("certify", "labels.csv", "--json").json["certified"] == certified


def test_a_first_sample_that_is_more_work_than_reviewing_is_said_to_be(predicted, browser, cli):
    pets, plan = predicted(tests=200, wrong=0), ("certify", "labels.csv", "--max-error", "0.3")
    assert cli(*plan, "--json").json["saves_work"]
    Page().ask("decide", labels={number: [pets.expected[number]] for number in range(195)})
    assert "Reviewing the 5 open rows is probably less work" in cli(*plan).out
    with reviewing(browser, "labels.csv") as page:
        page.click("[data-tab=audit]")
        page.fill("#max-error", "30")
        press(page, "Enter")
        assert "the 5 open images is probably less work" in page.inner_text("#no-saving:visible")


def test_made_classes_keep_their_keys_through_a_relabel_and_a_restart(collection, model):
    collection(shots=0)
    page = Page(table=start_table(Path("images"), Path("labels.csv")), model=model)
    page.ask("decide", labels={2: ["fox"], 0: ["cat"], 1: ["dog"]})
    page.work("relabel")
    assert Page().ask("overview")["key_order"] == ["fox", "cat", "dog"]


@pytest.mark.parametrize("how", ["decision", "edit"])
def test_a_persons_label_is_not_shown_on_a_file_that_was_replaced(pets, cli, how):
    with pets.served():
        cli("label", "images", "-e", "examples", *pets.flags)
    if how == "decision":
        Page().ask("decide", labels={0: ["fox"], 1: ["fox"]})
    else:
        edit({0: {"label": "fox"}, 1: {"label": "fox"}})
    shutil.copy("examples/dog/0.png", "images/0.png")

    def shown(page):
        return [(card["labels"], card["state"]) for card in page.ask("cards", numbers=[0, 1])]

    page = Page()
    assert (shown(page)[0], shown(page)[1][0]) == (([], "open"), ["fox"])
    assert (page.listed()[0], page.ask("overview")["totals"]["reviewed"]) == (0, 1)
    page.ask("decide", labels={0: ["dog"]})
    assert shown(page)[0] == shown(Page())[0] == (["dog"], "changed")
    page.ask("undo")
    assert shown(page)[0] == ([], "open")
