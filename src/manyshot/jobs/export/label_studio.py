"""Tasks for Label Studio, and the labeling interface that goes with them."""

import json
import os
import re
from contextlib import ExitStack
from functools import lru_cache
from pathlib import Path
from typing import Any
from urllib.parse import quote
from xml.etree import ElementTree

from manyshot.audit.prediction_file import confidence_of
from manyshot.errors import InputError
from manyshot.items import Member
from manyshot.jobs.export.extracting import Extractor
from manyshot.jobs.export.rows import ExportedRows, Row
from manyshot.jobs.overwriting import would_lose
from manyshot.replacing import check_name, filling, is_empty, replacing
from manyshot.task import HUMAN

LOCAL_FILES = "/data/local-files/?d="
"""Label Studio's address for a file below its document root."""

_NOT_IN_XML = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def write_label_studio(
    rows: ExportedRows, output: Path, image_url: str, overwrite: bool
) -> dict[str, Any]:
    """A task for every image: a model's label is a prediction, and a person's an annotation."""
    interface, xml = output.with_suffix(".xml"), _interface(rows.classes, rows.multi_label)
    extracted = _absolute(output.with_name(f"{output.stem}-images"))
    folder, has_members = _common_folder(rows, extracted)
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
        if has_members:
            check_name(extracted)
            if extracted.exists() and not (overwrite or is_empty(extracted)):
                raise would_lose(extracted, "exists")
            extractor = Extractor(outputs.enter_context(filling(extracted)))
            outputs.callback(extractor.mention)
        for number, row in enumerate(rows):
            if isinstance(place := rows.table.locate(row["image"]), Member):
                place = extracted / extractor.add(place)
            url = url_of(place) if isinstance(place, Path) else str(place)
            tasks.write(f"{',' if number else '['}\n{json.dumps(_task(rows, row, url, version))}")
        tasks.write("\n]\n")
        tasks.flush()  # A full disk then stops the export before any of its files appears.
    return {
        "interface": str(interface),
        "image_folder": str(folder),
        "document_root": str(root) if image_url == LOCAL_FILES else None,
    }


def _task(rows: ExportedRows, row: Row, url: str, version: str) -> dict[str, Any]:
    task: dict[str, Any] = {"data": {"image": url, "source": row["source"]}}
    value = {"choices": rows.labels_of(row)}
    choice = {"from_name": "label", "to_name": "image", "type": "choices", "value": value}
    result = [choice] if value["choices"] else []
    if row["source"] == HUMAN:
        task["annotations"] = [{"result": result}]
    elif result:
        score = {"score": confidence_of(row)} if row["confidence"] else {}
        task["predictions"] = [{"model_version": version, **score, "result": result}]
    return task


def _common_folder(rows: ExportedRows, extracted: Path) -> tuple[Path, bool]:
    """The folder that holds every image on this machine, and whether any must be extracted."""
    common, last, has_members = None, None, False
    for row in rows:
        content = rows.table.locate(row["image"])
        has_members |= (is_member := isinstance(content, Member))
        parent = extracted if is_member else content.parent if isinstance(content, Path) else last
        if parent and parent != last:
            last, whole = parent, _absolute(parent)
            common = Path(os.path.commonpath([common or whole, whole]))
    return common or extracted.parent, has_members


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
