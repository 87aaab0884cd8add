"""Gemini, through the Developer API or Vertex: live, with cache resources, and in batch jobs."""

import io
import json
import logging
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import httpx2
from google import genai
from google.auth import exceptions as auth_errors
from google.genai import errors, types
from google.genai.types import File, JobState

from manyshot.core.errors import InputError
from manyshot.core.prompt import Part, Picture
from manyshot.core.summary import Usage
from manyshot.providers.endpoint import Endpoint, HttpFailure, find_key, valid_url
from manyshot.providers.model import Model
from manyshot.providers.provider import (
    BatchJobs,
    CachedPrefix,
    Fault,
    NeverRan,
    PrefixCaches,
    Provider,
    Reply,
    Request,
    RequestFailed,
    Stop,
)
from manyshot.providers.transport import BoundedClient, file_transfer, tls_context
from manyshot.providers.wire import (
    Counted,
    Json,
    as_tokens,
    count,
    fit_schema,
    has,
    json_line,
    json_records,
)

logger = logging.getLogger(__name__)

_HOSTS = {"gemini": "generativelanguage.googleapis.com", "vertex": "aiplatform.googleapis.com"}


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

_REFUSALS = (
    *("SAFETY", "RECITATION", "BLOCKLIST", "PROHIBITED_CONTENT", "SPII", "MODEL_ARMOR"),
    *("IMAGE_SAFETY", "IMAGE_PROHIBITED_CONTENT", "IMAGE_RECITATION", "ESCALATION"),
)
_STOPS = {
    "STOP": Stop.FINISHED,
    "MAX_TOKENS": Stop.CUT_OFF,
    "CONTINUATION": Stop.CUT_OFF,
    **dict.fromkeys(_REFUSALS, Stop.REFUSED),
}
# Bounds multiply the states of its decoder, and too many get the schema rejected.
_UNSUPPORTED = frozenset({"minimum", "maximum", "maxItems", "uniqueItems"})


class Gemini(Provider):
    """Google's generateContent API, by key or on Vertex AI."""

    def __init__(self, model: Model) -> None:
        vertex = model.provider == "vertex"
        account = _vertex_account(model) if vertex else _developer_account(model)
        url = valid_url(model.base_url or f"https://{_HOSTS[model.provider]}")
        self._model = model
        self._endpoint = _GoogleEndpoint(
            url, account.get("api_key", ""), (errors.APIError, auth_errors.GoogleAuthError)
        )
        self._http = BoundedClient(url, model.timeout)
        options = types.HttpOptions(
            base_url=self._endpoint.address if model.base_url else None,
            # The Developer API's default, v1, has no cache resources.
            api_version="v1beta1" if vertex else "v1beta",
            timeout=round(model.timeout * 1000),
            httpx_client=self._http,
            # Never used, but the SDK's own would fail on a proxy that it cannot work with.
            httpx_async_client=httpx2.AsyncClient(trust_env=False, verify=tls_context()),
            async_client_args={"ssl": tls_context()},  # Or it reads the certificates twice more.
        )
        self._client = genai.Client(vertexai=vertex, http_options=options, **account)
        # On Vertex a cache resource belongs to a project, and a bare key names none.
        if not vertex or "project" in account:
            self.caches = _Caches(self._client, self._endpoint, model)
        if not vertex:
            self.batches = _Batches(self._client, self._endpoint, model)

    def send(self, request: Request) -> Reply:
        config = types.GenerateContentConfig(
            automatic_continuation=False,
            automatic_function_calling=types.AutomaticFunctionCallingConfig(disable=True),
            should_return_http_response=True,
            http_options=types.HttpOptions(extra_body=_body(self._model, request, {})),
        )
        with self._endpoint.exchange():
            response: Any = self._client.models.generate_content(
                model=self._model.id, contents="Replaced by extra_body.", config=config
            )
            return _reply(json.loads(response.sdk_http_response.body), self._endpoint)

    def close(self) -> None:
        self._client.close()
        self._http.close()


class _Caches(PrefixCaches):
    """Gemini's explicit context caches."""

    def __init__(self, client: genai.Client, endpoint: Endpoint, model: Model) -> None:
        self._client, self._endpoint, self._model = client, endpoint, model

    def create(self, prefix: Sequence[Part], seconds: int) -> CachedPrefix:
        contents = _contents(self._model, prefix, {})
        config = types.CreateCachedContentConfig(
            display_name="manyshot",
            ttl=f"{seconds}s",
            http_options=types.HttpOptions(extra_body={"contents": contents}),
        )
        with self._endpoint.exchange():
            cache: Any = self._client.caches.create(model=self._model.id, config=config)
            tokens = as_tokens(cache.usage_metadata.total_token_count, "totalTokenCount")
            return CachedPrefix(cache.name, tokens)

    def extend(self, name: str, seconds: int) -> None:
        with self._endpoint.exchange():
            self._client.caches.update(name=name, config={"ttl": f"{seconds}s"})

    def delete(self, name: str) -> None:
        with self._endpoint.deletion():
            self._client.caches.delete(name=name)


