"""Anthropic's Messages API, live and in batch jobs."""

import hashlib
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import anthropic
import httpx2

from manyshot.core.prompt import Part, Picture
from manyshot.core.summary import Usage
from manyshot.providers.endpoint import CLOCK_SLACK, Endpoint, find_key, valid_url
from manyshot.providers.model import Model
from manyshot.providers.provider import (
    BatchJobs,
    Fault,
    NeverRan,
    Provider,
    Reply,
    Request,
    RequestFailed,
    Stop,
)
from manyshot.providers.transport import BoundedClient, file_transfer
from manyshot.providers.wire import Counted, Json, count, fit_schema, has, json_line, json_records

_URL = "https://api.anthropic.com"
_MARK = re.compile(r"^tag[0-9a-f]{12}_")
_STOPS = {
    "end_turn": Stop.FINISHED,
    "max_tokens": Stop.CUT_OFF,
    "model_context_window_exceeded": Stop.CUT_OFF,
    "refusal": Stop.REFUSED,
}
_UNSUPPORTED = frozenset(
    {"minimum", "maximum", "minItems", "maxItems", "uniqueItems", "minLength", "maxLength"}
)
# In a batch job's results an error has a type but no status.
_ERROR_STATUSES = {
    "invalid_request_error": 400,
    "authentication_error": 401,
    "billing_error": 402,
    "permission_error": 403,
    "not_found_error": 404,
    "request_too_large": 413,
    "rate_limit_error": 429,
}


class _Http(BoundedClient, anthropic.DefaultHttpxClient):
    """With the SDK's TCP keep-alive, which holds a connection open through a long reply."""


class Anthropic(Provider):
    """Anthropic's Messages API."""

    def __init__(self, model: Model) -> None:
        key = find_key(model, "ANTHROPIC_API_KEY")
        url = valid_url(model.base_url or _URL)
        self._model = model
        self._endpoint = Endpoint(url, key, (anthropic.APIError,))
        self._client = anthropic.Anthropic(
            api_key=key,
            base_url=self._endpoint.address,
            max_retries=0,
            open_telemetry=False,  # Or it sends spans to any tracer in the process.
            http_client=_Http(url, model.timeout),
        )
        self.batches = _Batches(self._client, self._endpoint, model)

    def send(self, request: Request) -> Reply:
        body = _body(self._model, request, {})
        with self._endpoint.exchange():
            response = self._client.post("/v1/messages", body=body, cast_to=httpx2.Response)
            return _reply(response.json(), self._endpoint)

    def close(self) -> None:
        self._client.close()


