"""Sending requests through a provider's batch API. Every step is on disk, so a run can stop."""

from __future__ import annotations

import logging
import math
import secrets
import time
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import astuple, dataclass, field, replace
from functools import partial
from http import HTTPStatus
from typing import Any

from manyshot.core.errors import BudgetReached, ManyshotError, ModelError
from manyshot.core.items import Question
from manyshot.core.prompt import Picture
from manyshot.core.summary import Usage
from manyshot.labelers.prompted.sending.budget import Reservation
from manyshot.labelers.prompted.sending.handler import Prepared, RequestHandler, Settled
from manyshot.labelers.prompted.sending.rate import patiently
from manyshot.labelers.prompted.sending.retries import Query, RetryQueue
from manyshot.labelers.prompted.sending.sender import Outcome, ServedModel
from manyshot.labelers.prompted.spot_checks.known import Reading, Slot
from manyshot.providers.base import BatchJobs, Fault, NeverRan, RequestFailed
from manyshot.providers.endpoint import HttpFailure
from manyshot.providers.prices import BATCH_DISCOUNT
from manyshot.store import Store
from manyshot.store.notes import Notes

logger = logging.getLogger(__name__)

FIRST_POLL_SECONDS = 1.0
_LONGEST_POLL_SECONDS = 60


_LONGEST_JOB_SECONDS = 26 * 3600
_THREADS = 4


