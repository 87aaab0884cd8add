"""Sending requests through a provider's batch API. Every step is on disk, so a run can stop."""

from __future__ import annotations

import logging
import math
import secrets
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import astuple, dataclass, field, replace
from functools import partial
from http import HTTPStatus

from manyshot.core.errors import BudgetReached, ManyshotError, ModelError
from manyshot.core.prompt import Picture
from manyshot.core.summary import Usage
from manyshot.labelers.prompted.sending.budget import Reservation
from manyshot.labelers.prompted.sending.handler import Prepared, RequestHandler, Settled
from manyshot.labelers.prompted.sending.rate import patiently
from manyshot.labelers.prompted.sending.retries import Query, RetryQueue
from manyshot.labelers.prompted.sending.sender import Outcome, ServedModel
from manyshot.labelers.prompted.spot_checks.known import Reading
from manyshot.providers.endpoint import HttpFailure
from manyshot.providers.prices import BATCH_DISCOUNT
from manyshot.providers.provider import BatchJobs, Fault, NeverRan, RequestFailed
from manyshot.store.batch_jobs import BatchJob, BatchJobTable, BatchRequest, Uploads

logger = logging.getLogger(__name__)

FIRST_POLL_SECONDS = 1.0
_LONGEST_POLL_SECONDS = 60


_LONGEST_JOB_SECONDS = 26 * 3600
_THREADS = 4


@dataclass
class _Draft:
    """A job that is being filled."""

    lines: list[bytes] = field(default_factory=list)
    requests: dict[str, BatchRequest] = field(default_factory=dict)
    size: int = 0
    tag: str = field(default_factory=lambda: f"manyshot-{secrets.token_hex(8)}")

    @property
    def next_id(self) -> str:
        return f"{self.tag}-{len(self.lines)}"


