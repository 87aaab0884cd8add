"""What labelling again keeps of a table that a person has worked on."""

import json
import os
import stat
from pathlib import Path

import pandas as pd
import pytest

import manyshot
from tests.support import asked, read_rows, write_rows

LABEL = ("label", "images", "-e", "examples")


@pytest.fixture
def server(pets):
    with pets.served() as server:
        yield server


@pytest.fixture
def run(pets, server, cli):
    return lambda *arguments: cli(*(arguments or LABEL), *pets.flags)


def edit(changes, path="labels.csv", order=list):
    """`changes` has, by row number, the cells to type."""
    rows = [row | changes.get(number, {}) for number, row in enumerate(read_rows(path))]
    columns = list(dict.fromkeys(name for row in rows for name in row))
    write_rows(path, [columns, *([row.get(name, "") for name in columns] for row in order(rows))])


def column(name, path="labels.csv"):
    return [row[name] for row in read_rows(path)]


def change_its_mind(pets, *numbers):
    """With one more example, the model takes these images for foxes."""
    pets.add(pets.examples / "fox" / f"more {numbers}.png", "fox")
    pets.labels.update({pets.keys[number]: "fox" for number in numbers})


def copies():
    return sorted(path.name for path in Path().glob("*.before-*"))


def test_an_edit_and_a_column_outlast_every_rerun_while_other_answers_change(pets, run):
    run()
    edit({0: {"label": "dog"}, 1: {"note": "blurred, 007"}}, order=reversed)
    for number in (3, 6):
        change_its_mind(pets, 0, number)
        finished, rows = run(), read_rows("labels.csv")
        assert finished.code == 0
        assert [*rows[0].values()][:7] == ["images/0.png", "dog", "", "false", "ok", "human", "fox"]
        assert (rows[1]["note"], rows[number]["label"]) == ("blurred, 007", "fox")
        assert column("source").count("human") == 1
        assert "1 label (with the source human), 1 column (note)" in finished.err
    assert not copies()
    assert run(*LABEL, "--overwrite").code == 0
    assert ("note" in (row := read_rows("labels.csv")[0]), row["label"]) == (False, "fox")


@pytest.mark.parametrize(
    ("typed", "kept"),
    [
        ({"source": "Human"}, ("cat", "ok")),
        ({"label": "wolf", "confidence": "1"}, ("wolf", "ok")),
        ({"label": "wolf", "confidence": "0.1"}, ("wolf", "ok")),
        ({"label": " DOG."}, ("dog", "ok")),
        ({"label": "?"}, ("", "unknown")),
        ({"label": "(no class)"}, ("", "unknown")),
        ({"status": "unknown"}, ("", "unknown")),
        ({"label": "wolf", "confidence": ""}, ("wolf", "ok")),
        ({"label": "wolf", "status": "unreadable"}, ("wolf", "ok")),
        ({"label": "", "status": "unknown"}, ("", "unknown")),
        ({"label": ""}, ("", "ok")),
    ],
)
def test_each_way_of_correcting_a_row_is_kept(run, typed, kept):
    run()
    edit({0: typed})
    assert run(*LABEL, "--scores").code == 0
    row, other, *_ = read_rows("labels.csv")
    assert (row["label"], row["status"], row["source"], row["score:cat"]) == (*kept, "human", "")
    assert other["score:dog"] == "0.9"


def test_a_row_that_is_set_back_to_pending_gets_the_models_label(run):
    run()
    edit({0: {"label": "", "status": "pending", "source": "human"}})
    run()
    assert (column("label")[0], "human" in column("source")) == ("cat", False)


@pytest.mark.parametrize(
    ("typed", "cause"),
    [({"status": "checked"}, "the status 'checked'"), ({"image": ""}, "the image cell is empty")],
)
def test_what_has_no_place_is_refused_before_anything_is_paid(pets, server, run, typed, cause):
    run()
    edit({0: typed})
    change_its_mind(pets, 3)
    before, calls = Path("labels.csv").read_bytes(), len(server.calls)
    finished = run()
    assert (finished.code, cause in finished.err) == (2, True)
    assert (Path("labels.csv").read_bytes(), len(server.calls)) == (before, calls)


def test_saving_from_a_spreadsheet_is_no_edit_and_a_column_needs_no_heading(collection, cli):
    pets = collection(classes=("007", "1.50"))
    with pets.served():
        cli(*LABEL, *pets.flags)
        text = Path("labels.csv").read_text().replace(",", ";").replace("false", "FALSE")
        text = text.replace(";007;", ";7;").replace(";1.50;", ";1,5;").replace("0.9", "0,9")
        text = text.rstrip().replace("\n", ";;\r\n")
        Path("labels.csv").write_text(f"\ufeff{text};;look again\r\n")
        assert cli(*LABEL, *pets.flags).code == 0
    assert (column("label"), "human" in column("source")) == (pets.expected, False)
    assert column("column 10") == [""] * 11 + ["look again"]


