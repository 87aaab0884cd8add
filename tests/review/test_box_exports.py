"""Exports of boxes, tiles and frames, from tables that are written by hand."""

import json
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
import rasterio
import yaml
from PIL import ExifTags, Image
from rasterio.transform import xy

from manyshot.core.errors import InputError
from manyshot.core.options import ReadSettings, TrustOptions
from manyshot.inputs.layouts import read_as_written
from manyshot.trust.collection_record import CollectionRecord, write_record
from tests.clips import number_in, numbered, write_clip
from tests.support import read_rows, write_rows

HEADER = (
    "image", "label", "confidence", "calibrated", "status", "source", "predicted",
    "region", "time", "item_kind", "content_hash",
)  # fmt: skip
OUTPUTS = {
    "coco": "out/boxes.json",
    "yolo": "out/yolo",
    "megadetector": "out/boxes.json",
    "camtrap-dp": "out/package",
    "geojson": "out/boxes.geojson",
    "label-studio": "out/tasks.json",
}
FOX, DEER, LOW = "10,20,30,40", "101,7,55,33", "150,60,20,20"


def row(image, label="", region="", kind="box", confidence=0.9, time="", source="local"):
    status = "ok" if label else "unknown"
    sure, predicted = (confidence, label) if label and source != "human" else ("", "")
    return image, label, sure, "true", status, source, predicted, region, time, kind, ""


def table(*rows, corrected=(), sources=()):
    write_rows("labels.csv", [HEADER, *rows])
    if corrected:
        header = "image", "region", "item_kind", "label"
        write_rows("labels.corrections.csv", [header, *corrected])
    if sources:
        classes = sorted({one[1] for one in rows} - {""})
        record = CollectionRecord(
            table="labels.csv", classes=classes, multi_label=False, settings=TrustOptions(),
            labelled=0, label_counts={}, mix=[1] * len(classes), basis="assumed", drift=None,
            confusions=[], group_size=1, runners_up=[], sources=list(sources),
        )  # fmt: skip
        write_record(Path("labels.csv"), record)


def picture(name, size=(200, 100), **exif):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    tags = Image.Exif()
    tags.update({ExifTags.Base[tag]: value for tag, value in exif.items()})
    noise = np.random.default_rng(list(name.encode())).integers(0, 255, (*size[::-1], 3), np.uint8)
    Image.fromarray(noise).save(name, exif=tags)


def save(name, content):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(content if isinstance(content, str) else json.dumps(content))


def load(name):
    return json.loads(Path(name).read_text())


def read_back(source):
    rows = read_as_written(Path(source), ReadSettings()).rows
    assert all(one.item.path.is_file() for one in rows)
    return {
        (one.item.path.name, str(one.item.part.region or ""), *one.names): one.source
        for one in rows
    }


