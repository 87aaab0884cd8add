"""CVAT for images: an XML file with an `image` for each, whose `tag`s are its labels."""

from collections.abc import Iterator
from xml.etree import ElementTree

from manyshot.containers.tree import is_file, open_file
from manyshot.errors import InputError
from manyshot.inputs.boxes import OnlyBoxes
from manyshot.inputs.layouts.exports import Entry, Export
from manyshot.paths import AnyPath, is_path
from manyshot.tables.cells import reading
from manyshot.tables.headers import squash
from manyshot.tables.settings import ReadSettings
from manyshot.tables.values import as_names


class Cvat(Export):
    """`--label-column` may name an attribute of the tags, whose values are then the labels."""

    kind = "CVAT tags"

    def accepts(self, source: object) -> bool:
        return is_path(source) and source.suffix.lower() == ".xml" and is_file(source)

    def entries(self, path: AnyPath, settings: ReadSettings, labelled: bool) -> Iterator[Entry]:
        try:
            with reading(path), open_file(path) as file:
                root = ElementTree.parse(file).getroot()
        except ElementTree.ParseError as error:
            raise InputError(f"{path} is not well-formed XML: {error}.") from error
        if not (images := root.findall("image")):
            if root.find("track") is not None or root.find("object") is not None:
                raise OnlyBoxes(path)
            raise InputError(f"{path} lists no images; in CVAT, export as CVAT for images.")
        wanted = squash(settings.label_column or "")
        attributes = {
            one for one in root.iterfind("image/tag/attribute") if squash(one.get("name")) == wanted
        }
        for image in images:
            tags = image.findall("tag")
            values = [one.text for tag in tags for one in tag if one in attributes]
            names = as_names(values if attributes else [tag.get("label") for tag in tags])
            yield Entry(image.attrib["name"], names or None, has_regions=len(image) > len(tags))
