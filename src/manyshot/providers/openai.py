"""OpenAI's Responses API, live and in batch jobs."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any

import httpx2
import openai

from manyshot.core.prompt import Part, Picture
from manyshot.core.summary import Usage
from manyshot.providers.endpoint import CLOCK_SLACK, Endpoint, find_key, valid_url
from manyshot.providers.model import Model
from manyshot.providers.provider import (
    BatchJobs,
    NeverRan,
    Provider,
    Reply,
    Request,
    RequestFailed,
    Stop,
)
from manyshot.providers.transport import BoundedClient, file_transfer
from manyshot.providers.wire import (
    Counted,
    Json,
    count,
    fit_schema,
    has,
    json_line,
    json_records,
    prefix_key,
)

logger = logging.getLogger(__name__)

_URL = "https://api.openai.com/v1"
_INCOMPLETE = {"max_output_tokens": Stop.CUT_OFF, "content_filter": Stop.REFUSED}
_ERROR_STATUSES = {"server_error": 500, "rate_limit_exceeded": 429}
_NEVER_RAN = ("batch_expired", "batch_cancelled")


class OpenAI(Provider):
    """OpenAI's Responses API."""

    def __init__(self, model: Model) -> None:
        key = find_key(model, "OPENAI_API_KEY")
        url = valid_url(model.base_url or _URL)
        self._model = model
        self._endpoint = Endpoint(url, key, (openai.APIError,))
        self._client = openai.OpenAI(
            api_key=key,
            base_url=self._endpoint.address,
            max_retries=0,
            http_client=BoundedClient(url, model.timeout),
        )
        self.batches = _Batches(self._client, self._endpoint, model)

    def send(self, request: Request) -> Reply:
        # Left out, the tier is the project's, which may cost more than the listed price.
        body = _body(self._model, request, {}) | {"service_tier": "default"}
        with self._endpoint.exchange():
            response = self._client.post("/responses", body=body, cast_to=httpx2.Response)
            return _reply(response.json(), self._endpoint)

    def close(self) -> None:
        self._client.close()


class _Batches(BatchJobs):
    """OpenAI's Batch API."""

    max_bytes = 200_000_000
    max_requests = 50_000
    upload_seconds = 7 * 24 * 3600

    def __init__(self, client: openai.OpenAI, endpoint: Endpoint, model: Model) -> None:
        self._client, self._endpoint, self._model = client, endpoint, model

    def upload(self, picture: Picture) -> str:
        name = picture.media_type.replace("/", ".")
        return self._store((name, picture.data, picture.media_type), "vision")

    def line(self, request_id: str, request: Request, uploads: Mapping[str, str]) -> bytes:
        body = _body(self._model, request, uploads)
        return json_line(
            {"custom_id": request_id, "method": "POST", "url": "/v1/responses", "body": body}
        )

    def submit(self, lines: Sequence[bytes], tag: str) -> str:
        file = self._store(("requests.jsonl", b"\n".join(lines), "application/jsonl"), "batch")
        with self._endpoint.exchange():
            return self._client.batches.create(
                input_file_id=file,
                endpoint="/v1/responses",
                completion_window="24h",
                metadata={"manyshot": tag},
                output_expires_after={"anchor": "created_at", "seconds": 30 * 24 * 3600},
            ).id

    def find(self, tag: str, since: float | None = None) -> str | None:
        with self._endpoint.exchange():
            for batch in self._client.batches.list(limit=100):  # Newest first.
                if (batch.metadata or {}).get("manyshot") == tag:
                    return batch.id
                if since and batch.created_at < since - CLOCK_SLACK:
                    break
        return None

    def results(self, job: str) -> Mapping[str, Reply | RequestFailed] | None:
        with self._endpoint.exchange():
            batch = self._client.batches.retrieve(job)
            if batch.status not in ("completed", "failed", "expired", "cancelled"):
                return None
            if batch.errors and batch.errors.data:
                reason = self._endpoint.quote(batch.errors.data[0].message or "")
                logger.warning("The batch job %s failed: %s.", job, reason)
            # The output comes last, so that a billed reply wins over an error with its id.
            files = [file for file in (batch.error_file_id, batch.output_file_id) if file]
            completed = batch.request_counts.completed if batch.request_counts else None
            failed_validation = batch.status == "failed" and not completed
            if not files and (
                failed_validation or (batch.status != "completed" and completed == 0)
            ):
                return {self.WHOLE_JOB: NeverRan()}
            return {
                request_id: self._endpoint.outcome(self._result, record)
                for file in files
                for request_id, record in json_records(self._download(file), "custom_id")
            }

    def discard(self, job: str) -> None:
        with self._endpoint.deletion():
            batch = self._client.batches.retrieve(job)
            for file in (batch.input_file_id, batch.output_file_id, batch.error_file_id):
                if file:
                    self.delete_upload(file)

    def delete_upload(self, handle: str) -> None:
        with self._endpoint.deletion():
            self._client.files.delete(handle)

    def _download(self, file: str) -> bytes:
        with file_transfer():
            return self._client.files.content(file).content

    def _store(self, file: tuple[str, bytes, str], purpose: openai.types.FilePurpose) -> str:
        with self._endpoint.exchange(), file_transfer():
            return self._client.files.create(
                file=file,
                purpose=purpose,
                expires_after={"anchor": "created_at", "seconds": self.upload_seconds},
            ).id

    def _result(self, record: Json) -> Reply:
        response = record.get("response")
        if not response:
            if record["error"].get("code") in _NEVER_RAN:
                raise NeverRan
            return _reply(record, self._endpoint)
        if response["status_code"] != 200:
            raise self._endpoint.failure(response["status_code"], response["body"])
        return _reply(response["body"], self._endpoint)


