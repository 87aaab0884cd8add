import errno
import json
import shutil
from pathlib import Path
from urllib.parse import unquote
from xml.etree import ElementTree

import pandas as pd
import pytest

from manyshot.labels.exports import file_names as names
from tests.support import read_rows, write_rows

EXPORT = ("export", "labels.csv", "-o")


@pytest.fixture
def pets(predicted):
    made = predicted()
    write_rows("labels.corrections.csv", [("image", "label"), ("images/0.png", "cat")])
    return made


def files_in(folder):
    return sorted(p.relative_to(folder).as_posix() for p in Path(folder).rglob("*.png"))


@pytest.mark.parametrize("suffix", ["csv", "tsv", "jsonl", "parquet"])
def test_a_table_elsewhere_has_the_corrections_and_reads_back(pets, cli, suffix):
    assert cli(*EXPORT, f"out/final.{suffix}").code == 0
    assert cli("score", f"out/final.{suffix}", pets.truth, "--json").json["accuracy"] == 11 / 12


def test_label_writes_typed_parquet_that_serves_as_input(pets, cli):
    with pets.served():
        cli("label", "images", "-e", "examples", "-o", "first.parquet", *pets.flags)
        cli("label", "first.parquet", "-e", "first.parquet", "-o", "second.csv", *pets.flags)
    frame = pd.read_parquet("first.parquet")
    assert (frame.confidence.dtype, frame.calibrated.dtype) == (float, bool)
    assert [row["label"] for row in read_rows("second.csv")] == list(frame.label) == pets.expected


@pytest.mark.parametrize("flags", [[], ["--copy"]])
def test_class_folders_leave_the_originals(pets, cli, flags):
    originals = {path: path.read_bytes() for path in pets.images.iterdir()}
    cli(*EXPORT, "sorted", *flags)
    assert len(files_in("sorted")) == 12
    assert Path("sorted/cat/0.png").read_bytes() == originals[pets.images / "0.png"]
    assert Path("sorted/cat/0.png").is_symlink() == (not flags)
    for taken in ("sorted", "images"):
        assert "not an empty folder" in cli(*EXPORT, taken, "--overwrite").err
    assert {path: path.read_bytes() for path in pets.images.iterdir()} == originals


def test_awkward_names_stay_inside_and_apart(pets, cli):
    rows = [("examples/cat/0.png", "../up"), ("examples/dog/0.png", "../up"), ("gone.png", "x")]
    write_rows("odd.csv", [("image", "label"), *rows, ("images/1.png", "..")])
    assert "missing, such as gone.png" in cli("export", "odd.csv", "-o", "sorted").err
    assert files_in("sorted") == ["%2E%2E/1.png", "%2E.%2Fup/0-2.png", "%2E.%2Fup/0.png"]


def test_an_image_with_several_labels_is_in_each_folder(pets, cli):
    write_rows("two.csv", [("image", "label"), ("images/0.png", "a;b"), ("images/1.png", "a")])
    cli("export", "two.csv", "-o", "sorted")
    assert files_in("sorted") == ["a/0.png", "a/1.png", "b/0.png"]


def test_label_studio_gets_predictions_annotations_and_an_interface(predicted, cli):
    pets = predicted(classes=("cat", "<script>", 'a"b'))
    write_rows("labels.corrections.csv", [("image", "label"), ("images/0.png", "cat")])
    assert cli(*EXPORT, "tasks.json", "--json").json["document_root"] == str(pets.root)
    first, *_, last = json.loads(Path("tasks.json").read_text())
    choice = {"from_name": "label", "to_name": "image", "type": "choices"}
    assert first == {
        "data": {"image": "/data/local-files/?d=images/0.png", "source": "human"},
        "annotations": [{"result": [choice | {"value": {"choices": ["cat"]}}]}],
    }
    result = [choice | {"value": {"choices": ['a"b']}}]
    assert last["predictions"] == [{"model_version": "local", "score": 1.0, "result": result}]
    assert {c.get("value") for c in ElementTree.parse("tasks.xml").iter("Choice")} == {
        *pets.classes
    }
    cli(*EXPORT, "served.json", "--image-url", "http://localhost:8081")
    assert "http://localhost:8081/0.png" in Path("served.json").read_text()


def test_trusted_keeps_only_what_a_person_or_a_certificate_vouches_for(pets, cli):
    cli(*EXPORT, "trusted.csv", "--trusted")
    assert [(r["image"], r["source"]) for r in read_rows("trusted.csv")] == [
        ("images/0.png", "human")
    ]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ((*EXPORT, "truth.csv"), "exists"),
        ((*EXPORT, "labels.corrections.csv", "--overwrite"), "is an input"),
        ((*EXPORT, "out.ods"), "must be a folder, or end in"),
        (("export", "broken.parquet", "-o", "out.csv"), "not a Parquet file"),
    ],
)
def test_bad_input_names_its_cause(pets, cli, arguments, cause):
    Path("broken.parquet").write_text("image,label")
    finished = cli(*arguments)
    assert (finished.code, cause in finished.err) == (2, True)


