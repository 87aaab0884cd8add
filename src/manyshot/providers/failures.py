"""What a server's error says: its kind, its words, the limits that it states and when to retry."""

import email.utils
import json
import math
import re
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from itertools import islice
from typing import Any

from manyshot.providers.provider import Fault, ServerKind, StatedLimits

_NO_CREDIT = re.compile(
    r"insufficient_quota|credit.balance|spend_limit|spending cap|usage.limit|billing_hard_limit"
    r'|credits are depleted|"quotaId": "[^"]*PerDay',
    re.IGNORECASE,
)
_CANNOT_RUN = re.compile(
    r"api.key.(not valid|invalid|expired)|model_not_found|not a valid model|server is pinned"
    r"|location is not supported|not a multimodal model|image input is not supported"
    r"|required for image input|does not support (image|vision|multimodal)",
    re.IGNORECASE,
)
_TOO_LARGE = re.compile(
    r"context.(length|size|window|limit)|maximum model length|prompt is too long|too many images"
    r"|too much media|request.too.large|payload size|total image size|input token count"
    r"|number of images|request exceeds|max_model_len"
    r"|(max_completion_tokens|max_tokens) is too large"
    r"|input is too long|max_tokens: \d+ > ",
    re.IGNORECASE,
)
# llama.cpp's and LM Studio's words when their slots, which share one context, overflow it.
_CROWDED = re.compile(r"context size has been exceeded|failed to process (mtmd chunk|image)", re.I)
_POLICY = re.compile(
    r"content.(policy|filter|management)|(usage|bio).polic|policy.violation|safety system"
    r"|moderation|flagged",
    re.IGNORECASE,
)
# No image is to blame for these, so splitting the batch would not help.
_BAD_SETTING = re.compile(
    r"effort|thinking|media.?resolution|\.detail\b|temperature|prompt_cache|schema"
    r"|(unsupported|unknown) (parameter|name)|extra inputs",
    re.IGNORECASE,
)
_CACHE_GONE = re.compile(r"cached?.?content.*(not found|expired|denied)", re.IGNORECASE)

# In each wording, # stands for the number. The first that matches counts.
_WORDINGS = {
    "max_images": (
        r"image count \d+ exceeds limit #",  # SGLang
        r"maximum number of images \(#\)",  # Azure
        r"too many images[^.]{0,60}maximum allowed:? #",
        r"too (?:many images|much media)[^>]{0,80}> #",  # Anthropic and Bedrock
        r"(?:at most|up to|maximum(?: of)?|more than) # image",  # vLLM and others
        r"(?:supports?|accepts?|allows?|handles?|limited to|limit of) (?:only )?# image",  # Ollama
        r"only # images? (?:per|at a time|(?:is|are) (?:supported|allowed)|may|can be)",
    ),
    "max_request_bytes": (r"(?:maximum size of|payload size exceeds the limit:) # bytes",),
    "max_prompt_tokens": (
        r"tokens > # maximum",  # Anthropic
        r"maximum number of tokens allowed \(?#",  # Gemini
    ),
    "context_tokens": (
        r"max_model_len(?:=max_total_tokens)?=#",  # vLLM
        r"(?:context|model) length (?:is|of)(?: only)? #",
        r"context (?:length|size) \(#",  # llama.cpp and SGLang
        r"n_ctx: #",  # LM Studio
    ),
    "max_output_tokens": (r"supports at most # completion tokens", r"max_tokens: \d+ > #"),
    "tokens_per_minute": (
        r"\(TPM\): Limit #",  # OpenAI and Groq
        r"of # input tokens per minute",  # Anthropic
        r"InputTokens\w{0,40}PerMinute[^\]]{0,300}?quotaValue\W{1,8}#",  # Gemini
        r"input_token_count, limit: #",
    ),
    # Not vLLM's "at least", which is only its limit plus one.
    "prompt_tokens": (
        r"\(TPM\): Limit \d+,(?: Used \d+,)? Requested #",
        r"(?:request|input|input length|input token count) \(#",
        r"(?:prompt is too long:|prompt \(length|prompt contains|request has) #(?:\)| \w* ?tok)",
        r"# (?:tokens from the input|in the messages)",
    ),
}
_PATTERNS = {
    name: [re.compile(one.replace("#", r"(\d[\d,]{0,12})"), re.IGNORECASE) for one in wordings]
    for name, wordings in _WORDINGS.items()
}
_ONE_IMAGE = re.compile(r"\b(?:an? )?(?:single|one)[ -]image", re.IGNORECASE)
_NOT_SEVERAL = re.compile(
    r"(?:not|n't) support (?:multiple|multi)[ -]image"
    r"|(?:multiple|multi)[ -]images? (?:\w+ ){0,3}not (?:\w+ )?(?:supported|allowed)",
    re.IGNORECASE,
)
_SIGNS = {
    ServerKind.LM_STUDIO: re.compile("n_keep|Engine protocol predict|loaded with context length"),
    ServerKind.LLAMA_CPP: re.compile("exceed_context_size_error"),
    ServerKind.VLLM: re.compile(r"max_model_len|limit-mm-per-prompt|\(parameter="),
    ServerKind.SGLANG: re.compile(r"Image count \d|tokens on this server"),
}

