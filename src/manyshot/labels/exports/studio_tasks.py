"""Tasks for Label Studio, their labeling interface, and the files that it needs to show them."""

import os
import re
from collections.abc import Iterator, Set
from contextlib import ExitStack, suppress
from functools import lru_cache
from itertools import chain
from pathlib import Path, PurePosixPath
from typing import NamedTuple
from urllib.parse import quote
from xml.etree import ElementTree

from manyshot.core.errors import InputError, UnreadableImage
from manyshot.core.items import Item, Member, RangeOption
from manyshot.core.parts import Kind
from manyshot.core.replacing import check_name, filling, is_empty, replacing, would_lose
from manyshot.core.streams import Mapped
from manyshot.core.summary import Json
from manyshot.images.pictures import to_picture
from manyshot.images.ranges import ranges_of_collection
from manyshot.images.signatures import format_of, has_image_suffix
from manyshot.inputs.boxes import LABELLED_BY
from manyshot.inputs.layouts.exports import JsonFile, LabelStudio, image_key
from manyshot.inputs.listing import MANIFEST, MANIFEST_COLUMNS
from manyshot.inputs.tables.writing import write_table
from manyshot.labels.exports.annotated import (
    STILLS,
    Annotated,
    AnnotatedImages,
    Says,
    Shape,
    absolute,
    common_folder,
)
from manyshot.labels.exports.documents import in_pieces
from manyshot.labels.exports.exported_rows import ExportedRows, Facts, Mishaps, Target
from manyshot.labels.exports.file_names import UniqueNames, safe_name
from manyshot.labels.exports.original import Original, source_in

LOCAL_FILES = "/data/local-files/?d="
"""Label Studio's address for a file below its document root."""

_ORIGINAL = "manyshot_image"
"""In a task's data, the path of its image, which may not be what it shows. Readers take it."""

_BROWSER_FORMATS = ("AVIF", "BMP", "GIF", "JPEG", "PNG", "WebP")
_BROWSER_SUFFIXES = (
    ".apng", ".avif", ".bmp", ".gif", ".jfif", ".jpe", ".jpeg", ".jpg", ".png", ".webp",
)  # fmt: skip
_PNG_DEPTH = slice(24, 25)
_LONGEST_EDGE = 4096
_NOT_IN_XML = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


class _Names(NamedTuple):
    """What a project calls its image in a task's data, and the tags of its interface."""

    key: str = "image"
    image: str = "image"
    choices: str = "label"
    rectangles: str = "box"

    @classmethod
    def of(cls, source: JsonFile) -> "_Names":
        names, lists = cls(image_key(source, None)), ("predictions", "annotations")
        answers = (one for task in source.content for key in lists for one in task.get(key) or ())
        for result in (r for one in answers if isinstance(one, dict) for r in one["result"] or ()):
            tag = {"choices": "choices", "rectanglelabels": "rectangles"}.get(result.get("type"))
            if tag and {"from_name", "to_name"} <= result.keys():
                names = names._replace(image=result["to_name"], **{tag: result["from_name"]})
        return names


