"""Class folders, splits, and the label files that tools leave in a folder."""

import pytest

from manyshot import InputError


def tree(*levels):
    paths = ["data"]
    for names in levels:
        paths = [f"{path}/{name}" for path in paths for name in names.split()]
    return [f"{path}/1.png" for path in paths]


def by_level(paths, level):
    return {path: path.split("/")[level] for path in paths}


@pytest.mark.parametrize(
    ("splits", "examples", "truth"),
    [
        ("train val test", "train val", "test"),
        ("Training Validation", "Training", "Validation"),
        ("train_set test_set extra", "train_set", "test_set"),
        ("train", "train", "train"),
    ],
)
def test_splits_are_not_classes(make, read, splits, examples, truth):
    make(*tree(splits, "cat dog"))
    assert read("data") == by_level(tree(examples, "cat dog"), 2)
    assert read("data", as_truth=True) == by_level(tree(truth, "cat dog"), 2)


def test_which_splits_were_used_is_said(make, read, caplog):
    caplog.set_level("INFO", "manyshot")
    make(*tree("train val", "cat dog"), "data/test/1.png")
    assert read("data") == by_level(tree("train", "cat dog"), 2)
    assert "its folders at level 2, in train but not test, val" in caplog.text


def test_a_class_may_be_called_train(make, read):
    make(*(paths := tree("car train")))
    assert read("data") == by_level(paths, 1)


def test_splits_without_classes_are_classes_only_if_asked(make, read):
    make(*(paths := tree("train test")), {"data/train.csv": "id,label"})
    with pytest.raises(InputError, match=r"if data/train\.csv has the labels.*--class-level 1"):
        read("data")
    assert read("data", class_level=1) == by_level(paths, 1)


@pytest.mark.parametrize(
    ("levels", "level"),
    [(("north south", "deer fox"), 2), (("A1 A2", "cam1", "deer fox"), 3)],
)
def test_two_levels_that_could_be_the_classes_are_asked_about(make, read, levels, level):
    make(*(paths := tree(*levels)))
    with pytest.raises(InputError, match=rf"or deer, fox \(--class-level {level}\)"):
        read("data")
    assert read("data", class_level=level) == by_level(paths, level)
    assert read("data", classes="deer,fox") == by_level(paths, level)
    assert read("data", class_level=1) == by_level(paths, 1)


@pytest.mark.parametrize("below", ["images", "2023 2024", "batch1 batch2", "train test"])
def test_a_class_may_file_its_images_in_folders(make, read, below):
    make(*(paths := tree("cat dog", below)))
    assert read("data") == by_level(paths, 1)


def test_a_wrapping_folder_is_not_a_class_unless_one_class_will_do(make, read):
    make(*(paths := tree("pets", "cat dog")))
    assert read("data") == by_level(paths, 2)
    assert read("data", allow_unknown=True) == by_level(paths, 1)


@pytest.mark.parametrize(("one", "other"), [("cat", "Cat"), ("caf\xe9", "cafe\u0301")])
def test_two_spellings_of_a_folder_are_one_class(make, read, one, other, caplog):
    make(f"a/{one}/1.png", f"a/{one}/2.png", f"b/{other}/1.png", "b/dog/1.png")
    assert sorted(read(["a", "b"]).values()) == [one, one, one, "dog"]
    assert "as one class" in caplog.text


def test_a_letter_and_its_capital_stay_apart(make, read):
    make("small/a/1.png", "capital/A/1.png")
    assert [*read(["small", "capital"]).values()] == ["a", "A"]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("metadata.csv", "file_name,label\na.png,cat\nb.png,dog\n"),
        ("metadata.jsonl", '{"file_name":"a.png","pet":"cat"}\n{"file_name":"b.png","pet":"dog"}'),
        ("_classes.csv", "filename, cat, dog\na.png, 1, 0\nb.png, 0, 1\n"),
        ("labels.json", {"classes": ["cat", "dog"], "labels": {"a": 0, "b": 1}}),
    ],
)
def test_a_folders_own_label_file_is_read(make, read, name, content):
    for split in ("train", "valid"):
        make(f"data/{split}/a.png", f"data/{split}/b.png", {f"data/{split}/{name}": content})
    expected = {"data/train/a.png": "cat", "data/train/b.png": "dog"}
    assert read("data") == read("data/train") == expected


def test_class_folders_are_not_overruled_in_silence(make, read):
    make(*(paths := tree("cat dog")))
    make({"data/metadata.csv": "file_name,by\ncat/1.png,north\ndog/1.png,south\n"})
    with pytest.raises(InputError, match=r"Give that file itself, or .* --class-level 1"):
        read("data")
    assert read("data", class_level=1) == by_level(paths, 1)
    make({"data/metadata.csv": "file_name,caption\ncat/1.png,asleep\ndog/1.png,awake\n"})
    assert read("data") == by_level(paths, 1)


def test_a_flat_folder_points_to_its_table(make, read):
    make("data/a.png", {"data/README.txt": "", "data/answers.csv": ""})
    with pytest.raises(InputError, match=r"if data/answers\.csv has the labels, give that file"):
        read("data")


@pytest.mark.parametrize(
    "files",
    [
        ["data/train/a.png", {"data/train/_annotations.coco.json": "{}"}],
        ["data/train/images/a.png", {"data/train/labels/a.txt": "0 .5 .5 .1 .1"}],
        ["data/images/train/a.png", "data/images/val/a.png", {"data/labels/train/a.txt": ""}],
        ["data/JPEGImages/a.png", {"data/Annotations/a.xml": ""}],
    ],
)
def test_a_detection_dataset_is_named_as_one(make, read, files):
    make(*files)
    with pytest.raises(InputError, match="boxes or other regions, which are not supported yet"):
        read("data")


def test_a_folder_called_images_is_a_class_only_if_asked(make, read):
    make(*(paths := tree("images masks")), {"data/answers.txt": ""})
    with pytest.raises(InputError, match=r"--class-level 1\); if data/answers\.txt has the labels"):
        read("data")
    assert read("data", class_level=1) == read("data", classes="images,masks") == by_level(paths, 1)


def test_a_split_with_only_a_folder_of_images_has_no_labels(make, read):
    make(*(paths := tree("train", "cat dog", "images")), *tree("val test", "images"))
    assert read("data") == by_level(paths, 2)


@pytest.mark.parametrize("above", ["train", "Images"])
def test_classes_below_one_folder_among_others_are_asked_about(make, read, above):
    make(*(paths := tree(above, "cat dog")), "data/unlabelled/1.png")
    with pytest.raises(InputError, match=r"or cat, dog \(--class-level 2\)"):
        read("data")
    assert read("data", class_level=2) == by_level(paths, 2)


def test_a_table_beside_the_folders_is_pointed_out(make, read, caplog):
    make(*(paths := tree("part1 part2")), {"data/LICENSE.txt": ""})
    assert read("data") == by_level(paths, 1)
    assert "give that file" not in caplog.text
    make({"data/lesions.csv": ""})
    read("data")
    assert "for the classes; if data/lesions.csv has the labels, give that file" in caplog.text
