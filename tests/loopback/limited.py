"""Servers with the limits that users meet first, in each one's own words.

The wordings follow vLLM's, SGLang's, llama.cpp's and Ollama's source, and users' reports of the
hosted providers. `minute` is how many seconds a rate limit's minute lasts.
"""

import itertools
import time
from dataclasses import dataclass, replace

from .calls import Pic, Rejected
from .compatible import Compatible
from .gemini_batches import GeminiBatches
from .openai_batches import OpenAIBatches
from .wire import Response


class Refusal(Rejected):
    """An error with its whole response."""

    def __init__(self, status, message, /, **fields):
        super().__init__("limit", message)
        self.response = Response({"error": {"message": message, **fields}}, status)


class OwnWords:
    def error(self, rejected):
        return getattr(rejected, "response", None) or super().error(rejected)


@dataclass(eq=False, repr=False)
class Metered(OwnWords):
    """A limit on the tokens of the last minute, cached ones included."""

    tokens_per_minute: int = 200_000
    minute: float = 60

    def take(self, tokens):
        """How many were used before, if these do not fit beside them."""
        with self.lock:
            now, spent = time.monotonic(), vars(self).setdefault("spent", [])
            used = sum(count for at, count in spent if at > now - self.minute)
            if used + tokens > self.tokens_per_minute:
                return used
            spent.append((now, tokens))
            return None


@dataclass(eq=False, repr=False)
class MeteredOpenAI(Metered, OpenAIBatches):
    def check_limits(self, call):
        super().check_limits(call)
        tokens, most = max(call.prompt_tokens, call.cap), self.tokens_per_minute
        if (used := self.take(tokens)) is None:
            return
        where = f"for {call.model} in organization org-x on tokens per min (TPM): Limit {most}"
        message = f"Rate limit reached {where}, Used {used}, Requested {tokens}."
        if tokens > most:
            message = f"Request too large {where}, Requested {tokens}. The input must be reduced."
        refusal = Refusal(429, message, type="tokens", code="rate_limit_exceeded")
        refusal.response.headers["retry-after-ms"] = str(200 * self.minute)
        raise refusal


@dataclass(eq=False, repr=False)
class FreeGemini(Metered, GeminiBatches):
    """It tells a request that can never pass to wait, like any other, and gives no count."""

    tokens_per_minute: int = 250_000

    def check_limits(self, call):
        super().check_limits(call)
        if self.take(call.prompt_tokens) is None:
            return
        quota = {
            "quotaMetric": "generativelanguage.googleapis.com/"
            "generate_content_free_tier_input_token_count",
            "quotaId": "GenerateContentInputTokensPerModelPerMinute-FreeTier",
            "quotaDimensions": {"location": "global", "model": call.model},
            "quotaValue": str(self.tokens_per_minute),
        }
        rpc = "type.googleapis.com/google.rpc."
        details = [
            {"@type": rpc + "QuotaFailure", "violations": [quota]},
            {"@type": rpc + "RetryInfo", "retryDelay": f"{self.minute / 5:g}s"},
        ]
        message = "You exceeded your current quota, please check your plan and billing details."
        raise Refusal(429, message, code=429, status="RESOURCE_EXHAUSTED", details=details)


class Azure(OwnWords, OpenAIBatches):
    def check_limits(self, call):
        if len(call.pics) > 50:
            message = "Exceeded maximum number of images (50) allowed in the request."
            raise Refusal(400, message, type="invalid_request_error", param="input")


class SGLang(OwnWords, Compatible):
    def check_limits(self, call):
        if len(call.pics) > (most := self.max_images or 4):
            refusal = Refusal(
                400, f"Image count {len(call.pics)} exceeds limit {most} per request."
            )
            refusal.response.body = {"object": "error", **refusal.response.body["error"]}
            raise refusal


class VLLM(OwnWords, Compatible):
    def check_limits(self, call):
        most, tokens = self.context, call.prompt_tokens
        if call.cap > most:
            raise Refusal(
                400,
                f"max_tokens={call.cap} cannot be greater than max_model_len={most}. Please "
                f"request fewer output tokens. (parameter=max_tokens, value={call.cap})",
            )
        if tokens + call.cap > most:
            raise Refusal(
                400,
                f"This model's maximum context length is {most} tokens. However, you requested "
                f"{call.cap} output tokens and your prompt contains at least {most - call.cap + 1} "
                "input tokens. (parameter=input_tokens)",
            )


class SharedContext(OwnWords, Compatible):
    """Its slots share one context, and an overflow fails every request in flight."""

    def answer(self, call):
        with self.lock:
            (running := vars(self).setdefault("running", {}))[call] = False
            if sum(one.prompt_tokens for one in running) > self.context:
                running.update(dict.fromkeys(running, True))
        try:
            self.closing.wait(self.delay)
        finally:
            with self.lock:
                overflowed = running.pop(call)
        if overflowed:
            raise Refusal(500, "Context size has been exceeded.", code=500, type="server_error")
        return super().answer(call)


class LlamaCpp(SharedContext):
    def render(self, call):
        return super().render(call) | {"system_fingerprint": "b9000-f5e6915", "timings": {}}


@dataclass(eq=False, repr=False)
class Ollama(Compatible):
    """It drops whole parts from the front until the rest fit, and says nothing."""

    num_ctx: int = 4096
    image_guess: int | None = None
    """What it counts for any image while it drops, where the model has a projector."""
    fingerprint: str | None = "fp_ollama"

    def kept(self, call):
        counts = [
            self.image_guess or tokens if isinstance(part, Pic) else tokens
            for part, tokens in zip(call.parts, call.tokens, strict=True)
        ]
        fit = max(sum(total <= self.num_ctx for total in itertools.accumulate(counts[::-1])), 1)
        if fit == len(counts):
            return call
        return replace(call, parts=call.parts[-fit:], tokens=call.tokens[-fit:], marks={})

    def render(self, call):
        return super().render(call) | {"system_fingerprint": self.fingerprint}


class OneImage(OwnWords, Compatible):
    def check_limits(self, call):
        if len(call.pics) > 1:
            raise Refusal(500, "vision model only supports a single image per message")


@dataclass(eq=False, repr=False)
class WrongParser(Compatible):
    """It takes the whole of each reply for reasoning."""

    reasoning_field: str = "reasoning_content"

    def render(self, call):
        body = super().render(call)
        message = body["choices"][0]["message"]
        message |= {"content": None, self.reasoning_field: message["content"]}
        return body


LIMITED = {
    "one image": OneImage,
    "wrong parser": WrongParser,
    "metered openai": MeteredOpenAI,
    "free gemini": FreeGemini,
    "azure": Azure,
    "sglang": SGLang,
    "vllm": VLLM,
    "shared context": SharedContext,
    "llama.cpp": LlamaCpp,
    "ollama": Ollama,
}
