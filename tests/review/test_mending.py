"""Classes can be renamed, merged and deleted, and every step can be taken back."""

import json
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from manyshot.labels.table import LabelTable
from manyshot.review.starting import start_table
from tests.review.browser import glance, press, reviewing, settle
from tests.review.test_keeping_up import audit
from tests.review.test_server import Page, corrections
from tests.support import read_rows, write_rows


def labels():
    return [row["label"] for row in read_rows("labels.csv")]


def classes(page):
    return [known["name"] for known in page.ask("overview")["classes"]]


def test_the_page_renames_merges_and_deletes_and_undoes_each(predicted, browser):
    def mend(page, action, name, fill=None):
        page.get_by_label(f"{action} {name}", exact=True).click()
        if fill:
            fill(page.locator("#confirm-fields > *"))
        page.click("#yes")
        page.get_by_text(f"“{name}”").and_(page.locator("#work span")).wait_for()
        settle(page)
        return page.locator("#class-rows td:first-child").all_inner_texts()

    predicted(wrong=0)
    before = Path("labels.csv").read_bytes()
    with reviewing(browser, "labels.csv", "-e", "examples") as page:
        page.click("[data-tab=classes]")
        settle(page)
        assert page.locator("#class-rows td").all_inner_texts()[:4] == ["cat", "3", "4", "0"]
        assert mend(page, "Rename", "cat", lambda f: f.fill("<b>lion")) == ["<b>lion", "dog", "fox"]
        assert mend(page, "Merge", "fox", lambda f: f.select_option("dog")) == ["<b>lion", "dog"]
        assert mend(page, "Delete", "dog") == ["<b>lion"]
        assert labels() == ["<b>lion", "", ""] * 4
    with reviewing(browser, "labels.csv", "-e", "examples") as page:
        press(page, "Control+z")
        assert page.inner_text("#work") == "Took back the deletion of the class “dog”."
        press(page, "Control+z", "Control+z")
    assert (Path("labels.csv").read_bytes(), corrections()) == (before, {})
    assert not list(Path().glob("*before*"))


def test_a_renamed_class_holds_for_label_count_and_the_scores(collection, cli, model):
    collection(shots=12)
    label = ("label", "images", "-e", "examples", "--model", model, "--scores")
    cli(*label)
    before = read_rows("labels.csv")
    Page("examples", classes="cat,dog,fox").ask("rename_class", old="cat", new="lion")
    assert classes(Page("examples", classes="cat,dog,fox")) == ["dog", "fox", "lion"]
    after = read_rows("labels.csv")
    assert [row["score:lion"] for row in after] == [row["score:cat"] for row in before]
    assert "score:cat" not in after[0]
    counted = cli("count", "labels.csv", "--json").json
    assert (counted["method"], [*counted["counts"]]) == ("confusions", ["dog", "fox", "lion"])
    assert cli(*label, "-e", "labels.corrections.csv", "--json").json["classes"] == 3
    assert {(r["label"], r["source"]) for r in read_rows("labels.csv")} == {
        (name, model) for name in ("dog", "fox", "lion")
    }


def test_after_a_merge_no_confidence_is_calibrated(collection, cli, model):
    collection(shots=12)
    cli("label", "images", "-e", "examples", "--model", model)
    Page("examples").ask("rename_class", old="fox", new="DOG")
    assert {row["calibrated"] for row in read_rows("labels.csv")} == {"false"}
    counted = cli("count", "labels.csv", "--json").json
    assert (counted["method"], [*counted["counts"]]) == ("labels", ["cat", "dog"])


def test_mending_a_class_leaves_the_checks_as_they_were_made(predicted):
    predicted()
    page = Page()
    (number,) = page.ask("open_audit", max_error=0.99, per_class=False, draw=1)["queue"]
    page.ask("decide", labels={number: ["dgo"]}, is_check=True)
    page.ask("rename_class", old="dgo", new=None)
    assert classes(page) == ["cat", "dog", "fox"]
    assert [row["label"] for row in read_rows("labels.checks.csv")] == ["dgo"]


