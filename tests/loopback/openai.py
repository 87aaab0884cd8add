"""OpenAI's Responses API."""

import json
import math
import re
from typing import ClassVar

from .calls import Rejected, blocks, decode, one_of, only, patches, shrunk_patches, walk
from .compatible import BAD, ERRORS, OpenAIDialect
from .core import route

FIELDS = """access_programs background background_options context_management conversation image
    include input instructions max_output_tokens max_tool_calls metadata model moderation
    parallel_tool_calls previous_response_id prompt prompt_cache_key prompt_cache_options
    prompt_cache_retention reasoning safety_identifier service_tier storage_routing store stream
    stream_options temperature text tool_choice tools top_logprobs top_p truncation user"""
LIFETIMES = {"30m": 1800, "12h": 43_200}
INCOMPLETE = {"length": "max_output_tokens", "refusal": "content_filter"}
TILE_TOKENS = {r"gpt-4o-mini": (2833, 5667), r"gpt-4": (85, 170), r"gpt-5(\.1)?(-|$)": (70, 140)}


def has_breakpoints(model):
    return not re.match(r"gpt-4|gpt-5(\.[1-5])?(-|$)|o\d", model)


class OpenAI(OpenAIDialect):
    errors = ERRORS | {
        "quota": (429, "insufficient_quota", "insufficient_quota", "You exceeded your quota."),
        "context": (400, BAD, "context_length_exceeded", ""),
        "too_large": (400, BAD, None, ""),
        "error_200": ERRORS["server_error"],
    }
    write_premiums: ClassVar = {LIFETIMES["12h"]: 2}
    context_message = "Your input exceeds the context window of this model."

    def limits(self, call):
        return {
            "max_images": 1500,
            "max_bytes": 50_000_000,  # The reported cap on images, far below the documented one.
            "context": 128_000 if call.model.startswith("gpt-4o") else 922_000,
            "min_cache_tokens": 1024,
        }

    @route("POST", "/v1/responses", checks_key=True)
    def create(self, request):
        return self.generate(request)

    def parse(self, call):
        body = call.body
        call.model, call.cap = body["model"], body.get("max_output_tokens")
        call.stored = body.get("store") is not False
        only(body, FIELDS)
        self.parse_sampling(call)
        only(text := body.get("text") or {}, "format verbosity")
        if text.get("format", {}).get("type") == "json_schema":
            check_format(text["format"])
            call.add_schema(text["format"]["schema"])

        options = body.get("prompt_cache_options", {})
        only(options, "comparison_response_id mode prewarm ttl")
        ttl = one_of("ttl", options.get("ttl", "30m"), "30m 12h")
        if body.get("instructions"):
            call.add(body["instructions"])
        messages = [{"content": body["input"]}] if type(body["input"]) is str else body["input"]
        for message in messages:
            only(message, "content phase role status type")
            for block in blocks(message["content"], "input_text"):
                self.parse_block(call, block, ttl)
        if not has_breakpoints(call.model):
            if options or call.marks:
                name = "prompt_cache_options" if options else "prompt_cache_breakpoint"
                raise Rejected("unsupported", param=name)
        elif one_of("mode", options.get("mode"), "implicit explicit") != "explicit":
            call.mark(LIFETIMES[ttl])
        call.marks = dict(list(call.marks.items())[-4:])

    def parse_sampling(self, call):
        reasoning = call.body.get("reasoning") or {}
        only(reasoning, "context effort experimental generate_summary mode summary")
        efforts = "low medium high xhigh max"
        if not re.match(r"gpt-6\.[2-9]-(sol|astra)", call.model):
            efforts += " none minimal"
        call.effort = one_of("reasoning.effort", reasoning.get("effort"), efforts)
        if call.model.startswith("gpt-4"):
            if call.effort:
                raise Rejected("unsupported", param="reasoning.effort")
        elif call.effort != "none":
            for name in ("temperature", "top_p", "top_logprobs"):
                if call.body.get(name) is not None:
                    raise Rejected("unsupported", param=name)
        if call.cap is not None and call.cap < 16:
            raise Rejected("invalid", "Expected a value >= 16.", "max_output_tokens")

    def parse_block(self, call, block, ttl):
        if one_of("type", block["type"], "input_text output_text input_image") == "input_image":
            only(block, "type detail file_id image_url prompt_cache_breakpoint")
            detail = one_of("detail", block.get("detail"), "auto low high original")
            if block.get("file_id"):
                pic = decode(self.file(block["file_id"]).data)
            else:
                pic = self.read_data_url(block["image_url"])
            self.add_image(call, pic, detail)
        else:
            only(block, "type text prompt_cache_breakpoint")
            call.add(block["text"])
        if (mark := block.get("prompt_cache_breakpoint")) is not None:
            only(mark, "mode ttl")
            one_of("mode", mark["mode"], "explicit")
            call.mark(LIFETIMES[mark.get("ttl", ttl)])

    def default_image_tokens(self, call, width, height, detail):
        if call.model.startswith("gpt-4.1-mini"):
            return math.ceil(1.62 * shrunk_patches(width, height, 32, most=1536))
        for pattern, (base, tile) in TILE_TOKENS.items():
            if re.match(pattern, call.model):
                scale = min(1, 2048 / max(width, height), 768 / min(width, height))
                return base + tile * patches(width * scale, height * scale, 512) * (detail != "low")
        limits = {"low": {"edge": 512}, "high": {"most": 2500}}.get(detail, {})
        if (count := shrunk_patches(width, height, 32, **limits)) > 30_000:
            raise Rejected("bad_image", f"The image needs {count} patches, over the 30000 allowed.")
        return math.ceil(count * 6 / 5)

    def look_up(self, call):
        now, minimum = self.clock(), self.limit(call, "min_cache_tokens")
        if has_breakpoints(call.model):
            return self.prompt_cache.marked(call, now, minimum, lookback=0)
        lifetime = 86_400 if call.body.get("prompt_cache_retention") == "24h" else 300
        return self.prompt_cache.automatic(call, now, minimum, lifetime)

    def render(self, call):
        if call.stop == "blocked":
            raise Rejected("blocked")
        number, usage = next(self.ids), call.usage
        status = "incomplete" if call.stop in INCOMPLETE else "completed"
        thought = {"id": f"rs_{number}", "type": "reasoning", "summary": []}
        message = {
            "id": f"msg_{number}",
            "type": "message",
            "role": "assistant",
            "status": status,
            "content": [{"type": "output_text", "text": call.reply, "annotations": []}],
        }
        reason = INCOMPLETE.get(call.stop)
        return {
            "id": f"resp_{number}",
            "object": "response",
            "created_at": int(self.clock()),
            "model": self.answers_as or call.model,
            "status": status,
            "error": None,
            "incomplete_details": reason and {"reason": reason},
            "output": [thought] * bool(usage.reasoning) + [message] * bool(call.reply),
            "parallel_tool_calls": True,
            "tool_choice": "auto",
            "tools": [],
            "usage": {
                "input_tokens": usage.prompt,
                "input_tokens_details": {
                    "cached_tokens": usage.cached,
                    "cache_write_tokens": usage.written,
                },
                "output_tokens": usage.output,
                "output_tokens_details": {"reasoning_tokens": usage.reasoning},
                "total_tokens": usage.prompt + usage.output,
            },
        }


def check_format(form):
    only(form, "description name schema strict type")
    nodes = list(walk(form["schema"]))
    enums = [node["enum"] for node in nodes if "enum" in node]
    objects = [node for node in nodes if node.get("type") == "object"]
    problems = {
        "the name must match [a-zA-Z0-9_-]+": not re.fullmatch(r"[\w-]{1,64}", form["name"]),
        "at most 1000 enum values are allowed": sum(map(len, enums)) > 1000,
        "an enum of over 250 values may hold 15000 characters": any(
            len(enum) > 250 and sum(len(str(value)) for value in enum) > 15_000 for enum in enums
        ),
        "it may hold 120000 characters": len(json.dumps(form["schema"])) > 120_000,
        "every property must be required": form.get("strict")
        and any(set(node.get("required", ())) != set(node["properties"]) for node in objects),
        "additionalProperties must be false": form.get("strict")
        and any(node.get("additionalProperties") is not False for node in objects),
    }
    for problem, found in problems.items():
        if found:
            raise Rejected("invalid", f"Invalid schema: {problem}.", "text.format.schema")
