"""A server's token counts, which the ledger takes only as far as they can be believed."""

import logging
import math
import threading
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from manyshot.providers.base import Reply, Stop
from manyshot.providers.redaction import Secrets
from manyshot.usage import Usage

logger = logging.getLogger(__name__)

_MOST_TOKENS = 20_000_000  # Twice the largest context that any model claims.
_LONGEST_NAME = 200

Counted = tuple[Usage, bool]
"""The counts, and whether the server gave one for the output."""


class AbsurdCount(ValueError):
    """A token count that no request can have."""


def count(source: Any, name: str) -> int:
    """A token count that may be absent or null."""
    return checked(source[name], name) if has(source, name) else 0


def checked(value: Any, name: str) -> int:
    if isinstance(value, str) and value.isdecimal() and len(value) < 10:
        value = int(value)
    if type(value) not in (int, float) or not 0 <= value <= _MOST_TOKENS:
        raise AbsurdCount(f"its {name} is not a possible number of tokens")
    tokens: int = math.ceil(value)
    return tokens


def has(source: Any, name: str) -> bool:
    if source and not isinstance(source, dict):
        raise AbsurdCount("it is not in the form of the API")
    return bool(source) and source.get(name) is not None


class ReplyMaker:
    """Makes the replies of one server, and warns once if their usage is absurd."""

    def __init__(self, secrets: Secrets) -> None:
        self._secrets = secrets
        self._warned = threading.Lock()

    def make(
        self,
        text: str,
        stop: Stop,
        read_usage: Callable[[], Counted],
        model: Any,
        thinking: str = "",
    ) -> Reply:
        """`model` is whatever the reply has in the field that names its model."""
        name = self._fit_to_store(model[:_LONGEST_NAME]) if isinstance(model, str) else ""
        reply = Reply(
            self._fit_to_store(text),
            stop,
            None,
            model="".join(filter(str.isprintable, name)).strip(),
            thinking=self._fit_to_store(thinking),
        )
        try:
            usage, has_output = read_usage()
            if not usage.input_tokens:
                return reply
            if usage.cached_tokens + usage.cache_write_tokens > usage.input_tokens:
                raise AbsurdCount("it has more cached tokens than input tokens")
        except AbsurdCount as cause:
            if self._warned.acquire(blocking=False):
                logger.warning(
                    "The usage that the server reports cannot be right: %s. "
                    "Each such request counts at its worst case.",
                    cause,
                )
            return reply
        is_whole = has_output and bool(usage.output_tokens or not text)
        return replace(reply, usage=usage, usage_is_whole=is_whole)

    def _fit_to_store(self, text: str) -> str:
        # JSON can spell half of a surrogate pair, which the store could not write.
        return self._secrets.hide_in_answer(text.encode(errors="replace").decode())
