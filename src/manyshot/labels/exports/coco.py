"""COCO's JSON. A label of a whole image has no box, as in COCO Camera Traps."""

from collections.abc import Iterator, Sequence
from itertools import chain, count, zip_longest
from pathlib import Path
from typing import Any

from manyshot.core.summary import Json
from manyshot.inputs.boxes import CONFIDENCE, LABELLED_BY
from manyshot.inputs.layouts.exports import Coco
from manyshot.labels.exports.annotated import STILLS, AnnotatedImages, Shape
from manyshot.labels.exports.documents import write_json
from manyshot.labels.exports.exported_rows import ExportedRows, Facts, Target
from manyshot.labels.exports.numbering import numbered, unused_ids
from manyshot.labels.exports.original import Original, source_in


def write_coco(rows: ExportedRows, target: Target) -> Facts:
    images = AnnotatedImages(rows, "COCO", STILLS, sized=True)
    paths = {split: path_for(target.path, split) for split in rows.splits}
    for split, path in paths.items() or [("", target.path)]:
        _write(rows, images, path, split)
    return images.summary() | ({"output": ", ".join(map(str, paths.values()))} if paths else {})


def path_for(output: Path, split: str) -> Path:
    return output.with_stem(f"{output.stem}_{split}")


def _write(rows: ExportedRows, images: AnnotatedImages, path: Path, split: str) -> None:
    source = source_in(rows.table, Coco)
    original = Original(Coco(), source, images)
    file: Json = source.content if source else {"info": {}, "licenses": [], "images": []}
    categories, given = file.get("categories") or [], file.get("annotations") or []
    had = {one["id"]: one["name"] for one in categories}
    ids = numbered(rows.classes, had)
    categories += [{"id": ids[name], "name": name} for name in ids if ids[name] not in had]
    name_of = original.naming(file, path)
    image_id = unused_ids(one["id"] for one in file["images"])
    annotation_ids = map(unused_ids(one.get("id") for one in given), count(1))

    def new_images() -> Iterator[Json]:
        for image in (image for image in images if image.split == split):
            if original.position(image) is None and image.is_known:
                size = dict(zip(("width", "height"), image.size, strict=True))
                yield {"id": image_id(image.number), "file_name": name_of(image.path), **size}

    dropped = set()

    def new_annotations() -> Iterator[Json]:
        """Changes the file's own as it goes."""
        for image in (image for image in images if image.split == split):
            position, records = original.position(image), original.records(image)
            owner = image_id(image.number) if position is None else file["images"][position]["id"]
            for shape in image.decided():
                held = records.get(shape.part, [])
                for annotation, label in zip_longest(held, shape.labels):
                    if label is None:
                        dropped.add(id(annotation))
                    elif annotation:
                        _relabel(annotation, shape, ids[label])
                    else:
                        fresh = {"id": next(annotation_ids), "image_id": owner}
                        fresh |= _outline(shape, held)
                        yield _relabel(fresh, shape, ids[label])

    new = list(new_annotations()) if given else new_annotations()
    # The file's images that have no row stay, in the first set.
    placed = {original.position(image): image.split for image in images} if source and split else {}
    first, listed = next(iter(rows.splits), ""), enumerate(file["images"])
    others = {str(one["id"]) for at, one in listed if placed.get(at, first) != split}
    kept = (
        one for one in given if id(one) not in dropped and str(one.get("image_id")) not in others
    )
    own = (one for one in file["images"] if str(one["id"]) not in others)
    lists = {"images": chain(own, new_images()), "annotations": chain(kept, new)}
    write_json(path, file | {"categories": categories} | lists)


def _outline(shape: Shape, held: Sequence[Json]) -> Json:
    """Where a new annotation is. A box's second label takes the outline of its first."""
    if held:
        return {key: value for key, value in held[0].items() if key not in ("id", "image_id")}
    box = shape.part.region
    return {"bbox": list(box), "area": box.area, "iscrowd": 0, "segmentation": []} if box else {}


def _relabel(annotation: Json, shape: Shape, category: Any) -> Json:
    annotation.pop("score", None)
    annotation |= {"category_id": category, LABELLED_BY: shape.source}
    for key, value in (("score", shape.confidence), (CONFIDENCE, shape.box_confidence)):
        if value is not None:
            annotation[key] = value
    return annotation
