"""Sizing a prompt without a tokenizer: a best guess, and a bound on either side."""

from __future__ import annotations

import json
import math
import string
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache

from manyshot.core.prompt import Part, Picture, Prompt
from manyshot.providers.profile import Profile

_BYTES_PER_TOKEN = 4
_JSON_BYTES_PER_PART = 120
_JSON_BYTES_PER_REQUEST = 1000
_MOST_FRAMING_PER_IMAGE = 4
_MOST_FRAMING_PER_REQUEST = 200
_MOST_FOR_AN_UNMEASURED_IMAGE = 4096
_IMAGE_SIZES_TO_REMEMBER = 4096
_WORD_BYTES = (string.ascii_letters + " ").encode()


@dataclass(frozen=True)
class RequestSize:
    """A request, or a part of one, in the three units that servers limit."""

    images: float = 0
    bytes: float = 0
    tokens: float = 0

    def __add__(self, other: RequestSize) -> RequestSize:
        return RequestSize(
            self.images + other.images, self.bytes + other.bytes, self.tokens + other.tokens
        )

    def __mul__(self, times: float) -> RequestSize:
        return RequestSize(self.images * times, self.bytes * times, self.tokens * times)

    def __sub__(self, other: RequestSize) -> RequestSize:
        return self + other * -1


@dataclass(frozen=True)
class MeasuredImage:
    """What a server was seen to count for one picture."""

    tokens: float
    width: int
    height: int

    @property
    def area(self) -> int:
        return self.width * self.height

    def area_ratio(self, picture: Picture) -> float:
        return picture.width * picture.height / self.area


@dataclass
class TokenEstimator:
    """Sizes prompts by a model's profile, or by what its server was seen to count."""

    profile: Profile
    measured: MeasuredImage | None = None
    """Stands in for the image rule where the profile has none."""
    larger: MeasuredImage | None = None
    """A second size, which shows how the count grows with a picture's area."""

    def __post_init__(self) -> None:
        self._tokens_by_rule = lru_cache(_IMAGE_SIZES_TO_REMEMBER)(self.profile.image_tokens)
        self._last_prefix: tuple[object, RequestSize] = None, RequestSize()

    def size(self, parts: Iterable[Part]) -> RequestSize:
        return self._extended(RequestSize(), parts)

    def prefix(self, prompt: Prompt) -> RequestSize:
        """Requests share their prefix, so it is sized again only when it or a measure changes."""
        basis, (last_basis, size) = (prompt.prefix, self.measured, self.larger), self._last_prefix
        if basis != last_basis:
            size = self.size(prompt.prefix)
        self._last_prefix = basis, size
        return size

    def whole(self, prompt: Prompt) -> RequestSize:
        rest = with_schema(prompt)[len(prompt.prefix) :]
        framing = RequestSize(bytes=_JSON_BYTES_PER_REQUEST)
        return self._extended(self.prefix(prompt), rest) + framing

    def most_tokens(self, parts: Iterable[Part]) -> int:
        """Takes two letters as a token, and any other byte as one."""
        tokens = float(_MOST_FRAMING_PER_REQUEST)
        for part in parts:
            if isinstance(part, Picture):
                tokens += self._most_image_tokens(part) + _MOST_FRAMING_PER_IMAGE
            else:
                raw = part.encode()
                tokens += (len(raw) + len(raw.translate(None, _WORD_BYTES))) / 2
        return math.ceil(tokens)

    def least_tokens(self, parts: Iterable[Part]) -> int:
        """A server that reports fewer has not read all of it."""
        tokens = (
            self._least_image_tokens(part) if isinstance(part, Picture) else len(part) / 7
            for part in parts
        )
        return int(sum(tokens))

    def likely_tokens(self, parts: Iterable[Part]) -> float:
        """The best guess, but low for a picture that is smaller than the one measured."""

        def likely(part: Part) -> float:
            if not isinstance(part, Picture):
                return text_tokens(part)
            share = min(self.measured.area_ratio(part), 1) if self.measured else 1
            return self._image_tokens(part) * share

        return sum(map(likely, parts))

    def _extended(self, start: RequestSize, parts: Iterable[Part]) -> RequestSize:
        images, size, tokens = start.images, start.bytes, float(start.tokens)
        for part in parts:
            if isinstance(part, Picture):
                images += 1
                size += math.ceil(len(part.data) / 3) * 4 + _JSON_BYTES_PER_PART
                tokens += self._image_tokens(part)
            else:
                size += len(json.dumps(part)) + _JSON_BYTES_PER_PART // 3
                tokens += text_tokens(part)
        return RequestSize(images, size, tokens)

    def _image_tokens(self, picture: Picture) -> float:
        if self.measured and self.larger:
            small, large = self.measured, self.larger
            way = (picture.width * picture.height - small.area) / (large.area - small.area)
            return small.tokens + max(way, 0) * max(large.tokens - small.tokens, 0)
        if self.measured:
            return self.measured.tokens
        return self._tokens_by_rule(picture.width, picture.height)

    def _most_image_tokens(self, picture: Picture) -> float:
        if self.measured is None:
            known = self.profile.image_rule != "unknown"
            return 1.1 * self._image_tokens(picture) if known else _MOST_FOR_AN_UNMEASURED_IMAGE
        # Another shape may be cut into more patches or tiles, whatever its area.
        leeway = 1.1 if self._is_as_measured(picture) else 2
        return leeway * self.measured.tokens * max(self.measured.area_ratio(picture), 1)

    def _least_image_tokens(self, picture: Picture) -> float:
        if self.measured is None:
            known = self.profile.image_rule != "unknown"
            return 0.8 * self._image_tokens(picture) if known else 0
        leeway = 0.9 if self._is_as_measured(picture) else 0.6
        return leeway * max(self.measured.tokens - 2, 0) * min(self.measured.area_ratio(picture), 1)

    def _is_as_measured(self, picture: Picture) -> bool:
        seen = self.measured
        return seen is not None and (picture.width, picture.height) == (seen.width, seen.height)


def text_tokens(text: str) -> int:
    return math.ceil(len(text.encode()) / _BYTES_PER_TOKEN)


def with_schema(prompt: Prompt) -> Sequence[Part]:
    """Everything that a provider may count as input."""
    return (*prompt.parts, json.dumps(prompt.schema)) if prompt.schema else prompt.parts
