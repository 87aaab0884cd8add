"""Every command, the page and Python agree on which labels are a person's."""

import os
import shutil
from collections import Counter
from pathlib import Path

import openpyxl
import pandas as pd
import pytest
from PIL import Image

import manyshot
from manyshot.core.options import ReadSettings
from manyshot.labels.examples import read_examples
from manyshot.labels.table import LabelTable
from tests.commands.test_rerun import change_its_mind, column, copies, edit
from tests.review.test_server import Page
from tests.support import read_rows, write_rows

LABEL = ("label", "images", "-e", "examples")


@pytest.fixture
def run(pets, cli):
    with pets.served():

        def run(*arguments):
            finished = cli(*(arguments or LABEL), *pets.flags)
            assert finished.code == 0, finished.err
            return finished

        run()
        yield run


@pytest.fixture
def trusted(cli):
    """People's labels by file name, as `export` gives them, checked against the others' view."""

    def trusted(table="labels.csv"):
        cli("export", table, "-o", "all.csv", "--overwrite")
        rows = read_rows("all.csv")
        theirs = {Path(r["image"]).name: r["label"] for r in rows if r["source"] == "human"}
        finished = cli("export", table, "-o", "trusted.csv", "--trusted", "--overwrite")
        assert (column("label", "trusted.csv") if not finished.code else []) == [*theirs.values()]
        return theirs

    return trusted


def counts(cli):
    found = cli("count", "labels.csv", "--json").json["counts"]
    return {name: count["labelled"] for name, count in found.items()}


def shown(number):
    (card,) = Page().ask("cards", numbers=[number])
    return card["labels"], card["state"]


def test_an_edit_is_a_persons_for_every_command_wherever_the_table_has_been(run, cli, trusted):
    edit({0: {"label": "Dog", "confidence": "1"}, 1: {"confidence": "0.1"}})
    shutil.rmtree(os.environ["MANYSHOT_STORE"])
    assert (trusted(), shown(0)) == ({"0.png": "dog"}, (["dog"], "accepted"))
    assert counts(cli) == {"cat": 3, "dog": 5, "fox": 4}
    Path("labels.csv").rename("moved.csv")
    run(*LABEL, "-o", "moved.csv")
    assert trusted("moved.csv") == {"0.png": "dog"}


def test_putting_back_an_older_table_makes_no_label_a_persons(pets, run):
    shutil.copy("labels.csv", "backup.csv")
    change_its_mind(pets, 0, 1)
    run()
    shutil.copy("backup.csv", "labels.csv")
    run()
    assert (column("label")[:2], "human" in column("source")) == (["fox", "fox"], False)


def test_of_an_edit_and_a_correction_the_later_counts(run, trusted):
    Page().ask("decide", labels={0: ["dog"]})
    edit({0: {"label": "fox"}})
    assert (trusted(), shown(0)[0]) == ({"0.png": "fox"}, ["fox"])
    Page().ask("decide", labels={0: ["wolf"]})
    for _ in range(2):
        assert (trusted(), shown(0)) == ({"0.png": "wolf"}, (["wolf"], "changed"))
        run()
    edit({0: {"label": "dog"}})
    assert trusted() == {"0.png": "dog"}


def test_a_correction_outlasts_the_renaming_of_the_class_that_it_replaced(run, trusted):
    edit({0: {"label": "fox"}})
    (page := Page()).ask("decide", labels={0: ["dog"]})
    page.ask("rename_class", old="fox", new="vixen")
    assert trusted() == {"0.png": "dog"}
    page.ask("undo")
    assert trusted() == {"0.png": "dog"}


@pytest.mark.parametrize("given", ["labels.csv", "labels.corrections.csv"])
def test_as_examples_a_table_and_its_corrections_have_the_latest_labels(run, given):
    Page().ask("decide", labels={0: ["wolf"], 1: ["hare"], 2: ["mole"]})
    edit({1: {"label": "lynx"}})
    Path("images/2.png").write_bytes(Path("examples/cat/0.png").read_bytes())
    summary = run(*LABEL, "-e", given, "-o", "next.csv", "--json").json
    assert {*summary["label_counts"]} == {"cat", "dog", "fox", "wolf", "lynx"}


def test_an_edit_to_a_result_in_memory_is_a_persons(pets, run):
    table = pets.label().table
    table.loc[0, "label"] = "fox"
    again = manyshot.label("images", table, progress=False, **pets.model).table
    assert (again.label[0], Counter(again.source)["human"]) == ("fox", 1)


