"""What a model accepts and how it counts, as data that a models file can override."""

import math
import reprlib
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from fnmatch import fnmatchcase
from functools import cache
from importlib.resources import files
from typing import Any, Literal, get_args, get_origin
from urllib.parse import urlsplit

from manyshot.core.errors import InputError

OPENROUTER_HOST = "openrouter.ai"
_TILED_SHORT_EDGE = 768
_LARGEST_SETTING = 10**12


@dataclass(frozen=True)
class Profile:
    """A model's limits, its rule for image tokens, and its way of caching.

    A limit of None is unknown, so whatever is asked for is tried.
    """

    max_images: int | None = None
    """In one request."""
    max_request_bytes: int | None = None
    max_image_bytes: int | None = None
    max_image_edge: int | None = None
    max_prompt_tokens: int | None = None
    context_tokens: int | None = None
    """For the prompt and the reply together."""
    max_output_tokens: int | None = None
    tokens_per_minute: int | None = None
    """The account's rate limit, which no one request may pass either."""
    cache_reads_count: bool = True
    """Whether cached tokens count towards that limit."""

    image_rule: Literal["patches", "tiles", "flat", "unknown"] = "unknown"
    """How an image is billed: by small or large squares, or the same for any size."""
    image_unit: int = 32
    """The edge of a patch or tile, in pixels."""
    tokens_per_unit: float = 1.2
    tokens_per_image: int = 0
    """Added to each image: all of its cost under the flat rule."""
    shrunk_edge: int | None = None
    """The provider shrinks an image to this longest edge before counting."""
    max_image_units: int | None = None
    """It also shrinks an image to this many patches."""

    caching: Literal["automatic", "breakpoint", "resource", "none"] = "automatic"
    """`breakpoint` marks the examples in each request, and `resource` rents a cache for them."""
    min_cached_tokens: int = 1024
    max_cache_bytes: int | None = None
    """With `min_cached_tokens`, the most and the least that a cache can hold."""
    write_premium: float = 1.0
    """A cache write's price over plain input, where `--price` does not say."""
    batch_caching: bool = False
    """Whether requests in a batch job can hit the cache."""

    temperature: bool = True
    """Whether to send temperature 0."""
    detail: str = ""
    """The provider's word for image detail or resolution. Blank leaves it out."""
    effort: str = ""
    """The provider's word for reasoning effort. Blank leaves it out; `none` is no reasoning."""
    thinking_off: str = "disabled"
    """Anthropic's thinking type for an effort of `none`."""
    reasoning_tokens: int = 0
    """Room for reasoning in each request's output cap."""

    def image_tokens(self, width: int, height: int) -> int:
        if self.image_rule == "flat":
            return self.tokens_per_image
        scale = min(1.0, (self.shrunk_edge or math.inf) / max(width, height))
        if self.image_rule == "tiles":
            scale = min(scale, _TILED_SHORT_EDGE / min(width, height))
        units = math.prod(
            math.ceil(max(round(edge * scale), 1) / self.image_unit) for edge in (width, height)
        )
        units = min(units, self.max_image_units or units)
        return self.tokens_per_image + math.ceil(round(units * self.tokens_per_unit, 6))


def profile_for(
    provider: str, model_id: str, overrides: Mapping[str, Any], base_url: str | None = None
) -> Profile:
    """Apply each matching entry of `profiles.toml` in order, then the user's overrides."""
    _check(overrides)
    names = [f"{provider}:{model_id}"]
    if provider in ("gemini", "vertex"):  # Google also takes models/ID, and longer paths.
        names = [f"{provider}:{model_id.rpartition('/')[2]}"]
    if provider == "compatible" and is_openrouter(base_url):
        # An alias starts with ~, and a variant such as :nitro only changes the routing.
        names.append(f"openrouter:{model_id.removeprefix('~').partition(':')[0]}")
    values: dict[str, Any] = {}
    for entry in map(dict, _entries()):
        patterns, when = entry.pop("match"), entry.pop("when", {})
        chosen = values | dict(overrides)
        is_named = any(fnmatchcase(name, pattern) for name in names for pattern in patterns)
        if is_named and all(chosen.get(key) in allowed for key, allowed in when.items()):
            values |= entry
    return Profile(**values | dict(overrides))


def is_openrouter(url: str | None) -> bool:
    return urlsplit(url or "").hostname == OPENROUTER_HOST


@cache
def _entries() -> Sequence[Mapping[str, Any]]:
    text = files(__package__).joinpath("profiles.toml").read_text("utf-8")
    return tuple(tomllib.loads(text)["profile"])


def _check(overrides: Mapping[str, Any]) -> None:
    types = {field.name: field.type for field in fields(Profile)}
    for key, value in overrides.items():
        if key not in types:
            raise InputError(f"A model has no setting {key!r}; it has {', '.join(types)}.")
        wanted: Any = types[key]
        if get_origin(wanted) is Literal:
            valid = value in get_args(wanted)
        elif wanted in (str, bool):
            valid = isinstance(value, wanted)
        else:
            least = 1 if key == "image_unit" or wanted == int | None else 0
            kinds = (int, float) if wanted is float else (int,)
            valid = type(value) in kinds and least <= value <= _LARGEST_SETTING
        if not valid:
            is_huge = isinstance(value, int) and value > _LARGEST_SETTING
            shown = f"over {_LARGEST_SETTING:,}" if is_huge else reprlib.repr(value)
            raise InputError(f"The model setting {key} cannot be {shown}.")
