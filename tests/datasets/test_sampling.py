"""Counts, seeds and care for files, through the command line."""

import json
import subprocess
import sys

import pytest

from manyshot.cli import main
from manyshot.papers.datasets.catalogue import DATASETS, dataset_named
from manyshot.report.protocol import paper_results
from tests.datasets.downloads import class_folders, ham10000, image, labels, rows, text


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(command, status=0):
        with pytest.raises(SystemExit) as stop:
            main(["dataset", *command.split()])
        printed = capsys.readouterr()
        assert stop.value.code == status, printed.err
        return printed

    return run


@pytest.fixture
def photos(tmp_path):
    class_folders(tmp_path / "photos", ["cat"], 10)
    return class_folders(tmp_path / "photos", ["dog"], 20)


def images(path):
    return {row["image"] for row in rows(path)}


def test_alone_it_lists_every_dataset_and_where_to_get_it(run):
    printed = run("").out
    assert all(dataset.name in printed and dataset.url in printed for dataset in DATASETS)


@pytest.mark.parametrize(
    ("spelling", "name"),
    [("oxford_pets", "pets"), ("UC-Merced", "ucmerced"), ("DrugOOD Assay", "drugood")],
)
def test_obvious_spellings_are_accepted(spelling, name):
    assert dataset_named(spelling).name == name


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("eurosatt photos -o out", "did you mean eurosat?"),
        ("fives", "figshare"),
        ("folder photos", "-o DIR"),
        ("folder nowhere -o out", "no file or folder"),
        ("folder photos -o photos --overwrite", "would change the source"),
        ("folder photos -o out --classes cat,cow", "no class 'cow'"),
        ("folder photos -o out --classes cat", "two classes"),
    ],
)
def test_wrong_usage_names_the_cause(command, message, run, photos):
    assert message in run(command, status=2).err


@pytest.mark.parametrize(
    ("options", "shots", "tests", "lowered"),
    [
        ("", 8, 2, False),
        ("--shots 3 --test-per-class 4", 3, 4, False),
        ("--test-per-class 7", 3, 7, False),
        ("--shots 50", 8, 2, True),
        ("--shots 50 --test-per-class 50", 7, 3, True),
    ],
)
def test_both_sides_stay_balanced(options, shots, tests, lowered, run, photos):
    printed = run(f"folder photos -o out {options}")
    assert labels("out/examples.csv") == {"cat": shots, "dog": shots}
    assert labels("out/test.csv") == {"cat": tests, "dog": tests}
    assert ("since 'cat' is short" in printed.err) == lowered


def test_the_json_summary_is_the_manifest(run, photos, tmp_path):
    summary = json.loads(run("folder photos -o out --seed 3 --json").out)
    assert summary == json.loads((tmp_path / "out/dataset.json").read_text())
    assert (summary["version"], summary["dataset"], summary["settings"]["seed"]) == (1, "folder", 3)
    assert summary["per_class"]["test"] == labels("out/test.csv")


def test_fewer_shots_are_nested_in_more(run, photos):
    run("folder photos -o few --shots 2 --test-per-class 2")
    run("folder photos -o many --shots 5 --test-per-class 2")
    assert images("few/examples.csv") < images("many/examples.csv")
    assert rows("few/test.csv") == rows("many/test.csv")


def test_only_overwrite_replaces_tables_that_differ(run, photos):
    run("folder photos -o out")
    first = rows("out/test.csv")
    run("folder photos -o out")
    assert "--overwrite" in run("folder photos -o out --seed 1", status=2).err
    assert rows("out/test.csv") == first
    run("folder photos -o out --seed 1 --overwrite")
    assert rows("out/test.csv") != first


def test_a_source_table_is_never_replaced(run, photos):
    run("folder photos -o out")
    assert "change the source" in run("table out/examples.csv -o out --overwrite", status=2).err


def test_identical_files_are_used_once(run, photos):
    for n in range(20):
        image(photos / "cat" / f"copy{n}.png", mark="same")
    run("folder photos -o out")
    assert sum("copy" in path for path in images("out/examples.csv") | images("out/test.csv")) == 1


def test_missing_and_broken_images_are_passed_over(run, tmp_path):
    ham10000(tmp_path / "ham")
    (tmp_path / "ham/HAM10000_images_part_1/ISIC_0.jpg").unlink()
    (tmp_path / "ham/HAM10000_images_part_1/ISIC_2.jpg").write_text("broken")
    warnings = run("ham10000 ham -o out").err
    assert "1 of 48 listed images are missing" in warnings
    assert "unreadable items, such as ISIC_2.jpg" in warnings
    used = images("out/examples.csv") | images("out/test.csv")
    assert not any(path.endswith(("ISIC_0.jpg", "ISIC_2.jpg")) for path in used)


def test_a_class_of_one_is_left_out_with_a_warning(run, photos):
    image(photos / "yak/only.png")
    assert "'yak'" in run("folder photos -o out").err
    assert set(labels("out/test.csv")) == {"cat", "dog"}


def test_split_folders_are_respected_inside_a_wrapping_folder(run, tmp_path):
    for split in ("train", "val", "test"):
        class_folders(tmp_path / "data/archive" / split, ["cat", "dog"], 3)
    run("folder data -o out")
    assert {path.split("/")[3] for path in images("out/examples.csv")} == {"train", "val"}
    assert {path.split("/")[3] for path in images("out/test.csv")} == {"test"}


def test_a_table_keeps_its_split_groups_and_other_columns(run, tmp_path):
    lines = ["image,label,split,group,site"]
    for n in range(12):
        image(tmp_path / f"{n}.png")
        lines.append(f"{n}.png,{'ab'[n % 2]},{'test' if n < 3 else 'train'},g{n // 2},north")
    text(tmp_path / "all.csv", lines)
    run("table all.csv -o out")
    assert images("out/test.csv") == {"../0.png", "../1.png", "../2.png"}
    assert images("out/examples.csv") == {f"../{n}.png" for n in range(4, 12)}
    assert rows("out/test.csv")[0]["site"] == "north"


def test_a_multi_label_table_keeps_rows_without_labels(run, tmp_path):
    cells = ["a;b", "a", "b", ""] * 10
    lines = [f"{image(tmp_path / f'{n}.png').name},{cell}" for n, cell in enumerate(cells)]
    text(tmp_path / "all.csv", ["image,label", *lines])
    assert "--multi-label" in run("table all.csv -o out").out
    assert ("0", "0") in {(row["a"], row["b"]) for row in rows("out/examples.csv")}


def test_the_papers_figures_cover_its_ten_datasets():
    assert sum(paper_results(dataset.name) is not None for dataset in DATASETS) == 10
    assert paper_results("pets")[0] == ("GPT-4o", 83.14, 94.14, -3.72)


def test_the_papers_figures_import_nothing_heavy():
    code = (
        "import sys, manyshot.papers.datasets; print({'numpy', 'PIL', 'pandas'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