def test_an_example_among_the_images_keeps_its_label_until_a_person_changes_it(run, trusted):
    def label(first):
        write_rows("mine.csv", [("image", "label"), ("images/0.png", first), ("copy.png", "cat")])
        run(*LABEL, "-e", "mine.csv")

    shutil.copy("images/1.png", "copy.png")
    label("dog")
    assert trusted() == {"0.png": "dog", "1.png": "cat"}
    label("fox")
    assert trusted()["0.png"] == "fox"
    edit({0: {"label": "cat"}})
    Page().ask("decide", labels={1: ["fox"]})
    for _ in range(2):
        label("fox")
        assert (trusted(), copies()) == ({"0.png": "cat", "1.png": "fox"}, [])


def test_eval_scores_the_model_even_on_its_own_examples(pets, run):
    write_rows("mine.csv", [("image", "label"), ("images/0.png", "dog")])
    finished = run(
        "eval", "mine.csv", "-e", "examples", "-e", "mine.csv", "--no-spot-checks", "--json"
    )
    assert finished.json["accuracy"] == 0


def by_edit():
    edit({0: {"label": "dog"}})


def on_the_page():
    Page().ask("decide", labels={0: ["dog"]})


def by_hand_in_the_corrections():
    write_rows("labels.corrections.csv", [("image", "label"), ("images/0.png", "dog")])


WAYS = pytest.mark.parametrize("say_dog", [by_edit, on_the_page, by_hand_in_the_corrections])


@WAYS
def test_a_persons_label_does_not_pass_to_another_picture_of_that_name(pets, run, trusted, say_dog):
    say_dog()
    pets.add(pets.images / "0.png", "fox")
    assert trusted() == {}
    run()
    assert (trusted(), shown(0)) == ({}, (["fox"], "open"))
    kept = [*copies(), *map(str, Path().glob("*.corrections.csv"))]
    assert column("label", kept[0])[0] == "dog"


@WAYS
def test_a_persons_label_follows_its_picture_to_a_new_name(run, trusted, say_dog):
    say_dog()
    edit({0: {"note": "blurred"}})
    Path("images/0.png").rename("images/new.png")
    run()
    assert (trusted(), column("note")[-1], copies()) == ({"new.png": "dog"}, "blurred", [])


def test_a_missing_file_keeps_a_persons_label_for_when_it_is_back(pets, run, cli, trusted):
    write_rows("list.csv", [("image",), *((f"images/{n}.png",) for n in range(12))])
    by_edit()
    Path("images/0.png").rename("away.png")
    assert (
        "1 label (with the source human)" in cli("label", "list.csv", *LABEL[2:], *pets.flags).err
    )
    Path("away.png").rename("images/0.png")
    run()
    assert trusted() == {"0.png": "dog"}


def test_an_edit_after_the_draw_leaves_the_audit_standing(pets, run, cli):
    cli("certify", "labels.csv", "--max-error", 0.5, "--draw", 12)
    shutil.copy("truth.csv", "labels.checks.csv")
    by_edit()
    for _ in range(3):
        assert cli("certify", "labels.csv", "--json").json["certified"] == 11
        first = read_rows("labels.certified.csv")[0]
        assert (first["label"], first["source"], first["certified"]) == ("dog", "human", "false")
        run()


def test_rows_about_parts_of_one_image_are_told_apart(pets, trusted):
    header = ("image", "label", "confidence", "calibrated", "status", "source", "predicted")
    answer = ("images/0.png", "cat", 0.9, "true", "ok", "local", "cat")
    rows = [(*answer, box, "box", "") for box in ("0,0,4,4", "2,2,4,4")]
    write_rows("labels.csv", [(*header, "region", "item_kind", "content_hash"), *rows])
    Page().ask("decide", labels={1: ["dog"]})
    assert [row.written.label for row in LabelTable(Path("labels.csv")).final_rows()] == [
        "cat",
        "dog",
    ]


def test_an_inputs_region_and_predicted_columns_are_only_passed_on(run):
    write_rows("list.csv", [("image", "region", "predicted"), ("images/0.png", "north", "dog")])
    for _ in range(2):
        run("label", "list.csv", "-e", "examples", "-o", "out.csv")
    (row,) = read_rows("out.csv")
    assert (row["predicted"], row["input_predicted"], row["region"]) == ("cat", "dog", "north")
    assert LabelTable(Path("out.csv")).parts == []


