"""Labels as a source wrote them, before the task is known."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from manyshot.core.items import Item
from manyshot.core.paths import AnyPath
from manyshot.core.task import HUMAN, Status
from manyshot.core.wording import abridged
from manyshot.inputs.tables.doubts import Way
from manyshot.inputs.tables.vocabulary import chosen_splits

MODEL = "model"
"""The source of a label that another tool predicted, where it does not name its model."""


@dataclass(frozen=True)
class LabelledRow:
    """An item with its labels as written, before the task is known."""

    item: Item
    names: tuple[str, ...]
    place: str
    source: str = HUMAN
    status: Status = Status.OK
    joined: bool = False
    """The name came from one cell, so it may be several with `;` between them."""


@dataclass
class LabelledSet:
    """One source's rows, and the classes that it declares by folder or column."""

    name: str
    rows: list[LabelledRow] = field(default_factory=list)
    declared: list[str] = field(default_factory=list)
    origin: str = ""
    """Where in the source the labels were found, such as `the column 'breed'`."""
    column: str = ""
    """What `--label-column` would call that place."""
    level: int = 0
    """What `--class-level` would call it."""
    is_guessed: bool = False
    """The source does not call them labels, as folders and columns with no heading do not."""
    is_chosen: bool = False
    """The user named the place with a flag."""
    is_own: bool = False
    """It is a table that manyshot wrote."""
    loose: int = 0
    """How many of its images lie outside any class folder."""
    alternatives: list[Way] = field(default_factory=list)
    """Where else the labels might be."""

    @property
    def classes(self) -> list[str]:
        return list(dict.fromkeys(name for row in self.rows for name in row.names))

    def about(self, folder: AnyPath) -> "LabelledSet":
        """With only the rows whose images are in the folder."""
        start = _absolute(folder)
        rows = [r for r in self.rows if r.item.path and _absolute(r.item.path).startswith(start)]
        return replace(self, rows=rows)


def joined_splits(
    name: str, parts: Sequence[tuple[str, LabelledSet]], is_truth: bool
) -> LabelledSet:
    """One set for the parts of a dataset that are its truth, or its examples.

    Each part comes with the name of its split, or ''. One with no labels does not count.
    """
    labelled = [(split, part) for split, part in parts if part.classes] or parts
    chosen = chosen_splits(dict.fromkeys(split for split, _ in labelled), is_truth)
    taken = [part for split, part in labelled if split in chosen]
    origin = " and ".join(dict.fromkeys(part.origin for part in taken))
    origin += f", in {' and '.join(chosen)}" if all(chosen) else ""
    if others := dict.fromkeys(split for split, _ in parts if split and split not in chosen):
        origin += f" but not {abridged(others)}"
    declared = list(dict.fromkeys(one for part in taken for one in part.declared))
    rows = [row for part in taken for row in part.rows]
    loose = sum(part.loose for part in taken)
    return replace(taken[0], name=name, rows=rows, declared=declared, origin=origin, loose=loose)


def _absolute(path: AnyPath) -> str:
    """With a separator at its end."""
    if isinstance(path, Path):
        return os.path.join(os.path.abspath(path), "")  # noqa: PTH100, PTH118 (.. must go)
    return f"{str(path).rstrip('/')}/"