@pytest.mark.parametrize(("old", "new"), [("owl", "dog"), ("cat", " "), ("cat", "(No class)")])
def test_a_renaming_that_makes_no_sense_changes_nothing(predicted, old, new):
    predicted()
    before = Path("labels.csv").read_bytes()
    assert "error" in Page().ask("rename_class", old=old, new=new)
    assert Path("labels.csv").read_bytes() == before


@pytest.fixture
def misspelt(collection, model):
    """A review that began from a folder, in which Relabel has spread a misspelt class."""
    pets = collection(shots=0)
    page = Page(table=start_table(Path("images"), Path("labels.csv")), model=model)
    page.ask("decide", labels={0: ["cat"], 2: ["fox"]})
    page.ask("decide", labels={1: ["dgo"]})
    page.work("relabel")
    assert labels() == [name.replace("dog", "dgo") for name in pets.expected]
    return pets


@pytest.mark.usefixtures("misspelt")
def test_undo_takes_back_a_relabel_and_then_its_class_after_a_restart(model):
    assert Path("labels.before-1.csv").exists()
    page = Page(model=model)
    assert page.ask("overview")["undoes"] == "the last Relabel"
    page.ask("undo")
    page.ask("undo")
    assert (set(labels()), classes(page)) == ({""}, ["cat", "fox"])
    assert not Path("labels.collection.json").exists()


def test_a_made_class_that_lost_its_examples_does_not_stop_relabel(misspelt, model):
    page = Page(model=model)
    page.ask("decide", labels={1: ["dog"]})
    done = page.work("relabel")
    assert (done["dropped"], done["copy"]) == (["dgo"], "labels.before-2.csv")
    assert labels() == misspelt.expected


def test_another_class_with_no_example_stops_relabel_and_says_how_to_go_on(predicted, model):
    predicted()
    page = Page(model=model)
    page.ask("decide", labels={0: ["cat"], 1: ["dog"]})
    assert "'fox' has none; label one, or merge or delete" in page.work("relabel")["error"]


@pytest.mark.usefixtures("misspelt")
def test_undo_never_replaces_a_table_that_was_edited_or_audited_since(cli, model):
    record = Path("labels.review.json").read_bytes()
    cli("certify", "labels.csv", "--max-error", "0.99", "--draw", "2")
    assert "void the audit" in Page(model=model).ask("undo")["error"]
    Path("labels.review.json").write_bytes(record)
    Path("labels.csv").write_text(Path("labels.csv").read_text().replace("fox", "owl"))
    assert "has changed since" in Page(model=model).ask("undo")["error"]
    assert "owl" in labels()


def test_a_check_cannot_be_undone_once_its_round_was_finished_elsewhere(predicted):
    predicted()
    page = Page()
    first, _ = page.ask("open_audit", max_error=0.99, per_class=False, draw=2)["queue"]
    page.ask("decide", labels={first: ["cat"]}, is_check=True)
    rows = [(row["image"], "cat") for row in read_rows("labels.checks.csv")]
    write_rows("labels.checks.csv", [("image", "label"), *rows])
    assert "first result stands" in Page().ask("undo")["error"]


def test_undo_leaves_a_row_that_was_changed_since(predicted):
    predicted()
    Page().ask("decide", labels={0: ["cat"], 1: ["cat"]})
    rows = [
        ("image", "label", "status"),
        *((f"images/{n}.png", c, "ok") for n, c in enumerate(("cat", "fox"))),
    ]
    write_rows("labels.corrections.csv", rows)
    Page().ask("undo")
    assert corrections() == {"images/1.png": "fox"}


def test_a_bulk_accept_is_taken_back_and_shown_after_a_restart(predicted, browser):
    predicted(tests=120)
    with reviewing(browser, "labels.csv") as page:
        page.select_option("#order", "surest")
        glance(page)
        press(page, "Shift+Enter")
    accepted = [*corrections()]
    with reviewing(browser, "labels.csv") as page:
        press(page, "Control+z")
        assert page.inner_text("#work") == f"Took back {len(accepted)} labels."
        assert page.locator(".card").evaluate_all("all => all.map(c => c.title)") == accepted
    assert (len(accepted) > 1, corrections()) == (True, {})