def write_label_studio(rows: ExportedRows, target: Target) -> Facts:
    """A task for every image: a model's label is a prediction, and a person's an annotation."""
    output, interface = target.path, target.path.with_suffix(".xml")
    target.require_free(interface)
    images = AnnotatedImages(rows, "Label Studio", STILLS)
    source = source_in(rows.table, LabelStudio)
    original = Original(LabelStudio(), source, images)
    names = _Names.of(source) if source else _Names()
    xml = _interface(rows, images.kinds, names)
    # It pre-fills only the tasks that have a prediction under the one version that is selected.
    version = " + ".join(sorted(rows.models))

    def new_images() -> Iterator[Annotated]:
        new = (image for image in images if original.position(image) is None)
        return (image for image in new if image.is_known or not rows.is_trusted)

    own_folder = absolute(output.with_name(f"{output.stem}-images"))
    needs_a_file = [_needs_a_file(image.item) for image in new_images()]
    pairs = zip(new_images(), needs_a_file, strict=True)
    shown = (own_folder / "any" if is_own else image.path for image, is_own in pairs)
    folder = common_folder(shown) or own_folder.parent
    root = folder.parent  # Label Studio wants its storage to lie below its document root.
    prefix = target.image_url.rstrip("/") + "/" if target.image_url else LOCAL_FILES

    @lru_cache(1024)
    def way_to(parent: Path) -> Path:
        return absolute(parent).relative_to(root if prefix == LOCAL_FILES else folder)

    def url_of(path: Path) -> str:
        return prefix + quote(os.fsencode((way_to(path.parent) / path.name).as_posix()))

    def new_tasks(files: "_ShownFiles | None") -> Iterator[Json]:
        for image, is_own in zip(new_images(), needs_a_file, strict=True):
            path = own_folder / files.add(image.item) if files and is_own else image.path
            url = url_of(path) if isinstance(path, Path) else str(path)
            data = {names.key: url, "source": image.source}
            if files or images.kinds != {Kind.IMAGE}:
                path = image.path
                data[_ORIGINAL] = str(absolute(path) if isinstance(path, Path) else path)
            yield _answered({"data": data}, image, names, version)

    with ExitStack() as outputs:
        tasks, files = outputs.enter_context(replacing(output)), None
        outputs.enter_context(replacing(interface)).write(xml)
        if any(needs_a_file):
            check_name(own_folder)
            if own_folder.exists() and not (target.overwrite or is_empty(own_folder)):
                raise would_lose(own_folder, "exists")
            rows.table.value_range = _value_range(rows)
            files = _ShownFiles(draft := outputs.enter_context(filling(own_folder)))
            write_table(draft / MANIFEST, MANIFEST_COLUMNS, [])  # Its files are no originals.
            warning = "Label Studio will not show %s, such as %s."
            outputs.callback(files.failures.warn, warning, "image")
        every = chain(_given(original, images, names, version), new_tasks(files))
        tasks.writelines(chain(in_pieces(every), "\n"))
        tasks.flush()  # A full disk then stops the export before any of its files appears.
    images.unreadable.warn("Left out %s that cannot be read, such as %s.", "image")
    return {
        "tasks": len(original.entries) + len(needs_a_file),
        "interface": str(interface),
        "image_folder": str(folder),
        "document_root": str(root) if prefix == LOCAL_FILES else None,
    }


def _given(original: Original, images: AnnotatedImages, names: _Names, version: str) -> list[Json]:
    """The input's own tasks, each with one answer more."""
    tasks: list[Json] = original.source.content if original.source else []
    for image in images if tasks else ():
        if (position := original.position(image)) is not None:
            _answered(tasks[position], image, names, version)
    return tasks


def _answered(task: Json, image: Annotated, names: _Names, version: str) -> Json:
    """An annotation marks a task as done, so it is one only if a person gave all its labels."""
    shapes = list(image.shapes(Says.LABEL, Says.NOTHING_THERE, Says.BOX_ONLY))
    shapes = shapes or [shape for shape in image.shapes(Says.NOTHING) if shape.is_human]
    shown = image.shapes(Says.LABEL, Says.BOX_ONLY)
    result = [_result(image, s, names) for s in shown if s.labels or s.part.region]
    if shapes and all(shape.is_human for shape in shapes):
        task["annotations"] = [*(task.get("annotations") or ()), {"result": result}]
    elif result or any(shape.part.is_boxed for shape in shapes):
        scores = [shape.confidence for shape in shapes if shape.confidence is not None]
        score = {"score": min(scores)} if scores else {}
        prediction = {"model_version": version, **score, "result": result}
        earlier = (one for one in task.get("predictions") or () if isinstance(one, dict))
        task["predictions"] = [*earlier, prediction]
    return task


