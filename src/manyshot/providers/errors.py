"""What an error's body and headers say, wherever a server puts it."""

import email.utils
import json
import math
import re
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from itertools import islice
from typing import Any

_DEEPEST = 8
_MOST_ENTRIES = 30
_LONGEST_TEXT = 4000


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
