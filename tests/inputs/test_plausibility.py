"""The check of any reader's task: what it leaves out, what it stops, and what it lets pass."""

import re
import shlex
from pathlib import Path

import numpy as np
import pytest
from fsspec.implementations.memory import MemoryFileSystem
from PIL import Image

from manyshot import InputError
from manyshot.inputs.sources import read_items, read_labelled
from tests.support import SHARED, needs_shared, write_rows


@pytest.fixture(params=["folders", "table", "json"])
def labelled(request, make):
    """Makes a source that has an image for each of the labels."""

    def labelled(*labels):
        if request.param == "folders":
            if any("/" in label for label in labels):
                pytest.skip("No folder has such a name.")
            make(*(f"data/{label}/{n}.png" for n, label in enumerate(labels)))
            return "data"
        rows = {f"photo {n}.png": label for n, label in enumerate(labels)}
        make(*rows, {"t.json": rows})
        return "t.json" if request.param == "json" else table(rows.items())

    return labelled


def table(rows, header=("image", "label")):
    return write_rows("t.csv", [header, *rows])


def mask(name, width=10):
    image = Image.new("L", (32, 32))
    image.paste(255, (4, 4, 4 + width, 20))
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    image.save(name)
    return name


@pytest.mark.parametrize(
    "name",
    [
        *("?", "-", "[]", "n/a", "#N/A", "nan", "_unlabeled", "no_label", "To sort"),
        *("DeletedFiles", "Recently Deleted", "needs_review", "yet to be labelled"),
    ],
)
def test_a_placeholder_is_no_class_unless_it_is_listed(labelled, read, name, caplog):
    source = labelled("cat", "dog", name)
    assert sorted(read(source).values()) == ["cat", "dog"]
    assert "Left out 1 image of" in caplog.text
    assert name in read(source, classes=["cat", "dog", name]).values()


@pytest.mark.parametrize(
    "names",
    [
        "empty free other unknown background none NA trash",
        "0 1",
        "C C++ C#",
        "A+ A- A B+",
        "+ - ? =",
        "good no_label no_cap",
        "class_0 class_1 grade2 n01440764",
        "mask no_mask",
        "site camera train",
        "mouse mouse mouse moose cat cat cat rat",
        "healthy healthy healthy unhealthy VII VII VII VIII",
        "0 1 2 3 4 5 6 7 8 9",
        "accepted rejected",
        "cat cat cat cat cat cat cart cart",
        "glass glasses bas bass",
        "folder scaffolder roofer",
        "part_1001 part_1002",
        "100RUPEE 200RUPEE",
        " ".join([f"{group}.{sign}" for group in range(1, 5) for sign in range(1, 5)] * 2),
        "-1 1",
        "-2 -1 0 1",
        "_a_cat _a_dog",
        "classified unclassified",
        "20-29 30-39",
        "PN-1001 PN-1002 2020-45",
    ],
)
def test_real_classes_pass(labelled, read, names):
    assert sorted(read(labelled(*names.split())).values()) == sorted(names.split())


def test_stray_marks_make_no_new_class(labelled, read):
    found = read(labelled("cat", "cat", "cat.", "sea lion", "sea lion", "sea_lion", "\uff43at"))
    assert sorted(found.values()) == ["cat"] * 4 + ["sea lion"] * 3


def test_an_invisible_character_makes_no_new_class(labelled, read):
    found = read(labelled("cat", "cat", "cat\u200b", "dog"))
    assert sorted(found.values()) == ["cat", "cat", "cat", "dog"]


def test_numbers_that_are_written_in_two_ways_stop_the_run(labelled, read):
    with pytest.raises(InputError, match=r"both '0' and '0\.0', which look like one class"):
        read(labelled("0", "1", "0.0", "1.0"))


@pytest.mark.parametrize(
    "name", ["_rejected", "(blank)", "not sure", "Unclassified", "New folder", "NULL", "-1"]
)
def test_a_name_that_may_mean_no_label_stops_the_run(labelled, read, name):
    source = labelled("0", "1", name)
    with pytest.raises(InputError, match=rf"'{re.escape(name)}' may stand for images that have no"):
        read(source)
    assert sorted(read(source, classes=["0", "1", name]).values()) == sorted(["0", "1", name])


@pytest.mark.parametrize("name", ["cat - Copy", "cat copy 2", "cat (1)", "Cats"])
def test_a_second_folder_of_one_class_stops_the_run(make, read, name):
    make("data/cat/1.png", "data/dog/2.png", f"data/{name}/3.png")
    with pytest.raises(InputError, match="which look like one class"):
        read("data")
    assert len({*read("data", classes=["cat", "dog", name]).values()}) == 3


