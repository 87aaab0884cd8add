import json
from pathlib import Path
from xml.etree import ElementTree

import pandas as pd
import pytest

from tests.support import read_rows, write_rows

EXPORT = ("export", "labels.csv", "-o")


@pytest.fixture
def pets(predicted):
    made = predicted()
    write_rows("labels.corrections.csv", [("image", "label"), ("images/0.png", "cat")])
    return made


def files_in(folder):
    return sorted(p.relative_to(folder).as_posix() for p in Path(folder).rglob("*") if p.is_file())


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
        "data": {"image": "/data/local-files/?d=images/0.png"},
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
        ((*EXPORT, "out.xlsx"), "must be a folder, or end in"),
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