@pytest.fixture(autouse=True)
def photos(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    picture("photos/north/a.jpg", DateTime="2024:05:01 10:00:00")
    picture("photos/north/b.jpg", DateTime="2024:05:02 11:30:00")
    picture("photos/south/c.jpg", (100, 200), Orientation=6, DateTime="2024:06:01 09:00:00")
    picture("photos/south/d.jpg", DateTime="2024:06:03 09:00:00")


@pytest.fixture
def export(cli):
    def run(format, *flags, output=None):
        output = output or OUTPUTS[format]
        finished = cli("export", "labels.csv", "-o", output, "--format", format, *flags)
        assert finished.code == 0, finished.err
        return finished

    return run


@pytest.fixture
def reviewed():
    """A correction, a rejected find, a drawn box, a turned image and two with nothing."""
    table(
        row("photos/north/a.jpg", "deer", FOX),
        row("photos/north/a.jpg", "deer", DEER, confidence=0.15),
        row("photos/north/a.jpg", "fox", LOW, "find"),
        row("photos/north/b.jpg", kind="no box"),
        row("photos/south/c.jpg", "no", "120,10,77,31", source="human"),
        row("photos/south/d.jpg", "fox", LOW, "find"),
        corrected=[
            ("photos/north/a.jpg", FOX, "box", "fox"),
            ("photos/north/a.jpg", LOW, "find", "(no class)"),
            ("photos/south/d.jpg", LOW, "find", "(no class)"),
        ],
    )


@pytest.mark.parametrize("format", OUTPUTS)
def test_each_format_reads_back_to_the_same_boxes_and_authors(reviewed, export, format):
    export(format)
    found = read_back(OUTPUTS[format])
    assert found.keys() == {
        ("a.jpg", FOX, "fox"),
        ("a.jpg", DEER, "deer"),
        ("b.jpg", ""),
        ("c.jpg", "120,10,77,31", "no"),
        ("d.jpg", ""),
    }
    assert found["a.jpg", DEER, "deer"] == "local"
    assert found["c.jpg", "120,10,77,31", "no"] == "human"
    assert found["a.jpg", FOX, "fox"] == ("local" if format == "yolo" else "human")


@pytest.mark.parametrize("format", ["coco", "yolo", "megadetector", "geojson"])
def test_an_image_with_no_answer_is_never_called_empty(export, format):
    waiting = ("photos/north/b.jpg", "", "", "", "pending", "none", "", FOX, "", "find", "")
    table(row("photos/north/a.jpg", "fox", FOX), waiting, row("photos/gone.jpg", "fox", FOX))
    said = export(format).err
    assert "no label to write for 1 row" in said
    assert "1 image that cannot be read" in said
    assert read_back(OUTPUTS[format]).keys() == {("a.jpg", FOX, "fox")}


def test_trusted_keeps_peoples_boxes_and_the_images_that_they_emptied(reviewed, export):
    export("coco", "--trusted")
    assert read_back(OUTPUTS["coco"]).keys() == {
        ("a.jpg", FOX, "fox"),
        ("c.jpg", "120,10,77,31", "no"),
        ("d.jpg", ""),
    }


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("-o", "x.json", "--format", "voc"), "choose from table, folders"),
        (("-o", "x.json", "--format", "yolo"), "must be a folder."),
        (("-o", "x", "--format", "coco"), "must end in .json."),
        (("-o", "x", "--format", "yolo"), "cannot fill 2 sets"),
    ],
)
def test_a_format_that_does_not_fit_is_refused(cli, arguments, cause):
    table(row("photos/north/a.jpg", "fox", kind="image"))
    finished = cli("export", "labels.csv", *arguments)
    assert (finished.code, cause in finished.err) == (2, True)
    assert not list(Path().glob("x*"))


@pytest.mark.parametrize("format", [name for name in OUTPUTS if name != "yolo"])
def test_labels_of_whole_images_read_back(export, format):
    table(*(row(f"photos/north/{n}.jpg", c, kind="image") for n, c in ["ax", "by"]))
    export(format, output=(output := Path(OUTPUTS[format]).name))
    whole = "0,0,200,100" if format == "megadetector" else ""
    assert read_back(output) == {
        ("a.jpg", whole, "x"): "local",
        ("b.jpg", whole, "y"): "local",
    }


def test_pycocotools_scores_the_export_against_itself(reviewed, export):
    from pycocotools.coco import COCO
    from pycocotools.cocoeval import COCOeval

    export("coco")
    truth = COCO(OUTPUTS["coco"])
    assert [one.get("score") for one in truth.anns.values()] == [None, 0.15, None]
    assert [(one["width"], one["height"]) for one in truth.imgs.values()] == [(200, 100)] * 4
    results = truth.loadRes([{**one, "score": 1} for one in truth.anns.values()])
    scoring = COCOeval(truth, results, "bbox")
    scoring.evaluate(), scoring.accumulate(), scoring.summarize()
    assert scoring.stats[0] == pytest.approx(1)


