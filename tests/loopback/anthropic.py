"""Anthropic's Messages API."""

import re
from typing import ClassVar

from .calls import Rejected, blocks, decode, one_of, only, patches, shrunk_patches, walk
from .core import Server, route
from .wire import Response

FIELDS = """cache_control container diagnostics inference_geo max_tokens messages metadata model
    output_config service_tier speed stop_sequences stream system thinking tool_choice tools"""
# Kind: status, type, and the message unless the rejection has its own. Others are plain 400s.
BAD = "invalid_request_error"
ERRORS = {
    "unknown_field": (400, BAD, "{}: Extra inputs are not permitted"),
    "unsupported": (400, BAD, "`{}` is not supported for this model."),
    "bad_image": (400, BAD, "Could not process image"),
    "blocked": (400, BAD, "Output blocked by content filtering policy"),
    "bad_key": (401, "authentication_error", "invalid x-api-key"),
    "not_found": (404, "not_found_error", ""),
    "too_large": (413, "request_too_large", ""),
    "rate_limit": (429, "rate_limit_error", "This request would exceed your rate limit."),
    "quota": (429, "rate_limit_error", "You have reached your monthly API usage threshold."),
    "server_error": (500, "api_error", "Internal server error"),
    "error_200": (500, "api_error", "Internal server error"),
    "overloaded": (529, "overloaded_error", "Overloaded"),
}
LIFETIMES = {"5m": 300, "1h": 3600}
STOP_REASONS = {"stop": "end_turn", "length": "max_tokens", "refusal": "refusal"}
BOUNDS = "minimum maximum exclusiveMinimum exclusiveMaximum multipleOf maxItems uniqueItems"


def version(model):
    match = re.match(r"claude-(?:[a-z]+-)?(\d)(?:-(\d)\b)?", model)
    return (int(match[1]), int(match[2] or 0)) if match else (9, 9)


def thinking_off(model):
    """The thinking type that turns thinking off, where one does."""
    if model.startswith("claude-sonnet-5-5"):
        return "between_tools"
    return None if re.match(r"claude-(fable|mythos|(opus|sonnet)-5-\d\b)", model) else "disabled"


