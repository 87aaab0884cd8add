"""The `export` job: the labels, with people's corrections, in the form that the next tool takes."""

import json
import logging
import os
import re
import shutil
from collections.abc import Iterator, Sequence
from itertools import count
from pathlib import Path
from typing import Any
from urllib.parse import quote
from xml.etree import ElementTree

from manyshot.audit.prediction_file import PredictionFile, TextRow, confidence_of
from manyshot.audit.sample import Audit
from manyshot.errors import InputError
from manyshot.inputs.classes import fold
from manyshot.inputs.listing import natural_order
from manyshot.inputs.task_setup import has_several_labels, names_in
from manyshot.jobs.certify import final_rows
from manyshot.paths import AnyPath, as_os_errors
from manyshot.replacing import check_writable, replacing
from manyshot.tables.cells import WRITTEN_SUFFIXES
from manyshot.task import HUMAN, Labels, Status

logger = logging.getLogger(__name__)

LOCAL_FILES = "/data/local-files/?d="
"""Label Studio's address for a file below its document root."""

# What some file system forbids in a name, or what would hide a folder or leave the output.
_UNSAFE = re.compile(r'[\x00-\x1f/\\:*?"<>|]|^\.|[. ]$')


def export_job(
    predictions: Path,
    output: Path,
    *,
    trusted: bool,
    copy: bool,
    image_url: str,
    multi_label: bool | None,
    overwrite: bool,
) -> dict[str, Any]:
    table = PredictionFile(predictions)
    audit = Audit(table)
    rows, suffix = final_rows(audit), output.suffix.lower()
    if trusted:
        rows = [row for row in rows if row["certified"] or row["source"] == HUMAN]
        if not rows:
            raise InputError(f"No label in {predictions} is certified or reviewed yet.")
        if audit.certified() is None:
            logger.warning("%s has no certificate now, so only people's labels count.", predictions)
    summary = {
        "items": len(rows),
        "labelled": sum(row["status"] == Status.OK for row in rows),
        "human": sum(row["source"] == HUMAN for row in rows),
        "cost_usd": None,
        "output": str(output),
    }
    check_writable(output.parent)
    kept = [predictions, audit.corrections.path, audit.checks.path, audit.path]
    if output.resolve() in map(Path.resolve, kept):
        raise InputError(f"{output} is an input of this export; choose another output.")
    if suffix in WRITTEN_SUFFIXES:
        _refuse_to_replace([output], overwrite)
        table.write(output, rows, more=["certified"] if audit.terms else [])
        return summary
    labels, multi_label = _labels(table, rows, multi_label)
    if suffix == ".json":
        _refuse_to_replace([output, output.with_suffix(".xml")], overwrite)
        return summary | _label_studio(table, rows, labels, multi_label, output, image_url)
    if suffix and not output.is_dir():
        endings = ", ".join([*WRITTEN_SUFFIXES, ".json"])
        raise InputError(f"The output {output} must be a folder, or end in one of {endings}.")
    return summary | {"files": _class_folders(table, rows, labels, output, copy)}


def _refuse_to_replace(paths: Sequence[Path], overwrite: bool) -> None:
    if not overwrite and (taken := next(filter(Path.exists, paths), None)):
        raise InputError(f"{taken} exists; choose another output, or pass --overwrite.")


def _labels(
    table: PredictionFile, rows: Sequence[TextRow], multi_label: bool | None
) -> tuple[dict[str, Labels], bool]:
    """The class names in each image's label."""
    marked = table.as_labelled(rows).rows
    several = has_several_labels(marked) if multi_label is None else multi_label
    return {row.place: names_in(row, several) for row in marked}, several


def _class_folders(
    table: PredictionFile,
    rows: Sequence[TextRow],
    labels: dict[str, Labels],
    output: Path,
    copy: bool,
) -> int:
    if output.exists() and (not output.is_dir() or any(output.iterdir())):
        raise InputError(f"{output} is not an empty folder; choose a new one.")
    table.require_images()
    taken, missing = set[str](), []
    for image, names in labels.items():
        original = table.locate(image).absolute()
        if not original.is_file():
            missing.append(image)
            continue
        for name in names:
            folder = output / _UNSAFE.sub(lambda match: f"%{ord(match[0]):02X}", name)
            target = next(p for p in _names_for(folder, original) if fold(str(p)) not in taken)
            taken.add(fold(str(target)))
            try:
                folder.mkdir(parents=True, exist_ok=True)
                if not isinstance(original, Path):  # Nothing can link to a URL.
                    with as_os_errors(original):
                        target.write_bytes(original.read_bytes())
                elif copy:
                    shutil.copy2(original, target)
                else:
                    target.symlink_to(original.resolve())
            except OSError as error:
                raise InputError(f"{target} cannot be made: {error.strerror}.") from error
    if missing:
        logger.warning("Left out %d images that are missing, such as %s.", len(missing), missing[0])
    if unlabelled := sum(not labels.get(row["image"]) for row in rows):
        logger.warning("Left out %d images that have no label.", unlabelled)
    return len(taken)


def _names_for(folder: Path, original: AnyPath) -> Iterator[Path]:
    yield folder / original.name
    yield from (folder / f"{original.stem}-{number}{original.suffix}" for number in count(2))


def _label_studio(
    table: PredictionFile,
    rows: Sequence[TextRow],
    labels: dict[str, Labels],
    multi_label: bool,
    output: Path,
    image_url: str,
) -> dict[str, Any]:
    """A task for every image: a model's label is a prediction, and a person's an annotation."""
    places = [table.locate(row["image"]) for row in rows]
    paths = {p: Path(os.path.abspath(p)) for p in places if isinstance(p, Path)}  # noqa: PTH100
    folder = Path(os.path.commonpath([path.parent for path in paths.values()] or [output.parent]))
    root = folder.parent  # Label Studio wants its storage to lie below its document root.
    tasks = []
    for row, place in zip(rows, places, strict=True):
        url = str(place)
        if isinstance(place, Path):
            below = paths[place].relative_to(root if image_url == LOCAL_FILES else folder)
            url = image_url + quote(os.fsencode(below.as_posix()))
        task: dict[str, Any] = {"data": {"image": url}}
        value = {"choices": labels.get(row["image"], ())}
        choice = {"from_name": "label", "to_name": "image", "type": "choices", "value": value}
        result = [choice] if value["choices"] else []
        if row["source"] == HUMAN:
            task["annotations"] = [{"result": result}]
        elif result:
            score = {"score": confidence_of(row)} if row["confidence"] else {}
            task["predictions"] = [{"model_version": row["source"], **score, "result": result}]
        tasks.append(task)
    with replacing(output) as file:
        json.dump(tasks, file, indent=1)
    with replacing(interface := output.with_suffix(".xml")) as file:
        file.write(_interface({name for names in labels.values() for name in names}, multi_label))
    return {
        "interface": str(interface),
        "image_folder": str(folder),
        "document_root": str(root) if image_url == LOCAL_FILES else None,
    }


def _interface(classes: set[str], multi_label: bool) -> str:
    view = ElementTree.Element("View")
    ElementTree.SubElement(view, "Image", name="image", value="$image")
    choice = "multiple" if multi_label else "single"
    choices = ElementTree.SubElement(view, "Choices", name="label", toName="image", choice=choice)
    for name in sorted(classes, key=natural_order):
        ElementTree.SubElement(choices, "Choice", value=name)
    ElementTree.indent(view)
    return ElementTree.tostring(view, encoding="unicode") + "\n"
