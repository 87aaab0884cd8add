"""The datasets' own label files, with placeholders for the images."""

import json
import re
import shutil
from pathlib import Path

import pytest

from manyshot.papers.datasets.catalogue import DATASETS
from manyshot.papers.datasets.prepare import prepare
from manyshot.report.protocol import paper_results
from tests.datasets.downloads import image, labels, rows

SHARED = Path(__file__).parents[3] / "shared"
LAYOUTS = SHARED / "data/layouts"

pytestmark = pytest.mark.skipif(not LAYOUTS.is_dir(), reason="needs the real label files")


def sizes(summary):
    return len(summary["classes"]), summary["counts"]["examples"], summary["counts"]["test"]


def test_ham10000_is_limited_by_its_115_dermatofibromas(tmp_path):
    table = Path(shutil.copy(LAYOUTS / "HAM10000_metadata.csv", tmp_path))
    for row in rows(table):
        image(tmp_path / f"images/{row['image_id']}.jpg")
    summary = prepare("ham10000", table, tmp_path / "out")
    examples, test = (rows(tmp_path / f"out/{side}.csv") for side in ("examples", "test"))
    assert list(labels(tmp_path / "out/test.csv").values()) == [30] * 7
    assert 80 <= summary["counts"]["shots"] <= 85
    assert not {row["group"] for row in examples} & {row["group"] for row in test}


def test_pets_has_the_sizes_of_table_1(tmp_path):
    listing = Path(shutil.copy(LAYOUTS / "oxford_pets_list.txt", tmp_path))
    for stem in re.findall(r"^\w+", listing.read_text(), re.MULTILINE):
        image(tmp_path / f"images/{stem}.jpg")
    assert sizes(prepare("pets", listing, tmp_path / "out")) == (35, 1750, 700)


def test_a_coop_split_gives_the_whole_test_set_or_table_1(tmp_path):
    file = Path(shutil.copy(LAYOUTS / "split_zhou_DescribableTextures.json", tmp_path))
    for split in json.loads(file.read_text()).values():
        for path, _, _ in split:
            image(tmp_path / "images" / path)
    assert sizes(prepare("coop", file, tmp_path / "coop")) == (47, 752, 1692)
    assert sizes(prepare("dtd", file, tmp_path / "dtd")) == (47, 2350, 940)


def test_drugood_tests_on_unseen_assays(tmp_path):
    summary = prepare("drugood", LAYOUTS, tmp_path, shots=5)
    assert sizes(summary) == (2, 10, 46)
    assert len(list(tmp_path.glob("images/*.png"))) == 56


@pytest.mark.parametrize(
    ("name", "file"), [("medqa", "medqa_test.jsonl"), ("medmcqa", "medmcqa_dev.json")]
)
def test_one_file_of_questions_is_split(name, file, tmp_path):
    prepare(name, LAYOUTS / file, tmp_path, shots=20, test_per_class=10)
    assert labels(tmp_path / "examples.csv") == dict.fromkeys("ABCD", 20)
    assert labels(tmp_path / "test.csv") == dict.fromkeys("ABCD", 10)


def test_counts_and_figures_are_the_papers():
    paper = (SHARED / "papers/manyicl.txt").read_text()
    table_1 = re.findall(r"\t(\d+)\t(\d+) / (\d+)", paper)
    table_2 = re.findall(r"^[\w ]+((?:\t[\d.]+\t[\d.]+ \(.*?\)\t[-\d.]+){2})$", paper, re.MULTILINE)
    for dataset, counts, figures in zip(DATASETS[:10], table_1, table_2, strict=True):
        piles = int(counts[0]) * (2 if dataset.name == "chexpert" else 1)
        assert [piles * dataset.shots, piles * dataset.test_per_class] == [*map(int, counts[1:])]
        printed = [float(cell.split()[0]) for cell in figures.strip().split("\t")]
        assert [value for row in paper_results(dataset.name) for value in row[1:]] == printed
