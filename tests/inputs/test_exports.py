"""Other tools' files, as examples, truth and images."""

import shutil

import pytest

from manyshot import InputError
from manyshot.images.decoding import decode
from manyshot.inputs.sources import read_items, read_labelled
from tests.support import speckled

PETS = {"images/a.png": "cat", "images/b.png": "dog"}
DETECTIONS = {
    "detection_categories": {"1": "animal"},
    "images": [
        {"file": "a.png", "max_detection_conf": 0.9, "detections": [{"bbox": [0, 0, 1, 1]}]},
        {"file": "b.png", "max_detection_conf": 0, "detections": []},
    ],
}


def choices(*names, control="pet", **more):
    return {"result": [{"from_name": control, "value": {"choices": names}}], **more}


def task(name, *annotations, predictions=()):
    image = f"/data/upload/1/0a1b2c3d-{name}.png"
    return {"annotations": annotations, "predictions": predictions, "data": {"photo": image}}


def cvat(*contents):
    images = (f'<image name="{n}.png">{c}</image>' for n, c in zip("abc", contents, strict=False))
    return f"<annotations><version>1.1</version>{''.join(images)}</annotations>"


def coco(**more):
    return {
        "images": [{"id": n, "file_name": f"{name}.png"} for n, name in enumerate("abc")],
        "categories": [{"id": 5, "name": "cat"}, {"id": 6, "name": "dog"}],
        "annotations": [{"image_id": n, "category_id": 5 + n, **more} for n in range(2)],
    }


EXPORTS = {
    "label-studio.json": [task("a", choices("cat")), task("b", choices("dog")), task("c")],
    "label-studio-min.json": [
        {"image": f"/data/upload/1/0a1b2c3d-{name}.png", "id": 1, "annotator": 1, "choice": label}
        for name, label in [("a", "cat"), ("b", "dog"), ("c", None)]
    ],
    "cvat.xml": cvat('<tag label="cat"/><box label="ear"/>', '<tag label="dog"/>', ""),
    "fiftyone.json": {"classes": None, "labels": {"a": {"label": "cat"}, "b": "dog", "c": None}},
    "coop.json": {"train": [["a.png", 0, "cat"], ["b.png", 1, "dog"]], "test": [["c.png", 0, "x"]]},
    "coco.json": coco(),
    "by-image.json": {"a": ["cat"], "b": ["dog"], "c": None},
    "nested.json": {
        "info": {"version": 1},
        "rows": [
            {"file": "a.png", "tag": "cat"},
            {"file": "b.png", "tag": "dog"},
            {"file": "c.png"},
        ],
    },
}


@pytest.fixture(autouse=True)
def images(make):
    make("images/a.png", "images/b.png", "images/c.png")


@pytest.mark.parametrize("name", EXPORTS)
def test_an_export_gives_its_labels_and_all_its_images(make, read, name):
    make({name: EXPORTS[name]})
    assert read(name) == PETS
    assert [item.name for item in read_items(name)] == [f"images/{n}.png" for n in "abc"]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.json", [task("a", choices("cat", "dog")), task("b", {"result": []}), task("c")]),
        ("a.json", {"classes": ["cat", "dog"], "labels": {"a": [0, 1], "b": [], "c": None}}),
    ],
)
def test_an_image_that_nobody_labelled_is_not_one_with_no_class(make, read, name, content):
    make({name: content})
    assert read(name) == {"images/a.png": "cat+dog", "images/b.png": ""}


def test_the_truth_of_coop_splits_is_the_test_split(make, read):
    make({"split.json": EXPORTS["coop.json"]})
    assert read("split.json", as_truth=True, allow_unknown=True) == {"images/c.png": "x"}


def test_label_studio_takes_the_annotation_that_counts(make, caplog):
    old, new = choices("dog", updated_at="2024-01"), choices("cat", updated_at="2024-02")
    tasks = [
        task("a", new, old, choices("fox", was_cancelled=True, updated_at="2025")),
        task("b", old | {"ground_truth": True}, new, predictions=[7]),
        task("c", predictions=[choices("fox", model_version="v1")]),
    ]
    make({"tasks.json": tasks})
    found = [(*row.names, row.source) for row in read_labelled("tasks.json")[0].rows]
    assert found == [("cat", "human"), ("dog", "human"), ("fox", "v1")]
    assert "2 tasks whose annotations disagree" in caplog.text


