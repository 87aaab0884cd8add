"""What a review starts from: a table of pending rows for a folder, and the given examples."""

import logging
import os
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from manyshot.core.errors import InputError
from manyshot.core.items import Item
from manyshot.core.options import PLAINLY, Options, ReadSettings
from manyshot.core.parts import Part
from manyshot.core.paths import AnyPath
from manyshot.core.replacing import check_name
from manyshot.core.task import NO_CLASS, Prediction, Status
from manyshot.core.wording import counted
from manyshot.inputs.class_names import ClassIndex, read_classes
from manyshot.inputs.labelled import LabelledSet
from manyshot.inputs.sources import Source, names_of_inputs, read_items
from manyshot.inputs.tables.locating import paths_from
from manyshot.inputs.tables.reading import stream_verbatim
from manyshot.inputs.tables.values import holds_images
from manyshot.inputs.tables.writing import WRITTEN_SUFFIXES, check_output
from manyshot.inputs.task_setup import as_corrected
from manyshot.inputs.tree import is_folder
from manyshot.labels.examples import read_examples
from manyshot.labels.predictions import PredictedRows
from manyshot.labels.review_record import read_review, write_review
from manyshot.labels.row import NO_SOURCE, Answer, Row
from manyshot.labels.table import LabelTable
from manyshot.review.history import History, writing_alone
from manyshot.review.renaming import Renaming

logger = logging.getLogger(__name__)


def is_unlabelled(path: Path) -> bool:
    """Whether this holds the images or their boxes, and is no table of predictions."""
    suffix = path.suffix.lower()
    if is_folder(path) or suffix not in WRITTEN_SUFFIXES:
        return True
    if suffix == ".parquet" and holds_images(path):
        return True
    columns = stream_verbatim(path)[0].columns
    return "image" in columns and "label" not in columns


def start_table(folder: Path, output: Path, settings: ReadSettings = PLAINLY) -> Path:
    """Give each of the folder's images a pending row, unless an earlier review gave it one."""
    items = read_items(folder, settings)
    check_name(output)
    if not output.exists():
        check_output(output, [], overwrite=False)
        _pending(items).sheet(output.parent).write(output)
        if sources := names_of_inputs(folder, items, output):
            write_review(output, read_review(output).model_copy(update={"sources": sources}))
        return output
    listed = {item.id.whole for item in read_items(output)}
    if not (new := [item for item in items if item.id.whole not in listed]):
        return output
    if len(new) == len(items) or not LabelTable(output).names_sources:
        raise InputError(f"{output} lists other images than {folder}; choose another with -o.")
    pending = _pending(new)
    added = list(pending.sheet(output.parent).rows)

    def add_to(version: AnyPath) -> None:
        table = LabelTable(version)
        sheet = table.widened(pending.part_columns)
        table.replace(replace(sheet, rows=[*sheet.rows, *added]))

    with writing_alone(output):
        History(output).change_every_version(add_to)
    images = counted(len({item.id.whole for item in new}), "new image")
    logger.info("Added %s from %s to %s.", images, folder, output)
    return output


def _pending(items: list[Item]) -> PredictedRows:
    return PredictedRows(items, [Prediction(Status.PENDING)] * len(items), NO_SOURCE)


class Given:
    """The examples and classes that a review was started with, under their present names.

    The review applies the table's own corrections itself, even if they are given too.
    """

    def __init__(self, examples: Source, options: Options, table: LabelTable) -> None:
        corrections = Path(str(table.corrections.path))
        self._paths = ClassIndex(table.classes if table.is_tree else (), is_tree=True)
        self._cell_for, self._seen = paths_from(corrections.parent), dict[tuple[str, Part], str]()
        own = os.path.realpath(corrections)
        sets = [
            s for s in read_examples(examples, options.reading) if os.path.realpath(s.name) != own
        ]
        sets = as_corrected(sets)
        self._sets = [list(self._rows(labelled)) for labelled in sets]
        self.unlabelled = [
            row for one in sets for row in one.rows if row.item.part.is_boxed and not row.names
        ]
        """Empty images and rejected finds, which are not shown, but which teach a finder."""
        self._classes = read_classes(options.classes) if options.classes else {}
        self.sizes = [len(rows) for rows in self._sets]
        """How many rows each source has. A later source overrules an earlier one."""

    def rows(self, renamings: Iterable[Renaming] = ()) -> list[Row]:
        rows = [row for some in self._sets for row in some]
        for renaming in renamings:
            rows = [
                _renamed(row, renaming) if renaming.touches(row.written) else row for row in rows
            ]
        return rows

    def classes(self, renamings: Iterable[Renaming]) -> dict[str, str]:
        """Those of `--classes`, with their descriptions."""
        classes = self._classes
        for renaming in renamings:
            classes = {new: text for old, text in classes.items() for new in renaming.names([old])}
        return classes

    def _rows(self, labelled: LabelledSet) -> Iterator[Row]:
        for row in labelled.rows:
            if row.item.question or not row.item.path:
                raise InputError("The review page shows images, not questions.")
            image, label = self._cell_for(row.item.path), ";".join(row.names)
            label = self._paths.find(label) or label
            part, said = row.item.part, f"{row.source} {label}"
            if row.status is Status.OK and self._seen.get((image, part)) != said:
                self._seen[image, part] = said
                cells = {"image": image, "group": row.item.group or ""}
                answer = Answer.of_person(label)._replace(source=row.source)
                yield Row.of(cells if part.is_whole else cells | part.cells, answer)


def _renamed(row: Row, renaming: Renaming) -> Row:
    label = renaming.label(row.written.label) or ("" if renaming.multi_label else NO_CLASS)
    return Row.of(row.cells, Answer.of_person(label)._replace(source=row.written.source))
