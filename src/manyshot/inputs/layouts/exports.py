"""Other tools' files. The reader of each only lists its images with their labels."""

import re
from abc import ABC, abstractmethod
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from manyshot.core.errors import InputError
from manyshot.core.items import Item
from manyshot.core.options import ReadSettings
from manyshot.core.paths import AnyPath, is_path
from manyshot.core.summary import Json
from manyshot.core.task import HUMAN, Labels, Status
from manyshot.core.wording import abridged, counted
from manyshot.images.signatures import has_image_suffix
from manyshot.inputs.boxes import (
    CATEGORY,
    LABELLED_BY,
    Drawn,
    Edges,
    Entry,
    as_boxes,
    as_whole,
    bounds,
    box_items,
    box_rows,
    number,
    rotated,
    sized,
)
from manyshot.inputs.labelled import MODEL, LabelledRow, LabelledSet, joined_splits
from manyshot.inputs.tables.cells import parsed_json, read_text, reading
from manyshot.inputs.tables.doubts import Doubt, NoLabels, logger, on_trial, ways_with
from manyshot.inputs.tables.headers import HEADINGS, ROWS_TO_SEARCH, position_of, positions, squash
from manyshot.inputs.tables.locating import Locator
from manyshot.inputs.tables.values import as_names
from manyshot.inputs.tables.vocabulary import kind_of
from manyshot.inputs.tree import is_file, is_folder, open_file

_MIDDLE_AND_SIZE = "x", "y", "width", "height"

IMAGE_ROOT = "image_root"
"""The key in an export's `info` for the folder that its names count from, if not its own."""

_OF_A_REGION = {"x", "points", "rle"}


@dataclass(frozen=True)
class JsonFile:
    """A `.json` file, parsed once for all the layouts that ask what it holds."""

    path: AnyPath
    content: Any
    """None if it is not one JSON document."""

    @classmethod
    def read(cls, path: AnyPath) -> "JsonFile":
        return cls(path, parsed_json(read_text(path)))

    def is_object_with(self, **kinds: type) -> bool:
        content = self.content if isinstance(self.content, dict) else {}
        return all(isinstance(content.get(key), kind) for key, kind in kinds.items())


class Export(ABC):
    """A layout that is one file from another tool."""

    kind: str
    """Such as `CVAT annotations`."""
    is_guessed = False
    """The format does not itself call them labels."""

    @abstractmethod
    def accepts(self, source: Any) -> bool: ...

    @abstractmethod
    def entries(self, source: Any, settings: ReadSettings, labelled: bool) -> Iterator[Entry]:
        """May raise what a file of the wrong shape causes, such as `KeyError`."""

    def boxed(self, entries: Sequence[Entry], settings: ReadSettings) -> Sequence[Entry] | None:
        """None if the file's items are its whole images."""
        return as_boxes(entries, settings)

    def items(self, source: Any, settings: ReadSettings) -> Iterator[Item]:
        settings = _with_stated_root(source, settings)
        path, entries = _path(source), self.listed(source, settings, labelled=False)
        if boxed := self.boxed(entries, settings):
            return box_items(str(path), located(path, boxed, settings), settings)
        return (item for _, item in located(path, entries, settings))

    def labelled(self, source: Any, settings: ReadSettings) -> LabelledSet:
        settings = _with_stated_root(source, settings)
        path, entries = _path(source), self.listed(source, settings, labelled=True)
        if boxed := self.boxed(entries, settings):
            found = box_rows(str(path), located(path, boxed, settings), settings)
            return by_splits(
                LabelledSet(str(path), origin=f"the boxes in its {self.kind}"), found, settings
            )
        about = LabelledSet(str(path), origin=f"its {self.kind}", is_guessed=self.is_guessed)
        if any(box.edges for entry in entries for box in entry.boxes or ()):
            about.origin += ", without its boxes (--boxes reads those)"
        if not any(entry.names for entry in entries):
            entries = [as_whole(entry, settings) for entry in entries]
        return by_splits(about, whole_rows(str(path), located(path, entries, settings)), settings)

    def listed(self, source: Any, settings: ReadSettings, labelled: bool) -> list[Entry]:
        path = _path(source)
        try:
            entries = list(self.entries(source, settings, labelled))
        except InputError:
            raise
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            raise InputError(
                f"{path} begins like {self.kind}, but a part is missing or damaged: {error}."
            ) from error
        if not all(isinstance(entry.image, str) and entry.image for entry in entries):
            raise InputError(f"{path} has an entry that names no image.")
        return entries


