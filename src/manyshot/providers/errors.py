"""What an error's body and headers say, wherever a server puts it."""

import email.utils
import json
import math
import re
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any


def explanation(body: Any) -> str:
    """The server's own words, from wherever it nests them."""
    if isinstance(body, list) and body:
        return explanation(body[0])
    if isinstance(body, dict):
        for key in ("error", "message", "detail"):
            if body.get(key):
                return explanation(body[key])
    return " ".join(str(body or "").split())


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
