"""Batch jobs on the Gemini Developer API."""

import io
import logging
from collections.abc import Mapping, Sequence
from contextlib import suppress

from google import genai
from google.genai.types import File, JobState

from manyshot.prompt import Picture
from manyshot.providers.base import BatchJobs, NeverRan, Reply, Request, RequestFailed
from manyshot.providers.endpoint import Endpoint, HttpFailure
from manyshot.providers.gemini_format import read_reply, write_request
from manyshot.providers.model import Model
from manyshot.providers.transport import file_transfer
from manyshot.providers.wire import Json, json_line, json_records

logger = logging.getLogger(__name__)

_ENDED = (
    JobState.JOB_STATE_SUCCEEDED,
    JobState.JOB_STATE_PARTIALLY_SUCCEEDED,
    JobState.JOB_STATE_FAILED,
    JobState.JOB_STATE_CANCELLED,
    JobState.JOB_STATE_EXPIRED,
)
# Not a cancelled job, which is billed for what it had finished.
_RAN_NOTHING = (JobState.JOB_STATE_FAILED, JobState.JOB_STATE_EXPIRED)
# A result's error has a gRPC code, where a live call has an HTTP status.
_STATUSES = {3: 400, 5: 404, 7: 403, 8: 429, 9: 400, 11: 400, 14: 503, 16: 401}
_CANCELLED = 1


class GeminiBatches(BatchJobs):
    """Gemini's Batch API.

    A job does not report its input file, so its display name is the tag and that file.
    """

    max_bytes = 500_000_000  # The API takes 2 GB, but a job is put together in memory.
    max_requests = 50_000
    upload_seconds = 48 * 3600

    def __init__(self, client: genai.Client, endpoint: Endpoint, model: Model) -> None:
        self._client, self._endpoint, self._model = client, endpoint, model

    def upload(self, picture: Picture) -> str:
        return str(self._store(picture.data, picture.media_type).uri)

    def line(self, request_id: str, request: Request, uploads: Mapping[str, str]) -> bytes:
        body = write_request(self._model, request, uploads)
        return json_line({"key": request_id, "request": body})

    def submit(self, lines: Sequence[bytes], tag: str) -> str:
        file = str(self._store(b"\n".join(lines), "application/jsonl").name)
        with self._endpoint.exchange():
            batch = self._client.batches.create(
                model=self._model.id, src=file, config={"display_name": f"{tag} {file}"}
            )
            return str(batch.name)

    def find(self, tag: str, since: float | None = None) -> str | None:
        with self._endpoint.exchange():
            # The list's order is not documented, so `since` cannot cut it short.
            for batch in self._client.batches.list(config={"page_size": 100}):
                if (batch.display_name or "").startswith(f"{tag} files/"):
                    return batch.name
        return None

    def results(self, job: str) -> Mapping[str, Reply | RequestFailed] | None:
        with self._endpoint.exchange():
            batch = self._client.batches.get(name=job)
            if batch.state is None or batch.state not in _ENDED:
                return None
            if not batch.dest or not batch.dest.file_name:
                state = batch.state.name.removeprefix("JOB_STATE_").lower()
                logger.warning("The batch job %s ended as %s, with no results.", job, state)
                return {self.WHOLE_JOB: NeverRan()} if batch.state in _RAN_NOTHING else {}
            with file_transfer():
                lines = self._client.files.download(file=batch.dest.file_name)
            return {
                request_id: self._endpoint.outcome(self._result, record)
                for request_id, record in json_records(lines, "key")
            }

    def discard(self, job: str) -> None:
        with self._endpoint.deletion():
            batch = self._client.batches.get(name=job)
            if batch.display_name and " files/" in batch.display_name:
                self.delete_upload(batch.display_name.partition(" ")[2])
            if batch.dest and batch.dest.file_name:
                # The API may refuse to delete a file that it wrote itself.
                with suppress(HttpFailure):
                    self.delete_upload(batch.dest.file_name)
            self._client.batches.delete(name=job)

    def delete_upload(self, handle: str) -> None:
        with self._endpoint.deletion():
            self._client.files.delete(name=f"files/{handle.rpartition('/')[2]}")

    def _store(self, data: bytes, media_type: str) -> File:
        with self._endpoint.exchange(), file_transfer():
            return self._client.files.upload(
                file=io.BytesIO(data), config={"mime_type": media_type}
            )

    def _result(self, record: Json) -> Reply:
        if "response" in record:
            return read_reply(record["response"], self._endpoint)
        error = record.get("error") or record["status"]
        code = error.get("code", 0)
        if code == _CANCELLED:
            raise NeverRan
        raise self._endpoint.failure(code if code >= 400 else _STATUSES.get(code, 500), error)
