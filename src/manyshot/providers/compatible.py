"""Chat Completions, as vLLM, llama.cpp, Ollama, OpenRouter and others serve it."""

import logging
import re
from dataclasses import replace
from typing import Any

import httpx2
import openai

from manyshot.core.errors import InputError
from manyshot.core.prompt import Part, Prompt
from manyshot.core.summary import Usage
from manyshot.providers.endpoint import Endpoint, HttpFailure, find_key, valid_url
from manyshot.providers.model import Model
from manyshot.providers.profile import is_openrouter
from manyshot.providers.provider import Fault, Provider, Reply, Request, ServerKind, Stop
from manyshot.providers.transport import BoundedClient
from manyshot.providers.wire import Counted, Json, count, has, prefix_key

logger = logging.getLogger(__name__)


_STOPS: dict[str | None, Stop] = {
    **dict.fromkeys(("stop", "eos", "eos_token", "end_turn", None), Stop.FINISHED),
    **dict.fromkeys(("length", "model_length"), Stop.CUT_OFF),
    "content_filter": Stop.REFUSED,
}
_OPTIONAL = ("temperature", "seed", "max_tokens", "response_format")


class _Client(openai.OpenAI):
    @property
    def default_headers(self) -> dict[str, str | openai.Omit]:
        """Leave out the organisation, project and headers that the environment has for OpenAI."""
        return {
            "Accept": "application/json",
            "Content-Type": "application/json",
            "User-Agent": self.user_agent,
        }


class Compatible(Provider):
    """The Chat Completions API, as other servers imitate it."""

    def __init__(self, model: Model) -> None:
        if not model.base_url:
            raise InputError(f"{model.name} needs --base-url, such as http://localhost:8000/v1.")
        url = valid_url(model.base_url)
        self._model = model
        self._openrouter = is_openrouter(url)
        variable = "OPENROUTER_API_KEY" if self._openrouter else "MANYSHOT_API_KEY"
        key = find_key(model, variable, required=self._openrouter)
        self._endpoint = Endpoint(url, key, (openai.APIError,))
        # Given no key, the SDK would take OPENAI_API_KEY.
        self._client = _Client(
            api_key=key or "unused",
            base_url=self._endpoint.address,
            max_retries=0,
            http_client=BoundedClient(url, model.timeout),
        )
        self._options: openai.RequestOptions = (
            {} if key else {"headers": {"Authorization": openai.omit}}
        )
        self._unsupported: set[str] = set()

    def send(self, request: Request) -> Reply:
        """A parameter that the server turns down, unbilled, is left out from then on."""
        without = set(self._unsupported)
        while True:
            body = self._body(request, without)
            try:
                reply = self._post(body)
                break
            except HttpFailure as failure:
                if not (blamed := _blamed(failure, body)):
                    raise
                without |= blamed
        # Only success proves that those parameters were the cause.
        for name in sorted(without - self._unsupported - {"max_tokens"}):
            logger.warning("%s does not accept %s, so it is left out.", self._model.name, name)
        self._unsupported |= without
        return reply

    def close(self) -> None:
        self._client.close()

    def _post(self, body: Json) -> Reply:
        with self._endpoint.exchange():
            response = self._client.post(
                "/chat/completions", body=body, cast_to=httpx2.Response, options=self._options
            )
            completion = response.json()
            if error := completion.get("error") or completion["choices"][0].get("error"):
                code = str(error.get("code")) if isinstance(error, dict) else ""
                status = int(code) if re.fullmatch(r"[45]\d\d", code) else 500
                raise self._endpoint.failure(status, error, response.headers)
            reply = _reply(completion, self._endpoint)
            # Behind OpenRouter, the server's settings are not the user's to change.
            return reply if self._openrouter else replace(reply, server=_server_kind(completion))

    def _body(self, request: Request, without: set[str]) -> Json:
        profile = self._model.profile
        content = [_part(part, profile.detail) for part in request.prompt.parts]
        if request.cache and profile.caching == "breakpoint":
            _mark_for_caching(content[: len(request.prompt.prefix)])
        cap = "max_completion_tokens" if "max_tokens" in without else "max_tokens"
        body: Json = {
            "model": self._model.id,
            "messages": [{"role": "user", "content": content}],
            cap: request.max_output_tokens,
            "seed": request.seed,
        }
        if profile.temperature:
            body["temperature"] = 0
        if profile.effort:
            body["reasoning_effort"] = profile.effort
        if request.prompt.schema:
            body["response_format"] = {
                "type": "json_schema",
                "json_schema": {"name": "answers", "strict": True, "schema": request.prompt.schema},
            }
        if self._openrouter:
            body |= _openrouter_fields(request.prompt)
        return {name: value for name, value in body.items() if name not in without}


