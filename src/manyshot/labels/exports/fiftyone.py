"""FiftyOne's datasets for classification and for detection: `data`, and `labels.json` beside it."""

import json
from collections.abc import Iterator
from pathlib import PurePosixPath
from typing import Any

from manyshot.core.errors import UnreadableImage
from manyshot.core.replacing import filling
from manyshot.core.scratch import Scratch
from manyshot.core.summary import Json
from manyshot.images.decoding import Decoder
from manyshot.inputs.boxes import LABELLED_BY
from manyshot.labels.exports.annotated import BOXES, AnnotatedImages, Shape
from manyshot.labels.exports.exported_rows import ExportedRows, Facts, Target
from manyshot.labels.exports.placing import File, Placer, file_for
from manyshot.labels.exports.samples import samples
from manyshot.labels.row import Answer

# A negative has no label on which to say who gave it.
_OBJECTS = {
    "labels": "SELECT stem, labels FROM placed WHERE split = ?",
    LABELLED_BY: "SELECT stem, source FROM placed WHERE split = ? AND labels = '[]'",
}

_Labelled = tuple[str, File, str, Any]
"""An image's split, its file, who labelled it, and its labels as FiftyOne has them."""


def write_fiftyone(rows: ExportedRows, target: Target) -> Facts:
    placed = Scratch("CREATE TABLE placed (split TEXT, stem, labels, source)")
    with filling(target.path) as draft, Placer(draft, target) as placer:
        for split, file, source, labels in (_detections if rows.has_boxes else _classes)(rows):
            place = placer.add(f"{split or '.'}/data", file, source, by_stem=True)
            cells = map(json.dumps, (PurePosixPath(place).stem, labels, source))
            placed.write("INSERT INTO placed VALUES (?, ?, ?, ?)", [(split, *cells)])
        for (split,) in placed.read("SELECT DISTINCT split FROM placed"):
            with (draft / split / "labels.json").open("w") as out:
                out.write(f'{{"classes": {json.dumps(rows.classes)}')
                for key, query in _OBJECTS.items():
                    out.write(f', "{key}": {{')
                    for number, (stem, value) in enumerate(placed.read(query, split)):
                        out.write(f"{',' if number else ''}\n{stem}: {value}")
                    out.write("\n}")
                out.write("}\n")
    kind = "Detection" if rows.has_boxes else "Classification"
    return {"files": placer.files, "dataset_type": f"FiftyOneImage{kind}Dataset"}


def _classes(rows: ExportedRows) -> Iterator[_Labelled]:
    for file, _, split, row in samples(rows):
        labels = [
            _label(f"{attribute}/{name}" if attribute else name, one.written)
            for attribute, one in rows.answers_in(row).items()
            for name in rows.attributes[attribute].labels_of(one)
        ]
        yield split, file, row.written.source, labels if rows.multi_label else labels[0]


def _detections(rows: ExportedRows) -> Iterator[_Labelled]:
    images, decoder = AnnotatedImages(rows, "FiftyOne", BOXES, sized=True), Decoder()
    for image in (image for image in images if image.is_known):
        boxes = [
            _label(name, one) | {"bounding_box": image.shares(one.part.region)}
            for one in image.shapes()
            for name in one.labels
        ]
        try:
            yield image.split, file_for(image.item, decoder, common=True), image.source, boxes
        except UnreadableImage as error:
            images.unreadable.add(f"{image.path}: {error}")
    images.summary()


def _label(name: str, said: Answer | Shape) -> Json:
    return {"label": name, "confidence": said.confidence, "attributes": {LABELLED_BY: said.source}}