@dataclass
class _Draft:
    """A job that is being filled."""

    lines: list[bytes] = field(default_factory=list)
    requests: dict[str, Any] = field(default_factory=dict)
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
        submissions: Submissions,
        served: ServedModel,
        give_up_lost: bool,
    ) -> None:
        self._give_up_lost = give_up_lost
        self._handler = handler
        self._api = api
        self._served = served
        self._jobs = submissions.jobs
        self._submissions = submissions
        self._submitted: dict[str, Query] = {}
        self._most_queued = math.inf

    def adopt(self, queries: Iterable[Query]) -> list[Query]:
        """Take over the jobs of an earlier invocation, and return the queries that none covers."""
        for tag, job in self._jobs.all().items():
            if job["id"] is None:
                self._recover(tag, job)
        is_as_planned = all(job.get("closely_checked") for job in self._jobs.all().values())
        if self._handler.inspector and not is_as_planned:
            # It was priced with fewer checks, or none, so their lack calls for no trial.
            self._handler.inspector.known.schedule.is_new = False
        requests = (r for job in self._jobs.all().values() for r in job["requests"].values())
        covered = {key for request in requests for key in request["keys"]}
        by_key = {query.item.key: query for query in queries}
        self._submitted = {key: by_key.pop(key) for key in covered & by_key.keys()}
        return list(by_key.values())

    def submit(self, retries: RetryQueue) -> Settled:
        """Start the jobs, and leave them for a later `run` to collect."""
        with suppress(RequestFailed):  # That run will meet the fault again, and report it.
            yield from self._submit_all(retries)

    def run(self, retries: RetryQueue) -> Settled:
        try:
            while retries or self._jobs.all():
                try:
                    yield from self._submit_all(retries)
                except BudgetReached:
                    if not self._jobs.all():
                        raise
                yield from self._collect_all(retries)
                if not retries:
                    yield from self._handler.conclude(retries)
        except (ManyshotError, RequestFailed, KeyboardInterrupt) as error:
            self._handler.wind_down()
            yield from self._handler.conclude(retries)
            if not isinstance(error, KeyboardInterrupt):
                self._submissions.delete_uploads(self._api)
            if isinstance(error, RequestFailed):
                raise ModelError(str(error)) from error
            raise
        self._submissions.delete_uploads(self._api)

    def _submit_all(self, retries: RetryQueue) -> Settled:
        draft, handles, room = _Draft(), None, self._most_queued
        try:
            while room and (prepared := (yield from self._handler.next_request(retries))):
                batch, request = prepared.queries, prepared.request
                if handles is None:
                    shared = self._handler.builder.pictures(prepared.subjects[0])
                    handles = self._submissions.upload(self._api, shared)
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
            if draft.tag not in self._jobs.all():  # Never sent, so its worst case is not owed.
                self._abandon(draft.tag, draft.requests)

    def _add(self, draft: _Draft, line: bytes, prepared: Prepared) -> None:
        reservation = self._handler.budget.reserve(prepared.request, BATCH_DISCOUNT)
        self._handler.note_sent(prepared, deferred=True)
        draft.requests[draft.next_id] = _noted(prepared.slots) | {"ticket": astuple(reservation)}
        draft.lines.append(line)
        draft.size += len(line) + 1
        for query in prepared.queries:
            query.subject = None  # Hours may pass; only what fails is encoded again.
            self._submitted[query.item.key] = query

    def _submit(self, draft: _Draft) -> None:
        if not draft.lines:
            return
        job: dict[str, Any] = {"id": None, "since": time.time(), "requests": draft.requests}
        inspector = self._handler.inspector
        job["closely_checked"] = bool(inspector and inspector.known.schedule.is_new)
        self._jobs.put(draft.tag, job)
        in_doubt = False

        def submit_once() -> str:
            nonlocal in_doubt
            if in_doubt and (found := self._api.find(draft.tag, job["since"])):
                return found
            try:
                return self._api.submit(draft.lines, draft.tag)
            except RequestFailed as failure:
                in_doubt = in_doubt or failure.maybe_billed
                raise

        try:
            job_id = patiently(submit_once)
        except (ModelError, RequestFailed):
            if not in_doubt:
                self._abandon(draft.tag, draft.requests)
            raise
        self._jobs.put(draft.tag, job | {"id": job_id})
        logger.info(
            "Submitted batch job %s with %d requests. It can take a day: "
            "stop at any time, and run the same command later to collect it.",
            job_id,
            len(draft.lines),
        )

    def _recover(self, tag: str, job: dict[str, Any]) -> None:
        """A crash fell between noting a job and hearing its id."""
        if job_id := patiently(lambda: self._api.find(tag, job["since"])):
            self._jobs.put(tag, job | {"id": job_id})
        else:
            self._abandon(tag, job["requests"])

    def _abandon(self, tag: str, requests: Mapping[str, Any]) -> None:
        with self._handler.store.writing():
            for request in requests.values():
                self._handler.budget.pay(Reservation(*request["ticket"]), Usage())
            self._jobs.delete(tag)

    def _collect_all(self, retries: RetryQueue) -> Settled:
        pause = FIRST_POLL_SECONDS
        queued = sum(len(job["requests"]) for job in self._jobs.all().values())
        while True:
            for tag, job in self._jobs.all().items():
                outcomes = patiently(partial(self._results, job)) if job["requests"] else {}
                if outcomes is None:
                    continue
                yield from self._collect(retries, tag, job, outcomes)
                if outcomes and all(isinstance(one, NeverRan) for one in outcomes.values()):
                    self._queue_fewer_than(queued)
            if not self._jobs.all():
                return
            time.sleep(pause)
            pause = min(pause * 1.5, _LONGEST_POLL_SECONDS)

    def _queue_fewer_than(self, queued: int) -> None:
        """A job runs nothing when it passes the account's limit on queued tokens."""
        if queued == 1:
            raise ModelError(
                "The provider did not run even a batch job of one request; "
                "try again later, or without --batch-api."
            )
        self._most_queued = queued // 2

    def _collect(
        self, retries: RetryQueue, tag: str, job: dict[str, Any], outcomes: Mapping[str, Outcome]
    ) -> Settled:
        missing = outcomes.get(BatchJobs.WHOLE_JOB) or RequestFailed(
            Fault.TRANSIENT, "The batch job's results lack this request.", maybe_billed=True
        )
        recorded = []
        with self._handler.store.writing():
            for request_id, request in job["requests"].items():
                outcome = outcomes.get(request_id, missing)
                self._handler.budget.settle(Reservation(*request["ticket"]), outcome)
                outcome = self._served.check(outcome)
                reading = self._handler.record(_slots_of(request), outcome)
                recorded.append((request["keys"], outcome, reading))
            if inspector := self._handler.inspector:
                inspector.withhold_if_doubtful([(keys, reading) for keys, _, reading in recorded])
            self._jobs.put(tag, job | {"requests": {}})
        try:
            patiently(lambda: self._api.discard(job["id"]))
        except (ModelError, RequestFailed) as failure:
            logger.warning("The batch job %s could not be deleted. %s", job["id"], failure)
        self._jobs.delete(tag)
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

    def _results(self, job: dict[str, Any]) -> Mapping[str, Outcome] | None:
        try:
            return self._api.results(job["id"])
        except HttpFailure as failure:
            # Google answers 403 for a file that is gone.
            if failure.status not in (HTTPStatus.NOT_FOUND, HTTPStatus.FORBIDDEN):
                raise
        # Another account's key finds nothing either, so paying again takes the user's word.
        gone = f"The batch job {job['id']} or its results cannot be found with this key"
        if not self._give_up_lost:
            raise ModelError(f"{gone}; --retry-failed sends its requests again.")
        lost = RequestFailed(Fault.TRANSIENT, f"{gone}.", maybe_billed=True)
        return dict.fromkeys(job["requests"], lost)


