"""Token counts, in one convention for every provider."""

from __future__ import annotations

from dataclasses import astuple, dataclass


@dataclass(frozen=True)
class Usage:
    """The tokens of one request, or of several added up."""

    input_tokens: int = 0
    """The whole prompt, cached and cache-write tokens included."""
    cached_tokens: int = 0
    cache_write_tokens: int = 0
    output_tokens: int = 0
    """The whole reply, reasoning tokens included."""
    reasoning_tokens: int = 0

    @property
    def cached_share(self) -> float:
        return self.cached_tokens / max(self.input_tokens, 1)

    def __add__(self, other: Usage) -> Usage:
        return Usage(*(a + b for a, b in zip(astuple(self), astuple(other), strict=True)))