class _Batches(BatchJobs):
    """Anthropic's Message Batches API.

    A job has no field for a tag, so a mark goes in front of its first request's id.
    """

    max_bytes = 255_000_000
    max_requests = 100_000
    upload_seconds = 7 * 24 * 3600

    def __init__(self, client: anthropic.Anthropic, endpoint: Endpoint, model: Model) -> None:
        self._client, self._endpoint, self._model = client, endpoint, model
        self._jobs = client.messages.batches

    def upload(self, picture: Picture) -> str:
        file = (picture.media_type.replace("/", "."), picture.data, picture.media_type)
        with self._endpoint.exchange(), file_transfer():
            return self._client.files.upload(file=file, expires_in_seconds=self.upload_seconds).id

    def line(self, request_id: str, request: Request, uploads: Mapping[str, str]) -> bytes:
        return json_line({"custom_id": request_id, "params": _body(self._model, request, uploads)})

    def submit(self, lines: Sequence[bytes], tag: str) -> str:
        first = json.loads(lines[0])
        first["custom_id"] = _mark(tag) + first["custom_id"]
        content = b'{"requests":[%b]}' % b",".join([json_line(first), *lines[1:]])
        with self._endpoint.exchange(), file_transfer():
            job = self._client.post(
                "/v1/messages/batches", content=content, cast_to=httpx2.Response
            )
            return str(job.json()["id"])

    def find(self, tag: str, since: float | None = None) -> str | None:
        mark, undecided = _mark(tag), False
        with self._endpoint.exchange():
            for batch in self._jobs.list(limit=100):  # Newest first.
                delay = batch.created_at.timestamp() - since if since else 0
                if delay < -CLOCK_SLACK:
                    break
                if delay > self._model.timeout + CLOCK_SLACK or batch.archived_at:
                    continue
                if batch.processing_status != "ended":
                    undecided = True
                elif any(name.startswith(mark) for name, _ in self._records(batch.id)):
                    return batch.id
        if undecided:
            raise RequestFailed(
                Fault.TRANSIENT,
                "A batch job may have been submitted, and Anthropic does not show whose a job is "
                "until it has ended: run the same command later.",
            )
        return None

    def results(self, job: str) -> Mapping[str, Reply | RequestFailed] | None:
        with self._endpoint.exchange():
            if self._jobs.retrieve(job).processing_status != "ended":
                return None
            return {
                _MARK.sub("", request_id): self._endpoint.outcome(self._result, record)
                for request_id, record in self._records(job)
            }

    def discard(self, job: str) -> None:
        with self._endpoint.deletion():
            self._jobs.delete(job)

    def delete_upload(self, handle: str) -> None:
        with self._endpoint.deletion():
            self._client.files.delete(handle)

    def _records(self, job: str) -> Iterator[tuple[str, Json]]:
        # The SDK's own method follows `results_url`, which would step around a base URL.
        path = f"/v1/messages/batches/{job}/results"
        with file_transfer():
            return json_records(
                self._client.get(path, cast_to=httpx2.Response).content, "custom_id"
            )

    def _result(self, record: Json) -> Reply:
        result = record["result"]
        if result["type"] == "succeeded":
            return _reply(result["message"], self._endpoint)
        if result["type"] in ("expired", "canceled"):
            raise NeverRan
        error = result["error"]["error"]
        failure = self._endpoint.failure(_ERROR_STATUSES.get(error["type"], 500), error)
        failure.maybe_billed = False
        raise failure


def _mark(tag: str) -> str:
    return f"tag{hashlib.sha256(tag.encode()).hexdigest()[:12]}_"


def _body(model: Model, request: Request, uploads: Mapping[str, str]) -> Json:
    profile, prompt = model.profile, request.prompt
    content = [_part(part, uploads) for part in prompt.parts]
    if request.cache and prompt.prefix and profile.caching == "breakpoint":
        content[len(prompt.prefix) - 1]["cache_control"] = {"type": "ephemeral"}
    body: Json = {
        "model": model.id,
        "messages": [{"role": "user", "content": content}],
        "max_tokens": request.max_output_tokens,
    }
    output: Json = {}
    if profile.effort == "none":
        body["thinking"] = {"type": profile.thinking_off}
    elif profile.effort:
        body["thinking"] = {"type": "adaptive"}
        output["effort"] = profile.effort
    if prompt.schema:
        schema = fit_schema(prompt.schema, max_enum=250, unsupported=_UNSUPPORTED)
        output["format"] = {"type": "json_schema", "schema": schema}
    if output:
        body["output_config"] = output
    return body


def _part(part: Part, uploads: Mapping[str, str]) -> Json:
    if isinstance(part, str):
        return {"type": "text", "text": part}
    if handle := uploads.get(part.key):
        return {"type": "image", "source": {"type": "file", "file_id": handle}}
    source = {"type": "base64", "media_type": part.media_type, "data": part.base64}
    return {"type": "image", "source": source}


def _reply(message: Json, endpoint: Endpoint) -> Reply:
    text = "".join(block["text"] for block in message["content"] if block["type"] == "text")
    stop = _STOPS.get(message["stop_reason"], Stop.FAILED)
    return endpoint.replies.make(
        text, stop, lambda: _usage(message.get("usage")), message.get("model")
    )


def _usage(usage: Any) -> Counted:
    if not has(usage, "input_tokens"):
        return Usage(), False
    read = count(usage, "cache_read_input_tokens")
    written = count(usage, "cache_creation_input_tokens")
    counts = Usage(
        input_tokens=count(usage, "input_tokens") + read + written,
        cached_tokens=read,
        cache_write_tokens=written,
        output_tokens=count(usage, "output_tokens"),
        reasoning_tokens=count(usage.get("output_tokens_details"), "thinking_tokens"),
    )
    return counts, has(usage, "output_tokens")