@pytest.mark.parametrize("place", ["photos/coco.json", "elsewhere/coco.json"])
def test_coco_keeps_all_that_the_labels_do_not_change(export, cli, place):
    outline = [[10.2, 20, 40, 20, 40, 60]]
    given = {
        "info": {"year": 2024},
        "licenses": [{"id": 3, "name": "CC0"}],
        "categories": [{"id": 7, "name": "Fox", "supercategory": "dogs"}, {"id": 9, "name": "cow"}],
        "images": [{"id": 40, "file_name": "north/a.jpg", "license": 3}],
        "annotations": [
            {"id": 5, "image_id": 40, "category_id": 9, "bbox": [10.2, 20, 29.8, 40]},
            {"id": 6, "image_id": 40, "category_id": 9, "bbox": [101, 7, 55, 33]},
            {"id": 8, "image_id": 40, "category_id": 9, "bbox": [1, 1, 5, 5], "score": 0.01},
        ],
    }
    given["annotations"][0]["segmentation"] = outline
    save(place, given)
    table(
        row("photos/north/a.jpg", "fox", FOX),
        row("photos/north/a.jpg", "fox", DEER),
        row("photos/north/a.jpg", "deer", LOW, source="human"),
        row("photos/south/d.jpg", "deer", FOX, "find"),
        corrected=[("photos/north/a.jpg", DEER, "box", "(no class)")],
        sources=[place],
    )
    export("coco")
    written = load(OUTPUTS["coco"])
    first, low, drawn, found = written["annotations"]
    assert first == given["annotations"][0] | {
        "category_id": 7,
        "score": 0.9,
        "labelled_by": "local",
    }
    assert low == given["annotations"][2]
    assert [(one["id"], one["image_id"]) for one in (drawn, found)] == [(9, 40), (10, 42)]
    assert written["categories"] == [*given["categories"], {"id": 10, "name": "deer"}]
    assert written["info"] == {"year": 2024, "image_root": "../photos"}
    assert written["licenses"] == given["licenses"]
    assert written["images"][0] == given["images"][0]
    assert read_back(OUTPUTS["coco"]).keys() == {
        ("a.jpg", FOX, "Fox"),
        ("a.jpg", LOW, "deer"),
        ("d.jpg", FOX, "deer"),
    }
    again = cli("export", "labels.csv", "-o", place, "--format", "coco", "--overwrite")
    assert "is an input" in again.err
    Path(place).unlink()
    assert "no longer there" in export("coco", "--overwrite").err


def test_label_records_the_file_of_whole_images_that_an_export_starts_from(collection, cli):
    pets = collection(tests=3)
    images = [{"id": f"pet-{n}", "file_name": f"images/{n}.png"} for n in range(3)]
    save("given.json", {"images": images})
    with pets.served():
        cli("label", "given.json", "-e", "examples", "-o", "labels.csv", *pets.flags)
    cli("export", "labels.csv", "-o", "coco.json", "--format", "coco")
    written = load("coco.json")
    assert written["images"] == images
    assert [one["image_id"] for one in written["annotations"]] == ["pet-0", "pet-1", "pet-2"]


def test_yolo_has_what_ultralytics_asks_for(export):
    picture("photos/north/a.png")
    Image.new("L", (200, 100)).save("photos/e.gif")
    names = "north/a.jpg", "north/a.png", "e.gif"
    table(*(row(f"photos/{name}", "no", "180,50,40,50") for name in names))
    export("yolo", "--copy")
    folder = Path(OUTPUTS["yolo"])
    config = yaml.safe_load((folder / "data.yaml").read_text())
    assert config == {"train": "images/train", "val": "images/train", "nc": 1, "names": {0: "no"}}
    images = sorted((folder / config["train"]).iterdir())
    assert [path.name for path in images] == ["a-2.png", "a.jpg", "e.png"]
    for path in images:
        assert (folder / f"labels/train/{path.stem}.txt").read_text() == "0 0.95 0.75 0.1 0.5\n"


@pytest.mark.parametrize("source", ["set", "set/data.yaml"])
def test_yolo_keeps_its_numbers_splits_and_outlines(export, source):
    picture("set/images/train/a.jpg"), picture("set/images/val/b.jpg")
    save("set/data.yaml", "train: images/train\nval: images/val\nnames: [cow, fox]\nby: {me: 1}")
    outline = "0.05 0.2 0.2 0.2 0.2 0.6"
    save("set/labels/train/a.txt", f"0 {outline}\n0 0.75 0.6 0.85 0.6 0.85 0.8\n")
    save("set/labels/val/b.txt", f"0 {outline}\n")
    table(
        row("set/images/train/a.jpg", "fox", FOX),
        row("set/images/train/a.jpg", "", LOW, source="human"),
        row("set/images/val/b.jpg", "", FOX),
        row("set/images/val/b.jpg", "ant", LOW, source="human"),
        sources=[source],
    )
    export("yolo")
    folder = Path(OUTPUTS["yolo"])
    config = yaml.safe_load((folder / "data.yaml").read_text())
    assert config["names"] == {0: "cow", 1: "fox", 2: "ant"}
    assert (config["val"], config["by"]) == ("images/val", {"me": 1})
    assert (folder / "labels/train/a.txt").read_text() == f"1 {outline}\n"
    drawn = "2 0.75 0.6 0.85 0.6 0.85 0.8 0.75 0.8"
    assert (folder / "labels/val/b.txt").read_text() == f"0 {outline}\n{drawn}\n"