class _GoogleEndpoint(Endpoint):
    """An endpoint that also knows Google's ways to fail."""

    def _translate(self, error: Exception) -> RequestFailed:
        if isinstance(error, auth_errors.TransportError):
            return RequestFailed(Fault.UNREACHABLE, "Google's sign-in server cannot be reached.")
        if isinstance(error, auth_errors.GoogleAuthError):
            return RequestFailed(
                Fault.FATAL,
                "The Google Cloud credentials are missing or have expired: "
                "run gcloud auth application-default login.",
            )
        return super()._translate(error)


def _developer_account(model: Model) -> dict[str, Any]:
    return {"api_key": find_key(model, "GEMINI_API_KEY", "GOOGLE_API_KEY")}


def _vertex_account(model: Model) -> dict[str, Any]:
    """A project signs in with default credentials, unless the model names a key of its own."""
    account = {}
    if project := os.environ.get("GOOGLE_CLOUD_PROJECT"):
        location = os.environ.get("GOOGLE_CLOUD_LOCATION") or "global"
        account = {"project": project, "location": location}
    if model.api_key_env or not project:
        account["api_key"] = find_key(model, "GOOGLE_API_KEY", required=False)
        if not account["api_key"]:
            raise InputError(
                f"{model.name} needs a project in the environment variable GOOGLE_CLOUD_PROJECT, "
                "or a key in GOOGLE_API_KEY."
            )
    return account


class _Batches(BatchJobs):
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
        body = _body(self._model, request, uploads)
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
            return _reply(record["response"], self._endpoint)
        error = record.get("error") or record["status"]
        code = error.get("code", 0)
        if code == _CANCELLED:
            raise NeverRan
        raise self._endpoint.failure(code if code >= 400 else _STATUSES.get(code, 500), error)


def _body(model: Model, request: Request, uploads: Mapping[str, str]) -> Json:
    profile, prompt = model.profile, request.prompt
    config: Json = {"maxOutputTokens": request.max_output_tokens, "seed": request.seed % 2**31}
    if profile.temperature:
        config["temperature"] = 0
    if profile.effort == "none":
        config["thinkingConfig"] = {"thinkingBudget": 0}
    elif profile.effort:
        config["thinkingConfig"] = {"thinkingLevel": profile.effort.upper()}
    if prompt.schema:
        config["responseMimeType"] = "application/json"
        config["responseJsonSchema"] = fit_schema(
            prompt.schema, max_enum=100, unsupported=_UNSUPPORTED
        )
    parts = prompt.suffix if request.cache_name else prompt.parts
    body: Json = {"contents": _contents(model, parts, uploads), "generationConfig": config}
    if request.cache_name:
        body["cachedContent"] = request.cache_name
    if model.provider == "gemini":  # Vertex has no such field.
        body["store"] = False
    return body


def _contents(model: Model, parts: Sequence[Part], uploads: Mapping[str, str]) -> list[Json]:
    # A cache resource has no generation config, so the resolution goes on each image.
    detail = model.profile.detail.upper()
    resolution = {"mediaResolution": {"level": f"MEDIA_RESOLUTION_{detail}"}} if detail else {}

    def write(part: Part) -> Json:
        if isinstance(part, str):
            return {"text": part}
        if uri := uploads.get(part.key):
            return {"fileData": {"mimeType": part.media_type, "fileUri": uri}, **resolution}
        return {"inlineData": {"mimeType": part.media_type, "data": part.base64}, **resolution}

    return [{"role": "user", "parts": [write(part) for part in parts]}]


def _reply(response: Json, endpoint: Endpoint) -> Reply:
    text, stop = _answer(response)
    return endpoint.replies.make(
        text,
        stop,
        lambda: _usage(response.get("usageMetadata"), text),
        response.get("modelVersion"),
    )


def _answer(response: Json) -> tuple[str, Stop]:
    if not response.get("candidates"):
        blocked = response.get("promptFeedback", {}).get("blockReason")
        return "", Stop.REFUSED if blocked else Stop.FAILED
    candidate = response["candidates"][0]
    if candidate.get("finishReason") == "PUP_LIMITED_DISABLED":
        message = "Google has limited or disabled this account under its Prohibited Use Policy."
        raise RequestFailed(Fault.FATAL, message, maybe_billed=True)
    parts = candidate.get("content", {}).get("parts", [])
    text = "".join(part.get("text", "") for part in parts if not part.get("thought"))
    return text, _STOPS.get(candidate.get("finishReason"), Stop.FAILED)


def _usage(usage: Any, text: str) -> Counted:
    prompt, thoughts = count(usage, "promptTokenCount"), count(usage, "thoughtsTokenCount")
    by_total = count(usage, "totalTokenCount") - prompt - thoughts
    written = max(count(usage, "candidatesTokenCount"), by_total)
    counts = Usage(
        input_tokens=prompt,
        cached_tokens=count(usage, "cachedContentTokenCount"),
        output_tokens=written + thoughts,
        reasoning_tokens=thoughts,
    )
    # Google leaves out a count of 0, so only the total shows that nothing is missing.
    return counts, written > 0 or (not text and has(usage, "totalTokenCount"))