@pytest.mark.parametrize("slip", ["dgo", "dogs", "dg", "dog?", "dog (maybe)"])
def test_a_rare_slip_of_a_common_name_stops_the_run(make, read, slip):
    rows = [(f"{n}.png", label) for n, label in enumerate(["dog"] * 3 + ["cat", slip])]
    make(*dict(rows))
    with pytest.raises(
        InputError, match=rf"line 6: '{re.escape(slip)}' looks like a slip for 'dog'"
    ):
        read(table(rows))
    assert read("t.csv", classes=["cat", "dog", slip]) == dict(rows)


@pytest.mark.parametrize(
    ("pattern", "kind"),
    [
        ("{}.25", "measurements"),
        ("a dog sleeps on mat {}", "captions"),
        ("mask{}.png", "the names of files"),
    ],
)
def test_what_are_plainly_not_classes_stop_the_run(labelled, read, pattern, kind):
    source = labelled(*(names := [pattern.format(n) for n in range(25)]))
    with pytest.raises(InputError, match=f"look like {kind}.*--classes"):
        read(source)
    assert len(read(source, classes=names)) == 25


@pytest.mark.parametrize(
    "names",
    [
        "part1 part2",
        "images_001 images_002",
        "100CANON 101CANON",
        "Site_A Site_B",
        "2023-05-01 2023-05-02",
        "2023-05 2023-06",
        "May_2023 June_2023",
        "01.05.2023 02.05.2023",
    ],
)
def test_batches_are_not_classes(make, read, names):
    make(*(f"data/{name}/1.png" for name in names.split()))
    with pytest.raises(InputError, match="batches or places"):
        read("data")
    assert len(read("data", class_level=1)) == 2


def test_row_numbers_are_not_classes(make, read):
    paths = [f"birds/{name}/{n}.png" for name in ("gull", "tern") for n in range(2)]
    make(*paths, {"list.txt": "".join(f"{n} {path}\n" for n, path in enumerate(paths, 1))})
    with pytest.raises(InputError, match="no label column") as refusal:
        read("list.txt")
    assert "--image-column" not in str(refusal.value)
    with pytest.raises(InputError, match="a number for each image"):
        read("list.txt", image_column=2)


@pytest.mark.parametrize("header", ["id,filepath,site", "id,filepath,region", ",file,patient_id"])
def test_a_column_that_is_merely_left_over_is_not_the_label(make, read, header):
    rows = [(1, "ex/cat/1.png", "north"), (2, "ex/dog/1.png", "south")]
    make(*(path for _, path, _ in rows))
    with pytest.raises(InputError, match=r"--label-column \w+ \(north, south\), or give ex \(cat"):
        read(table(rows, header.split(",")))


@pytest.mark.parametrize(
    "name",
    [
        "data/{}/scan_mask.png",
        "data/{}/scan_outline.png",
        "data/{}/scan.png",
        "data/{}/masks/7.png",
        "data/{}/gt_7.jpg",
        "data/ground_truth/{}/scan.png",
    ],
)
def test_masks_are_not_examples(make, read, name, caplog):
    make(*(photos := {f"data/{kind}/scan.jpg": kind for kind in ("crack", "hole")}))
    masks = {mask(name.format(kind)): kind for kind in photos.values()}
    assert read("data") == read(table([*photos.items(), *masks.items()])) == photos
    assert "Left out 2 masks" in caplog.text


@pytest.mark.parametrize(
    "name",
    ["data/{}/scan_z.png", "data/{}/scan.png", "data/{}/depth/7.tif", "data/depth/{}/7.png"],
)
def test_depth_maps_are_not_examples(make, read, name):
    make(*(photos := {f"data/{kind}/scan.jpg": kind for kind in ("cup", "pot")}))
    for path in (Path(name.format(kind)) for kind in photos.values()):
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.arange(1024, dtype=np.uint16).reshape(32, 32) * 9).save(path)
    assert read("data") == photos


def test_grey_photographs_are_not_depth_maps(make, read):
    make("data/mask/1.jpg", "data/no_mask/1.jpg", "data/no_mask/1_night.jpg")
    make("data/depth_gauge/1.png")
    for name in ("data/mask/1.jpg", "data/no_mask/1_night.jpg", "data/depth_gauge/1.png"):
        Image.radial_gradient("L").save(name)
    assert len(read("data")) == 4


def test_a_column_with_an_unknown_heading_must_not_cut_across_class_folders(make, read):
    rows = {f"ex/{pet}/{ward}.png": ward for pet in ("cat", "dog") for ward in ("east", "west")}
    make(*rows)
    with pytest.raises(InputError, match=r"--label-column ward \(east, west\), or give ex \(cat"):
        read(table(rows.items(), ("file", "ward")))
    assert read("t.csv", label_column="ward") == rows
    assert read(table(rows.items(), ("file", "breed"))) == rows
    agreeing = {path: path[3] for path in rows}
    assert read(table(agreeing.items(), ("file", "Tier"))) == agreeing