def located(
    path: AnyPath, entries: Sequence[Entry], settings: ReadSettings
) -> Iterator[tuple[Entry, Item]]:
    """Each entry of a file with its whole image."""
    sample = [entry.image for entry in entries[:ROWS_TO_SEARCH]]
    locator = Locator(str(path), path.parent, sample, settings)
    return ((entry, Item(locator.locate(entry.image), dict(entry.columns))) for entry in entries)


def whole_rows(
    name: str, found: Iterable[tuple[Entry, Item]]
) -> Iterator[tuple[Entry, list[LabelledRow]]]:
    for entry, item in found:
        status = Status.PENDING if entry.names is None else Status.OK
        place = f"{name}, at {entry.image}"
        yield entry, [LabelledRow(item, entry.names or (), place, entry.source, status)]


def by_splits(
    about: LabelledSet, rows: Iterable[tuple[Entry, list[LabelledRow]]], settings: ReadSettings
) -> LabelledSet:
    """The set, with the rows of those splits that are its truth, or its examples."""
    splits = defaultdict[str, list[LabelledRow]](list)
    for entry, some in rows:
        splits[entry.split] += some
    if bare := sum(not r.names for some in splits.values() for r in some if r.item.part.region):
        logger.warning("%s has %s with no label, or of a crowd.", about.name, counted(bare, "box"))
    parts = [(split, replace(about, rows=some)) for split, some in splits.items()]
    return joined_splits(about.name, parts or [("", about)], settings.is_truth)


class Coco(Export):
    """Boxes, or annotations of whole images, as camera-trap and iNaturalist datasets have."""

    kind = "COCO annotations"

    def accepts(self, source: object) -> bool:
        if not (isinstance(source, JsonFile) and source.is_object_with(images=list)):
            return False
        first = source.content["images"][:1]
        return any(isinstance(one, dict) and {"id", "file_name"} <= one.keys() for one in first)

    def entries(self, source: JsonFile, settings: ReadSettings, labelled: bool) -> Iterator[Entry]:
        content, boxes = source.content, defaultdict(list)
        categories = {str(one["id"]): one["name"] for one in content.get("categories") or ()}
        for one in content.get("annotations") or ():
            if one.keys() & {"category_id", "bbox"}:  # Others are captions.
                boxes[str(one.get("image_id"))].append(self._drawn(one, categories))
        uses = Counter(str(image["id"]) for image in content["images"])
        if shared := next((key for key in boxes if uses[key] > 1), None):
            raise ValueError(f"two images have the id {shared}")
        if strays := sum(len(some) for key, some in boxes.items() if key not in uses):
            some = counted(strays, "annotation")
            logger.warning("Left out %s of %s whose images it does not list.", some, source.path)
        for image in content["images"]:
            size = image.get("width"), image.get("height")
            yield Entry(image["file_name"], boxes=boxes[str(image["id"])], size=size)

    def _drawn(self, annotation: Json, categories: Json) -> Drawn:
        box, outline = annotation.get("bbox"), annotation.get("segmentation")
        edges = sized(box) if box else bounds(outline) if outline else None
        category = str(annotation.get("category_id"))
        drawn = Drawn(edges, as_names(categories.get(category)), record=annotation)
        if category not in categories and "category_id" in annotation:
            if not edges:
                raise ValueError(f"it has no category {category}")
            return drawn._replace(fault=f"its category {category} is not listed")
        if annotation.get("iscrowd") in (1, "1"):  # Of many things, so no example of one.
            return drawn._replace(
                names=(), columns={CATEGORY: "".join(drawn.names), "iscrowd": "1"}
            )
        if author := annotation.get(LABELLED_BY):  # Its score is then the label's, not the box's.
            return drawn._replace(source=str(author))
        if (score := annotation.get("score")) is not None and edges:
            return drawn._replace(source=MODEL, confidence=number(score))
        return drawn


