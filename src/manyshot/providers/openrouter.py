"""What OpenRouter needs beyond Chat Completions."""

from urllib.parse import urlsplit

from manyshot.prompt import Prompt
from manyshot.providers.wire import Json, prefix_key

HOST = "openrouter.ai"


def is_openrouter(url: str | None) -> bool:
    return urlsplit(url or "").hostname == HOST


def routing(prompt: Prompt) -> Json:
    # Left on, compression cuts the middle out of a prompt that is too long.
    fields: Json = {"plugins": [{"id": "context-compression", "enabled": False}]}
    if prompt.prefix:
        # Without one it routes by the whole first message, whose queries change every time.
        fields["session_id"] = prefix_key(prompt.prefix)
    return fields