def _part(part: Part, detail: str) -> Json:
    if isinstance(part, str):
        return {"type": "text", "text": part}
    image = {"url": part.data_url} | ({"detail": detail} if detail else {})
    return {"type": "image_url", "image_url": image}


def _mark_for_caching(prefix: list[Json]) -> None:
    """On the last text, since the mark is documented for no other kind of part."""
    if texts := [part for part in prefix if part["type"] == "text"]:
        texts[-1]["cache_control"] = {"type": "ephemeral"}


def _blamed(failure: HttpFailure, body: Json) -> set[str]:
    if failure.status not in (400, 422) or failure.fault is Fault.TOO_LARGE:
        return set()
    return {name for name in _OPTIONAL if name in body and name in failure.reason.lower()}


def _reply(completion: Json, endpoint: Endpoint) -> Reply:
    choice = completion["choices"][0]
    message = choice["message"]
    text = message.get("content") or ""
    if isinstance(text, list):
        text = "".join(part["text"] for part in text if part.get("type") == "text")
    stop = _STOPS.get(choice.get("finish_reason"), Stop.FAILED)
    thinking = message.get("reasoning_content") or message.get("reasoning")
    return endpoint.replies.make(
        text,
        Stop.REFUSED if message.get("refusal") else stop,
        lambda: _usage(completion.get("usage")),
        completion.get("model"),
        # With no stated reason, nothing shows that the thinking came to its end.
        thinking if isinstance(thinking, str) and choice.get("finish_reason") else "",
    )


def _usage(usage: Any) -> Counted:
    if not (prompt := count(usage, "prompt_tokens")):
        return Usage(), False
    # Some servers count reasoning in the total only.
    output = max(count(usage, "completion_tokens"), count(usage, "total_tokens") - prompt)
    counts = Usage(
        input_tokens=prompt,
        cached_tokens=count(usage.get("prompt_tokens_details"), "cached_tokens"),
        cache_write_tokens=count(usage.get("prompt_tokens_details"), "cache_write_tokens"),
        output_tokens=output,
        reasoning_tokens=count(usage.get("completion_tokens_details"), "reasoning_tokens"),
    )
    return counts, has(usage, "completion_tokens") or output > 0


def _server_kind(completion: Json) -> ServerKind | None:
    """Which program serves the model, from the signs in an ordinary reply."""
    fingerprint, choice = str(completion.get("system_fingerprint")), completion["choices"][0]
    if fingerprint == "fp_ollama":
        return ServerKind.OLLAMA
    if "stats" in completion and fingerprint == completion.get("model"):
        return ServerKind.LM_STUDIO
    timings = completion.get("timings")
    if re.fullmatch(r"b\d+-[0-9a-f]+", fingerprint) or (
        isinstance(timings, dict) and "prompt_n" in timings
    ):
        return ServerKind.LLAMA_CPP
    if "matched_stop" in choice:
        return ServerKind.SGLANG
    # Its fingerprint can be turned off. Its `stop_reason` is too common a name to go by.
    if fingerprint.startswith("vllm-") or {"prompt_logprobs", "kv_transfer_params"} & {*completion}:
        return ServerKind.VLLM
    return None


def _openrouter_fields(prompt: Prompt) -> Json:
    # Left on, compression cuts the middle out of a prompt that is too long.
    fields: Json = {"plugins": [{"id": "context-compression", "enabled": False}]}
    if prompt.prefix:
        # Without one it routes by the whole first message, whose queries change every time.
        fields["session_id"] = prefix_key(prompt.prefix)
    return fields
