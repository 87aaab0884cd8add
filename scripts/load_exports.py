"""Export a table of labels in each format whose tool is named, and load it with that tool.

The tools are heavy, so each may be in an environment of its own:

    python scripts/load_exports.py labels.csv --fiftyone fo/bin/python --exiftool exiftool

It fails unless a tool sees the labels that the table has. Sidecars go beside copies of the images.
"""

import argparse
import json
import os
import shutil
import subprocess
import tempfile
from collections import Counter
from pathlib import Path

from manyshot.inputs.tables.writing import write_table
from manyshot.jobs.export import export_job
from manyshot.labels.table import LabelTable

SPLIT = "0.8,0.1,0.1"
FIFTYONE = """
import fiftyone as fo
dataset = fo.Dataset()
for split in ("train", "val", "test"):
    kind = getattr(fo.types, summary["dataset_type"])
    dataset.add_dir(f"{folder}/{split}", kind, tags=split, label_field="label")
for sample in dataset:
    said = sample.label
    for one in getattr(said, "detections", getattr(said, "classifications", [said])):
        assert one.labelled_by and (one.labelled_by == "human") == (one.confidence is None)
        found.append((sample.tags[0], one.label))
"""
ULTRALYTICS = """
from urllib.parse import unquote
from ultralytics.cfg import get_cfg
from ultralytics.data.dataset import ClassificationDataset
from ultralytics.data.utils import check_cls_dataset
data = check_cls_dataset(folder)
for split in ("train", "val", "test"):
    dataset = ClassificationDataset(data[split], get_cfg())
    assert dataset[0]["img"].shape[0] == 3
    found += [(split, unquote(data["names"][one[1]])) for one in dataset.samples]
"""


def last_line(*command):
    offline = {"FIFTYONE_DO_NOT_TRACK": "true", "YOLO_OFFLINE": "true"}
    return subprocess.check_output(command, env=os.environ | offline).splitlines()[-1]


def loaded(python, code, table, format, folder):
    summary = export_job(table, folder, format=format, split=SPLIT)
    start = f"import json; folder, summary, found = {str(folder)!r}, {summary!r}, []"
    found = last_line(python, "-c", f"{start}\n{code}\nprint(json.dumps(found))")
    return Counter(map(tuple, json.loads(found)))


def main():
    arguments = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    arguments.add_argument("table", type=Path)
    arguments.add_argument("--fiftyone", metavar="PYTHON")
    arguments.add_argument("--ultralytics", metavar="PYTHON", help="for classification")
    arguments.add_argument("--exiftool", metavar="PROGRAM")
    given = arguments.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        export_job(given.table, split := Path(scratch, "split.csv"), split=SPLIT)
        table = LabelTable(split)
        rows = [(row, table.names(row.written.label)) for row in table.rows if row.written.is_ok]
        expected = Counter((row.text("split"), name) for row, names in rows for name in names)
        tools = {"fiftyone": (given.fiftyone, FIFTYONE), "yolo": (given.ultralytics, ULTRALYTICS)}
        for format, (python, code) in tools.items():
            if python:
                assert loaded(python, code, given.table, format, Path(scratch, format)) == expected
                print(f"{format}: {expected.total()} labels, each in its split")
        if given.exiftool:
            (photos := Path(scratch, "photos")).mkdir()
            copies = {f"{n}{Path(row.name).suffix}": row for n, (row, _) in enumerate(rows)}
            for name, row in copies.items():
                shutil.copy(table.locate(row), photos / name)
            listed = ((name, row.written.label) for name, row in copies.items())
            write_table(photos / "labels.csv", ["image", "label"], listed)
            export_job(photos / "labels.csv", photos, format="xmp")
            command = (
                given.exiftool,
                "-json",
                "-sep",
                ";",
                "-validate",
                "-all",
                "-ext",
                "xmp",
                photos,
            )
            for tags in json.loads(subprocess.check_output(command)):
                label = copies[Path(tags["FileName"]).stem].written.label
                assert (tags["Validate"], str(tags["TagsList"])) == ("OK", label), tags
                assert str(tags["HierarchicalSubject"]) == label.replace("/", "|"), tags
            print(f"xmp: {len([*photos.glob('*.xmp')])} valid sidecars, each with its keywords")


if __name__ == "__main__":
    main()
