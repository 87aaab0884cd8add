"""A JSON object from each image to its labels, or from each class to its images."""

from collections.abc import Iterator
from typing import Any

from manyshot.images.signatures import has_image_suffix
from manyshot.inputs.layouts.exports import Entry, Export, JsonFile
from manyshot.tables.headers import HEADINGS, positions
from manyshot.tables.settings import ReadSettings
from manyshot.tables.splits import kind_of
from manyshot.tables.values import as_names


class JsonMapping(Export):
    """The images are told from the labels by their extensions."""

    kind = "mapping of images and labels"

    def accepts(self, source: object) -> bool:
        content = source.content if isinstance(source, JsonFile) else None
        if not isinstance(content, dict) or not content:
            return False
        if _are_images([*content]):
            return all(map(_are_names, content.values()))
        are_classes = not (positions(content, HEADINGS["image"]) or all(map(kind_of, content)))
        return are_classes and all(map(_are_images, content.values()))

    def entries(self, source: JsonFile, settings: ReadSettings, labelled: bool) -> Iterator[Entry]:
        if _are_images([*source.content]):
            for image, label in source.content.items():
                yield Entry(image, None if label is None else as_names(label))
        else:
            for name, images in source.content.items():
                yield from (Entry(image, as_names(name)) for image in images)


def _are_images(names: Any) -> bool:
    return isinstance(names, list) and all(has_image_suffix(str(name)) for name in names)


def _are_names(label: Any) -> bool:
    """Not a record, nor numbers in a list, which may be a box or a mark for each class."""
    if isinstance(label, list):
        return all(isinstance(name, str) for name in label)
    return not isinstance(label, dict)