def test_checksums_are_not_classes(make, read):
    make(*(rows := {f"{n}.png": f"{n * 7**40:032x}" for n in range(1, 13)}))
    with pytest.raises(InputError, match="a number for each image"):
        read(table(rows.items(), ("file", "md5")))


def test_black_and_white_pictures_are_not_masks(make, read):
    boards = {mask(f"data/{c}/1{end}.png"): c for c in ("good", "open") for end in ("", "_test")}
    assert read("data") == boards
    make("data/photo/1.png")
    assert len(read("data")) == 5


def test_masks_alone_stop_the_run(make, read):
    masks = {mask(f"masks/{kind}/1.png"): kind for kind in ("crack", "hole")}
    with pytest.raises(InputError, match="are masks, such as"):
        read("masks")
    assert read("masks", classes="crack,hole") == masks


@pytest.mark.parametrize(
    "text",
    [
        "image,pet,age,dark\na.png,cat,1.5,1\nb.png,dog,2.5,0\n",
        "ref,other,label\na,x,cat\nb,y,dog\n",
        "image,label\na.png,cat dog\nb.png,cat\nc.png,dog\n",
    ],
)
def test_every_suggested_flag_gives_the_classes_that_it_promises(make, read, text):
    make("a.png", "b.png", "c.png", {"t.csv": text})
    with pytest.raises(InputError) as refusal:
        read("t.csv")
    suggested = re.findall(r"pass (--.*?) \((.*?)\)", str(refusal.value))
    assert suggested
    for flags, promised in suggested:
        name, *value = shlex.split(flags)
        options = {name[2:].replace("-", "_"): value[0]} if value else {"multi_label": False}
        found = read("t.csv", **options).values()
        assert {name for names in found for name in names.split("+")} == {*promised.split(", ")}


def test_a_trial_says_nothing(make, caplog):
    make("a.png", {"t.csv": "a,x\n"})
    with pytest.raises(InputError, match=r"You can pass --image-column 1\.$"):
        read_items("t.csv")
    assert not caplog.text


def test_a_trial_asks_no_server(make, read, monkeypatch):
    for method in ("info", "isfile", "cat_file", "_open"):
        monkeypatch.setattr(MemoryFileSystem, method, lambda *_, **__: pytest.fail("It asked."))
    rows = [(f"memory://masks/{n}.png", f"memory://b/{n}.png", n) for n in ("cat", "dog")]
    with pytest.raises(InputError, match=r"--image-column left \(cat, dog\), or pass"):
        read(table(rows, ("left", "right", "label")))


@pytest.mark.parametrize("blank", ["NA", "n/a", "nan", "NULL", "?", "-"])
def test_a_missing_group_binds_no_images_together(make, blank):
    rows = [("a.png", blank), ("b.png", "farm"), ("c.png", "0")]
    assert [item.group for item in read_items(table(rows, ("image", "group")))] == [
        None,
        "farm",
        "0",
    ]


@needs_shared
def test_real_sets_pass_whole():
    for folder in (SHARED / "data").glob("*/examples"):
        (found,) = read_labelled(folder)
        assert len(found.rows) == sum(path.is_file() for path in folder.rglob("*")), folder


def test_a_placeholder_may_share_a_word_with_numbered_classes_or_folders(make, read):
    make(*(f"a/{name}/1.png" for name in ("label_0", "label_1", "no_label")))
    assert [*read("a").values()] == ["label_0", "label_1"]
    make("b/labelled images/cat/1.png", "b/labelled images/dog/1.png", "b/unlabelled images/1.png")
    assert [*read("b").values()] == ["cat", "dog"]


def test_only_a_table_about_the_same_images_is_suggested(make, read):
    make("a/1.png", "a/2.png", "b/3.png", "b/4.png")
    make({"sites.csv": "file,site\na/1.png,0\na/2.png,0\n"})
    make({"a.csv": "id,label\n1,cat\n2,dog\n", "b.csv": "id,label\n3,ox\n4,hen\n"})
    with pytest.raises(InputError, match=r"You can give a\.csv \(cat, dog\)\.$"):
        read("sites.csv")


def test_a_models_candidates_are_not_suggested_as_labels(make, read):
    ranked = {"classes": ["cat", "dog"], "scores": [0.9, 0.1]}
    rows = [
        {"file": f"{name}.png", "classifications": ranked, "prediction": name}
        for name in ("cat", "dog")
    ]
    make("cat.png", "dog.png", {"t.json": {"predictions": rows}})
    with pytest.raises(InputError, match=r"You can pass --label-column prediction \(cat, dog\)\.$"):
        read("t.json")
