"""Class folders, splits, and the label files that tools leave in a folder."""

import pytest

from manyshot import InputError

PETS = {"data/a.png": "cat", "data/b.png": "dog"}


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
        ("default Test", "default", "Test"),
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
    make(*(paths := tree("train test")))
    with pytest.raises(InputError, match=r"look like a dataset's splits.*list them in --classes"):
        read("data")
    assert read("data", class_level=1) == read("data", classes="train,test") == by_level(paths, 1)


@pytest.mark.parametrize(
    ("levels", "level"),
    [(("north south", "deer fox"), 2), (("A1 A2", "cam1", "deer fox"), 3)],
)
def test_two_levels_that_could_be_the_classes_are_asked_about(make, read, levels, level):
    make(*(paths := tree(*levels)))
    with pytest.raises(InputError, match=rf"--class-level {level} \(deer, fox\)"):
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
    with pytest.raises(InputError, match=r"give data/metadata\.csv .* --class-level 1"):
        read("data")
    assert read("data", class_level=1) == by_level(paths, 1)
    make({"data/metadata.csv": "file_name,caption\ncat/1.png,asleep\ndog/1.png,awake\n"})
    assert read("data") == by_level(paths, 1)


def test_a_flat_folder_takes_the_one_table_that_labels_it(make, read):
    make(*PETS, {"data/README.txt": "Our pets", "data/sites.csv": "site,name\n1,north\n"})
    make({"data/answers.csv": "image,label\na.png,cat\nb.png,dog\n"})
    assert read("data") == PETS
    make({"data/older.csv": "image,label\na.png,cat\nb.png,fox\n"})
    with pytest.raises(
        InputError, match=r"give data/answers\.csv \(cat, dog\), or give data/older"
    ):
        read("data")


def test_a_flat_folder_points_to_a_table_beside_it_that_labels_it(make, read):
    make(*PETS, "other/c.png", "other/d.png")
    make({"answers.csv": "id,label\na,cat\nb,dog\n", "others.csv": "id,label\nc,ox\nd,hen\n"})
    with pytest.raises(InputError, match=r"You can give answers\.csv \(cat, dog\)\.$"):
        read("data")


def test_a_models_output_in_a_folder_is_not_taken_for_its_labels(make, read):
    heading = "image,label,confidence,calibrated,status,source\n"
    make(*(paths := tree("cat dog")), {"data/out.csv": heading + "cat/1.png,dog,1,true,ok,local"})
    assert read("data") == by_level(paths, 1)


@pytest.mark.parametrize(
    "record",
    [
        lambda name: {"flags": {"cat": name == "cat", "dog": name == "dog"}, "shapes": []},
        lambda name: {"cat": name == "cat", "dog": name == "dog"},
        lambda name: {"label": name, "checked": True, "by": "me"},
        lambda name: {"tags": [{"id": 1, "name": name}]},
    ],
)
@pytest.mark.parametrize("beside", ["data/{}.json", "data/ann/{}.png.json"])
def test_each_image_may_have_its_label_in_a_json_file(make, read, record, beside):
    make(
        *PETS, "data/c.png", {beside.format(n): record(c) for n, c in [("a", "cat"), ("b", "dog")]}
    )
    assert read("data") == PETS
    make({beside.format("c"): "{"})
    with pytest.raises(InputError, match=r"c(\.png)?\.json is not valid JSON"):
        read("data")


def test_a_folder_called_images_is_a_class_only_if_asked(make, read):
    make(*(paths := tree("images masks")))
    with pytest.raises(InputError, match="images are filed: images, masks"):
        read("data")
    assert read("data", class_level=1) == read("data", classes="images,masks") == by_level(paths, 1)


def test_a_split_with_only_a_folder_of_images_has_no_labels(make, read):
    make(*(paths := tree("train", "cat dog", "images")), *tree("val test", "images"))
    assert read("data") == by_level(paths, 2)


@pytest.mark.parametrize("above", ["train", "Images"])
def test_classes_below_one_folder_among_others_are_asked_about(make, read, above):
    make(*(paths := tree(above, "cat dog")), "data/more/1.png")
    with pytest.raises(InputError, match=r"--class-level 2 \(cat, dog\)"):
        read("data")
    assert read("data", class_level=2) == by_level(paths, 2)


def samples(make, *names):
    expected = {}
    for name in names:
        make({f"data/{name}/{name}.tsv": "img_file\tobject_category\na.png\tcat\nb.png\tdog\n"})
        expected |= {f"data/{name}/a.png": "cat", f"data/{name}/b.png": "dog"}
    make(*expected)
    return expected


def test_numbered_samples_take_the_labels_of_their_tables(make, read):
    assert samples(make, "haul_1", "haul_2", "haul_3") == read("data")
    make({"data/haul_2/haul_2.tsv": 'img_file\tobject_category\na.png\t"cat\nb.png\tdog\n'})
    with pytest.raises(InputError, match=r"haul_2\.tsv, line 2: a quote"):
        read("data")


def test_tables_that_contradict_the_folders_are_asked_about(make, read):
    expected = samples(make, "north", "south")
    with pytest.raises(InputError, match=r"--label-column object_category .* --class-level 1"):
        read("data")
    assert read("data", label_column="object_category") == expected
    assert read("data", class_level=1) == by_level(expected, 1)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("labels.csv", "image,label\ncat/1.png,Cat\ndog/1.png,dog\n"),
        ("train.txt", "cat/1.png 0\ndog/1.png 1\n"),
        ("credits.csv", "file,author,weather,dark\ncat/1.png,a,sun,1\ndog/1.png,b,rain,0\n"),
        ("more.csv", "file,species,category\ncat/1.png,cat,small\ndog/1.png,dog,large\n"),
        ("elsewhere.csv", "image,label\nx.png,ox\ny.png,hen\n"),
        ("classes.txt", "cat\ndog\n"),
        ("cat/1.json", "{"),
    ],
)
def test_a_file_that_says_nothing_else_leaves_the_folders_alone(make, read, name, text):
    make(*(paths := tree("cat dog")), {f"data/{name}": text})
    assert read("data") == by_level(paths, 1)


def test_an_empty_class_folder_is_pointed_out(make, read, tmp_path, caplog):
    make(*(paths := tree("cat dog")))
    (tmp_path / "data/fox").mkdir()
    assert read("data") == by_level(paths, 1)
    assert "data/fox is empty" in caplog.text
