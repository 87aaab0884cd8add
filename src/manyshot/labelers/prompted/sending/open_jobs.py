"""Seeing every open batch job in the store before paying, so that none is paid for twice."""

import logging
import time
from collections.abc import Mapping, Set
from dataclasses import dataclass
from http import HTTPStatus

from manyshot.core.errors import InputError
from manyshot.labelers.prompted.planning.builder import PromptBuilder
from manyshot.labelers.prompted.sending.deferred import poll_pauses
from manyshot.labelers.prompted.sending.rate import patiently
from manyshot.labelers.prompted.sending.sender import Outcome, is_called
from manyshot.providers.endpoint import HttpFailure
from manyshot.providers.model import Model
from manyshot.providers.provider import BatchJobs, Reply, Stop
from manyshot.store.batch_jobs import BatchJob, BatchJobTable
from manyshot.store.job_records import Job

logger = logging.getLogger(__name__)

_SECONDS_THAT_RESULTS_LAST = 6 * 7 * 24 * 3600
_LEAST_SHARE_READ = 0.9
_NOT_THIS_ACCOUNTS = (HTTPStatus.BAD_REQUEST, HTTPStatus.FORBIDDEN, HTTPStatus.NOT_FOUND)


@dataclass(frozen=True)
class OpenJobs:
    """The batch jobs that are open under other recipes than that of this job's prompt."""

    job: Job
    recipe: str
    model: Model
    builder: PromptBuilder

    def take_over_own(self) -> None:
        """Those that this job submitted when its prompt was written or sized another way."""
        for batch in self._table.others():
            if batch.job == self.job.key:
                self._table.hand_over(batch.tag, self.job.key, self.recipe)

    def name(self) -> None:
        for batch in self._table.others():
            is_alive = time.time() - batch.since < _SECONDS_THAT_RESULTS_LAST
            if is_alive and batch.job != self.job.key and batch.requests:
                self.job.store.warn_once(
                    f"{_in_words(batch)} is still open. Run its command again to collect it."
                )

    def require_no_overlap(self, pending: Set[str], api: BatchJobs | None, is_final: bool) -> None:
        """Stop once for each batch job that asks about some of the `pending` items.

        A job with no record of what it asks may be this one's, and `api` lets it be taken over.
        Unless the stop `is_final`, it will be met again in this run, and does not count.
        """
        stops = {}
        for batch in self._table.others():
            if not (shared := len(batch.keys & pending)):
                continue
            was_stopped = self.job.key in batch.stopped
            found = f"{_in_words(batch)} is open, and asks about {shared:,} of these images."
            labels = self._labels_in(batch, api) if api and batch.job is None else None
            if labels is not None and (was_stopped or self._is_the_same_task(labels)):
                self._table.hand_over(batch.tag, self.job.key, self.recipe)
                logger.warning(
                    "%s An older manyshot wrote its prompt, and its answers are taken for this "
                    "job. To ask anew with the present prompt, use another --seed.",
                    found,
                )
            elif labels is not None:
                stops[batch.tag] = (
                    f"{found} An older manyshot wrote its prompt. If you have changed the classes "
                    "or the instruction since, collect it first with the command that began it. "
                    "If not, run this command again, which takes its answers."
                )
            elif not was_stopped:
                stops[batch.tag] = (
                    f"{found} To collect it, run the command that began it, with --batch-api. "
                    "To pay for both, run this command again."
                )
        for tag in stops if is_final else ():
            self._table.note_stopped(tag, self.job.key)
        if stops:
            raise InputError(" ".join(stops.values()))

    @property
    def _table(self) -> BatchJobTable:
        return BatchJobTable(self.job.store)

    def _labels_in(self, batch: BatchJob, api: BatchJobs) -> set[str] | None:
        """Those that its replies give, or None if another model or task must have had them."""
        if (outcomes := _awaited(batch, api)) is None:
            return None
        labels, asked, answered = set[str](), 0, 0
        for name, request in batch.requests.items():
            if not (isinstance(reply := outcomes.get(name), Reply) and reply.stop is Stop.FINISHED):
                continue
            if reply.model and not is_called(reply.model, self.model.id):
                return None
            questions = [slot.question for slot in request.slots]
            answers = self.builder.style.read(reply.text, questions, False).values()
            asked += len(questions)
            answered += sum(answer.status.answered for answer in answers)
            labels.update(label for answer in answers for label in answer.labels)
        return labels if answered >= _LEAST_SHARE_READ * asked else None

    def _is_the_same_task(self, labels: Set[str]) -> bool:
        """Replies can show that no class was added, but not that wording was."""
        task = self.builder.task
        has_wording = task.instruction or task.descriptions or task.allow_unknown
        return not has_wording and labels >= set(task.classes)


def _awaited(batch: BatchJob, api: BatchJobs) -> Mapping[str, Outcome] | None:
    """Its outcomes once it has ended, or None if this provider and key do not know it."""

    def poll() -> tuple[bool, Mapping[str, Outcome] | None]:
        try:
            job_id = batch.id or api.find(batch.tag, batch.since)
            return bool(job_id), api.results(job_id) if job_id else None
        except HttpFailure as failure:
            if failure.status not in _NOT_THIS_ACCOUNTS:
                raise
            return False, None

    pauses = poll_pauses()
    is_known, outcomes = patiently(poll)
    if is_known and outcomes is None:
        logger.info("Waiting for batch job %s, which may hold these answers.", batch.id)
    while is_known and outcomes is None:
        time.sleep(next(pauses))
        is_known, outcomes = patiently(poll)
    return outcomes


def _in_words(batch: BatchJob) -> str:
    when = time.strftime("%Y-%m-%d %H:%M", time.localtime(batch.since))
    asks = f" ({batch.description})" if batch.description else ""
    return f"The batch job {batch.id or batch.tag} of {when}{asks}"
