"""Naming pcb's given boxes in four formats, and finding its defects from example boxes."""

import json
import logging
import tempfile
from pathlib import Path

import numpy as np

import manyshot
from benchmarks.common import parser, print_table
from manyshot.core.parts import Box
from manyshot.stats.boxes import SAME_THING, as_rows, matches


def boxes_in(coco):
    """By each image's path and size, its boxes with their names."""
    content = json.loads(coco.read_text())
    names = {one["id"]: one["name"] for one in content["categories"]}
    return {
        (coco.parent / image["file_name"], image["width"], image["height"]): {
            Box(*one["bbox"]): names[one["category_id"]]
            for one in content["annotations"]
            if one["image_id"] == image["id"]
        }
        for image in content["images"]
    }


def as_yolo(images, folder):
    (folder / "classes.txt").write_text("thing\n")
    for (path, wide, high), boxes in images.items():
        (folder / path.name).symlink_to(path)
        shares = (
            ((x + w / 2) / wide, (y + h / 2) / high, w / wide, h / high) for x, y, w, h in boxes
        )
        lines = ("0 " + " ".join(f"{share:.6f}" for share in box) for box in shares)
        (folder / f"{path.stem}.txt").write_text("\n".join(lines))
    return folder


def as_voc(images, folder):
    corners = "<xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax>"
    thing = f"<object><name>thing</name><bndbox>{corners}</bndbox></object>"
    for (path, _, _), boxes in images.items():
        (folder / path.name).symlink_to(path)
        things = "".join(thing.format(*box.corners) for box in boxes)
        (folder / f"{path.stem}.xml").write_text(f"<annotation>{things}</annotation>")
    return folder


def as_megadetector(images, folder):
    listed = [
        {
            "file": str(path),
            "detections": [
                {
                    "category": "1",
                    "conf": 0.9,
                    "bbox": np.round(np.divide(box, size * 2), 4).tolist(),
                }
                for box in boxes
            ],
        }
        for (path, *size), boxes in images.items()
    ]
    content = {"detection_categories": {"1": "animal"}, "images": listed}
    (folder / "detections.json").write_text(json.dumps(content))
    return folder / "detections.json"


def label(images, pcb, model):
    table = manyshot.label(images, pcb / "examples_boxes.json", model=model, progress=False).table
    table = table[table.region != ""]
    return table.assign(image=[Path(one).name for one in table.image])


def given_boxes(pcb, truth, model):
    true = {
        (path.name, str(b)): name for (path, *_), some in truth.items() for b, name in some.items()
    }
    formats = {"COCO": lambda *_: pcb / "truth_boxes.json", "YOLO": as_yolo, "Pascal VOC": as_voc}
    first = None
    for name, write in (formats | {"MegaDetector": as_megadetector}).items():
        with tempfile.TemporaryDirectory() as folder:
            table = label(write(truth, Path(folder)), pcb, model)
        said = dict(zip(zip(table.image, table.region, strict=True), table.label, strict=True))
        right, first = sum(said.get(key) == one for key, one in true.items()), first or said
        shares = (f"{share:.1%}" for share in (right / len(true), table.confidence.mean()))
        yield name, len(said), *shares, "Yes" if said == first else "No"


def finds(pcb, truth, model):
    table = label(pcb / "test", pcb, model)
    for overlap in (SAME_THING, 0.5):
        found = named = 0
        for (path, *_), boxes in truth.items():
            own, names = table[table.image == path.name], [*boxes.values()]
            rows = as_rows(map(Box.parse, own.region))
            chosen = matches(rows, own.confidence.to_numpy(), as_rows(boxes), overlap)
            found += (chosen >= 0).sum()
            named += sum(
                n >= 0 and names[n] == one for n, one in zip(chosen, own.label, strict=True)
            )
        shares = (f"{share:.1%}" for share in (named / len(table), table.confidence.mean()))
        yield overlap, found, named, len(table) - found, *shares


def main():
    flags = parser(__doc__)
    flags.add_argument("--model", default="local")
    given = flags.parse_args()
    logging.disable(logging.WARNING)
    job = (pcb := given.data / "pcb"), boxes_in(pcb / "truth_boxes.json"), given.model
    print_table(["Format", "Boxes", "Right", "Mean confidence", "Same labels"], given_boxes(*job))
    print()
    headings = ["Overlap", "Found", "And rightly named", "False finds", "Right", "Mean confidence"]
    print_table(headings, finds(*job))


if __name__ == "__main__":
    main()