def test_a_label_typed_over_no_class_fits_is_kept(pets, cli):
    rows = [("image", "label", "status"), ("images/0.png", "wolf", "unknown")]
    write_rows("labels.corrections.csv", rows)
    cli(*EXPORT, "final.csv")
    assert [read_rows("final.csv")[0][name] for name in ("label", "status")] == ["wolf", "ok"]


def test_trusted_says_when_there_is_no_certificate(pets, cli):
    assert "no certificate" in cli(*EXPORT, "final.csv", "--trusted").err


def test_a_certified_column_never_passes_through(pets, cli):
    write_rows("old.csv", [("image", "label", "certified"), ("images/0.png", "cat", "true")])
    cli("export", "old.csv", "-o", "final.csv")
    assert "certified" not in read_rows("final.csv")[0]


def test_a_table_moved_away_from_its_images_is_refused(pets, cli):
    Path("images").rename("elsewhere")
    finished = cli(*EXPORT, "sorted")
    assert (finished.code, "None of the images" in finished.err) == (2, True)


def export_classes(cli, classes, output="sorted"):
    write_rows("odd.csv", [("image", "label"), *(("images/0.png", name) for name in classes)])
    return cli("export", "odd.csv", "-o", output, "--single-label")


def test_each_class_has_a_folder_that_any_system_takes_and_that_spells_it(pets, cli):
    folders = {
        "a/b": "a%2Fb",
        "a%2Fb": "a%252Fb",
        "50%": "50%",
        "CON": "%43ON",
        "nul.x": "%6Eul.x",
        "Com1": "%43om1",
        "cone": "cone",
        "a\x01\x7f\x9bb": "a%01%7F%C2%9Bb",
    }
    assert export_classes(cli, folders).code == 0
    assert files_in("sorted") == sorted(f"{folder}/0.png" for folder in folders.values())
    assert [unquote(folder) for folder in folders.values()] == list(folders)


def test_classes_that_a_file_system_would_confuse_or_refuse_stay_apart(pets, cli):
    long = ["é" * 200 + ending for ending in "ab"]
    finished = export_classes(cli, ["cat", "Cat", "cat-2", "\xe9", "e\u0301", *long])
    assert "too long, or too alike" in finished.err
    folders = {path.name for path in Path("sorted").glob("*/")}
    assert folders == {"Cat", "cat-2", "cat-3", "e\u0301", "\xe9-2", "é" * 127, "é" * 126 + "-2"}


def test_a_repeated_name_takes_no_more_work_the_oftener_it_came(monkeypatch):
    tried, fitted, unique = [], names._fitted, names.UniqueNames()
    monkeypatch.setattr(names, "_fitted", lambda *parts: tried.append(parts) or fitted(*parts))
    given = [unique.take("cat", name) for name in ("a-3.png", "A.png", *["a.png"] * 200)]
    assert given[:4] == ["a-3.png", "A.png", "a-2.png", "a-4.png"]
    assert len({name.lower() for name in given}) == len(given) > len(tried) / 3


def test_an_image_that_is_listed_twice_is_exported_once(pets, cli):
    export_classes(cli, ["cat", "cat"])
    assert files_in("sorted") == ["cat/0.png"]


@pytest.mark.parametrize("fault", [OSError(errno.ENOSPC, "No space left"), KeyboardInterrupt()])
@pytest.mark.parametrize("is_there", [False, True])
def test_an_export_that_fails_leaves_nothing_in_the_way(pets, cli, monkeypatch, fault, is_there):
    def copy(original, target):
        if original.name == "5.png":
            raise fault
        return shutil.copyfile(original, target)

    if is_there:
        Path("sorted").mkdir()
    before = set(Path().rglob("*"))
    with monkeypatch.context() as patched:
        patched.setattr(shutil, "copy2", copy)
        assert cli(*EXPORT, "sorted", "--copy").code in (2, 130)
    assert set(Path().rglob("*")) == before
    assert (cli(*EXPORT, "sorted", "--copy").code, len(files_in("sorted"))) == (0, 12)


def test_label_studio_gets_one_model_version_and_each_rows_own_source(pets, cli):
    rows = [("images/0.png", "cat", "local"), ("images/1.png", "dog", "openai:x")]
    write_rows("two.csv", [("image", "label", "source"), *rows])
    cli("export", "two.csv", "-o", "tasks.json")
    tasks = json.loads(Path("tasks.json").read_text())
    assert {task["predictions"][0]["model_version"] for task in tasks} == {"local + openai:x"}
    assert [task["data"]["source"] for task in tasks] == ["local", "openai:x"]


def test_a_class_that_xml_cannot_hold_stops_the_export_whole(pets, cli):
    assert "Label Studio cannot take" in export_classes(cli, ["a\x01b"], "tasks.json").err
    assert not list(Path().glob("tasks*"))
