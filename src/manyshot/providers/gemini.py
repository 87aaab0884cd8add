"""Gemini, through the Developer API or Vertex, and its cache resources."""

import json
import os
from collections.abc import Sequence
from typing import Any

import httpx2
from google import genai
from google.auth import exceptions as auth_errors
from google.genai import errors, types

from manyshot.errors import InputError
from manyshot.prompt import Part
from manyshot.providers.base import (
    CachedPrefix,
    Fault,
    PrefixCaches,
    Provider,
    Reply,
    Request,
    RequestFailed,
)
from manyshot.providers.counts import checked
from manyshot.providers.endpoint import Endpoint, checked_url, find_key
from manyshot.providers.gemini_batches import GeminiBatches
from manyshot.providers.gemini_format import read_reply, write_contents, write_request
from manyshot.providers.model import Model
from manyshot.providers.transport import BoundedClient, tls_context

_HOSTS = {"gemini": "generativelanguage.googleapis.com", "vertex": "aiplatform.googleapis.com"}


class Gemini(Provider):
    """Google's generateContent API, by key or on Vertex AI."""

    def __init__(self, model: Model) -> None:
        vertex = model.provider == "vertex"
        account = _vertex_account(model) if vertex else _developer_account(model)
        given = model.base_url or os.environ.get(f"GOOGLE_{model.provider.upper()}_BASE_URL")
        url = checked_url(given or f"https://{_HOSTS[model.provider]}")
        self._model = model
        self._endpoint = _GoogleEndpoint(
            url, account.get("api_key", ""), (errors.APIError, auth_errors.GoogleAuthError)
        )
        self._http = BoundedClient(url, model.timeout)
        options = types.HttpOptions(
            base_url=self._endpoint.address if given else None,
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
            self.batches = GeminiBatches(self._client, self._endpoint, model)

    def send(self, request: Request) -> Reply:
        config = types.GenerateContentConfig(
            automatic_continuation=False,
            automatic_function_calling=types.AutomaticFunctionCallingConfig(disable=True),
            should_return_http_response=True,
            http_options=types.HttpOptions(extra_body=write_request(self._model, request, {})),
        )
        with self._endpoint.exchange():
            response: Any = self._client.models.generate_content(
                model=self._model.id, contents="Replaced by extra_body.", config=config
            )
            return read_reply(json.loads(response.sdk_http_response.body), self._endpoint)

    def close(self) -> None:
        self._client.close()
        self._http.close()


class _Caches(PrefixCaches):
    """Gemini's explicit context caches."""

    def __init__(self, client: genai.Client, endpoint: Endpoint, model: Model) -> None:
        self._client, self._endpoint, self._model = client, endpoint, model

    def create(self, prefix: Sequence[Part], seconds: int) -> CachedPrefix:
        contents = write_contents(self._model, prefix, {})
        config = types.CreateCachedContentConfig(
            display_name="manyshot",
            ttl=f"{seconds}s",
            http_options=types.HttpOptions(extra_body={"contents": contents}),
        )
        with self._endpoint.exchange():
            cache: Any = self._client.caches.create(model=self._model.id, config=config)
            tokens = checked(cache.usage_metadata.total_token_count, "totalTokenCount")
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
