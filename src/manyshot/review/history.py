"""The steps that Undo can take back, which outlive the run.

A browser tab can undo its own steps, and those that were there when it opened.
"""

import hashlib
import secrets
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock

from manyshot.core.errors import InputError
from manyshot.core.items import ItemId
from manyshot.core.paths import AnyPath
from manyshot.core.replacing import file_stamp
from manyshot.labels.people import Cells, DecisionFile
from manyshot.labels.review_record import (
    Replacement,
    RowChange,
    Step,
    read_review,
    review_path,
    write_review,
)
from manyshot.labels.table import LabelTable, Sheet
from manyshot.trust.collection_record import CollectionRecord, write_record

_MOST_STEPS = 100


class History:
    """Keeps the review's record. Each change to it is on disk at once."""

    def __init__(self, table: Path) -> None:
        self._table = table
        self._steps_of_tab: dict[str, set[str]] = {}
        self._read()

    def catch_up(self) -> bool:
        """Read what another process has recorded, and return whether there was any."""
        if has_changed := file_stamp(review_path(self._table)) != self._stamp:
            self._read()
        return has_changed

    def meet(self, tab: str) -> None:
        if tab not in self._steps_of_tab:
            self._steps_of_tab[tab] = {step.id for step in self.record.steps}

    def last_of(self, tab: str) -> Step | None:
        own = self._steps_of_tab.get(tab, ())
        return next((step for step in reversed(self.record.steps) if step.id in own), None)

    def find(self, step_id: str) -> Step | None:
        return next((step for step in self.record.steps if step.id == step_id), None)

    def after(self, step: Step) -> list[Step]:
        return self.record.steps[self._place_of(step) + 1 :]

    def add(self, step: Step, tabs: Iterable[str]) -> None:
        step.id = secrets.token_hex(8)
        for tab in tabs:
            self._steps_of_tab.setdefault(tab, set()).add(step.id)
        self._keep([*self.record.steps, step][-_MOST_STEPS:])

    def drop(self, step: Step, with_earlier: bool = False) -> None:
        earlier = [] if with_earlier else self.record.steps[: self._place_of(step)]
        self._keep([*earlier, *self.after(step)])

    def take_back(self, step: Step) -> None:
        """Drop a step, with what it changed in the record itself."""
        if step.renames_a_class:
            del self.record.renamed[-1:]
        if step.keys_before is not None:
            self.record.keys = step.keys_before
        if step.dismissed in self.record.dismissed:
            self.record.dismissed.remove(step.dismissed)
        self.drop(step)

    def clear(self) -> None:
        if self.record.steps:
            self._keep([])

    def change_every_version(self, change: Callable[[AnyPath], object]) -> None:
        """Change the table and the copies that Undo would put back, so that it still can."""
        version: AnyPath = self._table
        for step in reversed(self.record.steps):
            if not (replacement := step.replacement):
                continue
            if not can_put_back(version, replacement):
                break
            change(version)
            replacement.sha256, version = _sha256_of(version), copy_of(version, replacement)
            self.save()
        change(version)

    @contextmanager
    def amending_the_table(self) -> Iterator[None]:
        """For a step that Undo takes back first, and that so leaves a copy fit to be put back."""
        last = next((s.replacement for s in reversed(self.record.steps) if s.replacement), None)
        is_intact = last and can_put_back(self._table, last)
        yield
        if last and is_intact:
            last.sha256 = _sha256_of(self._table)
            self.save()

    def save(self) -> None:
        write_review(self._table, self.record)
        self._stamp = file_stamp(review_path(self._table))

    def _read(self) -> None:
        stamp = file_stamp(review_path(self._table))
        self.record, self._stamp = read_review(self._table), stamp

    def _place_of(self, step: Step) -> int:
        return next(place for place, one in enumerate(self.record.steps) if one is step)

    def _keep(self, steps: list[Step]) -> None:
        self.record.steps = steps
        self.save()


@contextmanager
def writing_alone(table: Path) -> Iterator[None]:
    """Makes other reviews of the table wait, since each file is rewritten whole."""
    lock = FileLock(table.with_name(f".{table.stem}.review.lock"), mode=0o666)
    try:
        lock.acquire()
    except OSError as error:
        raise InputError(f"Nothing can be saved beside {table}: {error.strerror}.") from error
    try:
        yield
    finally:
        lock.release()


def change_rows(file: DecisionFile, rows: Mapping[ItemId, Cells | None]) -> list[RowChange]:
    """Update rows, or with None remove them, and return what a `Step` needs to undo that."""
    before, after = file.change(rows), file.read()
    pairs = ((row, after.get(key)) for key, row in before.items())
    return [(either["image"], old, new) for old, new in pairs if (either := old or new)]


def replace_table(table: LabelTable, sheet: Sheet, record: CollectionRecord | None) -> Replacement:
    """Write the table and its record anew, with a copy from which they can be put back."""
    require_rewritable(table)
    copy = table.keep_a_copy()
    table.replace(sheet)
    if record:
        write_record(table.path, record)
    return Replacement(copy_name=copy.name, sha256=_sha256_of(table.path))


def require_rewritable(table: LabelTable) -> None:
    if not table.names_sources:
        raise InputError(f"{table.path} has no source column, so its labels may be a person's.")
    table.require_unchanged()


def can_put_back(table: AnyPath, replacement: Replacement) -> bool:
    return copy_of(table, replacement).is_file() and _sha256_of(table) == replacement.sha256


def copy_of(table: AnyPath, replacement: Replacement) -> AnyPath:
    return table.with_name(Path(replacement.copy_name).name)


def _sha256_of(path: AnyPath) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()