def test_a_workbook_keeps_text_as_text_and_is_copied_once_a_person_has_saved_it(collection, cli):
    pets = collection(classes=("=1+1", "007"))
    with pets.served():
        command = (*LABEL, "-o", "labels.xlsx", *pets.flags)
        assert cli(*command).code == cli(*command).code == 0
        book = openpyxl.load_workbook("labels.xlsx")
        sheet = book.active
        assert [(c.value, c.data_type) for c in sheet["B"][1:3]] == [("=1+1", "s"), ("007", "s")]
        assert (sheet["C2"].value, sheet["D2"].value, copies()) == (0.9, False, [])
        sheet["B2"] = 7
        book.create_sheet("notes")["A1"] = "mine"
        book.save("labels.xlsx")
        assert cli(*command).code == cli(*command).code == 0
    table = pd.read_excel("labels.xlsx", dtype=str, engine="openpyxl")
    assert (table.label[0], table.source[0]) == ("007", "human")
    assert openpyxl.load_workbook(*copies())["notes"]["A1"].value == "mine"


def test_too_many_rows_for_a_workbook_are_refused_before_anything_is_paid(pets, cli, monkeypatch):
    monkeypatch.setattr("manyshot.inputs.tables.writing._MOST_ROWS", 12)
    with pets.served() as server:
        finished = cli(*LABEL, "-o", "labels.xlsx", *pets.flags)
    assert (finished.code, "at most 12 rows" in finished.err, server.calls) == (2, True, [])


@pytest.mark.parametrize("copy", [[], ["--copy"]])
def test_an_exported_folder_is_never_taken_for_the_originals(run, cli, copy):
    cli("export", "labels.csv", "-o", "images/sorted", *copy)
    before = column("image")
    run()
    assert column("image") == before
    write_rows("images/sheet.csv", [("id", "note"), (10, "x"), (11, "x")])
    for name in ("10.png", "11.png"):
        Path("images/deep").mkdir(exist_ok=True)
        Path("images", name).rename(f"images/deep/{name}")
    run("label", "images/sheet.csv", "--image-column", "id", "-e", "examples", "-o", "out.csv")
    assert column("image", "out.csv") == ["images/deep/10.png", "images/deep/11.png"]


def test_in_an_exported_folder_only_what_a_person_labelled_or_moved_is_theirs(pets, run, cli):
    cli("export", "labels.csv", "-o", "untouched")
    refused = cli("eval", "untouched", "-e", "examples", *pets.flags)
    assert (refused.code, "sorted by a model" in refused.err) == (2, True)
    by_edit()
    cli("export", "labels.csv", "-o", "sorted")
    Path("sorted/dog/1.png").rename("sorted/cat/1.png")
    Path("sorted/fox").rename("sorted/vixen")
    (found,) = read_examples("sorted", ReadSettings())
    theirs = {row.item.path.name: row.names for row in found.rows if row.source == "human"}
    assert (theirs, len(found.rows)) == ({"0.png": ("dog",), "1.png": ("cat",)}, 12)
    assert run("eval", "sorted", "-e", "examples", "--json").json["items"] == 2


def in_pandas(change):
    change(pd.read_csv("labels.csv")).to_csv("labels.csv", index=False)


def rename(*pairs):
    for old, new in pairs:
        Path(f"images/{old}.png").rename(f"images/{new}.png")


@WAYS
@pytest.mark.parametrize(
    "renamings", [[(0, "x"), (1, 0), ("x", 1)], [(n, n + 1) for n in reversed(range(12))]]
)
def test_labels_and_notes_follow_pictures_that_take_one_anothers_names(
    run, trusted, say_dog, renamings
):
    say_dog()
    edit({0: {"note": "blurred"}})
    rename(*renamings)
    run()
    notes = {row["image"]: row["note"] for row in read_rows("labels.csv") if row["note"]}
    assert (trusted(), notes, copies()) == ({"1.png": "dog"}, {"images/1.png": "blurred"}, [])


def test_two_corrected_pictures_can_swap_names(run, trusted):
    Page().ask("decide", labels={0: ["wolf"], 1: ["hare"]})
    rename((0, "x"), (1, 0), ("x", 1))
    run()
    assert trusted() == {"0.png": "hare", "1.png": "wolf"}


