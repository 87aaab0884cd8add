"""Gemini's requests and replies, the same on the Developer API and on Vertex."""

from collections.abc import Mapping, Sequence
from typing import Any

from manyshot.prompt import Part
from manyshot.providers.base import Fault, Reply, Request, RequestFailed, Stop
from manyshot.providers.counts import Counted, count, has
from manyshot.providers.endpoint import Endpoint
from manyshot.providers.model import Model
from manyshot.providers.wire import Json, fit_schema
from manyshot.usage import Usage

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


def write_request(model: Model, request: Request, uploads: Mapping[str, str]) -> Json:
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
    body: Json = {"contents": write_contents(model, parts, uploads), "generationConfig": config}
    if request.cache_name:
        body["cachedContent"] = request.cache_name
    if model.provider == "gemini":  # Vertex has no such field.
        body["store"] = False
    return body


def write_contents(model: Model, parts: Sequence[Part], uploads: Mapping[str, str]) -> list[Json]:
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


def read_reply(response: Json, endpoint: Endpoint) -> Reply:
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