class CoopSplits(Export):
    """For each split, a list of `[path, number, class name]`."""

    kind = "CoOp splits"

    def accepts(self, source: object) -> bool:
        splits = source.content if isinstance(source, JsonFile) else None
        if not isinstance(splits, dict) or not all(map(kind_of, splits)):
            return False
        lists = (rows for rows in splits.values() if isinstance(rows, list) and rows)
        return any(isinstance(rows[0], list) for rows in lists)

    def entries(self, source: JsonFile, settings: ReadSettings, labelled: bool) -> Iterator[Entry]:
        for split, rows in source.content.items():
            yield from (Entry(path, as_names(name), split=split) for path, _, name in rows)


class FiftyOne(Export):
    """`labels.json`, whose images are in `data` beside it.

    A label is a name or a position in `classes`, bare or in an object, or a list of those.
    """

    kind = "FiftyOne labels"

    def accepts(self, source: object) -> bool:
        if not (isinstance(source, JsonFile) and source.is_object_with(labels=dict)):
            return False
        return bool(source.content.keys() <= {"classes", "labels", LABELLED_BY})

    def entries(self, source: JsonFile, settings: ReadSettings, labelled: bool) -> Iterator[Entry]:
        classes, of_negatives = source.content.get("classes"), source.content.get(LABELLED_BY, {})

        def name_of(label: Any) -> Any:
            label = label["label"] if isinstance(label, dict) else label
            return classes[label] if classes and isinstance(label, int) else label

        def author(label: Any) -> Any:
            return isinstance(label, dict) and (label.get("attributes") or {}).get(LABELLED_BY)

        def drawn(label: Json) -> Drawn:
            box = Drawn(sized(label["bounding_box"]), as_names(name_of(label)), in_shares=True)
            if author(label) or (confidence := label.get("confidence")) is None:
                return box._replace(source=str(author(label) or HUMAN))
            return box._replace(source=MODEL, confidence=number(confidence))

        for image, target in source.content["labels"].items():
            labels = target if isinstance(target, list) else [target]
            if any(isinstance(label, dict) and "bounding_box" in label for label in labels):
                yield Entry(image, boxes=list(map(drawn, labels)))
            elif target is None:
                yield Entry(image)
            else:
                authors = [*map(author, labels)] or [of_negatives.get(image)]
                by = next((str(one) for one in authors if one and one != HUMAN), HUMAN)
                yield Entry(image, as_names([*map(name_of, labels)]), by, boxes=())


class CreateMl(Export):
    """A list of images, whose boxes go by their middles."""

    kind = "Create ML annotations"

    def accepts(self, source: object) -> bool:
        listed: Any = source.content if isinstance(source, JsonFile) else None
        with suppress(LookupError, TypeError):
            marks = (one for image in listed[:ROWS_TO_SEARCH] for one in image["annotations"])
            return any(isinstance(one["coordinates"], dict) for one in marks)
        return False

    def entries(self, source: JsonFile, settings: ReadSettings, labelled: bool) -> Iterator[Entry]:
        def drawn(one: Json) -> Drawn:
            x, y, width, height = (number(one["coordinates"].get(key)) for key in _MIDDLE_AND_SIZE)
            return Drawn(
                sized((x - width / 2, y - height / 2, width, height)), as_names(one["label"])
            )

        for image in source.content:
            name = image.get("image") or image["imagefilename"]
            yield Entry(name, boxes=list(map(drawn, image["annotations"])))


