"""The limits that servers state in their errors."""

import json
import re
from typing import Any

from manyshot.providers.base import ServerKind, StatedLimits

_LONGEST_ERROR = 4000
# In each wording, # stands for the number. The first that matches counts.
_WORDINGS = {
    "max_images": (
        r"image count \d+ exceeds limit #",  # SGLang
        r"maximum number of images \(#\)",  # Azure
        r"too many images[^.]{0,60}maximum allowed:? #",
        r"too (?:many images|much media)[^>]{0,80}> #",  # Anthropic and Bedrock
        r"(?:at most|up to|maximum(?: of)?|more than) # image",  # vLLM and others
        r"(?:supports?|accepts?|allows?|handles?|limited to|limit of) (?:only )?# image",  # Ollama
        r"only # images? (?:per|at a time|(?:is|are) (?:supported|allowed)|may|can be)",
    ),
    "max_request_bytes": (r"(?:maximum size of|payload size exceeds the limit:) # bytes",),
    "max_prompt_tokens": (
        r"tokens > # maximum",  # Anthropic
        r"maximum number of tokens allowed \(?#",  # Gemini
    ),
    "context_tokens": (
        r"max_model_len(?:=max_total_tokens)?=#",  # vLLM
        r"(?:context|model) length (?:is|of)(?: only)? #",
        r"context (?:length|size) \(#",  # llama.cpp and SGLang
        r"n_ctx: #",  # LM Studio
    ),
    "max_output_tokens": (r"supports at most # completion tokens", r"max_tokens: \d+ > #"),
    "tokens_per_minute": (
        r"\(TPM\): Limit #",  # OpenAI and Groq
        r"of # input tokens per minute",  # Anthropic
        r"InputTokens\w{0,40}PerMinute[^\]]{0,300}?quotaValue\W{1,8}#",  # Gemini
        r"input_token_count, limit: #",
    ),
    # Not vLLM's "at least", which is only its limit plus one.
    "prompt_tokens": (
        r"\(TPM\): Limit \d+,(?: Used \d+,)? Requested #",
        r"(?:request|input|input length|input token count) \(#",
        r"(?:prompt is too long:|prompt \(length|prompt contains|request has) #(?:\)| \w* ?tok)",
        r"# (?:tokens from the input|in the messages)",
    ),
}
_PATTERNS = {
    name: [re.compile(one.replace("#", r"(\d[\d,]{0,12})"), re.IGNORECASE) for one in wordings]
    for name, wordings in _WORDINGS.items()
}
_ONE_IMAGE = re.compile(r"\b(?:an? )?(?:single|one)[ -]image", re.IGNORECASE)
_NOT_SEVERAL = re.compile(
    r"(?:not|n't) support (?:multiple|multi)[ -]image"
    r"|(?:multiple|multi)[ -]images? (?:\w+ ){0,3}not (?:\w+ )?(?:supported|allowed)",
    re.IGNORECASE,
)
_SIGNS = {
    ServerKind.LM_STUDIO: re.compile("n_keep|Engine protocol predict|loaded with context length"),
    ServerKind.LLAMA_CPP: re.compile("exceed_context_size_error"),
    ServerKind.VLLM: re.compile(r"max_model_len|limit-mm-per-prompt|\(parameter="),
    ServerKind.SGLANG: re.compile(r"Image count \d|tokens on this server"),
}


def stated_limits(body: Any) -> StatedLimits:
    """From an error's whole body, since gateways nest the words of the server behind them."""
    words = json.dumps(body, default=str)[:_LONGEST_ERROR]
    words = _ONE_IMAGE.sub("1 image", _NOT_SEVERAL.sub("at most 1 image", words))
    numbers = {name: _first_number(patterns, words) for name, patterns in _PATTERNS.items()}
    server = next((kind for kind, sign in _SIGNS.items() if sign.search(words)), None)
    return StatedLimits(**numbers, server=server)


def _first_number(patterns: list[re.Pattern[str]], words: str) -> Any:
    found = next(filter(None, (pattern.search(words) for pattern in patterns)), None)
    return (found and int(found[1].replace(",", ""))) or None