def test_megadetector_gains_classifications_and_loses_nothing(export):
    detections = [
        {"category": "1", "conf": 0.8, "bbox": [0.0501, 0.2, 0.15, 0.4], "note": "x"},
        {"category": "2", "conf": 0.7, "bbox": [0.505, 0.07, 0.275, 0.33]},
        {"category": "1", "conf": 0.95, "bbox": [0.75, 0.6, 0.1, 0.2]},
        {"category": "1", "conf": 0.02, "bbox": [0.1, 0.1, 0.1, 0.1]},
    ]
    images = [
        {"file": "north\\a.jpg", "max_detection_conf": 0.95, "detections": detections},
        {"file": "north\\x.jpg", "failure": "Failure image access"},
    ]
    given = {
        "info": {"format_version": "1.4", "detector": "md_v5a.0.0.pt"},
        "detection_categories": {"1": "animal", "2": "person", "3": "vehicle"},
        "classification_categories": {"0": "elk"},
        "classification_category_descriptions": {"0": "cervidae"},
        "images": images,
    }
    save("photos/md.json", given)
    table(
        row("photos/north/a.jpg", "fox", FOX),
        row("photos/north/a.jpg", "", DEER),
        row("photos/north/a.jpg", "", LOW, source="human"),
        sources=["photos/md.json"],
    )
    export("megadetector", output="photos/out.json")
    named = detections[0] | {"classifications": [["1", 0.9]], "labelled_by": "local"}
    first = images[0] | {"max_detection_conf": 0.8, "detections": [named, *detections[1::2]]}
    assert load("photos/out.json") == given | {
        "info": given["info"] | {"classifier": "local"},
        "classification_categories": {"0": "elk", "1": "fox"},
        "classification_category_descriptions": {"0": "cervidae", "1": "fox"},
        "images": [first, images[1]],
    }


def test_microsofts_form_becomes_the_one_that_timelapse_reads(export):
    detections = [
        {"category": "animal", "confidence": 0.8, "bbox": [10, 20, 40, 60]},
        {"category": "vehicle", "confidence": 0.1, "bbox": [150, 60, 170, 80]},
    ]
    save("md.json", [{"file": "photos/north/a.jpg", "detections": detections, "site": "N"}])
    table(row("photos/north/a.jpg", "person", FOX), sources=["md.json"])
    export("megadetector", output="out.json")
    written = load("out.json")
    assert written["classification_categories"] == {}
    assert written["images"][0]["site"] == "N"
    assert written["images"][0]["detections"] == [
        {"category": "2", "conf": 0.8, "bbox": [0.05, 0.2, 0.15, 0.4], "labelled_by": "local"},
        {"category": "3", "conf": 0.1, "bbox": [0.75, 0.6, 0.1, 0.2]},
    ]


def test_clips_and_frames_go_where_a_format_has_a_place(export, cli):
    write_clip(Path("photos/one.mp4"), numbered(30))
    write_clip(Path("photos/two.mp4"), numbered(20))
    table(
        row("photos/one.mp4", "fox", kind="clip", time="1.5"),
        row("photos/two.mp4", "empty", kind="frame", time="0"),
        row("photos/two.mp4", "deer", kind="frame", time="1.2"),
    )
    export("megadetector")
    one, two = load(OUTPUTS["megadetector"])["images"]
    assert (one["frame_rate"], two["frames_processed"]) == (10, [0, 12])
    assert [d["frame_number"] for clip in (one, two) for d in clip["detections"]] == [15, 12]
    assert "needs a time, which is blank for 2 files" in export("camtrap-dp").err
    seen = read_rows("out/package/observations.csv")
    assert [(r["observationType"], r["observationTags"]) for r in seen] == [
        ("animal", ""),
        ("blank", "seconds:0"),
        ("animal", "seconds:1.2"),
    ]
    export("folders", output="sorted")
    assert Path("sorted/fox/one.mp4").is_symlink()
    assert number_in(Image.open("sorted/deer/two_1.2s.png")) == 12
    assert "whole clips or frames" in cli("export", "labels.csv", "-o", "tasks.json").err