class Cvat(Export):
    """CVAT for images: XML with an `image` for each, which holds its tags and shapes.

    `--label-column` may name an attribute of those, whose values are then the labels.
    """

    kind = "CVAT annotations"

    def accepts(self, source: object) -> bool:
        return is_path(source) and source.suffix.lower() == ".xml" and is_file(source)

    def entries(self, path: AnyPath, settings: ReadSettings, labelled: bool) -> Iterator[Entry]:
        if not (images := read_xml(path).findall("image")):
            raise InputError(f"{path} lists no images; in CVAT, export as CVAT for images.")
        wanted = squash(settings.label_column or "")
        every = (one for image in images for one in image.iterfind("*/attribute"))
        attributes = {one for one in every if squash(one.get("name")) == wanted}

        def names_of(mark: Element) -> Labels:
            values = [one.text for one in mark if one in attributes]
            return as_names(values if attributes else mark.get("label"))

        # A project keeps each subset's images in a folder, and names may recur in them.
        subsets = {image.get("subset", "") for image in images} - {""}
        filed = {s for s in subsets if len(subsets) > 1 or is_folder(path.parent / "images" / s)}
        for image in images:
            subset, size = image.get("subset", ""), (image.get("width"), image.get("height"))
            names = tuple(name for tag in image.iterfind("tag") for name in names_of(tag))
            boxes = [Drawn(self._edges(one), names_of(one)) for one in image if one.tag != "tag"]
            name = (f"images/{subset}/" if subset in filed else "") + image.attrib["name"]
            yield Entry(name, names or None, split=subset, boxes=boxes, size=size)

    def _edges(self, shape: Element) -> Edges:
        def read(*names: str) -> list[float]:
            return [number(shape.get(name)) for name in names]

        if shape.tag == "mask":
            return sized(read("left", "top", "width", "height"))
        if "points" in shape.attrib:
            return bounds(re.split("[,;]", shape.attrib["points"]))
        x, y, across, down = read("cx", "cy", "rx", "ry")
        ellipse = x - across, y - down, x + across, y + down
        edges = bounds(ellipse if shape.tag == "ellipse" else read("xtl", "ytl", "xbr", "ybr"))
        centre = (complex(*edges[:2]) + complex(*edges[2:])) / 2
        return rotated(edges, number(shape.get("rotation", 0)), centre)


class JsonMapping(Export):
    """An object from each image to its labels, or from each class to its images."""

    kind = "mapping of images and labels"
    is_guessed = True

    def accepts(self, source: object) -> bool:
        content = source.content if isinstance(source, JsonFile) else None
        if not isinstance(content, dict) or not content:
            return False
        is_a_row = positions(content, (*HEADINGS["image"], "id", "question"))
        return not is_a_row and (all(map(_are_names, content.values())) or _lists_ids(content))

    def entries(self, source: JsonFile, settings: ReadSettings, labelled: bool) -> Iterator[Entry]:
        content = source.content
        by_image = [Entry(k, None if v is None else as_names(v)) for k, v in content.items()]
        lists = {name: images for name, images in content.items() if isinstance(images, list)}
        by_class = [
            Entry(str(one), as_names(name)) for name, images in lists.items() for one in images
        ]
        sides = [by_class, by_image] if lists == content and by_class else [by_image]
        sides = [by_class] if _lists_ids(content) else sides
        named = (side for side in sides if all(has_image_suffix(entry.image) for entry in side))
        located = (side for side in sides if _are_found(side, source.path, settings))
        if not (entries := next(named, None) or next(located, None)):
            raise NoLabels(
                f"Neither the keys nor the values in {source.path} name images that are near it.",
                otherwise="If they name images, give their folder to --image-root.",
            )
        return iter(entries)


