"""`labels.review.json`: what the review page remembers from one run to the next."""

import json
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

from manyshot.core.errors import InputError
from manyshot.core.paths import AnyPath
from manyshot.core.replacing import file_stamp, replacing
from manyshot.inputs.tables.cells import read_text

_Row = dict[str, str]

RowChange = tuple[str, _Row | None, _Row | None]
"""An image, and its row before and after. None is no row."""


class _Stored(BaseModel):
    model_config = ConfigDict(defer_build=True)


class Replacement(_Stored):
    """Of the table of predictions."""

    copy_name: str
    """The file beside the table that holds it as it was."""
    sha256: str
    """Of the table that took its place."""


class RowSwap(_Stored):
    """A row of the table that took another's place, as their cells. None is no row."""

    before: dict[str, Any] | None
    after: dict[str, Any] | None


class Step(_Stored):
    """One thing to undo."""

    summary: str
    id: str = ""
    """By which a browser tab knows its own steps. Release 0.2.0 gave none."""
    corrections: list[RowChange] = []
    checks: list[RowChange] = []
    replacement: Replacement | None = None
    swap: RowSwap | None = None
    """Where a box was drawn or removed."""
    renames_a_class: bool = False
    keys_before: list[str] | None = None
    """The digit keys, if this step gave one of them to another name."""
    dismissed: list[str] = []
    """What this step added to the record's."""

    @property
    def is_table_wide(self) -> bool:
        return self.renames_a_class or self.replacement is not None


class ReviewRecord(_Stored):
    """Its fields are the file's format."""

    version: Literal[1] = 1
    multi_label: bool | None = None
    """None leaves it to the labels."""
    made_classes: list[str] = []
    """Those that Relabel knew only from the reviewer's decisions."""
    renamed: list[tuple[str, str | None]] = []
    """In order, each class with its new name, or None if it was deleted."""
    keys: list[str] = []
    """The class of each digit key, from 1. It may be one that no longer exists."""
    dismissed: list[list[str]] = []
    """For each unfamiliar group that is no new class, the hashes of the images that were shown."""
    sources: list[str] = []
    """As in a collection's record, which a table that a review started does not have at first."""
    steps: list[Step] = []


def review_path(table: AnyPath) -> AnyPath:
    return table.with_name(f"{table.stem}.review.json")


def read_review(table: AnyPath) -> ReviewRecord:
    path = review_path(table)
    if not file_stamp(path):
        return ReviewRecord()
    try:
        return ReviewRecord.model_validate(json.loads(read_text(path)))
    except ValueError as error:
        raise InputError(
            f"{path} is damaged, or comes from a newer manyshot. Moving it away loses no label, "
            "only what Undo could take back and whether images take several labels."
        ) from error


def write_review(table: AnyPath, record: ReviewRecord) -> None:
    with replacing(review_path(table)) as file:
        file.write(json.dumps(record.model_dump()))  # Pydantic refuses names that are not UTF-8.
