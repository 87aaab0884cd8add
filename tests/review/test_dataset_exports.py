"""Datasets for training, and their splits."""

import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import yaml
from PIL import Image
from scipy.sparse import csr_array

from manyshot.core.options import ReadSettings
from manyshot.inputs.layouts import read_as_written
from manyshot.stats.splitting import deal, near_pairs
from tests.review.test_box_exports import DEER, FOX, HEADER, load, read_back, row, table
from tests.support import read_rows, write_rows

SPLIT = ("--split", "0.8,0.1,0.1")
SPLITS = ("train", "val", "test")


def photo(name, seed, blend=0.0):
    """Those with a `blend` near 1 are views of one scene."""
    own, scene = (np.random.default_rng(one).uniform(0, 255, (8, 8, 3)) for one in (seed, 999))
    pixels = (blend * scene + (1 - blend) * own).astype(np.uint8)
    Path(name).parent.mkdir(exist_ok=True)
    Image.fromarray(pixels).resize((200, 100), Image.Resampling.BICUBIC).save(name)
    return name


def whole(image, label, source="local"):
    return (*row(image, label, kind="image", source=source)[:4], "ok", source,
            "" if source == "human" else label, "", "", "image", "")  # fmt: skip


@pytest.fixture(autouse=True)
def rows(tmp_path, monkeypatch):
    """Three of the 43 are owls, and a person labelled every other image."""
    monkeypatch.chdir(tmp_path)
    labels = ["owl"] * 3 + ["cat"] * 20 + ["dog"] * 20
    made = [
        whole(photo(f"photos/{n}.png", n), label, "human" if n % 2 else "local")
        for n, label in enumerate(labels)
    ]
    table(*made)
    return made


@pytest.fixture
def export(cli):
    return lambda output, *flags: cli("export", "labels.csv", "-o", output, *flags)


def splits_in(name):
    return {one["image"]: one["split"] for one in read_rows(name)}


def everything_in(folder):
    settings = ReadSettings(), ReadSettings(is_truth=True, label_flag="--prediction-column")
    found = [read_as_written(Path(folder), one).rows for one in settings]
    return Counter((one.names, one.source) for some in found for one in some)


@pytest.mark.parametrize("form", ["huggingface", "fiftyone", "yolo", "folders"])
def test_a_dataset_with_no_image_is_refused(export, form):
    shutil.rmtree("photos")
    photo("photos/a.png", 0), photo("photos/b.png", 1)
    listed = [("photos/a.png", "", "pending"), ("photos/b.png", "", "pending")]
    write_rows("labels.csv", [("image", "label", "status"), *listed, ("photos/0.png", "cat", "ok")])
    assert "nothing to export" in export("set", "--format", form).err
    assert not Path("set").exists()


def test_a_split_is_seeded_and_gives_each_set_the_rare_class(export):
    summary = export("a.csv", *SPLIT, "--json").json
    written = read_rows("a.csv")
    assert Counter((one["label"], one["split"]) for one in written) == {
        (label, split): count
        for label, counts in {"owl": (1, 1, 1), "cat": (16, 2, 2), "dog": (16, 2, 2)}.items()
        for split, count in zip(SPLITS, counts, strict=True)
    }
    tested = [one["source"] for one in written if one["split"] == "test"]
    assert summary["splits"] == {"train": 33, "val": 5, "test": 5}
    assert summary["model_labelled"]["test"] == tested.count("local") / 5
    assert "test: 5 labelled" in export("b.csv", "--split", "80,10,10").out
    export("c.csv", *SPLIT, "--seed", "1")
    assert splits_in("a.csv") == splits_in("b.csv") != splits_in("c.csv")


def test_groups_copies_and_near_copies_stay_together_whatever_their_labels(rows, export):
    grouped = [(*one, f"patient {n // 2}" if n > 30 else "", "old") for n, one in enumerate(rows)]
    for n in range(3, 23):
        shutil.copy(f"photos/{n}.png", f"photos/{n}-copy.png")
        Image.open(f"photos/{n}.png").crop((2, 0, 200, 100)).save(f"photos/{n}-small.jpg")
        grouped += [
            (*whole(f"photos/{n}-{e}", "dog"), "", "old") for e in ("copy.png", "small.jpg")
        ]
    write_rows("labels.csv", [(*HEADER, "group", "split"), *grouped])
    export("out.csv", "--split", "0.4,0.3,0.3")
    found = {Path(image).stem: split for image, split in splits_in("out.csv").items()}
    assert all(found[f"{n}"] == found[f"{n}-copy"] == found[f"{n}-small"] for n in range(3, 23))
    assert all(found[f"{n}"] == found[f"{n + 1}"] for n in range(32, 42, 2))
    assert {*found.values()} == {*SPLITS}
    assert {one["input_split"] for one in read_rows("out.csv")} == {"old"}


def test_a_fixed_camera_is_not_one_lump(export):
    table(*(whole(photo(f"photos/{n}.png", n, blend=0.9), "empty") for n in range(120)))
    done = export("out.csv", *SPLIT, "--json")
    assert done.json["splits"] == pytest.approx({"train": 96, "val": 12, "test": 12}, abs=6)
    assert "have a near-copy in another set" in done.err


def test_near_copies_are_found_among_many():
    random = np.random.default_rng(0)
    rows = random.standard_normal((2000, 256))
    rows = np.vstack([rows, rows + 0.15 * random.standard_normal(rows.shape)])
    rows /= np.linalg.norm(rows, axis=1, keepdims=True)
    pairs = {tuple(sorted(pair)) for pair in near_pairs(rows.astype(np.float16))}
    assert pairs <= {(n, n + 2000) for n in range(2000)}
    assert len(pairs) > 1980


