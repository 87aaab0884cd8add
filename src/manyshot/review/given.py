"""The examples and classes that a review was started with, under the names that they now have."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from manyshot.core.errors import InputError
from manyshot.core.options import Options
from manyshot.core.task import Status
from manyshot.inputs.class_names import read_classes
from manyshot.inputs.labelled import LabelledSet
from manyshot.inputs.sources import Source
from manyshot.inputs.tables.locating import paths_from
from manyshot.inputs.task_setup import NO_CLASS, as_corrected
from manyshot.labels.examples import read_examples
from manyshot.labels.row import Answer, Row
from manyshot.review.renaming import Renaming


class Given:
    """`corrections` are the review's own, which it applies itself even if they are given too."""

    def __init__(self, examples: Source, options: Options, corrections: Path) -> None:
        self._cell_for, self._seen = paths_from(corrections.parent), dict[str, str]()
        own = os.path.realpath(corrections)
        sets = [
            s for s in read_examples(examples, options.reading) if os.path.realpath(s.name) != own
        ]
        self._sets = [list(self._rows(labelled)) for labelled in as_corrected(sets)]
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
            if not row.item.path:
                raise InputError("The review page shows images, not text questions.")
            image, label = self._cell_for(row.item.path), ";".join(row.names)
            if row.status is Status.OK and self._seen.get(image) != (
                said := f"{row.source} {label}"
            ):
                self._seen[image] = said
                answer = Answer.of_person(label)._replace(source=row.source)
                yield Row.of({"image": image, "group": row.item.group or ""}, answer)


def _renamed(row: Row, renaming: Renaming) -> Row:
    label = renaming.label(row.written.label) or ("" if renaming.multi_label else NO_CLASS)
    return Row.of(row.cells, Answer.of_person(label)._replace(source=row.written.source))
