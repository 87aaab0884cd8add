"""Other tools' files. The reader of each only lists its images with their labels."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple
from xml.etree import ElementTree

from manyshot.core.errors import InputError
from manyshot.core.items import Item
from manyshot.core.options import ReadSettings
from manyshot.core.paths import AnyPath, is_path
from manyshot.core.task import HUMAN, Labels, Status
from manyshot.core.wording import abridged
from manyshot.images.signatures import has_image_suffix
from manyshot.inputs.labelled import MODEL, LabelledRow, LabelledSet, OnlyBoxes, joined_splits
from manyshot.inputs.tables.cells import parsed_json, read_lines, read_text, reading, split_lines
from manyshot.inputs.tables.doubts import Doubt, NoLabels, logger, on_trial, ways_with
from manyshot.inputs.tables.headers import HEADINGS, ROWS_TO_SEARCH, position_of, positions, squash
from manyshot.inputs.tables.locating import Locator
from manyshot.inputs.tables.values import as_names
from manyshot.inputs.tables.vocabulary import kind_of
from manyshot.inputs.tree import is_file, is_folder, open_file

Json = dict[str, Any]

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


class Entry(NamedTuple):
    """An image as an export names it."""

    image: str
    names: Labels | None = None
    """None if nobody has labelled it, which is not the same as having no class."""
    source: str = HUMAN
    has_regions: bool = False
    split: str = ""


class Export(ABC):
    """A layout that is one file from another tool."""

    kind: str
    """Such as `CVAT tags`."""
    is_guessed = False
    """The format does not itself call them labels."""

    @abstractmethod
    def accepts(self, source: Any) -> bool: ...

    @abstractmethod
    def entries(self, source: Any, settings: ReadSettings, labelled: bool) -> Iterator[Entry]:
        """May raise what a file of the wrong shape causes, such as `KeyError`."""

    def items(self, source: Any, settings: ReadSettings) -> Iterator[Item]:
        return (item for _, item in self._located(source, settings, labelled=False))

    def labelled(self, source: Any, settings: ReadSettings) -> LabelledSet:
        name, has_regions = str(_path(source)), False
        splits: dict[str, list[LabelledRow]] = {}
        for entry, item in self._located(source, settings, labelled=True):
            status = Status.PENDING if entry.names is None else Status.OK
            place = f"{name}, at {entry.image}"
            row = LabelledRow(item, entry.names or (), place, entry.source, status)
            splits.setdefault(entry.split, []).append(row)
            has_regions |= entry.has_regions
        origin = f"its {self.kind}{', without its boxes' if has_regions else ''}"
        parts = [
            (split, LabelledSet(name, rows, origin=origin, is_guessed=self.is_guessed))
            for split, rows in (splits or {"": []}).items()
        ]
        found = joined_splits(name, parts, settings.is_truth)
        if has_regions and not found.classes:
            raise OnlyBoxes(name)
        return found

    def _located(
        self, source: Any, settings: ReadSettings, labelled: bool
    ) -> Iterator[tuple[Entry, Item]]:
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
        sample = [entry.image for entry in entries[:ROWS_TO_SEARCH]]
        locator = Locator(str(path), path.parent, sample, settings)
        return ((entry, Item(locator.locate(entry.image))) for entry in entries)


class Coco(Export):
    """Annotations of whole images, as camera-trap and iNaturalist datasets have.

    Where only some annotations have a box, all of them say what their image shows.
    """

    kind = "COCO annotations"

    def accepts(self, source: object) -> bool:
        if not (isinstance(source, JsonFile) and source.is_object_with(images=list)):
            return False
        first = source.content["images"][:1]
        return any(isinstance(one, dict) and {"id", "file_name"} <= one.keys() for one in first)

    def entries(self, source: JsonFile, settings: ReadSettings, labelled: bool) -> Iterator[Entry]:
        content, names = source.content, defaultdict(list)
        annotations = (labelled and content.get("annotations")) or []
        categories = {one["id"]: one["name"] for one in content.get("categories", ())}
        boxes = [bool(one.get("bbox") or one.get("segmentation")) for one in annotations]
        classed = (one for one in annotations if "category_id" in one)  # Others are captions.
        for annotation in () if all(boxes) else classed:
            names[annotation["image_id"]].append(categories[annotation["category_id"]])
        for image in content["images"]:
            found = as_names([*dict.fromkeys(names[image["id"]])])
            yield Entry(image["file_name"], found or None, has_regions=any(boxes))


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
        return bool(source.content.keys() <= {"classes", "labels"})

    def entries(self, source: JsonFile, settings: ReadSettings, labelled: bool) -> Iterator[Entry]:
        classes = source.content.get("classes")

        def name_of(label: Any) -> Any:
            label = label["label"] if isinstance(label, dict) else label
            return classes[label] if classes and isinstance(label, int) else label

        for image, target in source.content["labels"].items():
            labels = target if isinstance(target, list) else [target]
            if any(isinstance(label, dict) and "bounding_box" in label for label in labels):
                yield Entry(image, has_regions=True)
            else:
                yield Entry(image, None if target is None else as_names([*map(name_of, labels)]))


class Cvat(Export):
    """CVAT for images: XML with an `image` for each, whose `tag`s are its labels.

    `--label-column` may name an attribute of the tags, whose values are then the labels.
    """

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
        # A project keeps each subset's images in a folder, and names may recur in them.
        subsets = {image.get("subset", "") for image in images} - {""}
        filed = {s for s in subsets if len(subsets) > 1 or is_folder(path.parent / "images" / s)}
        for image in images:
            tags, subset = image.findall("tag"), image.get("subset", "")
            values = [one.text for tag in tags for one in tag if one in attributes]
            names = as_names(values if attributes else [tag.get("label") for tag in tags])
            name = (f"images/{subset}/" if subset in filed else "") + image.attrib["name"]
            yield Entry(name, names or None, has_regions=len(image) > len(tags), split=subset)


class CamtrapDp(Export):
    """A package whose `media` lists the files, and whose `observations` say what they show."""

    kind = "Camtrap DP observations"

    def accepts(self, source: object) -> bool:
        if not (isinstance(source, JsonFile) and source.is_object_with(resources=list)):
            return False
        names = [one.get("name") for one in source.content["resources"] if isinstance(one, dict)]
        return "media" in names and "observations" in names

    def entries(self, source: JsonFile, settings: ReadSettings, labelled: bool) -> Iterator[Entry]:
        seen = defaultdict(list)
        for row in self._rows(source, "observations") if labelled else ():
            if row["mediaID"] and row["observationType"] != "unclassified":
                seen[row["mediaID"]].append(row)
        if labelled and not seen:
            raise InputError(
                f"The observations of {source.path} are about whole events, and do not say what "
                "each image shows; export them for each media file."
            )
        for medium in self._rows(source, "media"):
            if medium["fileMediatype"].startswith("image/"):
                rows = seen[medium["mediaID"]]
                by_people = [row for row in rows if row.get("classificationMethod") != "machine"]
                names = {r["scientificName"] or r["observationType"] for r in by_people or rows}
                author = HUMAN if by_people or not rows else rows[0].get("classifiedBy") or MODEL
                yield Entry(medium["filePath"], tuple(sorted(names)) or None, author)

    def _rows(self, source: JsonFile, name: str) -> Iterator[dict[str, str]]:
        (resource,) = (one for one in source.content["resources"] if one["name"] == name)
        path = source.path.parent / resource["path"]
        rows = (cells for _, cells in split_lines(read_lines(path), ",", path))
        header = next(rows, [])
        return (dict(zip(header, cells, strict=True)) for cells in rows)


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

    kind = "Label Studio choices"

    def accepts(self, source: object) -> bool:
        tasks = source.content if isinstance(source, JsonFile) else None
        first = tasks[0] if isinstance(tasks, list) and tasks else None
        return isinstance(first, dict) and isinstance(first.get("data"), dict) and _is_task(first)

    def entries(self, source: JsonFile, settings: ReadSettings, labelled: bool) -> Iterator[Entry]:
        key = _image_key(source, settings.image_column)
        if not labelled:
            yield from (Entry(_image(task, key)) for task in source.content)
            return
        control, disputed = _control(source, settings), 0
        for task in source.content:
            by_people = _annotations(task)
            disputed += len({frozenset(_choices(one, control)) for one in by_people}) > 1
            if not (answers := by_people or _predictions(task)):
                yield Entry(_image(task, key))
                continue
            model = str(task["data"].get("source") or answers[-1].get("model_version") or MODEL)
            has_regions = any(_OF_A_REGION & {*value} for _, value in _results(answers[-1]))
            names = _choices(answers[-1], control)
            yield Entry(_image(task, key), names, HUMAN if by_people else model, has_regions)
        if disputed:
            logger.warning(
                "%s has %d tasks whose annotations disagree; each takes the one marked as ground "
                "truth, or else the latest.",
                *(source.path, disputed),
            )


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


def _image_key(source: JsonFile, named: str | None) -> str:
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
    values = (value for name, value in _results(answer) if name == control)
    return tuple(name for value in values for name in _chosen(value))


def _chosen(value: Json) -> Labels:
    if _OF_A_REGION & {*value}:
        return ()
    return as_names(value.get("choices") or [path[-1] for path in value.get("taxonomy", ())])
