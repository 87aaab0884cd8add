"""Reviewing a folder of images: the table of pending rows that stands for it."""

import logging
from pathlib import Path

from manyshot.audit.prediction_file import PredictionFile
from manyshot.containers.tree import is_folder
from manyshot.errors import InputError
from manyshot.inputs.sources import read_items
from manyshot.items import Item
from manyshot.jobs.overwriting import check_output
from manyshot.replacing import check_name
from manyshot.tables.parquet import holds_images
from manyshot.tables.predictions import PredictionTable
from manyshot.tables.settings import PLAINLY, ReadSettings
from manyshot.task import Prediction, Status
from manyshot.wording import counted

logger = logging.getLogger(__name__)

NO_SOURCE = "none"


def is_unlabelled(path: Path) -> bool:
    """Whether this holds the images themselves, and is no table of predictions."""
    return is_folder(path) or (path.suffix.lower() == ".parquet" and holds_images(path))


def start_table(folder: Path, output: Path, settings: ReadSettings = PLAINLY) -> Path:
    """Give each of the folder's images a pending row, unless an earlier review gave it one."""
    items = read_items(folder, settings)
    check_name(output)
    if not output.exists():
        check_output(output, [], overwrite=False)
        _pending(items).write(output)
        return output
    listed = {item.id for item in read_items(output)}
    if not (new := [item for item in items if item.id not in listed]):
        return output
    if len(new) == len(items) or not (table := PredictionFile(output)).names_sources:
        raise InputError(f"{output} lists other images than {folder}; choose another with -o.")
    added, blank = _pending(new), dict.fromkeys(table.columns, "")
    cells = (["" if cell is None else str(cell) for cell in r] for r in added.rows(output.parent))
    rows = (blank | dict(zip(added.columns, row, strict=True)) for row in cells)
    table.rewrite([*table.rows, *rows], table.score_columns)
    logger.info("Added %s from %s to %s.", counted(len(new), "new image"), folder, output)
    return output


def _pending(items: list[Item]) -> PredictionTable:
    return PredictionTable(items, [Prediction(Status.PENDING)] * len(items), NO_SOURCE)
