"""COCO's JSON, whose annotations label whole images in camera-trap and iNaturalist datasets."""

from collections import defaultdict
from collections.abc import Iterator

from manyshot.inputs.layouts.exports import Entry, Export, JsonFile
from manyshot.tables.settings import ReadSettings
from manyshot.tables.values import as_names


class Coco(Export):
    """Where only some annotations have a box, all of them say what their image shows."""

    kind = "COCO annotations"

    def accepts(self, source: object) -> bool:
        return isinstance(source, JsonFile) and source.is_object_with(images=list)

    def entries(self, source: JsonFile, settings: ReadSettings, labelled: bool) -> Iterator[Entry]:
        content, names = source.content, defaultdict(list)
        annotations = (labelled and content.get("annotations")) or []
        categories = {one["id"]: one["name"] for one in content.get("categories", ())}
        boxes = [bool(one.get("bbox") or one.get("segmentation")) for one in annotations]
        for annotation in () if all(boxes) else annotations:
            names[annotation["image_id"]].append(categories[annotation["category_id"]])
        for image in content["images"]:
            found = as_names([*dict.fromkeys(names[image["id"]])])
            yield Entry(image["file_name"], found or None, has_regions=any(boxes))