@pytest.mark.parametrize("format", ["label-studio", "coco"])
def test_rows_that_are_left_out_are_not_counted(export, cli, format):
    write_clip(Path("photos/one.mp4"), numbered(2))
    Image.new("RGB", (20, 20)).save("photos/still.png")
    table(row("photos/one.mp4", "fox", kind="clip"), row("photos/still.png", "fox", kind="image"))
    write_rows("labels.corrections.csv", [("image", "label"), ("photos/one.mp4", "deer")])
    summary = cli("export", "labels.csv", "--format", format, "-o", "out.json", "--json").json
    assert [summary[key] for key in ("items", "labelled", "human")] == [1, 1, 0]


@pytest.mark.parametrize("format", ["megadetector", "camtrap-dp"])
def test_a_box_in_a_frame_keeps_its_time(export, format):
    write_clip(Path("photos/one.mp4"), numbered(30))
    table(row("photos/one.mp4", "fox", FOX, time="1.2"))
    export(format)
    (found,) = read_as_written(Path(OUTPUTS[format]), ReadSettings()).rows
    assert (str(found.item.part), found.names) == (f" at 1.2 s in {FOX}", ("fox",))


def test_a_new_camtrap_package_says_where_and_when(reviewed, export):
    from frictionless import validate

    assert "written as UTC" in export("camtrap-dp").err
    spans = [
        (r["deploymentID"], r["deploymentStart"], r["deploymentEnd"])
        for r in read_rows("out/package/deployments.csv")
    ]
    assert spans == [
        ("north", "2024-05-01T10:00:00Z", "2024-05-02T11:30:00Z"),
        ("south", "2024-06-01T09:00:00Z", "2024-06-03T09:00:00Z"),
    ]
    columns = "mediaID", "observationType", "classificationMethod", "classificationProbability"
    assert [tuple(map(r.get, columns)) for r in read_rows("out/package/observations.csv")] == [
        ("1", "animal", "human", ""),
        ("1", "animal", "machine", "0.15"),
        ("2", "blank", "machine", ""),
        ("3", "animal", "human", ""),
        ("4", "blank", "human", ""),
    ]
    time, share = {"type": "datetime"}, {"type": "number", "constraints": {"maximum": 1}}
    rules = {"timestamp": time, "eventStart": time, "eventEnd": time, "bboxX": share}
    rules |= {"filePublic": {"type": "boolean"}, "count": {"type": "integer"}}
    owners = {"deploymentID": "deployments", "mediaID": "media"}
    resources = load("out/package/datapackage.json")["resources"]
    for resource in resources:  # Their own schemas are on the web.
        key, *_ = names = list(read_rows(f"out/package/{resource['path']}")[0])
        resource["schema"] = {
            "fields": [{"name": name, **rules.get(name, {"type": "string"})} for name in names],
            "primaryKey": key,
            "foreignKeys": [
                {"fields": name, "reference": {"resource": owner, "fields": name}}
                for name, owner in owners.items()
                if name in names[1:]
            ],
        }
    save("out/package/datapackage.json", {"resources": resources})
    assert validate("out/package/datapackage.json").valid