class Submissions:
    """The store's notes of one recipe's open batch jobs and uploads."""

    def __init__(self, store: Store, recipe: str) -> None:
        self.jobs = Notes(store, f"batch-jobs:{recipe}")
        self._uploads = Notes(store, f"batch-uploads:{recipe}")

    def __bool__(self) -> bool:
        return bool(self.jobs.all() or self._uploads.all())

    def upload(self, api: BatchJobs, pictures: Iterable[Picture]) -> dict[str, str]:
        """Handles by picture key. One that is up there, and will outlast a job, is used again."""
        oldest = time.time() - (api.upload_seconds - _LONGEST_JOB_SECONDS)
        noted = self._uploads.all().items()
        handles = {note["picture"]: handle for handle, note in noted if note["time"] > oldest}
        missing = {picture.key: picture for picture in pictures if picture.key not in handles}

        def upload(picture: Picture) -> str:
            handle = patiently(lambda: api.upload(picture))
            self._uploads.put(handle, {"picture": picture.key, "time": time.time()})
            return handle

        if missing:
            logger.info("Uploading %d examples.", len(missing))
        with ThreadPoolExecutor(_THREADS) as pool:
            return handles | dict(zip(missing, pool.map(upload, missing.values()), strict=True))

    def delete_uploads(self, api: BatchJobs) -> None:
        """Unless a job still needs them."""

        def delete(handle: str) -> None:
            patiently(lambda: api.delete_upload(handle))
            self._uploads.delete(handle)

        if self.jobs.all():
            return
        with suppress(ModelError, RequestFailed), ThreadPoolExecutor(_THREADS) as pool:
            list(pool.map(delete, self._uploads.all()))
        if left := len(self._uploads.all()):
            logger.warning("%d uploads are left with the provider; run again to delete them.", left)


def _noted(slots: Sequence[Slot]) -> dict[str, Any]:
    """A request as its job's note holds it. Notes from before spot checks have no `checks`."""
    queries = [slot for slot in slots if not slot.is_check]
    return {
        "keys": [slot.key for slot in queries],
        "questions": [slot.question and astuple(slot.question) for slot in queries],
        "checks": [
            (place, slot.key, slot.question and astuple(slot.question), slot.expected)
            for place, slot in enumerate(slots)
            if slot.is_check
        ],
    }


def _slots_of(request: Mapping[str, Any]) -> list[Slot]:
    def question(noted: Any) -> Question | None:
        return Question(noted[0], tuple(noted[1])) if noted else None

    slots = list(map(Slot, request["keys"], map(question, request["questions"])))
    for place, key, asked, expected in request.get("checks", ()):
        labels = None if expected is None else tuple(expected)
        slots.insert(place, Slot(key, question(asked), True, labels))
    return slots
