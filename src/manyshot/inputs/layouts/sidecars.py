"""The files that each hold one image's boxes: YOLO's text, Pascal VOC's XML and Labelme's JSON."""

import math
import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple
from xml.etree.ElementTree import Element

import yaml

from manyshot.core.errors import InputError
from manyshot.core.options import ReadSettings
from manyshot.core.paths import AnyPath, is_path
from manyshot.core.task import HUMAN
from manyshot.images.signatures import has_image_suffix
from manyshot.inputs.boxes import NOT_NUMBERS, Drawn, Edges, Entry, bounds, number, rotated, sized
from manyshot.inputs.labelled import MODEL
from manyshot.inputs.layouts.exports import Export, JsonFile, read_xml
from manyshot.inputs.tables.cells import read_lines, read_short_text, reading
from manyshot.inputs.tables.doubts import on_trial
from manyshot.inputs.tables.locating import Locator
from manyshot.inputs.tables.values import as_names
from manyshot.inputs.tree import is_file, open_file

KINDS = {".xml": "Pascal VOC", ".json": "Labelme", ".txt": "YOLO"}
"""By their suffixes. Of two kinds for the same images, the first is read."""
YAML = (".yaml", ".yml")

_LONGEST_YAML = 1_000_000
_HEAD_BYTES = 4096
_OF_VOC = re.compile(r"<annotation[\s>].*<(size|object)>", re.DOTALL)
_OF_LABELME = re.compile(r'"shapes"|"imageData"')


class YoloClasses(NamedTuple):
    """What a YOLO dataset's numbers stand for. With no file of names, each is a class."""

    path: AnyPath | None = None
    names: Mapping[str, Any] = {}
    has_keypoints: bool = False

    @classmethod
    def read(cls, file: AnyPath) -> "YoloClasses":
        is_yaml = file.suffix.lower() in YAML
        config = read_yaml(file) if is_yaml else {"names": [n.strip() for n in read_lines(file)]}
        names = config.get("names")
        numbered = (
            {str(n): one for n, one in enumerate(names)} if isinstance(names, list) else names
        )
        return cls(file, numbered if isinstance(numbered, dict) else {}, "kpt_shape" in config)


class YoloLine(NamedTuple):
    words: list[str]
    classes: YoloClasses


