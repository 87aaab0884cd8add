"""The plain JSON that providers write and read, and the replies that are made from it.

Requests and replies bypass the SDKs' typed models, which walk every one of thousands of parts.
It also lets a live call and a line of a batch job share one writer and one reader.
"""

import hashlib
import json
import logging
import math
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from manyshot.core.prompt import Part
from manyshot.core.summary import Usage
from manyshot.providers.provider import Reply, Stop
from manyshot.providers.redaction import Secrets

logger = logging.getLogger(__name__)

Json = dict[str, Any]


_MOST_TOKENS = 20_000_000  # Twice the largest context that any model claims.
_LONGEST_NAME = 200

Counted = tuple[Usage, bool]
"""The counts, and whether the server gave one for the output."""


def prefix_key(prefix: Sequence[Part]) -> str:
    """Requests with the same one are routed to the same cache."""
    texts = [part if isinstance(part, str) else part.key for part in prefix]
    return hashlib.sha256(ascii(texts).encode()).hexdigest()[:32]


def json_line(record: Json) -> bytes:
    return json.dumps(record, separators=(",", ":")).encode()


def json_records(lines: bytes, id_field: str) -> Iterator[tuple[str, Json]]:
    """A job's results by id. A garbled line is left out, unless every line is one."""
    read = garbled = False
    for line in filter(bytes.strip, lines.splitlines()):
        try:
            record = json.loads(line)
            request_id = str(record[id_field])
        except (KeyError, RecursionError, TypeError, ValueError):
            garbled = True
        else:
            read = True
            yield request_id, record
    if garbled and not read:  # Perhaps a proxy's page, and the results are still to be had.
        raise ValueError("These are not a job's results.")


def fit_schema(
    schema: Mapping[str, Any], *, max_enum: int, unsupported: frozenset[str] = frozenset()
) -> Json:
    """Leave out the constraints that a provider would reject. Answers are validated here anyway."""

    def fit(node: Mapping[str, Any]) -> Json:
        fitted = {key: value for key, value in node.items() if key not in unsupported}
        if "enum" in fitted and not _enum_fits(fitted["enum"], max_enum):
            del fitted["enum"]
        if "items" in fitted:
            fitted["items"] = fit(fitted["items"])
        if "anyOf" in fitted:
            fitted["anyOf"] = [fit(option) for option in fitted["anyOf"]]
        if "properties" in fitted:
            fitted["properties"] = {name: fit(each) for name, each in fitted["properties"].items()}
        return fitted

    return fit(schema)


def _enum_fits(values: list[Any], most: int) -> bool:
    # The limits on characters are OpenAI's. The other providers publish none.
    text = "".join(map(str, values))
    return len(values) <= most and len(text) <= 15_000 and not set(text) & set('"\n')


class AbsurdCount(ValueError):
    """A token count that no request can have."""


def count(source: Any, name: str) -> int:
    """A token count that may be absent or null."""
    return as_tokens(source[name], name) if has(source, name) else 0


def as_tokens(value: Any, name: str) -> int:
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
    """Makes the replies of one server, without its secrets or any count that is absurd."""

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