def test_label_studio_with_two_questions_needs_one_named(make, read):
    def both(pet):
        return {"result": choices(pet)["result"] + choices("sharp", control="focus")["result"]}

    make({"tasks.json": [task("a", both("cat")), task("b", both("dog"))]})
    with pytest.raises(InputError, match=r"pet, focus\. .* --label-column pet \(cat, dog\)\.$"):
        read("tasks.json")
    assert read("tasks.json", label_column="pet") == PETS


def test_an_attribute_of_cvats_tags_may_be_the_label(make, read):
    tag = '<tag label="pet"><attribute name="kind">{}</attribute></tag>'
    make({"a.xml": cvat(tag.format("cat"), tag.format("dog"))})
    assert read("a.xml", label_column="kind") == PETS


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.xml", "<annotations><image", "not well-formed XML"),
        ("a.xml", "<annotations><image/></annotations>", "a part is missing or damaged: 'name'"),
        ("a.json", '{"images": [{"id": 1', "not valid JSON, and may be cut short: .* column 21"),
        ("a.json", {"train": [["a.png"]]}, "begins like CoOp splits"),
        ("a.json", {"classes": ["cat"], "labels": {"a": 4}}, "begins like FiftyOne labels"),
        ("a.json", {"rows": [{"x": 1}]}, "JSON with rows, in a layout that manyshot does not know"),
        ("a.json", [task("a"), {"data": {"photo": None}}], "names no image"),
    ],
)
def test_a_damaged_export_gets_a_sentence(make, read, name, content, cause):
    make({name: content})
    with pytest.raises(InputError, match=cause):
        read(name)


@pytest.mark.parametrize("output", ["tasks.json", "exports/tasks.json"])
def test_our_own_export_to_label_studio_reads_back(make, cli, output):
    make("images/caf\xe9 1.png")
    rows = ["images/a.png,cat,0.9,true,ok,local", "images/caf\xe9 1.png,dog,,false,ok,human"]
    make({"out.csv": "\n".join(["image,label,confidence,calibrated,status,source", *rows])})
    assert cli("export", "out.csv", "-o", output).code == 0

    def facts(table):
        return [(row.item.id, row.names, row.source) for row in read_labelled(table)[0].rows]

    assert facts(output) == facts("out.csv")


@pytest.mark.parametrize(
    "content",
    [
        {"a.png": "cat", "b.png": ["dog"], "c.png": None},
        {"cat": ["a.png"], "dog": ["b.png"]},
        {"cat": ["a"], "dog": ["images/b"]},
        {"a": ["cat"], "b": ["dog"]},
        [
            {"image": "a.png", "kind": [{"taxonomy": [["pet", "cat"]]}]},
            {"image": "b.png", "kind": [{"taxonomy": [["pet", "dog"]]}]},
        ],
    ],
)
def test_json_may_pair_images_and_labels_plainly(make, read, content):
    make(*PETS, "images/c.png", {"t.json": content})
    assert read("t.json") == PETS


@pytest.mark.parametrize(
    "content",
    [{"a.png": [0, 0, 5, 5]}, {"train": ["a.png"], "test": ["b.png"]}, {"images": ["a.png"]}],
)
def test_json_that_only_lists_images_gives_no_classes(make, content):
    make(*PETS, {"t.json": content})
    with pytest.raises(InputError):
        read_labelled("t.json")


def test_label_studio_is_a_truth_without_its_images(make, cli):
    make({"t.json": [task("a", choices("cat")), task("b", choices("dog"))]})
    make({"said.csv": "image,label\nphotos/a.png,cat\nphotos/b.png,cat\n"})
    assert cli("score", "said.csv", "t.json", "--json").json["accuracy"] == 0.5


def test_an_archives_rows_come_back_from_label_studio(make, read, cli):
    make("pets/cat/1.png", "pets/dog/1.png")
    shutil.make_archive("pets", "zip", "pets")
    make({"out.csv": "image,label\npets.zip/cat/1.png,cat\npets.zip/dog/1.png,dog\n"})
    assert cli("export", "out.csv", "-o", "tasks.json").code == 0
    assert [*read("tasks.json").values()] == ["cat", "dog"]
    assert cli("score", "out.csv", "tasks.json", "--json").json["accuracy"] == 1


