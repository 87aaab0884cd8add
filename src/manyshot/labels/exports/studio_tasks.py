"""Tasks for Label Studio, their labeling interface, and the files that it needs to show them."""

import json
import logging
import os
import re
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from functools import lru_cache
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import quote
from xml.etree import ElementTree

from manyshot.core.errors import InputError, UnreadableImage
from manyshot.core.items import Item, Member, RangeOption
from manyshot.core.replacing import check_name, filling, is_empty, replacing, would_lose
from manyshot.core.streams import Mapped
from manyshot.core.wording import counted
from manyshot.images.pictures import to_picture
from manyshot.images.ranges import ranges_of_collection
from manyshot.images.signatures import format_of, has_image_suffix
from manyshot.inputs.listing import MANIFEST, MANIFEST_COLUMNS
from manyshot.inputs.tables.writing import write_table
from manyshot.labels.exports.exported_rows import ExportedRows
from manyshot.labels.exports.file_names import UniqueNames, safe_name
from manyshot.labels.row import Row

logger = logging.getLogger(__name__)

LOCAL_FILES = "/data/local-files/?d="
"""Label Studio's address for a file below its document root."""

_ORIGINAL = "manyshot_image"
"""In a task's data, the image that a file of this export stands for. Readers take it first."""

_BROWSER_FORMATS = ("AVIF", "BMP", "GIF", "JPEG", "PNG", "WebP")
_BROWSER_SUFFIXES = (
    ".apng", ".avif", ".bmp", ".gif", ".jfif", ".jpe", ".jpeg", ".jpg", ".png", ".webp",
)  # fmt: skip
_PNG_DEPTH = slice(24, 25)
_LONGEST_EDGE = 4096
_NOT_IN_XML = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def write_label_studio(
    rows: ExportedRows, output: Path, image_url: str, overwrite: bool
) -> dict[str, Any]:
    """A task for every image: a model's label is a prediction, and a person's an annotation."""
    interface, xml = output.with_suffix(".xml"), _interface(rows.classes, rows.multi_label)
    own_folder = _absolute(output.with_name(f"{output.stem}-images"))
    needs_a_file = [_needs_a_file(rows.table.item(row)) for row in rows]
    has_files = any(needs_a_file)
    folder = _common_folder(rows, needs_a_file, own_folder)
    root = folder.parent  # Label Studio wants its storage to lie below its document root.
    base = root if image_url == LOCAL_FILES else folder
    # It pre-fills only the tasks that have a prediction under the one version that is selected.
    version = " + ".join(sorted(rows.models))

    @lru_cache(1024)
    def way_to(parent: Path) -> Path:
        return _absolute(parent).relative_to(base)

    def url_of(path: Path) -> str:
        return image_url + quote(os.fsencode((way_to(path.parent) / path.name).as_posix()))

    with ExitStack() as outputs:
        tasks = outputs.enter_context(replacing(output))
        outputs.enter_context(replacing(interface)).write(xml)
        if has_files:
            check_name(own_folder)
            if own_folder.exists() and not (overwrite or is_empty(own_folder)):
                raise would_lose(own_folder, "exists")
            rows.table.value_range = _value_range(rows)
            files = _ShownFiles(draft := outputs.enter_context(filling(own_folder)))
            write_table(draft / MANIFEST, MANIFEST_COLUMNS, [])  # Its files are no originals.
            outputs.callback(files.mention_failures)
        for number, row in enumerate(rows):
            item = rows.table.item(row)
            shown = own_folder / files.add(item) if needs_a_file[number] else item.path
            task = _task(
                rows, row, url_of(shown) if isinstance(shown, Path) else item.name, version
            )
            if has_files:
                original = _absolute(item.path) if isinstance(item.path, Path) else item.path
                task["data"][_ORIGINAL] = str(original)
            tasks.write(f"{',' if number else '['}\n{json.dumps(task)}")
        tasks.write("\n]\n")
        tasks.flush()  # A full disk then stops the export before any of its files appears.
    return {
        "interface": str(interface),
        "image_folder": str(folder),
        "document_root": str(root) if image_url == LOCAL_FILES else None,
    }


def _task(rows: ExportedRows, row: Row, url: str, version: str) -> dict[str, Any]:
    answer = row.written
    task: dict[str, Any] = {"data": {"image": url, "source": answer.source}}
    value = {"choices": rows.labels_of(row)}
    choice = {"from_name": "label", "to_name": "image", "type": "choices", "value": value}
    result = [choice] if value["choices"] else []
    if row.edited:
        task["annotations"] = [{"result": result}]
    elif result:
        score = {} if answer.confidence is None else {"score": answer.confidence}
        task["predictions"] = [{"model_version": version, **score, "result": result}]
    return task


class _ShownFiles:
    """Writes what a browser can show of each image into a folder."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._names = folder, UniqueNames()
        self._failures, self._first_failure = 0, ""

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
            self._failures += 1
            self._first_failure = self._first_failure or f"{item.name}: {error}"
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

    def mention_failures(self) -> None:
        if self._failures:
            images = counted(self._failures, "image")
            logger.warning(
                "Label Studio will not show %s, such as %s.", images, self._first_failure
            )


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


def _common_folder(rows: ExportedRows, needs_a_file: Sequence[bool], own_folder: Path) -> Path:
    """The folder that holds every file on this machine that Label Studio is to show."""
    common, last = None, None
    for row, is_own in zip(rows, needs_a_file, strict=True):
        content = rows.table.locate(row)
        parent = own_folder if is_own else content.parent if isinstance(content, Path) else last
        if parent and parent != last:
            last, whole = parent, _absolute(parent)
            common = Path(os.path.commonpath([common or whole, whole]))
    return common or own_folder.parent


def _absolute(path: Path) -> Path:
    return Path(os.path.abspath(path))  # noqa: PTH100 (links are not followed)


def _interface(classes: list[str], multi_label: bool) -> str:
    if odd := next(filter(_NOT_IN_XML.search, classes), None):
        raise InputError(f"The class {odd!r} has a character that Label Studio cannot take.")
    view = ElementTree.Element("View")
    ElementTree.SubElement(view, "Image", name="image", value="$image")
    choice = "multiple" if multi_label else "single"
    choices = ElementTree.SubElement(view, "Choices", name="label", toName="image", choice=choice)
    for name in classes:
        ElementTree.SubElement(choices, "Choice", value=name)
    ElementTree.indent(view)
    return ElementTree.tostring(view, encoding="unicode") + "\n"
