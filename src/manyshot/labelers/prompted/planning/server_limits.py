"""What a server has shown of its limits, beyond what its model's profile says."""

import time
from collections.abc import Mapping
from dataclasses import asdict, replace
from http import HTTPStatus
from typing import Any

from manyshot.core.items import fingerprint
from manyshot.labelers.prompted.planning.tokens import RequestSize
from manyshot.providers.model import Model
from manyshot.providers.profile import Profile
from manyshot.providers.provider import RequestFailed, ServerKind
from manyshot.store import Store
from manyshot.store.facts import ShownLimits

# Accounts move up a tier, and servers are restarted with other settings.
_SECONDS_TO_REMEMBER = 24 * 3600
_SHARE_WITH_NO_COUNT, _SHARE_WITH_NO_LIMIT = 0.75, 0.4
_MOST_CONTEXT_FOR_REASONING = 0.25

UNITS = {
    "max_images": "images a request",
    "max_request_bytes": "bytes a request",
    "max_output_tokens": "output tokens",
    "max_prompt_tokens": "prompt tokens",
    "context_tokens": "tokens of context",
    "tokens_per_minute": "tokens a minute",
}
_CONTEXT_SETTINGS = {
    ServerKind.OLLAMA: "OLLAMA_CONTEXT_LENGTH",
    ServerKind.LLAMA_CPP: "--ctx-size",
    ServerKind.LM_STUDIO: "Context Length",
    ServerKind.VLLM: "--max-model-len",
    ServerKind.SGLANG: "--context-length",
}
_IMAGE_SETTINGS = {
    ServerKind.VLLM: "--limit-mm-per-prompt",
    ServerKind.SGLANG: "--limit-mm-data-per-request",
}


def needs(size: RequestSize, output_tokens: int, margin: float = 1) -> dict[str, float]:
    """How much of each limit a request takes, with its token estimate raised by `margin`."""
    prompt = size.tokens * margin
    return {
        "max_images": round(size.images),
        "max_request_bytes": size.bytes,
        "max_output_tokens": output_tokens,
        "max_prompt_tokens": prompt,
        "context_tokens": prompt + output_tokens,
        "tokens_per_minute": prompt + output_tokens,
    }


class ServerLimits:
    """The limits that one model's server has stated, which the store remembers for a day."""

    def __init__(self, model: Model, store: Store) -> None:
        self._model = model
        self._store, self._key = store, fingerprint(model.provider, model.id, model.base_url)
        shown = ShownLimits.read(store, self._key)
        if not shown or time.time() - shown.time > _SECONDS_TO_REMEMBER:
            shown = ShownLimits()
        self.stated = shown.stated
        self.server = next((kind for kind in ServerKind if kind == shown.server), None)
        self.cuts = shown.cuts
        """Whether it has been seen to cut a prompt without an error."""
        self._in_our_counts: dict[str, int] = {}

    @property
    def profile(self) -> Profile:
        """The model's, with each limit at the lowest known."""
        profile = self._model.profile
        learned = _lowest(self.stated, self._in_our_counts)
        given = {name: most for name in learned if (most := getattr(profile, name))}
        changes: dict[str, Any] = _lowest(learned, given)
        if context := learned.get("context_tokens"):
            room = int(context * _MOST_CONTEXT_FOR_REASONING)
            changes["reasoning_tokens"] = min(profile.reasoning_tokens, room)
        return replace(profile, **changes)

    @property
    def tokens_per_minute(self) -> int | None:
        return self.stated.get("tokens_per_minute") or self._model.profile.tokens_per_minute

    def note(self, failure: RequestFailed) -> dict[str, int]:
        """Remember and return the limits that a failure states."""
        stated = {name: n for name, n in asdict(failure.limits).items() if n and name in UNITS}
        self.server = self.server or failure.limits.server
        if stated:
            self.stated |= stated
            self._save()
        return stated

    def rule_out(self, failure: RequestFailed, size: RequestSize, output_tokens: int) -> None:
        """Lower the limits until they forbid the request that failed.

        Our token counts are estimates, so a stated limit alone may not.
        """
        need, stated = needs(size, output_tokens), self.note(failure)
        lowered = {}
        for name, most in stated.items():
            counted = failure.limits.prompt_tokens
            if counted and counted > size.tokens and name != "max_output_tokens":
                lowered[name] = most * size.tokens / counted
        if not any(need[name] > lowered.get(name, most) for name, most in stated.items()):
            share = _SHARE_WITH_NO_COUNT if stated else _SHARE_WITH_NO_LIMIT
            lowered = {name: need[name] * share for name in stated or [_likely_limit(failure)]}
        whole = {name: max(int(most), 1) for name, most in lowered.items()}
        self._in_our_counts = _lowest(self._in_our_counts, whole)

    def forget(self) -> None:
        self.stated = {}

    def describe(self) -> str:
        """Such as `50 images a request`."""
        limits = {**self._in_our_counts, **self.stated}
        about = {name: "" if name in self.stated else "about " for name in limits}
        units = (
            UNITS | {"max_images": "image a request"} if limits.get("max_images") == 1 else UNITS
        )
        return " and ".join(f"{about[name]}{most:,} {units[name]}" for name, most in limits.items())

    def how_to_lift(self) -> str:
        """A sentence to add to a message, or nothing."""
        setting = self._setting()
        return f" The setting for that is {setting}." if setting else ""

    def _setting(self) -> str | None:
        """The server's own name for what holds it back, where that can be told."""
        if self._model.provider != "compatible":
            return None
        names = {*self.stated, *self._in_our_counts}
        if names == {"tokens_per_minute"}:
            return None
        by_server = (
            _IMAGE_SETTINGS if "max_images" in names and not self.cuts else _CONTEXT_SETTINGS
        )
        kind = self.server or (ServerKind.OLLAMA if self.cuts else None)
        if kind in by_server:
            return (
                f"{kind}'s {by_server[kind]}" if self.server else f"{by_server[kind]}, for {kind}"
            )
        return None

    def _save(self) -> None:
        shown = ShownLimits(
            stated=self.stated, server=self.server, cuts=self.cuts, time=time.time()
        )
        shown.save(self._store, self._key)


def _lowest(one: Mapping[str, int], other: Mapping[str, int]) -> dict[str, int]:
    return {**one, **{name: min(most, one.get(name, most)) for name, most in other.items()}}


def _likely_limit(failure: RequestFailed) -> str:
    words = str(failure).lower()
    is_bytes = getattr(failure, "status", None) == HTTPStatus.REQUEST_ENTITY_TOO_LARGE
    if "token" in words or "context" in words:
        return "max_prompt_tokens"
    if is_bytes or "size" in words:
        return "max_request_bytes"
    return "max_images" if "image" in words or "media" in words else "max_prompt_tokens"