def test_several_labels_survive_a_click_a_close_and_a_restart(collection, browser, cli):
    collection(shots=0)
    start_table(Path("images"), Path("labels.csv"))
    rows = read_rows("labels.csv")
    rows[0] |= {"label": "trees", "predicted": "trees", "status": "ok", "source": "local"}
    write_rows("labels.csv", [rows[0].keys(), *(row.values() for row in rows)])
    with reviewing(browser, "labels.csv", "--multi-label") as page:
        page.keyboard.type("water\n\n")
        page.click("#close")
        settle(page)
        assert corrections() == {"images/0.png": "trees;water"}
        page.keyboard.type("sand\n\n")
        press(page, "Escape")
        page.evaluate(
            "import('./grid.js').then((grid) => grid.openGrid({ numbers: [1], assigns: true }))"
        )
        settle(page)
        page.click("#classes [title=trees]")
        page.click("#classes [title=water]")
        settle(page)
        assert corrections()["images/1.png"] == "sand;trees;water"
        press(page, "Delete")
    assert classes(Page()) == ["trees", "water"]
    cli("export", "labels.csv", "-o", "sorted", "--trusted")
    assert sorted(path.name for path in Path("sorted").glob("[!.]*")) == ["trees", "water"]
    assert [*cli("count", "labels.csv", "--json").json["counts"]] == ["trees", "water"]


def test_version_1_of_the_record_opens(predicted):
    predicted()
    row = {"image": "images/0.png", "label": "owl;ant", "status": "ok", "source": "human"}
    write_rows("labels.corrections.csv", [row.keys(), row.values()])
    step = {"summary": "one label", "corrections": [["images/0.png", None, row]], "checks": []}
    record = {
        "version": 1,
        "multi_label": True,
        "made_classes": ["fox"],
        "renamed": [["bird", "owl"], ["bee", None]],
        "steps": [step | {"replacement": None, "renames_a_class": False}],
    }
    Path("labels.review.json").write_text(json.dumps(record))
    page = Page(classes="bird,bee")
    assert page.ask("overview")["key_order"] == ["cat", "dog", "owl", "fox", "ant"]
    assert [card["number"] for card in page.ask("undo")] == [0]


def test_a_record_from_a_newer_release_is_named(predicted, cli):
    predicted()
    Path("labels.review.json").write_text(json.dumps({"version": 2}))
    assert "labels.review.json is damaged, or comes from a newer" in cli("review", "labels.csv").err


def test_a_fixed_example_stays_listed_with_a_new_note(predicted, browser, model):
    pets = predicted(shots=12)
    pets.add(pets.examples / "dog" / "stray.png", "fox")
    with reviewing(browser, "labels.csv", "-e", "examples", "--model", model) as page:
        page.click("[data-tab=examples]")
        page.get_by_text("Looks like fox").wait_for(timeout=120_000)
        settle(page)
        press(page, "3")
        assert page.locator(".card small").all_inner_texts() == ["Was dog"]
        page.click("[data-tab=review]")
        page.select_option("#show", "examples")
        page.click("#classes [title=fox]")
        settle(page)
        assert page.inner_text("#range") == "1\N{EN DASH}13 of 13"
        page.click("[data-tab=examples]")
        page.locator("#intro").wait_for()
        settle(page)
        assert page.locator(".card small").all_inner_texts() == ["Was dog"]


def test_the_page_undoes_a_relabel_and_the_certificate_holds_again(predicted, browser, cli, model):
    certified = audit(cli, predicted(tests=30, wrong=0), 20)["certified"]
    before = Path("labels.csv").read_bytes()
    with reviewing(browser, "labels.csv", "-e", "examples", "--model", model) as page:
        page.click("#relabel")
        assert "voids the audit" in page.inner_text("#confirm[open]")
        page.click("#yes")
        page.get_by_text("Relabelled from").wait_for(timeout=120_000)
        assert not Path("labels.certified.csv").exists()
        press(page, "Control+z")
        assert page.inner_text("#work") == "Took back the last Relabel."
    assert Path("labels.csv").read_bytes() == before
    assert cli("certify", "labels.csv", "--json").json["certified"] == certified == 30