def test_a_detectors_results_list_images_to_label(make):
    make({"md.json": DETECTIONS})
    assert [item.name for item in read_items("md.json")] == [*PETS]


def test_a_cvat_project_has_a_folder_and_a_split_for_each_subset(make, read):
    tags = {"Train/1": "cat", "default/1": "dog", "Test/1": "dog", "Test/2": "cat"}
    images = (
        f'<image name="{name[-1]}.png" subset="{name[:-2]}"><tag label="{label}"/></image>'
        for name, label in tags.items()
    )
    make({"p/annotations.xml": f"<annotations>{''.join(images)}</annotations>"})
    make(*(expected := {f"p/images/{name}.png": label for name, label in tags.items()}))
    for source in ("p", "p/annotations.xml"):
        examples, truth = read(source), read(source, as_truth=True)
        assert (len(examples), examples | truth) == (2, expected)
        assert all("Test" in name for name in truth)


def test_a_camtrap_package_joins_its_media_and_observations(make, read):
    resources = [{"name": name, "path": f"{name}.csv"} for name in ("media", "observations")]
    media = "".join(f"m{n},images/{n}.png,image/png\n" for n in "abc")
    seen = ",animal,owl,\nma,animal,cat,human\nma,animal,fox,machine\nmb,blank,,\nmc,unclassified,,"
    make(
        {
            "datapackage.json": {"resources": resources},
            "media.csv": "mediaID,filePath,fileMediatype\n" + media,
            "observations.csv": "mediaID,observationType,scientificName,classificationMethod\n"
            + seen,
        }
    )
    assert read(".") == {"images/a.png": "cat", "images/b.png": "blank"}
    with pytest.raises(InputError, match=r"give datapackage\.json \(cat, blank\)"):
        read("observations.csv")


def test_a_spreadsheet_may_have_dropped_the_zeros_of_a_name(make, read):
    make("set/001.png", "set/010.png", {"set/t.csv": "id,label\n1,cat\n10,dog\n"})
    assert read("set/t.csv") == {"set/001.png": "cat", "set/010.png": "dog"}


@pytest.fixture
def dataset():
    datasets = pytest.importorskip("datasets")
    features = {"image": datasets.Image(), "label": datasets.ClassLabel(names=["cat", "dog"])}

    def dataset(*labels):
        columns = {"image": [speckled(n, 8) for n in labels], "label": labels}
        return datasets.Dataset.from_dict(columns, datasets.Features(features))

    return dataset


def test_a_dataset_that_was_saved_to_disk_is_read_by_its_splits(read, dataset):
    dataset(0, 1, 1).save_to_disk("saved/train", num_shards=2)
    dataset(1, 0).save_to_disk("saved/test")
    assert [*read("saved").values()] == [*read("saved/train").values()] == ["cat", "dog", "dog"]
    assert [*read("saved", as_truth=True).values()] == ["dog", "cat"]
    assert decode(read_items("saved/test")[0]).tobytes() == speckled(1, 8).tobytes()


@pytest.mark.parametrize("shard", ["train-00000-of-00001.parquet", "train/0000.parquet"])
def test_shards_may_lie_in_the_folder_of_a_configuration(make, read, dataset, shard):
    make({"hub/README.md": ""})
    dataset(0, 1).to_parquet(f"hub/small/{shard}")
    assert [*read("hub").values()] == ["cat", "dog"]
    dataset(1, 0).to_parquet(f"hub/large/{shard}")
    with pytest.raises(InputError, match=r"give hub/large \(dog, cat\), or give hub/small"):
        read("hub")


def test_label_studio_leads_from_a_picture_back_to_its_original(make, read):
    shown = [{"image": "c.png", "manyshot_image": "a.png"}, {"image": "b.png"}]
    tasks = [
        {"data": d, "annotations": [choices(n)]} for d, n in zip(shown, PETS.values(), strict=True)
    ]
    rows = "annotation_id,annotator,pet,image,manyshot_image\n1,1,cat,c.png,a.png\n2,1,dog,b.png,\n"
    make({"t.json": tasks, "t.csv": rows})
    assert read("t.json") == read("t.csv") == PETS