def test_added_columns_keep_their_types_and_the_result_shows_them(pets, server):
    for name in ("labels.parquet", "labels.jsonl"):
        pets.label(output=name)
    frame = pd.read_parquet("labels.parquet").assign(count=range(12), tags=[["a", "b"]] * 12)
    frame.loc[0, "label"] = "dog"
    frame.to_parquet("labels.parquet")
    frame.to_json("labels.jsonl", orient="records", lines=True)
    pets.add(pets.images / "12.png", "cat")
    for name in ("labels.parquet", "labels.jsonl"):
        table = pets.label(output=name, scores=True).table
        assert (table.label[0], table.source[0], table.tags[11]) == ("dog", "human", ["a", "b"])
    stored = pd.read_parquet("labels.parquet", dtype_backend="pyarrow")
    assert (stored["count"].dtype, stored["count"][11]) == ("int64[pyarrow]", 11)
    assert json.loads(Path("labels.jsonl").read_text().splitlines()[11])["count"] == 11


def test_an_inputs_cell_follows_the_input_unless_a_person_edited_it(run):
    def label(site):
        write_rows("list.csv", [("image", "site"), *((f"{n}.png", site) for n in (0, 1, 1))])
        assert run("label", "list.csv", "-e", "examples").code == 0

    label("north")
    edit({2: {"site": "mine"}})
    for _ in range(2):
        label("north")
        assert (column("site"), copies()) == (["north", "north", "mine"], [])
    label("south")
    assert (column("site"), column("site", *copies())[2]) == (["south"] * 3, "mine")


def test_the_last_runs_scores_and_flags_go_but_not_a_persons_columns_of_such_names(run):
    run(*LABEL, "--scores", "--catch", "cat", "--calibrate")
    edit({0: {"score:mine": "5", "disputed": "by Kim"}})
    run()
    assert list(read_rows("labels.csv")[0])[6:] == [
        "predicted", "content_hash", "score:mine", "disputed"
    ]  # fmt: skip


def test_edits_to_questions_and_to_images_in_memory_are_kept(pets, cli):
    write_rows("quiz.csv", [("question", "A", "B"), ("Which?", "x", "y"), ("Which?", "v", "w")])
    with pets.served(reader=lambda call: "1|A|90\n2|A|90"):
        cli("label", "quiz.csv", *pets.flags)
        edit({1: {"label": "B"}}, order=reversed)
        cli("label", "quiz.csv", *pets.flags)
    assert column("label") == ["A", "B"]
    images = [(pets.images / f"{number}.png").read_bytes() for number in (0, 1)]
    with pets.served():
        manyshot.label(images, "examples", output="held.csv", **pets.model)
        edit({1: {"label": "fox"}}, "held.csv")
        manyshot.label(images, "examples", output="held.csv", **pets.model)
    assert column("label", "held.csv") == ["cat", "fox"]


def test_eval_keeps_a_column_and_refuses_an_edited_label(run):
    command, table = ("eval", "truth.csv", "-e", "examples", "-o", "out"), "out/predictions.csv"
    run(*command)
    edit({0: {"note": "odd"}}, table)
    assert (run(*command).code, column("note", table)[0]) == (0, "odd")
    edit({0: {"label": "dog"}}, table)
    assert "holds human labels" in run(*command).err
    assert column("label", table)[0] == "dog"


@pytest.mark.parametrize("flags", [[], ["--overwrite"]])
def test_a_run_that_stops_keeps_the_rows_that_it_did_not_reach(pets, server, run, flags):
    run(*LABEL, "--scores")
    before = read_rows("labels.csv")
    change_its_mind(pets, *range(12))
    server.faults = lambda call: "quota" if len(asked(server)) > 2 else None
    finished = run(*LABEL, "--scores", "--batch-size=3", "--concurrency=1", *flags)
    assert (finished.code, "For 9 rows that it did not reach" in finished.err) == (4, True)
    after = read_rows("labels.csv")
    assert {row["status"] for row in after} == {"ok"}
    assert all(new == old or new["label"] == "fox" for new, old in zip(after, before, strict=True))
    server.faults = lambda call: None
    assert run().code == 0
    assert (column("label"), "human" in column("source"), copies()) == (["fox"] * 12, False, [])


@pytest.mark.skipif(os.name != "posix", reason="Only POSIX files have a mode")
@pytest.mark.parametrize("mode", [0o600, 0o664, 0o444])
def test_a_replaced_file_keeps_its_mode(run, cli, mode):
    export = ("export", "labels.csv", "-o", "final.csv", "--overwrite")
    paths = (Path("labels.csv"), Path("final.csv"))
    run()
    cli(*export)
    for path in paths:
        path.chmod(mode)
    assert run().code == cli(*export).code == 0
    assert {stat.S_IMODE(path.stat().st_mode) for path in paths} == {mode}


def test_a_table_that_lost_its_predicted_column_is_copied_if_a_label_changes(pets, run):
    run()
    rows = [[*row.values()][:6] for row in read_rows("labels.csv")]
    rows[0][1] = "dog"
    write_rows("labels.csv", [[*read_rows("labels.csv")[0]][:6], *rows])
    before = Path("labels.csv").read_bytes()
    assert "labels.before-1.csv" in run().err
    assert (Path("labels.before-1.csv").read_bytes(), column("label")[0]) == (before, "cat")
    assert ("human" in column("source"), run().code, len(copies())) == (False, 0, 1)