def test_a_camtrap_package_keeps_its_other_tables_and_peoples_observations(export):
    names = "deployments", "media", "observations", "individuals"
    resources = [{"name": name, "path": f"{name}.csv", "hash": "abc"} for name in names]
    save("photos/datapackage.json", {"title": "Mine", "resources": resources})
    save("photos/deployments.csv", "deploymentID,latitude\r\nN,-51.5\r\n")
    save("photos/individuals.csv", "name\nRex\n")
    media = "".join(f"{n},N,2024-05-01T10:00:00+02:00,north/{n}.jpg,image/jpeg\n" for n in "ab")
    save("photos/media.csv", f"mediaID,deploymentID,timestamp,filePath,fileMediatype\n{media}")
    header = (
        "observationID", "deploymentID", "mediaID", "observationLevel", "observationType",
        "scientificName", "sex", "classificationMethod",
    )  # fmt: skip
    given = [
        ("e", "N", "", "event", "animal", "Sus scrofa", "", "human"),
        ("p", "N", "a", "media", "animal", "Sus scrofa", "male", "human"),
        ("m", "N", "b", "media", "animal", "Sus scrofa", "female", "machine"),
    ]
    write_rows("photos/observations.csv", [header, *given])
    rows = (row(f"photos/north/{name}.jpg", "Vulpes vulpes", kind="image") for name in "ab")
    table(*rows, sources=["photos"])
    export("camtrap-dp")
    folder = Path(OUTPUTS["camtrap-dp"])
    for name in ("deployments.csv", "media.csv", "individuals.csv", "north/a.jpg"):
        assert (folder / name).read_bytes() == Path("photos", name).read_bytes()
    seen = read_rows(folder / "observations.csv")
    assert [tuple(map(one.get, header)) for one in seen] == [
        *given[:2],
        ("m", "N", "b", "media", "animal", "Vulpes vulpes", "female", "machine"),
        ("1", "N", "a", "media", "animal", "Vulpes vulpes", "", "machine"),
    ]
    assert seen[-1]["eventStart"] == "2024-05-01T10:00:00+02:00"
    package = load(folder / "datapackage.json")
    assert [one["name"] for one in package["resources"] if "hash" not in one] == ["observations"]
    assert (package["title"], package["taxonomic"]) == (
        "Mine",
        [{"scientificName": "Vulpes vulpes"}],
    )


def geotiff(name, crs, transform, **tags):
    size = {"width": 200, "height": 100, "count": 3, "dtype": "uint8"}
    with rasterio.open(name, "w", crs=crs, transform=rasterio.Affine(*transform), **size) as file:
        file.update_tags(**tags)
        file.write(np.full((3, 100, 200), 99, np.uint8))
    with rasterio.open(name) as file:
        return file.transform


@pytest.mark.parametrize(
    ("crs", "transform", "tags"),
    [
        ("EPSG:32633", (10, 0, 500_000, 0, -10, 5_200_000), {}),
        ("EPSG:4326", (1e-5, 0, -3.2, 0, -1e-5, 55.9), {"AREA_OR_POINT": "Point"}),
        ("EPSG:3857", (8, 3, 1000, 3, -8, 2000), {"AREA_OR_POINT": "Point"}),
        ("EPSG:27700", (2, 0, 300_000, 0, 2, 600_000), {}),
        ("+proj=laea +lat_0=13 +lon_0=7 +datum=WGS84", (30, 0, 0, 0, -30, 900), {}),
    ],
)
def test_a_geotiffs_shapes_lie_where_rasterio_puts_them(cli, crs, transform, tags):
    to_ground = geotiff("map.tif", crs, transform, **tags)
    table(row("map.tif", "forest", FOX, "tile"))
    said = cli("export", "labels.csv", "-o", "map.geojson").err
    written = load("map.geojson")
    ((*ring, last),) = written["features"][0]["geometry"]["coordinates"]
    corners = [xy(to_ground, y, x, offset="ul") for x in (10, 40) for y in (20, 60)]
    np.testing.assert_allclose(sorted(ring), sorted(corners), rtol=1e-12)
    (a, b), (c, d) = np.diff(ring[:3], axis=0)
    assert last == ring[0]
    assert a * d > b * c  # Counterclockwise.
    if crs.startswith("EPSG"):
        assert written["crs"]["properties"]["name"] == f"urn:ogc:def:crs:EPSG::{crs[5:]}"
    else:
        assert "crs" not in written
        assert "no EPSG code" in said
    assert read_back("map.geojson") == {("map.tif", FOX, "forest"): "local"}


def test_shapes_in_different_systems_need_a_file_each(cli, export):
    geotiff("map.tif", "EPSG:32633", (10, 0, 0, 0, -10, 0))
    table(row("map.tif", "forest", FOX, "tile"), row("photos/north/a.jpg", "tumour", FOX, "tile"))
    assert "EPSG:32633 and in pixels" in cli("export", "labels.csv", "-o", "both.geojson").err
    export("geojson", output="each")
    (feature,) = load("each/a.geojson")["features"]
    assert feature["geometry"]["coordinates"] == [
        [[10, 20], [40, 20], [40, 60], [10, 60], [10, 20]]
    ]
    expected = {"classification": {"name": "tumour"}, "measurements": {"confidence": 0.9}}
    assert feature["properties"].items() >= {"objectType": "tile", **expected}.items()
    assert read_back("each/map.geojson") == {("map.tif", FOX, "forest"): "local"}


