"""Helpers for the plain JSON that providers write and read.

Requests and replies bypass the SDKs' typed models, which walk every one of thousands of parts.
It also lets a live call and a line of a batch job share one writer and one reader.
"""

import hashlib
import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from manyshot.prompt import Part

Json = dict[str, Any]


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
    """Leave out the constraints that a provider would reject. Answers are checked here anyway."""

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