_DEEPEST = 8
_MOST_ENTRIES = 30
_LONGEST_TEXT = 4000


def classify(status: int, body: Any) -> Fault:
    words = json.dumps(body, default=str)[:_LONGEST_TEXT]
    if _NO_CREDIT.search(words) or _CANNOT_RUN.search(words):
        return Fault.FATAL
    if status == 429 or "openrouter_in_flight_budget" in words:  # The second is a 402 that passes.
        return _kind_of_rate_limit(words)
    if _CROWDED.search(words) and (status >= 500 or "exceeded" in words):
        return Fault.CROWDED
    if status == 413 or _TOO_LARGE.search(words) or stated_limits(body).max_images:
        return Fault.TOO_LARGE
    if status >= 500 or status in (408, 409, 499):
        return Fault.FATAL if status == 501 else Fault.TRANSIENT
    if _CACHE_GONE.search(words):
        return Fault.CACHE_LOST
    if status in (400, 403, 422) and _POLICY.search(words):
        return Fault.REFUSED
    if status in (400, 415, 422) and not _BAD_SETTING.search(explanation(body)[:200]):
        return Fault.REJECTED
    return Fault.FATAL


def _kind_of_rate_limit(words: str) -> Fault:
    if "CachedContentStorage" in words:  # Gemini's free tier has none, however long we wait.
        return Fault.REJECTED
    # OpenAI's answer to one request that is bigger than a whole minute's allowance.
    return Fault.TOO_LARGE if "Request too large" in words else Fault.RATE_LIMITED


def may_have_run(status: int) -> bool:
    """503 and 529 turn a request away; other server errors can come after the model ran."""
    return status in (408, 499) or (status >= 500 and status not in (501, 503, 529))


def stated_limits(body: Any) -> StatedLimits:
    """From an error's whole body, since gateways nest the words of the server behind them."""
    words = json.dumps(body, default=str)[:_LONGEST_TEXT]
    words = _ONE_IMAGE.sub("1 image", _NOT_SEVERAL.sub("at most 1 image", words))
    numbers = {name: _first_number(patterns, words) for name, patterns in _PATTERNS.items()}
    server = next((kind for kind, sign in _SIGNS.items() if sign.search(words)), None)
    return StatedLimits(**numbers, server=server)


def _first_number(patterns: list[re.Pattern[str]], words: str) -> Any:
    found = next(filter(None, (pattern.search(words) for pattern in patterns)), None)
    return (found and int(found[1].replace(",", ""))) or None


def trimmed(body: Any, depth: int = _DEEPEST) -> Any:
    """The body, cut to a size and depth that are safe to search and to write as JSON."""
    if isinstance(body, dict | list) and not depth:
        return None
    if isinstance(body, dict):
        fields = islice(body.items(), _MOST_ENTRIES)
        return {trimmed(key): trimmed(value, depth - 1) for key, value in fields}
    if isinstance(body, list):
        return [trimmed(value, depth - 1) for value in body[:_MOST_ENTRIES]]
    return body[:_LONGEST_TEXT] if isinstance(body, str) else body


def explanation(body: Any, depth: int = _DEEPEST) -> str:
    """The server's own words, from wherever it nests them."""
    if not depth:
        return ""
    if isinstance(body, list) and body:
        return explanation(body[0], depth - 1)
    if isinstance(body, dict):
        for key in ("error", "message", "detail"):
            if body.get(key):
                words = explanation(body[key], depth - 1)
                return _with_upstream(words, body.get("metadata"), depth - 1)
        body = trimmed(body)
    return " ".join(str(body or "").split())


def _with_upstream(words: str, metadata: Any, depth: int) -> str:
    """OpenRouter says only "Provider returned error", and puts the provider's body aside."""
    if not isinstance(metadata, dict):
        return words
    name, raw = explanation(metadata.get("provider_name"), depth), metadata.get("raw")
    with suppress(RecursionError, TypeError, ValueError):
        raw = json.loads(raw or "")
    if name:
        words = f"{words.rstrip('.')} (from {name})"
    cause = explanation(raw, depth)
    return f"{words.rstrip('.')}: {cause}" if cause else words


def retry_after(headers: Mapping[str, str], body: Any) -> float | None:
    """Seconds to wait, from either header or from Google's `RetryInfo`."""
    header = headers.get("retry-after", "")
    retry_info = re.search(r'"retryDelay": "([\d.]+)s"', json.dumps(body, default=str))
    readings: tuple[Callable[[], float], ...] = (
        lambda: float(headers["retry-after-ms"]) / 1000,
        lambda: float(header),
        lambda: email.utils.parsedate_to_datetime(header).timestamp() - time.time(),
        lambda: float(retry_info[1] if retry_info else ""),
    )
    for read in readings:
        with suppress(KeyError, ValueError, OverflowError):
            if math.isfinite(seconds := read()):
                return max(seconds, 0.0)
    return None
