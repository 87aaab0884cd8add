"""Turning a run into a result, and writing it without losing anything."""

import logging
import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import reduce
from operator import add
from pathlib import Path
from typing import Any

from manyshot.errors import BudgetReached, InputError, ManyshotError
from manyshot.hashing import fingerprint
from manyshot.items import Item
from manyshot.jobs.earlier_output import EarlierOutput
from manyshot.jobs.keeping import write_keeping
from manyshot.jobs.overwriting import check_output
from manyshot.jobs.result import Interrupted, Result
from manyshot.jobs.run import Run, pending
from manyshot.jobs.saved_request import save_request
from manyshot.labelers.base import Plan
from manyshot.labelers.factory import source_of
from manyshot.paths import AnyPath, StrPath
from manyshot.progress import Progress
from manyshot.store.database import store_folder
from manyshot.streams import chunks
from manyshot.tables.predictions import DISPUTED, FLAGGED, PredictionTable
from manyshot.task import Prediction, Status, Task
from manyshot.trust.assessment import Assessment
from manyshot.trust.record import write_record

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class OutputSettings:
    """What a job writes, and whether it may replace what is there."""

    model: str
    dry_run: bool
    overwrite: bool
    scores: bool
    catch: Any
    escalate_to: str | None
    save_request: StrPath | None
    store: StrPath | None
    value_range: Any = None


@dataclass(frozen=True)
class Destination:
    """Where a job's table goes, if anywhere, and the checks that guard it."""

    path: AnyPath | None
    items: Sequence[Item]
    inputs: Sequence[AnyPath]
    settings: OutputSettings
    keeps_labels: bool = True
    """Whether a person's labels are carried over from the last table, or else stop the run."""

    def check(self) -> None:
        if self.path and not self.settings.dry_run:
            self._earlier(self.path)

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
        table = self._table(task, pending(len(self.items)))
        return Result(self._heading(task) | facts, table)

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
        table = self._table(task, run.predictions)
        if self.settings.scores and run.spent.traffic:
            logger.info(
                "A prompted model gives no class scores, so in its rows they follow from the "
                "confidence and any checks, and are blank where it gave none."
            )
        written = None
        if self.path and got_nowhere and self.path.exists():
            logger.warning("No image got an answer, so %s is left as it was.", self.path)
        elif self.path:
            table = self._write(table, self.path, run.tally.statuses[Status.PENDING] > 0)
            shown_on = {"value_range": self.settings.value_range}
            write_record(self.path, assessment.record.model_copy(update=shown_on))
            _set_aside_a_void_certificate(self.path)
            written = str(self.path)
        summary = self._heading(task) | run.summary() | assessment.summary
        summary |= (extra or {}) | {"output": written}
        result = Result(summary, table)
        if isinstance(stopper, KeyboardInterrupt):
            raise Interrupted(result)
        return result

    def _write(self, table: PredictionTable, path: AnyPath, is_partial: bool) -> PredictionTable:
        earlier = self._earlier(path, is_partial)  # Someone may have edited it while the job ran.
        store = store_folder(self.settings.store)
        return write_keeping(table, path, earlier, store, self.settings.overwrite)

    def _earlier(self, path: AnyPath, is_partial: bool = False) -> EarlierOutput | None:
        """The table to keep things from. Raises if something would be lost."""
        check_output(path, self.inputs, overwrite := self.settings.overwrite)
        if (overwrite and not is_partial) or not path.exists() or not path.stat().st_size:
            return None
        store = store_folder(self.settings.store)
        if overwrite:
            with suppress(InputError):
                return EarlierOutput(path, self.items, store)
            return None
        earlier = EarlierOutput(path, self.items, store)
        earlier.require_replaceable(self.keeps_labels)
        return earlier

    def _table(self, task: Task, predictions: Sequence[Prediction]) -> PredictionTable:
        settings = self.settings
        source, marks = source_of(settings.model), [FLAGGED] * (settings.catch is not None)
        if settings.escalate_to and any(row.disputed is not None for row in predictions):
            marks.append(DISPUTED)
        return PredictionTable(self.items, predictions, source, task, settings.scores, marks)

    def _heading(self, task: Task) -> dict[str, Any]:
        is_text = self.items[0].question
        return {
            "model": self.settings.model,
            "classes": len(task.classes),
            "multi_label": task.multi_label,
            "forced_choice": not (task.allow_unknown or task.multi_label or is_text),
        }


def _set_aside_a_void_certificate(path: AnyPath) -> None:
    """The audit's code is loaded only if there is a certificate, since SciPy is slow to load."""
    if isinstance(path, Path) and os.path.exists(path.with_stem(f"{path.stem}.certified")):  # noqa: PTH110
        from manyshot.audit.certified_file import set_aside_if_void
        from manyshot.audit.prediction_file import PredictionFile
        from manyshot.audit.sample import Audit

        with suppress(InputError, OSError):  # The new table is safe, and `certify` will say why.
            set_aside_if_void(Audit(PredictionFile(path, on_disk=True)))