class LabelStudio(Export):
    """An annotation is a person's label. A task with none has its prediction, as a model's."""

    kind = "Label Studio annotations"

    def accepts(self, source: object) -> bool:
        tasks = source.content if isinstance(source, JsonFile) else None
        first = tasks[0] if isinstance(tasks, list) and tasks else None
        return isinstance(first, dict) and isinstance(first.get("data"), dict) and _is_task(first)

    def entries(self, source: JsonFile, settings: ReadSettings, labelled: bool) -> Iterator[Entry]:
        key = image_key(source, settings.image_column)
        control, disputed = _control(source, settings) if labelled else None, 0
        for task in source.content:
            by_people = _annotations(task)
            disputed += len({frozenset(_choices(one, control)) for one in by_people}) > 1
            if not (answers := by_people or _predictions(task)):
                yield Entry(_image(task, key))
                continue
            model = str(task["data"].get("source") or answers[-1].get("model_version") or MODEL)
            author, results = HUMAN if by_people else model, answers[-1]["result"] or []
            first: Json = next((one for one in results if "original_width" in one), {})
            size = first.get("original_width"), first.get("original_height")
            boxes = _regions(results, size, author)
            names = _choices(answers[-1], control)
            yield Entry(_image(task, key), names, author, boxes=boxes, size=size)
        if disputed and labelled:
            logger.warning(
                "%s has %d tasks whose annotations disagree; each takes the one marked as ground "
                "truth, or else the latest.",
                *(source.path, disputed),
            )


def read_xml(path: AnyPath) -> Element:
    try:
        with reading(path), open_file(path) as file:
            return ElementTree.parse(file).getroot()
    except (LookupError, ValueError) as error:
        raise InputError(f"{path} declares an unsupported encoding; save it as UTF-8.") from error
    except ElementTree.ParseError as error:
        raise InputError(f"{path} is not well-formed XML: {error}.") from error


def studio_box(value: Json, size: tuple[Any, Any]) -> Drawn:
    """Of one of Label Studio's regions, which are in percent, and turn about their x and y."""
    names = as_names([one for key, one in value.items() if key.endswith("labels")])
    x, y, across, down = (number(value.get(key)) / 100 for key in ("x", "y", "radiusX", "radiusY"))
    if "points" in value:
        edges = bounds(value["points"], per=100)
    elif "radiusX" in value:
        edges = x - across, y - down, x + across, y + down
    else:
        edges = sized(map(value.get, ("x", "y", "width", "height")), per=100)
    if not value.get("rotation"):
        return Drawn(edges, names, in_shares=True)
    width, height = map(number, size)
    in_pixels = bounds(edge * side for edge, side in zip(edges, (width, height) * 2, strict=True))
    pivot = complex(x * width, y * height)
    return Drawn(rotated(in_pixels, number(value["rotation"]), pivot), names)


def _regions(results: list[Json], size: tuple[Any, Any], source: str) -> list[Drawn]:
    """A region's outline, its labels and its choices may be results that share an id."""
    merged = defaultdict[object, Json](dict)
    for position, result in enumerate(results):
        if _OF_A_REGION & {*result.get("value", ())}:
            beside = {key: result.get(key) for key in ("score", LABELLED_BY)}
            merged[result.get("id", position)] |= beside | result["value"]
    boxes = []
    for value in merged.values():
        author = source if source == HUMAN else value[LABELLED_BY]
        box, score = studio_box(value, size), None if author else value["score"]
        names = box.names or as_names(value.get("choices"))
        box = box._replace(names=names, confidence=score and number(score))
        boxes.append(box._replace(source=str(author or source)))
    return boxes


def _with_stated_root(source: Any, settings: ReadSettings) -> ReadSettings:
    has_info = isinstance(source, JsonFile) and source.is_object_with(info=dict)
    stated = has_info and not settings.image_root and source.content["info"].get(IMAGE_ROOT)
    if isinstance(stated, str) and is_folder(root := source.path.parent / stated):
        return replace(settings, image_root=str(root))
    return settings


