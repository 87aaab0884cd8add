"""Which program serves a model, from the signs in an ordinary reply."""

import re

from manyshot.providers.base import ServerKind
from manyshot.providers.wire import Json


def server_kind(completion: Json) -> ServerKind | None:
    fingerprint, choice = str(completion.get("system_fingerprint")), completion["choices"][0]
    if fingerprint == "fp_ollama":
        return ServerKind.OLLAMA
    if "stats" in completion and fingerprint == completion.get("model"):
        return ServerKind.LM_STUDIO
    timings = completion.get("timings")
    if re.fullmatch(r"b\d+-[0-9a-f]+", fingerprint) or (
        isinstance(timings, dict) and "prompt_n" in timings
    ):
        return ServerKind.LLAMA_CPP
    if "matched_stop" in choice:
        return ServerKind.SGLANG
    # Its fingerprint can be turned off. Its `stop_reason` is too common a name to go by.
    if fingerprint.startswith("vllm-") or {"prompt_logprobs", "kv_transfer_params"} & {*completion}:
        return ServerKind.VLLM
    return None