def test_shapes_in_another_system_than_their_image_are_refused(cli):
    geotiff("map.tif", "EPSG:32633", (10, 0, 0, 0, -10, 0))
    shape = {"type": "Point", "coordinates": [15.1, 47.2]}
    save("map.geojson", {"type": "Feature", "geometry": shape, "properties": {"class": "tree"}})
    with pytest.raises(InputError, match=r"is in WGS 84, but .* is in EPSG:32633"):
        read_back("map.geojson")


def test_qupaths_own_shapes_are_read_and_keep_their_outlines(export):
    outline = {"type": "Polygon", "coordinates": [[[10, 20], [40, 25], [30, 60], [10, 20]]]}
    said = {"objectType": "annotation", "name": "mine", "classification": {"name": "stroma"}}
    save(
        "photos/north/a.geojson",
        [{"type": "Feature", "id": "7", "geometry": outline, "properties": said}],
    )
    assert read_back("photos/north/a.geojson") == {("a.jpg", FOX, "stroma"): "human"}
    table(row("photos/north/a.jpg", "tumour", FOX), sources=["photos/north/a.geojson"])
    export("geojson")
    (feature,) = load(OUTPUTS["geojson"])["features"]
    assert (feature["id"], feature["geometry"], feature["properties"]["name"]) == (
        "7",
        outline,
        "mine",
    )
    assert read_back(OUTPUTS["geojson"]) == {("a.jpg", FOX, "tumour"): "local"}


def test_label_studio_marks_a_task_done_only_if_a_person_gave_every_label(reviewed, export):
    export("label-studio")
    tasks = load("out/tasks.json")
    assert [[*task][1:] for task in tasks] == [["predictions"]] * 2 + [["annotations"]] * 2
    first, second = tasks[0]["predictions"][0]["result"]
    box = {"x": 5, "y": 20, "width": 15, "height": 40, "rotation": 0, "rectanglelabels": ["fox"]}
    assert (first["value"], first["original_width"], second["score"]) == (box, 200, 0.15)
    control = ElementTree.parse("out/tasks.xml").find("RectangleLabels")
    assert control.get("name") == first["from_name"]
    assert [label.get("value") for label in control] == ["deer", "fox", "no"]


def test_label_studios_own_tasks_gain_an_answer_under_their_projects_names(export):
    value = {"x": 5, "y": 20, "width": 15, "height": 40, "rectanglelabels": ["cow"]}
    result = {"from_name": "thing", "to_name": "img", "type": "rectanglelabels", "value": value}
    data = {"photo": "/data/local-files/?d=photos/north/a.jpg", "site": "N"}
    save("given.json", [{"id": 12, "data": data, "predictions": [{"result": [result]}]}])
    table(row("photos/north/a.jpg", "fox", FOX), sources=["given.json"])
    export("label-studio", output="boxes.json")
    (task,) = load("boxes.json")
    assert (task["id"], task["data"], task["predictions"][0]["result"]) == (12, data, [result])
    assert (
        task["predictions"][1]["result"][0].items()
        >= {"from_name": "thing", "to_name": "img"}.items()
    )
    assert read_back("boxes.json") == {("a.jpg", FOX, "fox"): "local"}


def test_class_folders_hold_crops_and_tables_keep_their_parts(reviewed, cli):
    assert cli("export", "labels.csv", "-o", "sorted").code == 0
    crops = {
        p.relative_to("sorted").as_posix(): Image.open(p).size for p in Path("sorted").glob("*/*")
    }
    assert crops.keys() == {
        "fox/a_10_20_30_40.png",
        "deer/a_101_7_55_33.png",
        "no/c_120_10_77_31.png",
    }
    width, height = crops["fox/a_10_20_30_40.png"]
    assert (30 <= width < 60, 40 <= height < 60) == (True, True)
    cli("export", "labels.csv", "-o", "out/final.csv")
    parts = [
        [(r["region"], r["item_kind"]) for r in read_rows(n)]
        for n in ("labels.csv", "out/final.csv")
    ]
    assert parts[0] == parts[1]
