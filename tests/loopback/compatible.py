"""Chat Completions, as vLLM, llama.cpp, Ollama and OpenRouter serve it."""

import json
import re
from dataclasses import dataclass

from .calls import Rejected, blocks, decode, patches
from .core import Server, route
from .wire import Response

# Kind: status, type, code, and the message unless the rejection has its own.
BAD = "invalid_request_error"
ERRORS = {
    "invalid": (400, BAD, None, "Invalid request."),
    "unknown_field": (400, BAD, "unknown_parameter", "Unknown parameter: '{}'."),
    "unsupported": (400, BAD, "unsupported_parameter", "Unsupported parameter: '{}'."),
    "bad_image": (400, BAD, "image_parse_error", "You uploaded an unsupported image."),
    "blocked": (400, BAD, "content_policy_violation", "The input breaks the content policy."),
    "too_many_images": (400, BAD, None, ""),
    "too_large": (413, BAD, None, ""),
    "context": (400, "exceed_context_size_error", 400, ""),
    "bad_key": (401, BAD, "invalid_api_key", "Incorrect API key provided."),
    "not_found": (404, BAD, None, "No such object."),
    "quota": (402, None, 402, "Insufficient credits."),
    "rate_limit": (429, "requests", "rate_limit_exceeded", "Rate limit reached for requests."),
    "server_error": (500, "server_error", None, "The server had an error."),
    "overloaded": (503, "server_error", None, "The engine is currently overloaded."),
    "error_200": (200, None, 502, "Provider returned error"),
}
FINISH_REASONS = {"stop": "stop", "length": "length", "refusal": "content_filter"}
# What each program adds to a reply, and to its choice.
SIGNS = {
    "Ollama": ({"system_fingerprint": "fp_ollama"}, {}),
    "llama.cpp": ({"system_fingerprint": "b9100-f5e6915c2", "timings": {"prompt_n": 1}}, {}),
    "LM Studio": ({"stats": {}}, {}),
    "vLLM": ({"system_fingerprint": None, "prompt_logprobs": None}, {"stop_reason": None}),
    "SGLang": ({"metadata": {"weight_version": "default"}}, {"matched_stop": 2}),
}
NEEDS_A_MARK = re.compile(r"~?anthropic/.*|qwen/qwen(3-max|-plus|3\.6-plus)")


class OpenAIDialect(Server):
    """The keys, errors and data URLs that both of OpenAI's protocols use."""

    base_path = "/v1"
    errors = ERRORS

    def sent_key(self, headers):
        return headers.get("authorization", "").removeprefix("Bearer ")

    def error(self, rejected):
        status, kind, code, message = self.errors[rejected.kind]
        message = rejected.message or message.format(rejected.param)
        error = {"message": message, "type": kind, "param": rejected.param, "code": code}
        hint = {"retry-after": f"{self.retry_after:g}"} if rejected.kind == "rate_limit" else {}
        return Response({"error": error}, status, hint)

    def read_data_url(self, url):
        if not re.match(r"data:image/\w+;base64,", url):
            raise Rejected("invalid", "Invalid image URL: expected a base64 data URL.")
        return decode(url.partition(",")[2])


@dataclass(eq=False, repr=False)
class Compatible(OpenAIDialect):
    key: str | None = None
    program: str | None = None  # A name in SIGNS, whose signs the replies then carry.
    openrouter: bool = False  # Cache some models only at a mark, and wrap a provider's errors.

    formats = ("image/png", "image/jpeg", "image/webp")
    context_message = (
        "request ({tokens} tokens) exceeds the available context size ({most} tokens), "
        "try increasing it"
    )

    def limits(self, call):
        return {"min_cache_tokens": 0}

    @route("POST", "/v1/chat/completions", checks_key=True)
    def create(self, request):
        return self.generate(request)

    def parse(self, call):
        body = call.body
        call.model, call.effort = body["model"], body.get("reasoning_effort")
        call.cap = body.get("max_completion_tokens") or body.get("max_tokens")
        if (body.get("response_format") or {}).get("type") == "json_schema":
            call.schema = body["response_format"]["json_schema"]["schema"]
        for message in body["messages"]:
            for block in blocks(message["content"], "text"):
                if block["type"] == "text":
                    call.add(block["text"])
                    if block.get("cache_control") == {"type": "ephemeral"}:
                        call.mark(300)
                elif block["type"] == "image_url":
                    self.add_image(call, self.read_data_url(block["image_url"]["url"]))
                else:
                    raise Rejected("invalid", f"Unsupported content type: {block['type']}.")

    def default_image_tokens(self, call, width, height, detail):
        return patches(width, height, 32)

    def look_up(self, call):
        minimum = self.limit(call, "min_cache_tokens")
        if self.openrouter and NEEDS_A_MARK.fullmatch(call.model):
            return self.prompt_cache.marked(call, self.clock(), minimum, 20)
        return self.prompt_cache.automatic(call, self.clock(), minimum, 3600)

    def error(self, rejected):
        response = super().error(rejected)
        if self.openrouter and response.status == 400:
            metadata = {"raw": json.dumps(response.body), "provider_name": "Upstream"}
            error = {"message": "Provider returned error", "code": 400, "metadata": metadata}
            response.body = {"error": error}
        return response

    def render(self, call):
        if call.stop == "blocked":
            raise Rejected("blocked")
        usage = call.usage
        message = {"role": "assistant", "content": call.reply or None}
        choice = {"index": 0, "message": message, "finish_reason": FINISH_REASONS[call.stop]}
        signs, choice_signs = SIGNS[self.program] if self.program else ({}, {})
        if self.program == "LM Studio":
            signs = signs | {"system_fingerprint": call.model}
        written = {"cache_write_tokens": usage.written} if self.openrouter else {}
        return signs | {
            "id": f"chatcmpl-{next(self.ids)}",
            "object": "chat.completion",
            "created": int(self.clock()),
            "model": self.answers_as or call.model,
            "choices": [choice | choice_signs],
            "usage": {
                "prompt_tokens": usage.prompt,
                "completion_tokens": usage.output,
                "total_tokens": usage.prompt + usage.output,
                "prompt_tokens_details": {"cached_tokens": usage.cached} | written,
                "completion_tokens_details": {"reasoning_tokens": usage.reasoning},
            },
        }