def test_a_large_group_goes_where_it_fits():
    sizes = np.array([[1]] * 50 + [[50]])
    chosen = deal(csr_array(sizes), np.array([0.8, 0.1, 0.1]), seed=0)
    assert np.bincount(chosen, sizes[:, 0]).tolist() == [80, 10, 10]


@pytest.mark.parametrize(
    "split", ["0.8,0.2", "0.8,0.3,0.1", "1.2,-0.1,-0.1", "a,b,c", "nan,0,1", ""]
)
def test_bad_shares_are_refused(export, split):
    assert "three shares that add up to 1" in export("out.csv", "--split", split).err


def test_what_cannot_be_split_is_said(rows, export):
    assert "no place for --split" in export("tasks.json", *SPLIT).err
    table(*rows[1:])
    assert "set has no owl" in export("out.csv", *SPLIT).err
    table(*(row("photos/0.png", "cat", f"{x},0,50,50", "tile") for x in (0, 50, 100)))
    assert "cannot fill 3 sets" in export("tiles.csv", *SPLIT).err


@pytest.mark.parametrize("format", ["folders", "yolo", "huggingface", "fiftyone"])
def test_a_dataset_reads_back_with_who_gave_each_label(rows, export, format):
    assert export("photos/out", "--format", format, *SPLIT).code == 0
    assert everything_in("photos/out") == Counter(((one[1],), one[5]) for one in rows)


@pytest.mark.parametrize("format", ["huggingface", "fiftyone"])
def test_negatives_stay(export, format):
    labels = ["cat;dog", "cat", "", ""]
    given = [whole(f"photos/{n}.png", label) for n, label in enumerate(labels)]
    table(*given, row("photos/9.png", kind="image"))
    assert "Left out 1 images that have no label" in export("out", "--format", format).err
    found = read_as_written(Path("out"), ReadSettings(multi_label=True)).rows
    assert [(";".join(one.names), one.source) for one in found] == [(x, "local") for x in labels]


def test_negatives_get_a_folder_and_yolo_refuses_several_labels(export):
    table(whole("photos/0.png", "cat;dog"), whole("photos/1.png", "cat"), whole("photos/2.png", ""))
    export("out")
    assert Path("out/(no class)/2.png").is_file()
    assert "one label for each image" in export("yolo", "--format", "yolo").err


def test_datasets_loads_images_and_class_labels(rows, export, tmp_path):
    import datasets

    write_rows("labels.csv", [(*HEADER, "site"), *((*one, "north") for one in rows)])
    export("one", "--format", "huggingface", *SPLIT)
    loaded = datasets.load_dataset("one", cache_dir=str(tmp_path / "cache"))
    assert loaded.num_rows == {"train": 33, "validation": 5, "test": 5}
    assert loaded["test"].features["label"] == datasets.ClassLabel(names=["cat", "dog", "owl"])
    first = loaded["test"][0]
    assert (first["label"], first["site"]) == (2, "north")
    assert first["image"].tobytes() == Image.open(first["original"]).tobytes()

    table(whole("photos/0.png", "cat;dog"), whole("photos/1.png", "dog"), whole("photos/2.png", ""))
    export("several", "--format", "huggingface")
    loaded = datasets.load_dataset("several", cache_dir=str(tmp_path / "cache"))["train"]
    assert loaded.features["label"].feature.names == ["cat", "dog"]
    assert list(loaded["label"]) == [[0, 1], [1], []]


def test_yolo_gets_a_validation_set_with_a_folder_for_every_class(rows, export):
    table(*rows[2:])
    export("out", "--format", "yolo")
    counts = {
        f.relative_to("out").as_posix(): len([*f.iterdir()]) for f in Path("out").glob("*/[!.]*")
    }
    assert counts == {
        "train/cat": 16, "train/dog": 16, "train/owl": 1, "val/cat": 4, "val/dog": 4, "val/owl": 0
    }  # fmt: skip


@pytest.fixture
def boxes():
    made = [
        row(f"photos/{n}.png", *one) for n in range(10) for one in (("fox", FOX), ("deer", DEER))
    ]
    table(*made)
    return made


def assert_whole_images(parts):
    assert [len(part) for part in parts] == [16, 2, 2]
    assert [len({key[0] for key in part}) for part in parts] == [8, 1, 1]
    assert len({key for part in parts for key in part}) == 20
    assert {source for part in parts for source in part.values()} == {"local"}


def test_coco_gets_a_file_for_each_split_even_from_a_file_of_its_own(boxes, export):
    export("all.json", "--format", "coco")
    for output, sources in (("new", ()), ("kept", ["all.json"])):
        table(*boxes, sources=sources)
        export(f"{output}.json", "--format", "coco", *SPLIT)
        assert_whole_images([read_back(f"{output}_{split}.json") for split in SPLITS])
        assert [len(load(f"{output}_{split}.json")["images"]) for split in SPLITS] == [8, 1, 1]
    assert "new_train.json exists" in export("new.json", "--format", "coco", *SPLIT).err


def test_fiftyone_and_yolo_split_boxes_by_image(boxes, export):
    export("fo", "--format", "fiftyone", *SPLIT)
    assert_whole_images([read_back(f"fo/{split}/labels.json") for split in SPLITS])
    export("yolo", "--format", "yolo", *SPLIT)
    config = yaml.safe_load(Path("yolo/data.yaml").read_text())
    assert [len([*Path("yolo", config[split]).iterdir()]) for split in SPLITS] == [8, 1, 1]
