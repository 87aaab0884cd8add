"""What `label` leaves beside its table, for `count`, `certify` and `review` to go on from."""

import logging
from collections import Counter
from collections.abc import Callable
from typing import Annotated, Literal

import numpy as np
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, NonNegativeInt, model_validator

from manyshot.core.errors import InputError
from manyshot.core.items import RangeOption
from manyshot.core.options import TrustOptions
from manyshot.core.paths import AnyPath
from manyshot.core.replacing import file_stamp, replacing
from manyshot.inputs.tables.cells import read_text
from manyshot.labelers.interface import Closeness
from manyshot.stats.arrays import Floats
from manyshot.stats.mix import Basis
from manyshot.stats.scores import HeldOutScores

logger = logging.getLogger(__name__)

_Share = Annotated[float, Field(ge=0, le=1)]
_Index = NonNegativeInt
_FROM_0_2_0 = {"no sign of skew": Basis.ASSUMED, "doubtful": Basis.ASSUMED}
"""That release's other reasons for an equal mix."""


class Finding(BaseModel):
    """How finds compared with the boxes of example images that the finder had not learned from."""

    model_config = ConfigDict(defer_build=True, frozen=True)

    boxes: dict[str, NonNegativeInt]
    """By class."""
    found: dict[str, NonNegativeInt]
    """Those of them that were found, under whatever name."""
    false: NonNegativeInt
    """The finds that were of no box."""
    images: NonNegativeInt

    @property
    def tells_misses(self) -> bool:
        """Where hardly any was found, the finds say next to nothing of how many there are."""
        return 4 * sum(self.found.values()) >= sum(self.boxes.values())

    def merged(self, line_of: Callable[[str], str]) -> "Finding":
        boxes, found = Counter[str](), Counter[str]()
        for name, count in self.boxes.items():
            boxes[line_of(name)] += count
            found[line_of(name)] += self.found.get(name, 0)
        return self.model_copy(update={"boxes": boxes, "found": found})


class CollectionRecord(BaseModel):
    """Its fields are the format of `labels.collection.json`. Classes go by their positions."""

    model_config = ConfigDict(defer_build=True, frozen=True)

    version: Literal[1] = 1
    table: str
    classes: list[str]
    multi_label: bool
    is_tree: bool = False
    settings: TrustOptions
    labelled: int
    label_counts: dict[str, int]
    mix: list[Annotated[float, Field(gt=0)]]
    """What the table's confidences were worked out for."""
    basis: Annotated[Basis, BeforeValidator(lambda name: _FROM_0_2_0.get(str(name), name))]
    drift: bool | None
    confusions: list[tuple[_Index, _Index, _Index, NonNegativeInt]]
    """Of the checks: the table's number, the truth, the answer, and how many."""
    group_size: Annotated[float, Field(ge=1)]
    runners_up: list[tuple[_Index, _Index, _Share]]
    """A label, another class, and that class's share of the label's mistakes."""
    likely_caught: float = 0
    likely_missed: float = 0
    value_range: RangeOption = None
    """What images of more than 8 bits were shown on, for the review page to do the same."""
    input_hashes: dict[str, str] = {}
    """Of each column that the table took from its input."""
    closeness: Closeness | None = None
    sources: list[str] = []
    """The files and folders that an export can start from, as paths from the table's folder."""
    finding: Finding | None = None
    ordered: bool = False
    """Whether the classes are grades, from the lowest."""
    relabelled_from: NonNegativeInt | None = None
    """How many examples the review page had, if its Relabel wrote the table."""

    @model_validator(mode="after")
    def _check_positions(self) -> "CollectionRecord":
        try:
            (
                self.confusion_tables(),
                self.runner_up_shares(),
                np.reshape(self.mix, len(self.classes)),
            )
        except IndexError as error:
            raise ValueError(error) from error
        return self

    def rank(self, name: str) -> int:
        """To sort by: a grade's place, with any other class after them all."""
        grades = self.classes if self.ordered else []
        return grades.index(name) if name in grades else len(grades)

    def confusion_tables(self) -> Floats:
        """One of (truth, answer) for all the classes; with several labels, a 2 by 2 for each."""
        count = len(self.classes)
        tables = np.zeros((count, 2, 2) if self.multi_label else (1, count, count))
        for table, truth, answer, checks in self.confusions:
            tables[table, truth, answer] = checks
        return tables

    def runner_up_shares(self) -> Floats:
        """(label, class). What the listed ones leave goes to the others, as the mix has them."""
        shares = np.zeros((len(self.classes),) * 2)
        for label, other, share in self.runners_up:
            shares[label, other] = share
        rest = np.where(np.eye(len(shares)), 0, self.mix)
        rest /= rest.sum(axis=1, keepdims=True).clip(1e-12)
        return np.asarray(shares + (1 - shares.sum(axis=1, keepdims=True)).clip(1e-6) * rest)


def confusions_of(checks: HeldOutScores, multi_label: bool) -> list[tuple[int, int, int, int]]:
    if multi_label:
        numbers = np.broadcast_to(np.arange(checks.actual.shape[1]), checks.actual.shape)
        cells = np.stack([numbers, checks.actual, checks.said], axis=-1).reshape(-1, 3)
    else:
        pairs = checks.actual.argmax(axis=1), checks.said.argmax(axis=1)
        cells = np.stack([np.zeros_like(pairs[0]), *pairs], axis=-1)
    distinct, counts = np.unique(cells, axis=0, return_counts=True)
    return list(map(tuple, np.column_stack([distinct, counts]).tolist()))


def record_path(table: AnyPath) -> AnyPath:
    """Tables that differ only in their format are different runs."""
    name = table.stem if table.suffix.lower() == ".csv" else table.name
    return table.with_name(f"{name}.collection.json")


def read_record(table: AnyPath) -> CollectionRecord | None:
    """None if there is none for this very table."""
    path = record_path(table)
    try:
        record = CollectionRecord.model_validate_json(read_text(path)) if file_stamp(path) else None
    except (InputError, OSError, ValueError):
        logger.warning("%s is damaged, or comes from a newer manyshot, and is not used.", path)
        return None
    return record if record and record.table == table.name else None


def write_record(table: AnyPath, record: CollectionRecord) -> None:
    """The table is safe by now, so a failure here is only a warning."""
    path = record_path(table)
    try:
        if path.exists() and '"runners_up"' not in read_text(path):
            raise InputError(f"{path} holds something else.")
        with replacing(path) as file:
            file.write(record.model_copy(update={"table": table.name}).model_dump_json())
    except (InputError, OSError) as error:
        logger.warning("%s So manyshot count cannot correct this table's counts.", error)