def _body(model: Model, request: Request, uploads: Mapping[str, str]) -> Json:
    profile, prompt = model.profile, request.prompt
    content = [_part(part, profile.detail, uploads) for part in prompt.parts]
    body: Json = {
        "model": model.id,
        "input": [{"role": "user", "content": content}],
        "max_output_tokens": max(request.max_output_tokens, 16),  # The least that it takes.
        "store": False,
    }
    if profile.caching == "breakpoint" or profile.write_premium > 1:
        # By default the whole request is written to the cache, at a premium, and never read.
        body["prompt_cache_options"] = {"mode": "explicit"}
    if request.cache and prompt.prefix:
        body["prompt_cache_key"] = prefix_key(prompt.prefix)
        if profile.caching == "breakpoint":
            content[len(prompt.prefix) - 1]["prompt_cache_breakpoint"] = {"mode": "explicit"}
    if profile.temperature:
        body["temperature"] = 0
    if profile.effort:
        body["reasoning"] = {"effort": profile.effort}
    if prompt.schema:
        schema = fit_schema(prompt.schema, max_enum=1000)
        body["text"] = {
            "format": {"type": "json_schema", "name": "answers", "strict": True, "schema": schema}
        }
    return body


def _part(part: Part, detail: str, uploads: Mapping[str, str]) -> Json:
    if isinstance(part, str):
        return {"type": "input_text", "text": part}
    handle = uploads.get(part.key)
    source = {"file_id": handle} if handle else {"image_url": part.data_url}
    return {"type": "input_image", "detail": detail or "auto", **source}


def _reply(response: Json, endpoint: Endpoint) -> Reply:
    usage = response.get("usage")
    if error := response.get("error"):
        failure = endpoint.failure(_ERROR_STATUSES.get(error.get("code"), 400), error)
        failure.maybe_billed |= bool(usage)
        raise failure
    parts = [
        part
        for item in response["output"]
        if item["type"] == "message" and item.get("phase") != "commentary"
        for part in item["content"]
    ]
    if any(part["type"] == "refusal" for part in parts):
        stop = Stop.REFUSED
    elif response["status"] == "completed":
        stop = Stop.FINISHED
    else:
        reason = (response.get("incomplete_details") or {}).get("reason", "")
        stop = _INCOMPLETE.get(reason, Stop.FAILED)
    text = "".join(part["text"] for part in parts if part["type"] == "output_text")
    thinking = "".join(
        part.get("text", "")
        for item in response["output"]
        if item["type"] == "reasoning"
        for part in item.get("content") or ()
    )
    return endpoint.replies.make(text, stop, lambda: _usage(usage), response.get("model"), thinking)


def _usage(usage: Any) -> Counted:
    if not has(usage, "input_tokens"):
        return Usage(), False
    counts = Usage(
        input_tokens=count(usage, "input_tokens"),
        cached_tokens=count(usage.get("input_tokens_details"), "cached_tokens"),
        cache_write_tokens=count(usage.get("input_tokens_details"), "cache_write_tokens"),
        output_tokens=count(usage, "output_tokens"),
        reasoning_tokens=count(usage.get("output_tokens_details"), "reasoning_tokens"),
    )
    return counts, has(usage, "output_tokens")