@pytest.mark.parametrize(
    "change",
    [
        lambda table: table.rename(columns=lambda name: name.replace("_", " ").title()),
        lambda table: table.drop(columns=["confidence", "calibrated", "status"]),
        lambda table: table[["image", "predicted", *table.columns[1:6]]],
        lambda table: table.assign(content_hash=table.content_hash.str.upper()),
        lambda table: table.assign(confidence="90%"),
    ],
)
def test_an_edit_outlasts_what_a_spreadsheet_does_to_the_other_columns(run, trusted, change):
    by_edit()
    columns = list(read_rows("labels.csv")[0])
    in_pandas(change)
    assert trusted() == {"0.png": "dog"}
    run()
    assert (trusted(), copies(), [*read_rows("labels.csv")[0]]) == ({"0.png": "dog"}, [], columns)


def test_a_persons_time_column_is_kept_wherever_they_put_it(run, trusted):
    on_the_page()
    in_pandas(lambda table: table.assign(time="noon").iloc[:, [*range(7), 8, 7]])
    assert trusted() == {"0.png": "dog"}
    run()
    assert column("time") == ["noon"] * 12


def test_a_correction_that_an_edit_overruled_never_comes_back(run, trusted):
    on_the_page()
    edit({0: {"label": "fox"}})
    run()
    in_pandas(lambda table: table[1:])
    run()
    assert trusted() == {}


def test_a_class_that_was_replaced_in_every_column_is_left_in_a_copy(run):
    Path("labels.csv").write_text(Path("labels.csv").read_text().replace("fox", "vixen"))
    assert "names no class" in run().err
    assert column("label", *copies()).count("vixen") == 4


def test_several_labels_can_have_commas_between_them(run, trusted):
    run(*LABEL, "--multi-label")
    edit({0: {"label": "cat, Dog"}, 1: {"label": "hare, brown"}})
    assert trusted() == {"0.png": "cat;dog", "1.png": "hare, brown"}


@WAYS
def test_a_label_for_a_file_that_changed_is_not_counted(pets, run, cli, say_dog):
    say_dog()
    pets.add(pets.images / "0.png", "fox")
    assert counts(cli) == {"cat": 3, "dog": 4, "fox": 4}


def test_an_edited_cell_outlasts_new_rows_in_the_input(run):
    def label(count):
        write_rows("list.csv", [("image", "site"), *((f"{n}.png", "north") for n in range(count))])
        run("label", "list.csv", "-e", "examples", "-o", "out.csv")

    label(2)
    edit({0: {"site": "mine"}}, "out.csv")
    label(3)
    assert (column("site", "out.csv"), copies()) == (["mine", "north", "north"], [])


def test_a_column_of_dates_is_exported_as_text(run, cli):
    run(*LABEL, "-o", "out.parquet")
    pd.read_parquet("out.parquet").assign(seen=pd.Timestamp("2020-01-02")).to_parquet("out.parquet")
    assert cli("export", "out.parquet", "-o", "out.jsonl").code == 0
    assert '"seen": "2020-01-02 00:00:00"' in Path("out.jsonl").read_text()


def test_a_column_of_mixed_values_is_exported_to_parquet_as_text(run, cli):
    run(*LABEL, "-o", "out.jsonl")
    table = pd.read_json("out.jsonl", lines=True).assign(legs=[4, "many"] * 6, age=range(12))
    table.to_json("out.jsonl", orient="records", lines=True)
    assert cli("export", "out.jsonl", "-o", "out.parquet").code == 0
    exported = pd.read_parquet("out.parquet")
    assert ([*exported.legs[:2]], [*exported.age[:2]]) == (["4", "many"], [0, 1])


def test_emptying_the_predicted_column_makes_no_label_a_persons(run, trusted):
    edit({number: {"predicted": ""} for number in range(12)})
    assert trusted() == {}
    run()
    assert (trusted(), column("predicted"), copies()) == ({}, column("label"), [])


def test_an_open_table_sees_a_file_replaced_with_its_size_and_time_kept(tmp_path):
    image, path = tmp_path / "a.bmp", tmp_path / "labels.csv"
    Image.new("RGB", (8, 8), "red").save(image)
    path.write_text("image,label\na.bmp,cat\n")
    table, then = LabelTable(path), image.stat()
    before = table.hash_now(table.rows[0])
    Image.new("RGB", (8, 8), "blue").save(image)
    while image.stat().st_ctime_ns == then.st_ctime_ns or image.stat().st_mtime != then.st_mtime:
        os.utime(image, ns=(then.st_atime_ns, then.st_mtime_ns))
    assert image.stat().st_size == then.st_size
    assert table.hash_now(table.rows[0]) not in (before, "")