def _path(source: Any) -> AnyPath:
    path: AnyPath = source.path if isinstance(source, JsonFile) else source
    return path


def _are_names(label: Any) -> bool:
    """Not a record, nor numbers in a list, which may be a box or a mark for each class."""
    if isinstance(label, list):
        return all(isinstance(name, str) for name in label)
    return not isinstance(label, dict)


def _lists_ids(content: dict[str, Any]) -> bool:
    """Whether each key has a list of whole numbers that no other has, as a class has images."""
    lists = [one for one in content.values() if isinstance(one, list)]
    numbers = [number for one in lists for number in one]
    are_whole = len(lists) == len(content) and all(isinstance(one, int) for one in numbers)
    return are_whole and len({*numbers}) == len(numbers) and not any(map(has_image_suffix, content))


def _are_found(entries: list[Entry], path: AnyPath, settings: ReadSettings) -> bool:
    sample = [entry.image for entry in entries[:ROWS_TO_SEARCH] if entry.image]
    with on_trial():
        return Locator(str(path), path.parent, sample, settings).finds_any()


def _is_task(record: Json) -> bool:
    """A table's row may have a `data` column too, but then its image is beside that."""
    return bool(record.keys() & {"annotations", "completions", "predictions"}) or not positions(
        record, HEADINGS["image"]
    )


def _image(task: Json, key: str) -> Any:
    """An export by manyshot names the original, where it shows a picture of it."""
    data = task["data"]
    return data.get("manyshot_image") or data["image" if key == "manyshot_image" else key]


def image_key(source: JsonFile, named: str | None) -> str:
    data = source.content[0]["data"]
    keys = list(data)
    if named and (found := position_of(named, keys)) is not None:
        return str(keys[found])
    fitting = [keys[at] for at in positions(keys, HEADINGS["image"])[:1]] or [
        key for key in keys if len(keys) == 1 or has_image_suffix(str(data[key]))
    ]
    if len(fitting) != 1:
        raise Doubt(
            f"The tasks of {source.path} have {abridged(keys)}.",
            ways_with("image_column", keys),
            otherwise="Name the image with --image-column.",
        )
    return str(fitting[0])


def _control(source: JsonFile, settings: ReadSettings) -> str | None:
    """The name of the one `Choices` or `Taxonomy` tag that gives the labels."""
    answers = (a for task in source.content for a in _annotations(task) or _predictions(task))
    names = list(dict.fromkeys(n for a in answers for n, value in _results(a) if _chosen(value)))
    if (named := settings.label_column) and (found := position_of(named, names)) is not None:
        return names[found]
    if len(names) > 1:
        cause = f"{source.path} answers several questions: {abridged(names)}."
        raise Doubt(cause, ways_with("label_column", names))
    return names[0] if names else None


def _annotations(task: Json) -> list[Json]:
    """The one that counts comes last."""
    given = task.get("annotations") or task.get("completions") or []
    kept = [one for one in given if not (one.get("was_cancelled") or one.get("skipped"))]
    return sorted(kept, key=lambda one: (bool(one.get("ground_truth")), str(one.get("updated_at"))))


def _predictions(task: Json) -> list[Json]:
    """An export may give only their numbers."""
    return [one for one in task.get("predictions") or [] if isinstance(one, dict)]


def _results(answer: Json) -> list[tuple[str, Json]]:
    return [(str(r.get("from_name")), r["value"]) for r in answer["result"] or [] if "value" in r]


def _choices(answer: Json, control: str | None) -> Labels:
    values = (value for name, value in _results(answer) if control in (name, None))
    return tuple(name for value in values for name in _chosen(value))


def _chosen(value: Json) -> Labels:
    if _OF_A_REGION & {*value}:
        return ()
    return as_names(value.get("choices") or [path[-1] for path in value.get("taxonomy", ())])
