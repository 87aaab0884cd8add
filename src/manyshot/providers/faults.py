"""What an error from any server means, going by its status and its words."""

import json
import re
from typing import Any

from manyshot.providers.base import Fault
from manyshot.providers.errors import explanation
from manyshot.providers.limits import stated_limits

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


def classify(status: int, body: Any) -> Fault:
    words = json.dumps(body, default=str)[:4000]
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
