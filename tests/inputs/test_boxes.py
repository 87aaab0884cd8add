"""Boxes in other tools' files, as examples, truth and things to label."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageOps

from manyshot import InputError
from manyshot.core.items import NO_ANIMAL
from manyshot.core.options import ReadSettings
from manyshot.core.task import Status
from manyshot.inputs.sources import read_items, read_labelled, read_truth
from tests.support import read_rows

CLASSES = ["cat", "dog"]
BOXES = {
    "a": [("cat", 10, 20, 31, 17), ("dog", 100, 3, 99, 97)],
    "b": [("dog", 0, 0, 7, 9)],
    "c": [],
}
ROWS = [("a", "10,20,31,17", "cat"), ("a", "100,3,99,97", "dog"), ("b", "0,0,7,9", "dog")]
ROWS += [("c", "no box", "")]
WIDTH, HEIGHT = SIZE = 200, 100


def pictures(*names, size=SIZE):
    for name in names:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", size, "grey").save(name)


def place(item):
    return item.path.stem, str(item.part.region or item.kind)


def rows(source, read=read_labelled, **given):
    (found,) = read(source, ReadSettings(**given))
    return [(*place(row.item), "+".join(row.names)) for row in found.rows]


def items(source, **given):
    return list(map(place, read_items(source, ReadSettings(**given))))


def shares(x, y, width, height, of=1):
    sides = zip((x, y, width, height), SIZE * 2, strict=True)
    return [round(of * value / side, 5) for value, side in sides]


def coco(boxes=BOXES, size=SIZE, folder="", more=()):
    stated = {"width": size[0], "height": size[1]}
    drawn = [
        {"image_id": name, "category_id": CLASSES.index(label), "bbox": box}
        for name, some in boxes.items()
        for label, *box in some
    ]
    return {
        "images": [{"id": n, "file_name": f"{folder}{n}.jpg", **stated} for n in boxes],
        "categories": [{"id": n, "name": name} for n, name in enumerate([*CLASSES, "empty"])],
        "annotations": [*drawn, *more],
    }


def yolo(boxes):
    lines = ((CLASSES.index(n), *shares(x + w / 2, y + h / 2, w, h)) for n, x, y, w, h in boxes)
    return "".join(" ".join(map(str, line)) + "\n" for line in lines)


def voc(boxes, size=SIZE, head="<filename>other.jpg</filename><path>C:\\x\\other.jpg</path>"):
    things = "".join(
        f"<object><name>{n}</name><part><name>ear</name><bndbox><xmin>1</xmin></bndbox></part>"
        f"<bndbox><ymin>{y}</ymin><xmin>{x}.0</xmin><xmax>{x + w}</xmax><ymax>{y + h}</ymax>"
        "</bndbox></object>"
        for n, x, y, w, h in boxes
    )
    stated = f"<size><width>{size[0]}</width><height>{size[1]}</height></size>"
    return f"<annotation>{head}{stated}{things}</annotation>"


def labelme(boxes):
    shapes = [{"label": n, "points": [[x + w, y], [x, y + h]]} for n, x, y, w, h in boxes]
    return {"flags": {}, "shapes": shapes, "imagePath": "x.jpg"}


def each(pattern, written):
    return {pattern.format(name): written(boxes) for name, boxes in BOXES.items()}


def listed(written):
    return [written(f"images/{name}.jpg", boxes) for name, boxes in BOXES.items()]


def table(header, cells):
    lines = [f"images/{n}.jpg,{cells(*box)}" for n, boxes in BOXES.items() for box in boxes]
    return "\n".join([header, *lines, "images/c.jpg"])


def rectangle(label, *box):
    keys = ("x", "y", "width", "height")
    return {**dict(zip(keys, shares(*box, of=100), strict=True)), "rectanglelabels": [label]}


def detections(*images, **more):
    listing = [
        {"file": f"{n}.jpg", "detections": some} for n, some in zip("abc", images, strict=False)
    ]
    return {"images": listing, "classification_categories": {"0": "cat", "1": "dog"}, **more}


def detection(label, *box, **more):
    guesses = [[str(n), 0.9 if name == label else 0.1] for n, name in enumerate(CLASSES)]
    return {"category": "1", "conf": 0.8, "bbox": shares(*box), "classifications": guesses, **more}


def package(observations, media="abc"):
    names = ("deployments", "media", "observations")
    files = (
        f"{n},d1,2020-05-0{at}T10:00:00Z,images/{n}.jpg,image/jpeg" for at, n in enumerate(media, 1)
    )
    return {
        "d/datapackage.json": {"resources": [{"name": n, "path": f"{n}.csv"} for n in names]},
        "d/deployments.csv": "deploymentID,locationName\nd1,Ford\n",
        "d/media.csv": "\n".join(["mediaID,deploymentID,timestamp,filePath,fileMediatype", *files]),
        "d/observations.csv": observations,
    }


def commas(values):
    return ",".join(map(str, values))


OBSERVED = "\n".join([
    "mediaID,observationType,scientificName,bboxX,bboxY,bboxWidth,bboxHeight",
    *(f"{n},animal,{label},{commas(shares(*box))}" for n in "ab" for label, *box in BOXES[n]),
    "c,blank,,,,,",
])  # fmt: skip
YAML = {"d/data.yaml": "path: /content/pets\ntrain: ../images\nnames: {0: cat, 1: dog}"}
FILES = {
    "coco.json": coco(),
    "detector.json": detections(*([detection(*b) for b in boxes] for boxes in BOXES.values())),
    "microsoft.json": listed(lambda file, boxes: {"file": file, "detections": [
        {"category": n, "confidence": 0.9, "bbox": [x, y, x + w, y + h]} for n, x, y, w, h in boxes
    ]}),
    "cvat.xml": "<annotations>{}</annotations>".format("".join(listed(
        lambda file, boxes: f'<image name="{file}">' + "".join(
            f'<box label="{n}" xtl="{x}" ytl="{y}" xbr="{x + w}" ybr="{y + h}"/>'
            for n, x, y, w, h in boxes
        ) + "</image>"
    ))),
    "studio.json": listed(lambda file, boxes: {
        "data": {"image": file},
        "annotations": [{"result": [{"value": rectangle(*box)} for box in boxes]}],
    }),
    "studio-min.json": listed(
        lambda file, boxes: {"image": file, "label": [rectangle(*box) for box in boxes]}
    ),
    "fiftyone.json": {"labels": {
        name: [{"label": n, "bounding_box": shares(*box)} for n, *box in boxes]
        for name, boxes in BOXES.items()
    }},
    "hub.jsonl": "\n".join(listed(lambda file, boxes: json.dumps({
        "file_name": file,
        "objects": {"bbox": [box[1:] for box in boxes], "category": [box[0] for box in boxes]},
    }))),
    "corners.csv": table(
        "filename,class,xmin,ymin,xmax,ymax", lambda n, x, y, w, h: commas([n, x, y, x + w, y + h])
    ),
    "shares.csv": table("file,species,x,y,w,h", lambda n, *box: commas([n, *shares(*box)])),
    "bbox.csv": table("image,label,bbox", lambda n, *box: f'{n},"{[*box]}"'),
    "bbox-corners.csv": table(
        "image,label,bbox", lambda n, x, y, w, h: f"{n},{x} {y} {x + w} {y + h}"
    ),
}  # fmt: skip
# Each with the folder of its images, and the sources that give them.
FOLDERS = {
    "yolo": ("images", YAML | each("d/labels/{}.txt", yolo), ["d", "d/data.yaml", "d/labels"]),
    "darknet": (".", {"d/obj.names": "cat\ndog\n"} | each("d/{}.txt", yolo), ["d"]),
    "sites": ("images/north", YAML | each("d/labels/north/{}.txt", yolo), ["d"]),
    "voc": ("v/JPEGImages", each("d/v/Annotations/{}.xml", voc), ["d", "d/v/Annotations"]),
    "voc and copies": (
        "images",
        each("d/annotations/{}.xml", voc) | {f"d/{n}.csv": FILES["corners.csv"] for n in "xy"},
        ["d"],
    ),
    "voc beside": (".", each("d/{}.xml", voc), ["d"]),
    "labelme": (".", each("d/{}.json", labelme), ["d"]),
    "roboflow": ("train", {"d/train/_annotations.coco.json": coco()}, ["d", "d/train"]),
    "coco": ("val2017", {"d/annotations/instances_val2017.json": coco()}, ["d"]),
    "camtrap": ("images", package(OBSERVED), ["d", "d/datapackage.json"]),
}


@pytest.mark.parametrize("name", FILES)
def test_every_file_gives_the_same_boxes(make, name):
    pictures(*(f"images/{n}.jpg" for n in BOXES))
    make({name: FILES[name]})
    assert rows(name) == ROWS
    assert items(name) == [row[:2] for row in ROWS]
    assert read_labelled(name)[0].rows[-1].status is Status.UNKNOWN


@pytest.mark.parametrize("name", FOLDERS)
def test_every_folder_gives_the_same_boxes(make, name):
    folder, files, sources = FOLDERS[name]
    pictures(*(f"d/{folder}/{n}.jpg" for n in BOXES))
    make(files)
    for source in (*sources, shutil.make_archive("packed", "zip", ".", "d")):
        assert rows(source) == ROWS
        assert items(source) == [row[:2] for row in ROWS]
        assert read_labelled(source)[0].rows[-1].status is Status.UNKNOWN
    assert items("d", boxes=False) == [(n, "image") for n in BOXES]


@pytest.mark.parametrize("folder", ["JPEGImages", "Annotations"])
def test_one_xml_finds_its_image_by_its_own_name_or_else_the_stated_one(make, folder):
    pictures(f"{folder}/a.jpg", f"{folder}/other.jpg")
    make({f"Annotations/{n}.xml": voc(BOXES["b"]) for n in ("a", "z")})
    assert items("Annotations/a.xml") == [("a", "0,0,7,9")]
    assert items("Annotations/z.xml") == [("other", "0,0,7,9")]
    assert items(".") == [("a", "0,0,7,9"), ("other", "0,0,7,9")]


def test_the_challenges_own_files_count_from_one_and_keep_their_splits(make):
    head = "<source><annotation>PASCAL VOC2007</annotation></source>"
    pictures(*(f"d/JPEGImages/{n}.jpg" for n in "abc"), "d/SegmentationClass/a.png")
    make({f"d/Annotations/{n}.xml": voc([("cat", 1, 1, 199, 99)], head=head) for n in "ab"})
    lists = {"Main/trainval": "a\nb\nc", "Main/val": "b", "Main/cat_val": "b -1", "Layout/val": "a"}
    make({f"d/ImageSets/{name}.txt": text for name, text in lists.items()})
    assert rows("d") == [("a", "0,0,200,100", "cat"), ("c", "no box", "")]
    assert read_labelled("d")[0].rows[1].status is Status.PENDING
    assert rows("d", read_truth) == [("b", "0,0,200,100", "cat")]
    assert len(items("d")) == 3


@pytest.mark.parametrize("layout", ["d/{kind}/{split}", "d/{split}/{kind}"])
def test_yolo_splits_may_repeat_a_name_and_lack_a_file(make, layout):
    def at(kind, split):
        return layout.format(kind=kind, split=split)

    pictures(*(f"{at('images', split)}/{n}.jpg" for split in ("train", "val") for n in "ab"))
    make({f"{at('labels', 'train')}/a.txt": yolo(BOXES["a"])})
    make({f"{at('labels', 'val')}/b.txt": yolo(BOXES["b"])})
    ways = (f"{split}: {at('images', split)[2:]}" for split in ("train", "val"))
    make({"d/data.yaml": "\n".join([*ways, "test:", "names: [no, 007]"])})
    examples = [("a", "10,20,31,17", "no"), ("a", "100,3,99,97", "007"), ("b", "no box", "")]
    for source in ("d", "d/data.yaml"):
        assert rows(source) == examples
        assert rows(source, read_truth) == [("a", "no box", ""), ("b", "0,0,7,9", "007")]
    assert rows(at("images", "train")) == rows(at("labels", "train")) == examples
    assert read_labelled("d")[0].rows[2].status is Status.UNKNOWN
    assert items(at("images", "val")) == [("a", "image"), ("b", "image")]


@pytest.mark.parametrize(
    "ways",
    [
        "train: autosplit_train.txt\nval: autosplit_val.txt",
        "train: autosplit_train.txt\nval: images/2",
    ],
)
def test_yolo_splits_may_be_lists(make, ways):
    pictures("d/images/1/a.jpg", "d/images/2/b.jpg")
    make({"d/labels/1/a.txt": yolo(BOXES["a"]), "d/labels/2/b.txt": yolo(BOXES["b"])})
    make({"d/autosplit_train.txt": "./images/1/a.jpg", "d/autosplit_val.txt": "./images/2/b.jpg"})
    make({"d/data.yaml": f"{ways}\nnames: [cat, dog]"})
    assert (rows("d/data.yaml"), rows("d/data.yaml", read_truth)) == (ROWS[:2], ROWS[2:3])


@pytest.mark.parametrize(
    "shape",
    [
        "<polygon><x1>10</x1><y1>20</y1><x2>50</x2><y2>25</y2><x3>30</x3><y3>40</y3></polygon>",
        "<polygon><pt><x>10</x><y>40</y></pt><pt><x>50</x><y>20</y></pt></polygon>",
        "<robndbox><cx>30</cx><cy>30</cy><w>20</w><h>40</h><angle>1.5708</angle></robndbox>",
    ],
)
def test_a_voc_object_may_have_another_shape(make, shape):
    pictures("d/a.jpg")
    things = (f"<object><name>cat</name>{one}</object>" for one in (shape, "<deleted>1</deleted>"))
    make({"d/a.xml": f"<annotation>{''.join(things)}</annotation>"})
    assert rows("d") == [("a", "10,20,40,20", "cat")]


def test_the_folder_of_label_studios_coco_export_gives_its_boxes(make):
    pictures(*(f"d/images/{name}.jpg" for name in BOXES))
    make({"d/result.json": coco(folder="images\\")})
    assert items("d") == [row[:2] for row in ROWS]


def test_yolo_has_outlines_confidences_and_keypoints(make, caplog):
    caplog.set_level("INFO")
    pictures("d/a.jpg")
    lines = ["0 .1 .1 .3 .1 .2 .5", "1 .5 .5 .1 .2 .9", "0 .5 .5 .1 .2 .6", "1 .7 .7 .1 .1 .19"]
    make({"d/a.txt": "\r\n".join(lines)})
    assert rows("d") == [("a", "20,10,40,40", "0"), ("a", "90,40,20,20", "1")]
    assert [row.source for row in read_labelled("d")[0].rows] == ["human", "model"]
    assert "Left out 1 box of d with a confidence below 0.2" in caplog.text
    assert len(items("d", min_box_confidence=0.19)) == 3
    make({"d/a.txt": "0 .5 .5 .1 .2 .5 .5 2", "d/pose.yaml": "kpt_shape: [1, 3]\nnames: [cat]"})
    assert rows("d") == [("a", "90,40,20,20", "cat")]


@pytest.mark.parametrize("orientation", [5, 6, 7, 8])
@pytest.mark.parametrize("scale", [1, 3])
def test_a_stated_size_says_whether_boxes_are_of_the_stored_pixels(make, orientation, scale):
    stored, exif = Image.new("L", SIZE), Image.Exif()
    stored.paste(255, (16, 24, 64, 40))
    exif[ExifTags.Base.Orientation] = orientation
    stored.save("a.jpg", exif=exif, quality=100)
    with Image.open("a.jpg") as image:
        left, top, right, bottom = ImageOps.exif_transpose(image).point(lambda v: v > 127).getbbox()
    upright = [left, top, right - left, bottom - top]
    for size, box in ((SIZE, [16, 24, 48, 16]), (SIZE[::-1], upright)):
        box, size = (np.multiply(one, scale).tolist() for one in (box, size))
        make({"t.json": coco({"a": [("cat", *box)]}, size)})
        assert items("t.json") == [("a", commas(upright))]


@pytest.mark.parametrize(
    ("stated", "box", "region", "is_doubted"),
    [
        ((400, 400), (200, 200, 100, 100), "100,50,50,25", False),
        ((0, 0), (150, 10, 20, 20), "150,10,20,20", False),
        ((100, 50), (150, 10, 20, 20), "150,10,20,20", True),
        ((100, 200), (50, 10, 20, 20), "50,10,20,20", True),
        ((500, 375), (50, 10, 20, 20), "50,10,20,20", True),
    ],
)
def test_a_stated_size_may_be_wrong(make, caplog, stated, box, region, is_doubted):
    pictures("a.jpg")
    make({"a.xml": voc([("cat", *box)], stated)})
    assert items("a.xml") == [("a", region)]
    assert ("states a size that does not fit" in caplog.text) == is_doubted


def test_bad_boxes_get_a_row_and_cost_nothing_else(make, read, caplog):
    pictures("a.jpg", "b.jpg", "c.jpg")
    odd = [(5, 5, 0, 9), (300, 5, 9, 9), (-10, 90, 30, 30), (10, 20, 31, 17), (1, "x", 2, 3)]
    more = [
        {"image_id": "b", "category_id": 0},
        {"image_id": "b", "category_id": 9, "bbox": [5, 5, 5, 5]},
        {"image_id": "b", "category_id": 0, "segmentation": [[9, 9, 30, 9, 20, 40]]},
        {"image_id": "c", "category_id": 0, "bbox": [9, 9, 50, 50], "iscrowd": 1},
        {"image_id": "z", "category_id": 0, "bbox": [9, 9, 50, 50]},
    ]
    boxes = BOXES | {"a": BOXES["a"] + [("cat", *box) for box in odd], "gone": BOXES["b"]}
    make({"t.json": coco(boxes, more=more)})
    assert [region for _, region in items("t.json")] == [
        *("10,20,31,17", "100,3,99,97", "5,5,0,9", "300,5,9,9", "0,90,20,10", "box"),
        *("0,0,7,9", "box", "5,5,5,5", "9,9,21,31", "9,9,50,50", "0,0,7,9"),
    ]
    assert "Left out 1 annotation of t.json whose images it does not list" in caplog.text
    assert rows("t.json")[-2] == ("c", "9,9,50,50", "")
    assert [*read("t.json")] == ["a.jpg", "b.jpg"]
    assert "t.json has 2 boxes with no label, or of a crowd" in caplog.text
    assert "Left out 3 unreadable examples" in caplog.text


@pytest.mark.parametrize(
    ("suffix", "written", "damaged", "fault"),
    [
        ("txt", yolo, "0 .5 .5", "b.txt, line 1 is not a class and four numbers"),
        ("txt", yolo, "7 .5 .5 .1 .1", "class 7, which classes.txt does not name"),
        ("xml", voc, "<annotation><obj", "b.xml is not well-formed XML"),
        ("xml", voc, '<?xml version="1.0" encoding="GBK"?><annotation/>', "save it as UTF-8"),
        ("xml", voc, "<annotation><object/></annotation>", "is not numbers"),
        ("json", labelme, "{", "b.json is damaged"),
    ],
)
def test_a_damaged_sidecar_is_one_row(make, suffix, written, damaged, fault):
    pictures(*(f"d/{n}.jpg" for n in BOXES))
    make(each(f"d/{{}}.{suffix}", written), {f"d/b.{suffix}": damaged, "d/classes.txt": "cat\ndog"})
    assert fault in read_items("d")[2].part.fault
    assert [row.status for row in read_labelled("d")[0].rows] == ["ok", "ok", "pending", "unknown"]


def test_a_detectors_categories_are_columns_and_no_labels(make):
    pictures("a.jpg", "b.jpg", "c.jpg")
    animal, person, faint = (
        {"category": kind, "conf": conf, "bbox": shares(x, 5, 10, 10)}
        for kind, conf, x in [("1", 0.8, 5), ("2", 0.9, 50), ("1", 0.05, 5)]
    )
    results = detections([animal, person], [faint], None)
    results["images"][2]["failure"] = "Failure image access"
    make({"md.json": results})
    first, second, third, fourth = read_items("md.json")
    assert first.columns == {"box_category": "animal", "box_confidence": "0.8"}
    assert (first.part.fault, second.part.fault, third.kind) == ("", NO_ANIMAL, "no box")
    assert "Failure image access" in fourth.part.fault
    assert not read_items("md.json", ReadSettings(classes="deer,person"))[1].part.fault
    assert items("md.json", boxes=False) == [(n, "image") for n in "abc"]
    with pytest.raises(InputError, match="says where the animals are, but not of what classes"):
        read_labelled("md.json")


def test_people_and_images_with_no_box_are_unknown(pets, cli, tmp_path, tiny_models):
    pictures(tmp_path / "a.jpg", tmp_path / "b.jpg")
    seen = [{"category": n, "conf": 0.9, "bbox": shares(50 * int(n), 5, 20, 20)} for n in "12"]
    (tmp_path / "md.json").write_text(json.dumps(detections(seen, [])))
    output = tmp_path / "out.csv"
    model = f"local:{tiny_models / 'dinov2'}"
    assert cli("label", "md.json", "-e", "examples", "--model", model, "-o", output).code == 0
    assert [(row["status"], row["box_category"]) for row in read_rows(output)] == [
        ("ok", "animal"), ("unknown", "person"), ("unknown", ""),
    ]  # fmt: skip


def test_a_detection_in_a_clip_has_the_time_of_its_frame(make):
    clip = {"file": "a.avi", "frame_rate": 20, "width": WIDTH, "height": HEIGHT}
    found = [detection("cat", 5, 5, 9, 9, frame_number=n) for n in (0, 30)]
    make({"md.json": {"images": [{**clip, "detections": found}]}})
    parts = [str(item.part) for item in read_items("md.json")]
    assert parts == [" at 0 s in 5,5,9,9", " at 1.5 s in 5,5,9,9"]


def test_a_file_that_also_labels_whole_images_is_read_so_unless_asked(make):
    pictures("a.jpg", "b.jpg", "c.jpg")
    make({"t.json": coco(more=[{"image_id": "c", "category_id": 2}])})
    assert rows("t.json") == [
        ("a", "image", "cat+dog"),
        ("b", "image", "dog"),
        ("c", "image", "empty"),
    ]
    assert items("t.json") == [(n, "image") for n in "abc"]
    assert rows("t.json", boxes=True) == ROWS


def test_class_folders_outrank_their_sidecars_unless_asked(make):
    pictures("d/cat/a.jpg", "d/dog/b.jpg")
    make({"d/cat/a.xml": voc(BOXES["a"]), "d/dog/b.xml": voc(BOXES["b"])})
    assert rows("d") == [("a", "image", "cat"), ("b", "image", "dog")]
    assert items("d") == [("a", "image"), ("b", "image")]
    assert rows("d", boxes=True) == ROWS[:3]
    assert items("d", boxes=True) == [row[:2] for row in ROWS[:3]]


def test_a_plain_folder_stays_plain_beside_other_files(make):
    pictures(*(f"d/{n}.jpg" for n in range(11)), size=(8, 8))
    make({f"d/{n}.txt": "2 cats on 1 mat, at 3 or 4" for n in range(11)})
    make({"d/0.xml": voc([("cat", 1, 1, 4, 4)]), "d/labels.json": {"labels": {"0": "cat"}}})
    assert items("d") == [(str(n), "image") for n in range(11)]


def test_an_image_that_a_folders_file_does_not_list_keeps_a_row(make):
    pictures(*(f"d/{n}.jpg" for n in "abcd"))
    make({"d/_annotations.coco.json": coco()})
    assert items("d")[-2:] == [("c", "no box"), ("d", "no box")]


def test_a_crops_place_in_its_slide_is_no_box(make, caplog):
    pictures("a.jpg", "b.jpg")
    make({"t.csv": "image,label,x,y,width,height\na.jpg,cat,400,0,200,100\nb.jpg,dog,8,8,200,100"})
    assert rows("t.csv") == [("a", "image", "cat"), ("b", "image", "dog")]
    assert read_items("t.csv")[0].columns["x"] == "400"
    assert "do not lie within their images" in caplog.text


def test_a_turned_rectangle_is_read_as_its_bounds(make):
    pictures("a.jpg")
    value = rectangle("cat", 50, 10, 40, 20) | {"rotation": 90}
    result = {"original_width": WIDTH, "original_height": HEIGHT, "value": value}
    make({"t.json": [{"data": {"image": "a.jpg"}, "annotations": [{"result": [result]}]}]})
    box = '<box label="cat" xtl="20" ytl="20" xbr="60" ybr="40" rotation="90"/>'
    make({"t.xml": f'<annotations><image name="a.jpg">{box}</image></annotations>'})
    assert items("t.json") == items("t.xml") == [("a", "30,10,20,40")]


def test_a_package_passes_on_where_and_when_with_its_clips(make):
    header = "deploymentID,mediaID,eventID,eventStart,eventEnd,observationType\n"
    files = package(f"{header}d1,,e7,2020-05-01T11:00:00+02:00,2020-05-01T10:00:05Z,animal", "ab")
    files["d/media.csv"] += "\nv,d1,,v.mp4,video/mp4\ns,d1,,s.wav,audio/wav"
    pictures("d/images/a.jpg", "d/images/b.jpg")
    make(files)
    first, second, clip = read_items("d")
    assert first.columns == {
        "deploymentID": "d1",
        "locationName": "Ford",
        "eventID": "e7",
        "timestamp": "2020-05-01T10:00:00Z",
        "mediaID": "a",
    }
    assert ("eventID" in second.columns, clip.kind) == (False, "clip")


def test_create_ml_gives_each_box_by_its_middle(make):
    def drawn(label, x, y, width, height):
        middle = {"x": x + width / 2, "y": y + height / 2}
        return {"label": label, "coordinates": {**middle, "width": width, "height": height}}

    pictures(*(f"set/{name}.jpg" for name in BOXES))
    listed = [
        {"image": f"{name}.jpg", "annotations": [drawn(*box) for box in boxes]}
        for name, boxes in BOXES.items()
    ]
    make({"set/_annotations.createml.json": listed})
    assert rows("set/_annotations.createml.json") == rows("set") == ROWS