class DeferredRun:
    """Works through the queue with batch jobs, and picks up those of an earlier invocation."""

    def __init__(
        self,
        handler: RequestHandler,
        api: BatchJobs,
        served: ServedModel,
        description: str,
        give_up_lost: bool,
    ) -> None:
        self._give_up_lost = give_up_lost
        self._handler = handler
        self._api = api
        self._served = served
        self._description, self._store = description, handler.job.store
        self._table = BatchJobTable(self._store)
        self._uploads = Uploads(self._store, handler.recipe)
        self._submitted: dict[str, Query] = {}
        self._most_queued = math.inf

    def adopt(self, queries: Iterable[Query]) -> list[Query]:
        """Take over the jobs of an earlier invocation, and return the queries that none covers."""
        for job in self._open_jobs():
            if job.id is None:
                self._recover(job)
        is_as_planned = all(job.closely_checked for job in self._open_jobs())
        if self._handler.inspector and not is_as_planned:
            # It was priced with fewer checks, or none, so their lack calls for no trial.
            self._handler.inspector.known.schedule.is_new = False
        covered = {key for job in self._open_jobs() for key in job.keys}
        by_key = {query.item.key: query for query in queries}
        self._submitted = {key: by_key.pop(key) for key in covered & by_key.keys()}
        return list(by_key.values())

    def submit(self, retries: RetryQueue) -> Settled:
        """Start the jobs, and leave them for a later `run` to collect."""
        with suppress(RequestFailed):  # That run will meet the fault again, and report it.
            yield from self._submit_all(retries)

    def run(self, retries: RetryQueue) -> Settled:
        try:
            yield from self._handler.take_up_unconfirmed(retries, lambda *_: False)
            while retries or self._open_jobs():
                try:
                    yield from self._submit_all(retries)
                except BudgetReached:
                    if not self._open_jobs():
                        raise
                yield from self._collect_all(retries)
                if not retries:
                    yield from self._handler.conclude(retries)
        except (ManyshotError, RequestFailed, KeyboardInterrupt) as error:
            self._handler.wind_down()
            yield from self._handler.conclude(retries)
            if not isinstance(error, KeyboardInterrupt):
                self._delete_uploads()
            if isinstance(error, RequestFailed):
                raise ModelError(str(error)) from error
            raise
        self._delete_uploads()

    def _open_jobs(self) -> list[BatchJob]:
        return self._table.of(self._handler.recipe)

    def _submit_all(self, retries: RetryQueue) -> Settled:
        draft, handles, room = _Draft(), None, self._most_queued
        try:
            while room and (prepared := (yield from self._handler.next_request(retries))):
                batch, request = prepared.queries, prepared.request
                if handles is None:
                    shared = self._handler.builder.pictures(prepared.subjects[0])
                    handles = self._upload(shared)
                line = self._api.line(draft.next_id, request, handles)
                too_full = draft.size + len(line) + 1 > self._api.max_bytes
                if too_full or len(draft.lines) == self._api.max_requests:
                    self._submit(draft)
                    draft = _Draft()
                    line = self._api.line(draft.next_id, request, handles)
                try:
                    self._add(draft, line, prepared)
                except BudgetReached:
                    retries.put_back(batch)
                    self._submit(draft)
                    raise
                room -= 1
            self._submit(draft)
        finally:
            if all(job.tag != draft.tag for job in self._open_jobs()):
                # Never sent, so its worst case is not owed.
                self._abandon(draft.tag, draft.requests)

    def _add(self, draft: _Draft, line: bytes, prepared: Prepared) -> None:
        reservation = self._handler.budget.reserve(prepared.request, BATCH_DISCOUNT)
        self._handler.note_sent(prepared, deferred=True)
        request = BatchRequest(slots=prepared.slots, ticket=astuple(reservation))
        draft.requests[draft.next_id] = request
        draft.lines.append(line)
        draft.size += len(line) + 1
        for query in prepared.queries:
            query.subject = None  # Hours may pass; only what fails is encoded again.
            self._submitted[query.item.key] = query

    def _submit(self, draft: _Draft) -> None:
        if not draft.lines:
            return
        inspector = self._handler.inspector
        job = BatchJob(
            tag=draft.tag,
            since=time.time(),
            recipe=self._handler.recipe,
            job=self._handler.job.key,
            description=self._description,
            requests=draft.requests,
            closely_checked=bool(inspector and inspector.known.schedule.is_new),
        )
        self._table.put(job)
        in_doubt = False

        def submit_once() -> str:
            nonlocal in_doubt
            if in_doubt and (found := self._api.find(draft.tag, job.since)):
                return found
            try:
                return self._api.submit(draft.lines, draft.tag)
            except RequestFailed as failure:
                in_doubt = in_doubt or failure.maybe_billed
                raise

        try:
            job.id = patiently(submit_once)
        except (ModelError, RequestFailed):
            if not in_doubt:
                self._abandon(draft.tag, draft.requests)
            raise
        self._table.put(job)
        logger.info(
            "Submitted batch job %s with %d requests. It can take a day: "
            "stop at any time, and run the same command later to collect it.",
            job.id,
            len(draft.lines),
        )

    def _recover(self, job: BatchJob) -> None:
        """A crash fell between recording a job and hearing its id."""
        job.id = patiently(lambda: self._api.find(job.tag, job.since))
        if job.id:
            self._table.put(job)
        else:
            self._abandon(job.tag, job.requests)

    def _abandon(self, tag: str, requests: Mapping[str, BatchRequest]) -> None:
        with self._store.writing():
            for request in requests.values():
                self._handler.budget.pay(Reservation(*request.ticket), Usage())
            self._table.delete(tag)

    def _collect_all(self, retries: RetryQueue) -> Settled:
        queued = sum(len(job.requests) for job in self._open_jobs())
        for pause in poll_pauses():
            for job in self._open_jobs():
                outcomes = patiently(partial(self._results, job)) if job.requests else {}
                if outcomes is None:
                    continue
                yield from self._collect(retries, job, outcomes)
                if outcomes and all(isinstance(one, NeverRan) for one in outcomes.values()):
                    self._queue_fewer_than(queued)
            if not self._open_jobs():
                return
            time.sleep(pause)

    def _queue_fewer_than(self, queued: int) -> None:
        """A job runs nothing when it passes the account's limit on queued tokens."""
        if queued == 1:
            raise ModelError(
                "The provider did not run even a batch job of one request; "
                "try again later, or without --batch-api."
            )
        self._most_queued = queued // 2

    def _collect(
        self, retries: RetryQueue, job: BatchJob, outcomes: Mapping[str, Outcome]
    ) -> Settled:
        missing = outcomes.get(BatchJobs.WHOLE_JOB) or RequestFailed(
            Fault.TRANSIENT, "The batch job's results lack this request.", maybe_billed=True
        )
        recorded = []
        with self._store.writing():
            for request_id, request in job.requests.items():
                outcome = outcomes.get(request_id, missing)
                self._handler.budget.settle(Reservation(*request.ticket), outcome)
                outcome = self._served.check(outcome)
                reading = self._handler.record(request.slots, outcome)
                recorded.append((request.keys, outcome, reading))
            if inspector := self._handler.inspector:
                inspector.withhold_if_doubtful([(keys, reading) for keys, _, reading in recorded])
            self._table.put(job.model_copy(update={"requests": {}}))
        try:
            patiently(lambda: self._api.discard(str(job.id)))
        except (ModelError, RequestFailed) as failure:
            logger.warning("The batch job %s could not be deleted. %s", job.id, failure)
        self._table.delete(job.tag)
        stopper: BaseException | None = None
        for keys, outcome, reading in recorded:
            try:
                yield from self._follow_up(retries, keys, outcome, reading)
            except (ManyshotError, KeyboardInterrupt) as error:
                # The other replies must still be kept or struck out.
                self._handler.wind_down()
                stopper = stopper or error
        if stopper:
            raise stopper

    def _follow_up(
        self, retries: RetryQueue, keys: Sequence[str], outcome: Outcome, reading: Reading
    ) -> Settled:
        # This invocation may cover fewer images than the one that submitted the job.
        wanted = [i for i, key in enumerate(keys) if key in self._submitted]
        batch = [self._submitted.pop(keys[i]) for i in wanted]
        if isinstance(outcome, NeverRan):  # No fault of theirs, and halving would cost more.
            retries.put_back(batch)
            return
        given = reading.answers
        answers = {new: given[old] for new, old in enumerate(wanted) if old in given}
        if isinstance(outcome, RequestFailed) and outcome.fault is Fault.RATE_LIMITED:
            outcome = RequestFailed(Fault.TRANSIENT, str(outcome))  # So that it is bounded.
        yield from self._handler.follow_up(
            retries, batch, outcome, replace(reading, answers=answers)
        )

    def _results(self, job: BatchJob) -> Mapping[str, Outcome] | None:
        try:
            return self._api.results(str(job.id))
        except HttpFailure as failure:
            # Google answers 403 for a file that is gone.
            if failure.status not in (HTTPStatus.NOT_FOUND, HTTPStatus.FORBIDDEN):
                raise
        # Another account's key finds nothing either, so paying again takes the user's word.
        gone = f"The batch job {job.id} or its results cannot be found with this key"
        if not self._give_up_lost:
            raise ModelError(f"{gone}; --retry-failed sends its requests again.")
        lost = RequestFailed(Fault.TRANSIENT, f"{gone}.", maybe_billed=True)
        return dict.fromkeys(job.requests, lost)

    def _upload(self, pictures: Iterable[Picture]) -> dict[str, str]:
        """Handles by picture key. One that is up there, and will outlast a job, is used again."""
        oldest = time.time() - (self._api.upload_seconds - _LONGEST_JOB_SECONDS)
        handles = self._uploads.made_after(oldest)
        missing = {picture.key: picture for picture in pictures if picture.key not in handles}

        def upload(picture: Picture) -> str:
            handle = patiently(lambda: self._api.upload(picture))
            self._uploads.add(handle, picture.key, time.time())
            return handle

        if missing:
            logger.info("Uploading %d examples.", len(missing))
        with ThreadPoolExecutor(_THREADS) as pool:
            return handles | dict(zip(missing, pool.map(upload, missing.values()), strict=True))

    def _delete_uploads(self) -> None:
        """Unless a job still needs them."""

        def delete(handle: str) -> None:
            patiently(lambda: self._api.delete_upload(handle))
            self._uploads.delete(handle)

        if self._open_jobs():
            return
        with suppress(ModelError, RequestFailed), ThreadPoolExecutor(_THREADS) as pool:
            list(pool.map(delete, self._uploads.handles()))
        if left := len(self._uploads.handles()):
            logger.warning("%d uploads are left with the provider; run again to delete them.", left)


def poll_pauses() -> Iterator[float]:
    """The seconds to wait between looks at a batch job, without end."""
    pause = FIRST_POLL_SECONDS
    while True:
        yield pause
        pause = min(pause * 1.5, _LONGEST_POLL_SECONDS)
