"""A prompt as plain parts: what styles write and providers send."""

import base64
import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any


@dataclass(frozen=True)
class Picture:
    """A PNG or JPEG, ready to send. An example's is made once and shared by all requests."""

    data: bytes = field(repr=False)
    media_type: str
    width: int
    height: int

    @cached_property
    def base64(self) -> str:
        return base64.b64encode(self.data).decode()

    @cached_property
    def key(self) -> str:
        return hashlib.sha256(self.data).hexdigest()

    @property
    def data_url(self) -> str:
        return f"data:{self.media_type};base64,{self.base64}"


Part = str | Picture


@dataclass(frozen=True)
class Prompt:
    """One user message. No text part is blank, and text stands between any two pictures."""

    prefix: tuple[Part, ...]
    """The task and examples, which requests share and a provider may cache. May be empty."""
    suffix: tuple[Part, ...]
    """The queries."""
    schema: Mapping[str, Any] | None = None
    """A JSON schema for the reply: every property required, no others allowed."""

    @property
    def parts(self) -> tuple[Part, ...]:
        return self.prefix + self.suffix
