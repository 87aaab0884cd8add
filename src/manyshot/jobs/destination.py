"""Turning a run into a result, and writing it without losing anything."""

import json
import logging
import re
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import reduce
from operator import add
from pathlib import Path
from typing import Any

from manyshot.core.errors import BudgetReached, InputError, ManyshotError
from manyshot.core.items import Item, fingerprint
from manyshot.core.options import Options
from manyshot.core.paths import AnyPath, StrPath
from manyshot.core.progress import Progress
from manyshot.core.prompt import Picture
from manyshot.core.replacing import check_writable, file_stamp, replacing
from manyshot.core.streams import chunks
from manyshot.core.task import Example, Prediction, Status, Task
from manyshot.inputs.tables.writing import check_output
from manyshot.jobs.result import Interrupted, Maps, Result
from manyshot.jobs.run import Run, pending
from manyshot.labelers.factory import source_of
from manyshot.labelers.interface import Plan
from manyshot.labels.people import People
from manyshot.labels.predictions import PredictedRows, mark_columns
from manyshot.labels.renewing import LastTable, write_run
from manyshot.labels.table import LabelTable, certified_path
from manyshot.report.tile_maps import write_maps
from manyshot.store.database import store_folder
from manyshot.trust.assessment import Assessment
from manyshot.trust.collection_record import write_record

logger = logging.getLogger(__name__)


TEXT, SCHEMA = "request.txt", "request-schema.json"
_OURS = re.compile(rf"{TEXT}|{SCHEMA}|request-\d+\.(?:png|jpeg)")


@dataclass
class Destination:
    """Where a job's table goes, if anywhere, and the checks that guard it."""

    path: AnyPath | None
    items: Sequence[Item]
    inputs: Sequence[AnyPath]
    settings: Options
    keeps_labels: bool = True
    """Whether a person's labels are carried over from the last table, or else stop the run."""
    examples: Sequence[Example] = ()
    """Those whose labels hold for the items that they are among."""
    maps_by_row: dict[int, str | None] = field(default_factory=dict)
    """What the store keeps each row's oddness map under, where the record cannot say."""
    notes: dict[str, Any] = field(default_factory=dict)
    """Fields of the table's record that only the job knows."""
    _last: LastTable | None = field(default=None, init=False)

    def check(self, is_final: bool = True) -> None:
        """Until its items are final, only the path is checked."""
        if self.path and not self.settings.dry_run:
            check_output(self.path, self.inputs, self.settings.overwrite)
            if is_final:
                self._last_table(self.path)

    def people(self) -> People | None:
        """Their labels for the last table, if this run keeps those."""
        if self.path and self.keeps_labels and not self.settings.overwrite:
            with suppress(InputError):  # `check` will say what is wrong with it.
                return LabelTable(self.path, on_disk=True, store=self.settings.store).people()
        return None

    @property
    def job(self) -> str:
        """What a budget is counted against: the output, or without one, the list of items."""
        if self.path:
            return fingerprint(str(self.path.resolve()))
        names = (str(item.file.absolute()) if item.file else item.name for item in self.items)
        return reduce(fingerprint, chunks(names, 1000), "")

    def preview(self, task: Task, plans: Sequence[Plan], progress: Progress) -> Result:
        """A dry run's result. With `save_request`, the first request is written too."""
        settings, estimate = self.settings, reduce(add, (plan.estimate() for plan in plans))
        facts = {"dry_run": True, "items": len(self.items), "labelled": 0, **estimate.as_json()}
        if settings.save_request:
            text = save_request(plans, settings.save_request, settings.overwrite, progress)
            facts["saved_request"] = str(text)
        return Result(self._heading(task) | facts, self._rows(task, pending(len(self.items))))

    def deliver(
        self, task: Task, run: Run, assessment: Assessment, extra: dict[str, Any] | None = None
    ) -> Result:
        """Write what there is. A run with no answer replaces nothing, and raises any error."""
        stopper = run.stopped_by
        got_nowhere = not run.tally.got_an_answer
        if (
            got_nowhere
            and isinstance(stopper, ManyshotError)
            and not isinstance(stopper, BudgetReached)
        ):
            raise stopper
        rows, sheet = self._rows(task, run.predictions, run.tally.marks), None
        if self.settings.scores and run.spent.traffic:
            logger.info(
                "A prompted model gives no class scores, so in its rows they follow from the "
                "confidence and any checks, and are blank where it gave none."
            )
        if self.path and got_nowhere and self.path.exists():
            logger.warning("No image got an answer, so %s is left as it was.", self.path)
        elif self.path:
            last = self._last_table(self.path, run.tally.statuses[Status.PENDING] > 0)
            sheet = write_run(rows, self.path, last, self.settings.overwrite)
            more = {"input_hashes": rows.input_hashes, "value_range": self.settings.value_range}
            write_record(self.path, assessment.record.model_copy(update=more | self.notes))
            _set_aside_a_void_certificate(self.path)
        summary = self._heading(task) | run.summary() | assessment.summary
        summary |= (extra or {}) | {"output": str(self.path) if sheet else None}
        if sheet and self.settings.tile and isinstance(self.path, Path) and not stopper:
            summary["maps"] = [*map(str, write_maps(self.path, self.items, sheet.rows))]
        close, store = assessment.record.closeness, store_folder(self.settings.store).absolute()
        maps = Maps(store, close.maps if close else None, self.maps_by_row)
        result = Result(summary, rows, sheet, maps)
        if isinstance(stopper, KeyboardInterrupt):
            raise Interrupted(result)
        return result

    def _last_table(self, path: AnyPath, is_partial: bool = False) -> LastTable | None:
        """The table to keep things from. Raises if something would be lost."""
        check_output(path, self.inputs, overwrite := self.settings.overwrite, len(self.items))
        if (overwrite and not is_partial) or not path.exists() or not path.stat().st_size:
            return None
        if overwrite:
            with suppress(InputError):
                return LastTable.at(path, self.items, self.settings.store)
            return None
        # Someone may have edited it while the job ran.
        if not self._last or self._last.table.is_stale:
            last = LastTable.at(path, self.items, self.settings.store)
            last.require_replaceable(self.keeps_labels)
            self._last = last
        return self._last

    def _rows(
        self, task: Task, predictions: Sequence[Prediction], found: Collection[str] = ()
    ) -> PredictedRows:
        settings = self.settings
        source, marks = source_of(settings.model), mark_columns(found, bool(settings.catch))
        return PredictedRows(
            self.items, predictions, source, task, settings.scores, marks, self.examples
        )

    def _heading(self, task: Task) -> dict[str, Any]:
        return {
            "model": self.settings.model,
            "classes": len(task.classes),
            "multi_label": task.multi_label,
            **({"questions": True} if self.items and self.items[0].question else {}),
            "forced_choice": not (
                task.allow_unknown
                or task.multi_label
                or task.has_one_class
                or self.items[0].question
            ),
        }