def _result(image: Annotated, shape: Shape, names: _Names) -> Json:
    if not shape.part.region:
        about = {"from_name": names.choices, "to_name": names.image, "type": "choices"}
        return about | {"value": {"choices": shape.labels}}
    percents = (round(100 * share, 6) for share in image.shares(shape.part.region))
    value = dict(zip(("x", "y", "width", "height"), percents, strict=True))
    return {
        "id": "_".join(map(str, shape.part.region)),
        "from_name": names.rectangles,
        "to_name": names.image,
        "type": "rectanglelabels",
        "original_width": image.size[0],
        "original_height": image.size[1],
        "image_rotation": 0,
        "value": value | {"rotation": 0, "rectanglelabels": shape.labels},
        **({} if shape.confidence is None else {"score": shape.confidence}),
        LABELLED_BY: shape.source,
    }


class _ShownFiles:
    """Writes what a browser can show of each image into a folder."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._names = folder, UniqueNames()
        self.failures = Mishaps()

    def add(self, item: Item) -> PurePosixPath:
        """Returns its path from the folder, which no name in a container can lead out of."""
        data, suffix = None, ""
        try:
            if _browsers_show(held := item.fetched()):
                with held.open() as file:
                    data = file.read()
            else:
                picture = to_picture(held, _LONGEST_EDGE)
                data, suffix = picture.data, picture.media_type.replace("image/", ".")
        except UnreadableImage as error:
            self.failures.add(f"{item.name}: {error}")
        if isinstance(member := item.content, Member):
            parts = [member.container.name, *member.name.split("/")]
        else:
            parts = item.name.replace(os.sep, "/").split("/")[-2:]
        *folders, name = map(safe_name, filter(None, parts))
        folder = PurePosixPath(*folders)
        path = folder / self._names.take(str(folder), name + suffix)
        if data is not None:
            (self._folder / folder).mkdir(parents=True, exist_ok=True)
            (self._folder / path).write_bytes(data)
        return path


def _needs_a_file(item: Item) -> bool:
    return isinstance(item.content, Member) or not _browsers_show(item)


def _browsers_show(item: Item) -> bool:
    """By its first bytes if they are at hand, or else by its name."""
    if isinstance(item.content, Path | bytes):
        with suppress(UnreadableImage), item.open() as file:
            if format := format_of(file):
                # A browser keeps the top 8 bits, in which most measurements look black.
                is_deep = format == "PNG" and file.read(_PNG_DEPTH.stop)[_PNG_DEPTH] == b"\x10"
                return format in _BROWSER_FORMATS and not is_deep
    if not item.path:
        return False
    return item.path.suffix.lower() in _BROWSER_SUFFIXES or not has_image_suffix(item.path.name)


def _value_range(rows: ExportedRows) -> RangeOption:
    """That of the run which wrote the table, so that a person sees what the model saw."""
    table = rows.table
    if table.record:
        return table.record.value_range
    return ranges_of_collection(Mapped(table.item, table.rows))


def _interface(rows: ExportedRows, kinds: Set[Kind], names: _Names) -> str:
    if odd := next(filter(_NOT_IN_XML.search, rows.classes), None):
        raise InputError(f"The class {odd!r} has a character that Label Studio cannot take.")
    view = ElementTree.Element("View")
    ElementTree.SubElement(view, "Image", name=names.image, value=f"${names.key}")
    controls = [("Choices", "Choice", names.choices)] if Kind.IMAGE in kinds else []
    controls += [("RectangleLabels", "Label", names.rectangles)] if kinds - {Kind.IMAGE} else []
    choice = "multiple" if rows.multi_label else "single"
    for tag, inner, name in controls:
        control = ElementTree.SubElement(view, tag, name=name, toName=names.image, choice=choice)
        for label in rows.classes:
            ElementTree.SubElement(control, inner, value=label)
    ElementTree.indent(view)
    return ElementTree.tostring(view, encoding="unicode") + "\n"
