"""Reviewing a folder of images: the table of pending rows that stands for it."""

import logging
from pathlib import Path

from manyshot.core.errors import InputError
from manyshot.core.items import Item
from manyshot.core.options import PLAINLY, ReadSettings
from manyshot.core.replacing import check_name
from manyshot.core.task import Prediction, Status
from manyshot.core.wording import counted
from manyshot.inputs.sources import read_items
from manyshot.inputs.tables.values import holds_images
from manyshot.inputs.tables.writing import check_output
from manyshot.inputs.tree import is_folder
from manyshot.labels.predictions import PredictedRows
from manyshot.labels.row import NO_SOURCE
from manyshot.labels.table import LabelTable

logger = logging.getLogger(__name__)


def is_unlabelled(path: Path) -> bool:
    """Whether this holds the images themselves, and is no table of predictions."""
    return is_folder(path) or (path.suffix.lower() == ".parquet" and holds_images(path))


def start_table(folder: Path, output: Path, settings: ReadSettings = PLAINLY) -> Path:
    """Give each of the folder's images a pending row, unless an earlier review gave it one."""
    items = read_items(folder, settings)
    check_name(output)
    if not output.exists():
        check_output(output, [], overwrite=False)
        _pending(items).sheet(output.parent).write(output)
        return output
    listed = {item.id for item in read_items(output)}
    if not (new := [item for item in items if item.id not in listed]):
        return output
    if len(new) == len(items) or not (table := LabelTable(output)).names_sources:
        raise InputError(f"{output} lists other images than {folder}; choose another with -o.")
    table.replace(table.sheet([*table.rows, *_pending(new).sheet(output.parent).rows]))
    logger.info("Added %s from %s to %s.", counted(len(new), "new image"), folder, output)
    return output


def _pending(items: list[Item]) -> PredictedRows:
    return PredictedRows(items, [Prediction(Status.PENDING)] * len(items), NO_SOURCE)