def save_request(
    plans: Iterable[Plan], given: StrPath, overwrite: bool, progress: Progress
) -> Path:
    """Returns the text's path. It names each image file at the place where the image is sent."""
    check_writable(folder := Path(given).expanduser())
    present = sorted(folder.iterdir()) if folder.is_dir() else []
    if not overwrite and (other := next((p for p in present if not _OURS.fullmatch(p.name)), None)):
        raise InputError(
            f"{other} is not from a saved request; choose another folder, or pass --overwrite."
        )
    prompt = next(filter(None, (plan.paid.first_prompt(progress) for plan in plans)), None)
    if prompt is None:
        raise InputError(
            "There is no request to save: the model is local, or the store has every answer."
        )
    for stale in (path for path in present if _OURS.fullmatch(path.name)):
        stale.unlink()
    pieces, count = [], 0
    for part in prompt.parts:
        if isinstance(part, Picture):
            count += 1
            name = f"request-{count:04}.{part.media_type.removeprefix('image/')}"
            with replacing(folder / name) as file:
                file.buffer.write(part.data)
            pieces.append(f"[{name}]\n")
        else:
            pieces.append(part)
    if prompt.schema:
        with replacing(folder / SCHEMA) as file:
            json.dump(prompt.schema, file, indent=2)
    with replacing(folder / TEXT) as file:
        file.write("".join(pieces))
    return folder / TEXT


def _set_aside_a_void_certificate(path: AnyPath) -> None:
    """The audit's code is loaded only if there is a certificate, since SciPy is slow to load."""
    if isinstance(path, Path) and file_stamp(certified_path(path)):
        from manyshot.labels.audit import Audit
        from manyshot.labels.certified import set_aside_if_void

        with suppress(InputError, OSError):  # The new table is safe, and `certify` will say why.
            set_aside_if_void(Audit(LabelTable(path, on_disk=True)))
