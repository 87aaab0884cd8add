"""Each named dataset, from a small copy of its layout."""

import pytest
from PIL import Image

from manyshot.core.errors import InputError
from manyshot.core.options import TaskOptions
from manyshot.inputs.sources import read_labelled
from manyshot.inputs.task_setup import define_task, examples_for, truth_for
from manyshot.papers.datasets.catalogue import DATASETS
from manyshot.papers.datasets.prepare import prepare
from tests.datasets import downloads
from tests.datasets.downloads import rows

CLASSES = {
    "ham10000": ["dermatofibroma", "melanoma"],
    "fives": ["age-related macular degeneration", "glaucoma"],
    "chexpert": downloads.FINDINGS[:5],
    "camelyon17": ["normal tissue", "tumor"],
    "terraincognita": ["bobcat", "dog"],
    "ucmerced": ["river", "tennis court"],
    "eurosat": ["annual crop land", "sea or lake"],
    "pets": ["Maine Coon", "Shiba Inu"],
    "dtd": ["banded", "polka_dot"],
    "coop": ["banded", "polka dot"],
    "food101": ["banded", "polka dot"],
    "imagenet": ["crane (n02)", "crane (n03)", "tench"],
    "aircraft": ["707-320", "Cessna 172"],
    "drugood": ["active", "inactive"],
    "medqa": list("ABCD"),
    "medmcqa": list("ABCD"),
}


@pytest.fixture
def made(tmp_path):
    def make(name, **options):
        getattr(downloads, name)(tmp_path / "download")
        prepare(name, tmp_path / "download", tmp_path / "out", **options)
        return rows(tmp_path / "out/examples.csv"), rows(tmp_path / "out/test.csv")

    return make


@pytest.mark.parametrize("name", CLASSES)
def test_eval_reads_the_tables_as_they_are(name, made, tmp_path):
    written = made(name)
    examples, test = (read_labelled(tmp_path / f"out/{side}.csv") for side in ("examples", "test"))
    task = define_task(TaskOptions(), examples, test)
    read = examples_for(task, examples), truth_for(task, test)
    assert list(task.classes) == CLASSES[name]
    assert list(map(len, read)) == list(map(len, written))
    assert not {e.item.key for e in read[0]} & {e.item.key for e in read[1]}


@pytest.mark.parametrize("name", CLASSES)
def test_top_folder_parent_and_label_file_give_the_same_tables(name, tmp_path):
    top = tmp_path / "data/download"
    sources = [getattr(downloads, name)(top), top, top.parent]
    before = sorted(top.parent.rglob("*"))
    tables = []
    for number, source in enumerate(sources):
        prepare(name, source, tmp_path / str(number))
        tables.append([rows(tmp_path / f"{number}/{side}.csv") for side in ("examples", "test")])
    assert tables[0] == tables[1] == tables[2]
    assert sorted(top.parent.rglob("*")) == before


@pytest.mark.parametrize("dataset", DATASETS, ids=lambda dataset: dataset.name)
@pytest.mark.parametrize("content", [None, "", "a,b\n1,2", '{"a": 1}', "[3]"])
def test_a_wrong_layout_is_refused_and_nothing_written(dataset, content, tmp_path):
    source = tmp_path / "download"
    source.mkdir()
    if content is not None:
        source = downloads.text(source / "labels.json", [content])
    with pytest.raises(InputError) as error:
        prepare(dataset.name, source, tmp_path / "out")
    if content is None and dataset.name not in ("folder", "table", "aircraft"):
        assert f"expected {dataset.layout}." in str(error.value)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("name", "marks"),
    [
        ("fives", ["/test/"]),
        ("chexpert", ["/valid/"]),
        ("camelyon17", ["patient_002"]),
        ("pets", ["_0.jpg", "_1.jpg", "_2.jpg"]),
        ("dtd", ["_0.png", "_1.png"]),
        ("coop", ["_0.png", "_1.png"]),
        ("imagenet", ["/val/"]),
        ("aircraft", ["/000002"]),
        ("medqa", ["test "]),
        ("medmcqa", ["dev "]),
    ],
)
def test_only_the_original_test_split_is_tested(name, marks, made):
    def is_test(row):
        cell = row.get("question") or row["image"].partition("/download")[2]
        return any(mark in cell for mark in marks)

    examples, test = made(name)
    assert all(map(is_test, test))
    assert not any(map(is_test, examples))


@pytest.mark.parametrize("seed", range(5))
def test_a_lesion_stays_on_one_side(seed, made):
    examples, test = made("ham10000", seed=seed)
    assert not {row["group"] for row in examples} & {row["group"] for row in test}
    assert (len(examples), len(test)) == (32, 16)


def test_chexpert_draws_positives_and_negatives_of_each_finding(made):
    examples, test = made("chexpert", shots=4, test_per_class=3)
    assert (len(examples), len(test)) == (40, 30)
    for finding in CLASSES["chexpert"]:
        assert 4 <= sum(row[finding] == "1" for row in examples) <= 36


def test_chexpert_leaves_out_lateral_views_and_uncertain_findings(made):
    examples, _ = made("chexpert")
    assert not {"patient00001", "patient00003"} & {row["group"] for row in examples}


def test_uncertainty_about_an_unused_finding_costs_no_row(tmp_path):
    table = downloads.chexpert(tmp_path / "download")
    usual = prepare("chexpert", table, tmp_path / "a")
    other = prepare("chexpert", table, tmp_path / "b", classes="fracture,edema")
    assert other["classes"] == ["Edema", "Fracture"]
    assert (usual["counts"]["available"], other["counts"]["available"]) == (124, 126)


def test_all_classes_can_be_kept(made):
    assert "empty" in {row["label"] for row in made("terraincognita", classes="all")[0]}


def test_molecules_are_drawn_and_none_is_on_both_sides(made, tmp_path, caplog):
    examples, test = made("drugood")
    assert {row["smiles"] for row in test} == {"CN", "CCN", "CCCN", "CCCCN"}
    assert {row["smiles"] for row in examples} == {"CO", "CCO", "CCCO", "CCCCO"}
    assert "1 unreadable items, such as not smiles" in caplog.text
    with Image.open(tmp_path / "out" / test[0]["image"]) as drawing:
        assert drawing.convert("L").getextrema() == (0, 255)


def test_medmcqa_answers_that_count_from_zero_are_refused(tmp_path):
    file = downloads.medmcqa(tmp_path / "download").with_name("dev.json")
    file.write_text(file.read_text().replace('"cop": 4', '"cop": 0'))
    with pytest.raises(InputError, match="count from 1"):
        prepare("medmcqa", file, tmp_path / "out")


def test_two_downloads_under_one_parent_are_not_guessed_between(tmp_path):
    downloads.coop(tmp_path / "data/a")
    downloads.food101(tmp_path / "data/b")
    with pytest.raises(InputError, match="give one of them"):
        prepare("coop", tmp_path / "data", tmp_path / "out")