def test_a_class_that_was_misspelt_in_the_checks_is_counted_under_its_new_name(predicted, cli):
    pets, counts = predicted(tests=90, wrong=0), []
    for spelling in ("lynx", "lnyx"):
        for path in Path().glob("labels.*.*"):
            path.unlink()
        pets.expected[::3] = [spelling] * 30
        audit(cli, pets, 30)
        Page().ask("rename_class", old="lnyx", new="lynx")
        counts.append(cli("count", "labels.csv", "--json").json["counts"])
    assert counts[0] == counts[1]
    assert counts[0]["lynx"]["low"] <= 30 <= counts[0]["lynx"]["high"]


def test_deleting_a_class_brings_back_no_certified_label_that_was_rejected(predicted, cli):
    audit(cli, predicted(tests=30, wrong=0), 20)
    page = Page()
    number = page.listed(show="certified")[0]
    page.ask("decide", labels={number: ["junk"]})
    page.ask("rename_class", old="junk", new=None)
    assert corrections()[f"images/{number}.png"] == ""


def test_a_renaming_made_without_the_examples_applies_to_them_later(predicted, model, caplog):
    predicted()
    Page().ask("rename_class", old="cat", new="lion")
    page = Page("examples", model=model)
    assert "does the same for 3 examples" in caplog.text
    assert (classes(page), page.work("relabel")["examples"]) == (["dog", "fox", "lion"], 9)


@pytest.mark.parametrize("order", [1, -1])
def test_an_earlier_reviews_corrections_mend_the_examples_of_the_next(predicted, model, order):
    predicted()
    page = Page("examples")
    page.ask("decide", labels={15: []})
    page.ask("rename_class", old="cat", new="Cat")
    Path("labels.csv").rename("more.csv")
    page = Page(["examples", "labels.corrections.csv"][::order], "more.csv", model=model)
    assert (classes(page), page.work("relabel")["examples"]) == (["Cat", "dog", "fox"], 8)


def test_a_class_is_mended_among_several_labels(predicted):
    predicted()
    rows = [(f"images/{n}.png", label, "local") for n, label in enumerate(("a;b", "b;c", "b"))]
    write_rows("labels.csv", [("image", "label", "source"), *rows])
    page = Page()
    page.ask("rename_class", old="a", new="b")
    assert labels() == ["b", "b;c", "b"]
    page.ask("rename_class", old="b", new=None)
    assert (labels(), Page().ask("overview")["multi_label"]) == (["", "c", ""], True)


@pytest.mark.parametrize("suffix", [".parquet", ".jsonl"])
def test_other_columns_keep_their_types_when_the_table_is_rewritten(predicted, suffix):
    pets, path = predicted(tests=3, wrong=0), Path(f"labels{suffix}")
    added = {"n": [0, None, 2], "box": [[1, 2], [3], []], "certified": ["yes", "no", "yes"]}
    added |= {"raw": [b"\xff", b"", None]} if suffix == ".parquet" else {}
    table = pa.Table.from_pylist(read_rows("labels.csv"))
    table = pa.table(table.to_pydict() | added)
    if suffix == ".parquet":
        pq.write_table(table, path)
    else:
        path.write_text("\n".join(map(json.dumps, table.to_pylist())))
    pets.add(pets.images / "new.png", "dog")
    Page(table=start_table(Path("images"), path)).ask("rename_class", old="cat", new="lion")
    rows = [row.cells for row in LabelTable(path).rows]
    assert [row["label"] for row in rows] == ["lion", "dog", "fox", ""]
    assert {name: [row[name] for row in rows] for name in added} == {
        name: [*cells, None] for name, cells in added.items()
    }
