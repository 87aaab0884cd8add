import subprocess
import sys

import pandas as pd
import pytest

import manyshot
from tests.support import read_rows, write_rows

LABEL = ("label", "images", "--examples", "examples")


@pytest.fixture
def run(pets, cli):
    with pets.served():
        yield lambda *arguments: cli(*arguments, *pets.flags)


def test_the_output_has_a_row_for_each_image_in_order(pets, run):
    finished = run(*LABEL, "-o", "out/labels.csv", "--json")
    rows = read_rows("out/labels.csv")
    assert finished.code == 0
    assert {"items": 12, "labelled": 12, "cost_usd": None}.items() <= finished.json.items()
    assert [row["image"] for row in rows] == [f"../images/{number}.png" for number in range(12)]
    assert list(rows[0].items())[1:7] == [
        ("label", "cat"),
        ("confidence", "0.9"),
        ("calibrated", "false"),
        ("status", "ok"),
        ("source", "compatible:some-model"),
        ("predicted", "cat"),
    ]


def test_the_summary_says_that_a_class_was_forced(run):
    assert "forced into a class" in run(*LABEL).out
    assert "forced" not in run(*LABEL, "--allow-unknown").out


def test_an_unreadable_image_gets_its_row_and_other_columns_pass_through(pets, run):
    (pets.images / "broken.jpg").write_text("not an image")
    names = ("0.png", "broken.jpg", "missing.png")
    write_rows("list.csv", [("image", "site", "label"), *((name, "007", "old") for name in names)])
    finished = run("label", "list.csv", "-e", "examples")
    rows = read_rows("labels.csv")
    assert finished.code == 3
    assert [row["status"] for row in rows] == ["ok", "unreadable", "unreadable"]
    assert (rows[1]["confidence"], rows[1]["site"], rows[1]["input_label"]) == ("", "007", "old")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("label", "nowhere", "-e", "examples"), "no file or folder at nowhere"),
        (("label", "images", "-e", "images"), "no class folders"),
        (("label", "images"), "no classes"),
        ((*LABEL, "--classes", "cat,dog"), "unknown class 'fox'"),
        ((*LABEL, "--shots", "4"), "Too few examples"),
        ((*LABEL, "--batch-size", "0"), "--batch-size must be"),
        ((*LABEL, "--style", "terse"), "neither a file nor"),
        ((*LABEL, "--price", "cheap"), "not of the form"),
        ((*LABEL, "-o", "images"), "is a folder"),
        ((*LABEL, "-o", "truth.csv/labels.csv"), "not a folder that can be written"),
    ],
)
def test_bad_input_gets_one_sentence(run, arguments, cause):
    finished = run(*arguments)
    last = finished.err.splitlines()[-1]
    assert (finished.code, finished.out) == (2, "")
    assert last.startswith("Error: ")
    assert cause in last


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("label", "truth.csv", "-e", "examples", "-o", "truth.csv"), "is an input"),
        ((*LABEL, "-o", "truth.csv"), "holds human labels"),
        (
            ("label", "images/0.png", "-e", "examples", "-o", "labels.csv"),
            "11 images that this run",
        ),
    ],
)
def test_nothing_is_lost_without_overwrite(pets, run, arguments, cause):
    assert run(*LABEL).code == run(*LABEL).code == 0
    before = (pets.root / arguments[-1]).read_text()
    assert cause in run(*arguments).err
    assert (pets.root / arguments[-1]).read_text() == before
    assert run(*arguments, "--overwrite").code == 0


def test_a_table_with_its_own_source_column_is_not_taken_for_an_output(run):
    write_rows("mine.csv", [("image", "label", "source"), ("images/0.png", "cat", "field trip")])
    assert "not an earlier output" in run(*LABEL, "-o", "mine.csv").err


def test_the_result_lines_up_with_a_data_frame(pets):
    frame = pd.read_csv(pets.truth).iloc[5:8]
    with pets.served():
        table = manyshot.label(frame, pets.examples, **pets.model).table
    assert (table.label == frame.label).all()


def test_a_run_that_gets_nowhere_leaves_the_last_output(pets, cli):
    with pets.served(faults=None) as server:
        cli(*LABEL, *pets.flags)
        server.faults = lambda call: "quota"
        assert cli(*LABEL, *pets.flags, "--seed=1").code == 1
    assert [row["label"] for row in read_rows("labels.csv")] == pets.expected


def test_a_misspelt_option_is_caught(pets):
    with pytest.raises(TypeError, match="did you mean 'batch_size'"):
        manyshot.label(pets.images, pets.examples, batchsize=3)


def test_help_loads_no_heavy_library():
    code = "import sys, manyshot.cli; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"numpy", "pandas", "PIL", "torch", "openai", "sklearn", "scipy"} & set(loaded)