class Anthropic(Server):
    write_premiums: ClassVar = {LIFETIMES["1h"]: 2 / 1.25}
    context_message = "prompt is too long: {tokens} tokens > {most} maximum"

    def limits(self, call):
        small = version(call.model) < (4, 6)
        return {
            "max_images": 100 if small else 600,
            "max_bytes": 32_000_000,
            "context": 200_000 if small else 1_000_000,
            "min_cache_tokens": 4096 if version(call.model) < (5, 0) else 512,
        }

    def sent_key(self, headers):
        return headers.get("x-api-key") or headers.get("authorization", "").removeprefix("Bearer ")

    def error(self, rejected):
        status, kind, message = ERRORS.get(rejected.kind, (400, BAD, ""))
        error = {"type": kind, "message": rejected.message or message.format(rejected.param)}
        if rejected.kind == "quota":
            error["details"] = {"error_code": "enforced_spend_limit_reached"}
        hint = {"retry-after": f"{self.retry_after:g}"} if rejected.kind == "rate_limit" else {}
        return Response({"type": "error", "error": error, "request_id": "req_0"}, status, hint)

    @route("POST", "/v1/messages", checks_key=True)
    def create(self, request):
        return self.generate(request)

    def parse(self, call):
        body = call.body
        call.model, call.cap = body["model"], body["max_tokens"]
        only(body, FIELDS)
        self.parse_output(call)
        for block in blocks(body.get("system"), "text"):
            one_of("system.type", block["type"], "text")
            self.parse_block(call, block)
        for message in body["messages"]:
            only(message, "content role")
            for block in blocks(message["content"], "text"):
                self.parse_block(call, block)
        mark(call, body)
        if len(call.marks) > 4:
            raise Rejected("invalid", "A maximum of 4 blocks with cache_control may be provided.")
        edge = 2000 if len(call.pics) > 20 else 8000
        if any(max(pic.size) > edge for pic in call.pics):
            raise Rejected("invalid", f"An image's dimensions exceed the maximum: {edge} pixels")

    def parse_output(self, call):
        only(output := call.body.get("output_config", {}), "effort format")
        effort = one_of("effort", output.get("effort"), "low medium high xhigh max")
        thinking = call.body.get("thinking", {})
        call.effort = [effort, thinking] if thinking else effort
        kind = thinking.get("type")
        if kind in ("disabled", "between_tools") and kind != thinking_off(call.model):
            raise Rejected("unsupported", param=f"thinking.type.{kind}")
        if output.get("format"):
            only(output["format"], "schema type")
            one_of("format.type", output["format"]["type"], "json_schema")
            check_schema(output["format"]["schema"])
            call.add_schema(output["format"]["schema"])
        if call.cap < (1 if call.schema or call.batch else 0):
            raise Rejected("invalid", "max_tokens: must be at least 1")

    def parse_block(self, call, block):
        if one_of("type", block["type"], "text image") == "text":
            only(block, "cache_control citations text type")
            if not block["text"].strip():
                raise Rejected("invalid", "text content blocks must contain non-whitespace text")
            call.add(block["text"])
        else:
            only(block, "cache_control source transformations type")
            oversized = (block.get("transformations") or {}).get("oversized_image")
            self.add_image(call, self.read_source(block["source"]), oversized)
        mark(call, block)

    def read_source(self, source):
        if one_of("source.type", source["type"], "base64 file") == "file":
            only(source, "file_id type")
            return decode(self.file(source["file_id"]).data)
        only(source, "data media_type type")
        if len(source["data"]) > 10 * 2**20:
            raise Rejected("bad_image", "image exceeds 10 MB maximum")
        if (pic := decode(source["data"])).mime != source["media_type"]:
            raise Rejected("bad_image", "Image does not match the provided media type")
        return pic

    def default_image_tokens(self, call, width, height, oversized):
        edge, most = (2576, 4784) if version(call.model) >= (4, 7) else (1568, 1568)
        tokens = shrunk_patches(width, height, 28, edge, most)
        if oversized == "error" and tokens < patches(width, height, 28):
            raise Rejected("bad_image", f"The {width}x{height} image exceeds the model's maximum.")
        return tokens

    def look_up(self, call):
        minimum = self.limit(call, "min_cache_tokens")
        return self.prompt_cache.marked(call, self.clock(), minimum, lookback=20)

    def render(self, call):
        if call.stop == "blocked":
            raise Rejected("blocked")
        usage, lifetime = call.usage, call.marks.get(call.breakpoint)
        thought = {"type": "thinking", "thinking": "", "signature": "signed"}
        text = {"type": "text", "text": call.reply}
        refusal = {"type": "refusal", "category": "general_harms", "explanation": None}
        return {
            "id": f"msg_{next(self.ids)}",
            "type": "message",
            "role": "assistant",
            "model": self.answers_as or call.model,
            "content": [thought] * bool(usage.reasoning) + [text] * bool(call.reply),
            "stop_reason": STOP_REASONS[call.stop],
            "stop_details": refusal if call.stop == "refusal" else None,
            "stop_sequence": None,
            "usage": {
                "input_tokens": usage.input,
                "cache_read_input_tokens": usage.cached,
                "cache_creation_input_tokens": usage.written,
                "cache_creation": {
                    f"ephemeral_{ttl}_input_tokens": usage.written * (seconds == lifetime)
                    for ttl, seconds in LIFETIMES.items()
                },
                "output_tokens": usage.output,
                "output_tokens_details": {"thinking_tokens": usage.reasoning},
                "service_tier": "batch" if call.batch else "standard",
            },
        }


def mark(call, block):
    if control := block.get("cache_control"):
        only(control, "ttl type")
        one_of("cache_control.type", control["type"], "ephemeral")
        call.mark(LIFETIMES[control.get("ttl", "5m")])


def check_schema(schema):
    for node in walk(schema):
        for name in node.keys() & BOUNDS.split():
            raise Rejected("invalid", f"output_config.format.schema: '{name}' is not supported")
        if node.get("minItems", 0) > 1:
            raise Rejected("invalid", "output_config.format.schema: minItems must be 0 or 1")
        if node.get("type") == "object" and node.get("additionalProperties") is not False:
            raise Rejected("invalid", "For 'object' type, 'additionalProperties' must be false")