def read_yaml(file: AnyPath) -> dict[str, Any]:
    """Every value stays text, so that a class may be called `no`."""
    try:
        content = yaml.load(read_short_text(file, _LONGEST_YAML, "YAML"), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise InputError(f"{file} is not valid YAML: {' '.join(str(error).split())}.") from error
    return content if isinstance(content, dict) else {}


def read_sidecar(path: AnyPath, classes: YoloClasses) -> Entry:
    """Its `image` is the name that it states, if any. A damaged one has one box, with a fault."""
    try:
        match path.suffix.lower():
            case ".xml":
                return _voc(read_xml(path))
            case ".json":
                return _labelme(JsonFile.read(path).content)
        lines = enumerate(map(str.split, read_lines(path)), 1)
        boxes = [_yolo(words, f"{path.name}, line {at}", classes) for at, words in lines if words]
        return Entry("", boxes=boxes)
    except InputError as error:
        fault = str(error).rstrip(".")
    except (AttributeError, LookupError, TypeError, ValueError):
        fault = f"{path} is damaged, or is no {KINDS[path.suffix.lower()]} file"
    return Entry("", boxes=[Drawn(NOT_NUMBERS, fault=fault)])


def has_boxes(path: AnyPath) -> bool:
    """Whether a file bears the marks of a sidecar of boxes, and labels no whole image."""
    try:
        with reading(path), open_file(path) as file:
            head = file.read(_HEAD_BYTES).decode("utf-8-sig", errors="replace")
    except InputError:
        return False
    if path.suffix.lower() == ".txt":
        lines = (words for words in map(str.split, head.splitlines()) if words)
        boxes = (
            _yolo(words, "", YoloClasses()) for words in lines if number(words[0]).is_integer()
        )
        return any(box.edges and all(-1 <= edge <= 2 for edge in box.edges) for box in boxes)
    if path.suffix.lower() == ".xml":
        return _OF_VOC.search(head) is not None
    entry = read_sidecar(path, YoloClasses()) if _OF_LABELME.search(head) else Entry("")
    return not entry.names and any(box.edges and sum(box.edges) > 0 for box in entry.boxes or ())


class Sidecar(Export):
    """One Pascal VOC or Labelme file, given by itself."""

    kind = "annotations"

    def accepts(self, source: object) -> bool:
        if isinstance(source, JsonFile):
            return source.is_object_with(shapes=list, imagePath=str) and has_boxes(source.path)
        is_xml = is_path(source) and source.suffix.lower() == ".xml" and is_file(source)
        return is_xml and is_path(source) and read_xml(source).tag == "annotation"

    def entries(self, source: Any, settings: ReadSettings, labelled: bool) -> Iterator[Entry]:
        path = source.path if isinstance(source, JsonFile) else source
        entry = read_sidecar(path, YoloClasses())
        # Files are often renamed in pairs, so the name that it states comes second.
        with on_trial():
            is_found = Locator(str(path), path.parent, [path.stem], settings).finds_any()
        is_stated = has_image_suffix(entry.image) and not is_found
        yield entry._replace(image=entry.image if is_stated else path.stem)


def _yolo(words: list[str], place: str, classes: YoloClasses) -> Drawn:
    """A class, then a centre and a size or else an outline, then perhaps a confidence."""
    values = list(map(number, words[1:5] if classes.has_keypoints else words[1:]))
    if len(values) < 4 or any(map(math.isnan, values)):
        return Drawn(NOT_NUMBERS, fault=f"{place} is not a class and four numbers")
    confidence = values.pop() if len(values) % 2 else None
    x, y, width, height, *more = values
    edges = (
        bounds(values) if more else (x - width / 2, y - height / 2, x + width / 2, y + height / 2)
    )
    key = str(int(index)) if (index := number(words[0])).is_integer() else words[0]
    names = as_names(classes.names.get(key) if classes.names and not math.isnan(index) else key)
    listing = classes.path and classes.path.name
    fault = "" if names else f"{place} has the class {key}, which {listing} does not name"
    source, line = HUMAN if confidence is None else MODEL, YoloLine(words, classes)
    return Drawn(edges, names, True, source, confidence, fault=fault, record=line)


def _voc(root: Element) -> Entry:
    if root.tag != "annotation":
        raise ValueError
    # The challenge's own files count pixels from 1. Tools that took up the format count from 0.
    first = "PASCAL VOC" in root.findtext("source/annotation", "").upper()
    boxes = []
    for thing in root.iterfind("object"):  # Its parts, such as a hand, are not things.
        if number(thing.findtext("deleted")) == 1:
            continue
        left, top, right, bottom = _edges_of(thing)
        names = as_names(thing.findtext("name"))
        columns = {"difficult": "1"} if number(thing.findtext("difficult")) == 1 else {}
        boxes.append(Drawn((left - first, top - first, right, bottom), names, columns=columns))
    size = root.findtext("size/width"), root.findtext("size/height")
    return Entry(root.findtext("filename", "").strip(), boxes=boxes, size=size)


def _edges_of(thing: Element) -> Edges:
    """Tools name a corner `xmin`, `x1` or `x_left_top`. roLabelImg turns a box about its middle."""
    shapes = [shape for tag in ("bndbox", "robndbox", "polygon") for shape in thing.iterfind(tag)]
    if not shapes:
        return NOT_NUMBERS
    x, y, w, h, angle = (number(shapes[0].findtext(tag)) for tag in ("cx", "cy", "w", "h", "angle"))
    if not math.isnan(angle + x):
        return rotated(sized((x - w / 2, y - h / 2, w, h)), math.degrees(angle), complex(x, y))
    xs, ys = ([one.text for one in shapes[0].iter() if one.tag.startswith(axis)] for axis in "xy")
    return bounds(zip(xs, ys, strict=True)) if len(xs) == len(ys) > 1 else NOT_NUMBERS


def _labelme(content: Any) -> Entry:
    boxes = []
    for shape in content["shapes"]:
        points = shape["points"]
        if shape.get("shape_type") == "circle":
            (x, y), radius = points[0], math.dist(*points)
            points = x - radius, y - radius, x + radius, y + radius
        boxes.append(Drawn(bounds(points), as_names(shape.get("label"))))
    flags = as_names([name for name, is_set in (content.get("flags") or {}).items() if is_set])
    size = content.get("imageWidth"), content.get("imageHeight")
    return Entry(str(content.get("imagePath", "")), flags or None, boxes=boxes, size=size)
