"""generateContent and cachedContents, on the Gemini Developer API and on Vertex."""

import math
import re
from dataclasses import dataclass, field
from datetime import datetime

from .batches import page, timestamp
from .calls import Call, Rejected, decode, one_of, only, patches
from .core import Server, route
from .wire import Response

ROOT = r"/v1\w*/(?:projects/[^/]+/locations/[^/]+/)?"
FIELDS = """cachedContent contents continuationToken generationConfig labels safetySettings
    serviceTier systemInstruction toolConfig tools"""
CONFIG_FIELDS = """candidateCount frequencyPenalty maxOutputTokens mediaResolution presencePenalty
    responseJsonSchema responseMimeType responseModalities responseSchema seed stopSequences
    temperature thinkingConfig topK topP"""
IMAGE_TOKENS = {"LOW": 280, "MEDIUM": 560, "HIGH": 1120, "UNSPECIFIED": 1120, "ULTRA_HIGH": 2240}
FINISH_REASONS = {"stop": "STOP", "length": "MAX_TOKENS", "refusal": "SAFETY"}
# Kind: code, status, and the message unless the rejection has its own. Others are plain 400s.
BAD = "INVALID_ARGUMENT"
ERRORS = {
    "unknown_field": (400, BAD, 'Invalid JSON payload received. Unknown name "{}".'),
    "unsupported": (400, BAD, "{} is not supported for this model."),
    "bad_image": (400, BAD, "Unable to process input image."),
    "bad_key": (400, BAD, "API key not valid. Please pass a valid API key."),
    "no_cache": (403, "PERMISSION_DENIED", "CachedContent not found (or permission denied)"),
    "no_file": (403, "PERMISSION_DENIED", "You cannot access the File, or it may not exist."),
    "not_found": (404, "NOT_FOUND", ""),
    "rate_limit": (429, "RESOURCE_EXHAUSTED", "You exceeded your current quota."),
    "quota": (429, "RESOURCE_EXHAUSTED", "You exceeded your current quota."),
    "server_error": (500, "INTERNAL", "An internal error has occurred."),
    "error_200": (500, "INTERNAL", "An internal error has occurred."),
    "overloaded": (503, "UNAVAILABLE", "The model is overloaded. Please try again later."),
}
RPC = "type.googleapis.com/google.rpc."


@dataclass
class CachedContent:
    id: str
    content: Call = field(repr=False)
    created: float
    expires: float  # Deleting it brings this forward.


def camel(block):
    """The API takes a field's name in either case, and the SDK sends both."""
    return {re.sub(r"_(.)", lambda m: m[1].upper(), k): v for k, v in (block or {}).items()}


class Gemini(Server):
    errors = ERRORS
    fields = FIELDS + " cacheControl model store"
    formats = ("image/png", "image/jpeg", "image/webp", "image/heic", "image/heif")
    max_image_bytes = max_cache_bytes = math.inf
    cache_prefix = ""
    context_message = (
        "The input token count ({tokens}) exceeds the maximum number of tokens allowed ({most})."
    )

    def limits(self, call):
        return {
            "max_images": 3600,
            "max_bytes": 100_000_000,
            "context": 1_048_576,
            "min_cache_tokens": 4096,
        }

    @property
    def bill(self):
        """Calls, and for each cache resource its tokens as input and its storage until now."""
        total, now = super().bill, self.clock()
        for cache in list(self.every_cache.values()):
            hours = (min(now, cache.expires) - cache.created) / 3600
            total += sum(cache.content.tokens) * (
                self.price("input") + hours * self.price("storage")
            )
        return total

    def sent_key(self, headers):
        return headers.get("x-goog-api-key")

    def error(self, rejected):
        code, status, message = self.errors.get(rejected.kind, (400, BAD, ""))
        message = rejected.message or message.format(rejected.param)
        error = {"code": code, "message": message, "status": status}
        if details := self.error_details(rejected.kind):
            error["details"] = details
        return Response({"error": error}, code)

    def error_details(self, kind):
        if kind == "bad_key":
            return [{"@type": RPC + "ErrorInfo", "reason": "API_KEY_INVALID"}]
        if period := {"rate_limit": "Minute", "quota": "Day"}.get(kind):
            quota = {"quotaId": f"GenerateRequestsPer{period}PerProjectPerModel"}
            return [
                {"@type": RPC + "QuotaFailure", "violations": [quota]},
                {"@type": RPC + "RetryInfo", "retryDelay": f"{self.retry_after:g}s"},
            ]
        return None

    @route("POST", ROOT + "(?:publishers/google/)?models/([^/]+):generateContent", checks_key=True)
    def create(self, request, model):
        return self.generate(request, model)

    def parse(self, call):
        only(body := camel(call.body), self.fields)
        only(config := camel(body.get("generationConfig")), CONFIG_FIELDS)
        call.cap, call.stored = config.get("maxOutputTokens"), bool(body.get("store"))
        if schema := config.get("responseJsonSchema") or config.get("responseSchema"):
            one_of("responseMimeType", config.get("responseMimeType", ""), "application/json")
            call.add_schema(schema)
        check_thinking(call, camel(config.get("thinkingConfig")))
        if body.get("cachedContent"):
            cached = self.cache(body["cachedContent"]).content
            if cached.model != call.model:
                raise Rejected("invalid", "The request and its CachedContent differ in model.")
            if body.keys() & {"systemInstruction", "tools", "toolConfig"}:
                raise Rejected("invalid", "CachedContent can not be used with system_instruction.")
            if camel(body.get("cacheControl")).get("mode", "OFF") != "OFF":
                raise Rejected("invalid", "CachedContent can not be used with cache_control.")
            call.parts, call.tokens = cached.parts.copy(), cached.tokens.copy()
            call.breakpoint = len(call.parts)
        self.parse_contents(call, body, config.get("mediaResolution"))

    def parse_contents(self, call, body, resolution=None):
        """A cache resource has no request-wide resolution: only its parts' own count."""
        if not body.get("contents"):
            raise Rejected("invalid", "contents is not specified")
        for content in [body.get("systemInstruction", {"parts": []}), *body["contents"]]:
            for part in map(camel, content["parts"]):
                only(part, "fileData inlineData mediaResolution text")
                if part.get("text"):
                    call.add(part["text"])
                elif "text" in part:
                    raise Rejected("invalid", "The request must have a text parameter.")
                else:
                    level = part.get("mediaResolution", {}).get("level", resolution)
                    self.add_image(call, self.read_image(part), level)

    def read_image(self, part):
        if "fileData" in part:
            uri = camel(part["fileData"])["fileUri"]
            return decode(self.file("files/" + uri.rpartition("/")[2]).data)
        blob = camel(part["inlineData"])
        one_of("mimeType", blob["mimeType"], " ".join(self.formats))
        if len((pic := decode(blob["data"])).data) > self.max_image_bytes:
            raise Rejected("bad_image", f"An inline image holds {self.max_image_bytes} bytes.")
        return pic

    def default_image_tokens(self, call, width, height, level):
        if call.model.startswith("gemini-2"):
            return 258 * patches(width, height, 768)
        return IMAGE_TOKENS[(level or "HIGH").removeprefix("MEDIA_RESOLUTION_")]

    def look_up(self, call):
        if call.breakpoint:
            return sum(call.tokens[: call.breakpoint]), 0, {}
        minimum = self.limit(call, "min_cache_tokens")
        cached, _, entries = self.prompt_cache.automatic(call, self.clock(), minimum, 300)
        read_only = camel(camel(call.body).get("cacheControl")).get("mode") == "OFF"
        return cached, 0, {} if read_only else entries

    def rate(self, call, name):
        """A batch gets no discount on what it reads from a cache."""
        return self.price(name) if name == "cached" else super().rate(call, name)

    def render(self, call):
        usage = call.usage
        counts = {
            "promptTokenCount": usage.prompt,
            "cachedContentTokenCount": usage.cached,
            "candidatesTokenCount": usage.output - usage.reasoning,
            "thoughtsTokenCount": usage.reasoning,
            "totalTokenCount": usage.prompt + usage.output,
        }
        body = {
            "responseId": f"response-{next(self.ids)}",
            "modelVersion": self.answers_as or call.model,
            "usageMetadata": {name: count for name, count in counts.items() if count},
        }
        if call.stop == "blocked":
            return body | {"promptFeedback": {"blockReason": "PROHIBITED_CONTENT"}}
        content = {"role": "model"} | ({"parts": [{"text": call.reply}]} if call.reply else {})
        candidate = {"index": 0, "content": content, "finishReason": FINISH_REASONS[call.stop]}
        return body | {"candidates": [candidate]}

    @route("POST", ROOT + "cachedContents")
    def create_cache(self, request):
        body = camel(request.json)
        only(body, "contents displayName expireTime model systemInstruction toolConfig tools ttl")
        model = body["model"].rpartition("/")[2]
        content = Call(body, request.headers, len(request.data), model=model)
        if model.startswith("gemini-4"):
            raise Rejected("invalid", f"Model {model} does not support explicit cached content.")
        if content.bytes > self.max_cache_bytes:
            raise Rejected("too_large", f"A cache holds {self.max_cache_bytes} inline bytes.")
        self.parse_contents(content, body)
        self.check_limits(content)
        if (tokens := sum(content.tokens)) < (least := self.limit(content, "min_cache_tokens")):
            counts = f"total_token_count={tokens}, min_total_token_count={least}"
            raise Rejected("invalid", f"Cached content is too small. {counts}")
        name = f"cachedContents/{next(self.ids)}"
        self.every_cache[name] = CachedContent(name, content, self.clock(), self.expiry(body))
        return self.show_cache(self.every_cache[name])

    @route("GET", ROOT + "cachedContents")
    def list_caches(self, request):
        query = request.query
        caches, more = page(self.caches, query.get("pageToken"), query.get("pageSize", 10))
        return {"cachedContents": list(map(self.show_cache, caches)), "nextPageToken": more}

    @route("GET", ROOT + "(cachedContents/[^/]+)")
    def get_cache(self, request, name):
        return self.show_cache(self.cache(name))

    @route("PATCH", ROOT + "(cachedContents/[^/]+)")
    def extend_cache(self, request, name):
        only(body := camel(request.json), "expireTime ttl")
        cache = self.cache(name)
        cache.expires = self.expiry(body)
        return self.show_cache(cache)

    @route("DELETE", ROOT + "(cachedContents/[^/]+)")
    def delete_cache(self, request, name):
        self.cache(name).expires = self.clock()
        return {}

    def cache(self, name):
        if cache := self.caches.get("cachedContents/" + name.rpartition("/")[2]):
            return cache
        raise Rejected("no_cache")

    def expiry(self, body):
        if "expireTime" in body:
            return datetime.fromisoformat(body["expireTime"]).timestamp()
        if not re.fullmatch(r"\d+(\.\d+)?s", ttl := body.get("ttl", "3600s")):
            raise Rejected("invalid", f"Invalid value at 'ttl': {ttl}")
        return self.clock() + float(ttl[:-1])

    def show_cache(self, cache):
        return {
            "name": self.cache_prefix + cache.id,
            "model": cache.content.body["model"],
            "displayName": cache.content.body.get("displayName", ""),
            "createTime": timestamp(cache.created),
            "expireTime": timestamp(cache.expires),
            "usageMetadata": {"totalTokenCount": sum(cache.content.tokens)},
        }


class Vertex(Gemini):
    errors = ERRORS | {
        "bad_key": (401, "UNAUTHENTICATED", "Request had invalid authentication credentials."),
        "no_cache": (404, "NOT_FOUND", "Cached content is not found."),
        "rate_limit": (429, "RESOURCE_EXHAUSTED", "Resource exhausted. Please try again later."),
    }
    fields = FIELDS + " modelArmorConfig outputConfig"
    max_image_bytes, max_cache_bytes = 7_000_000, 10_000_000
    cache_prefix = "projects/1/locations/global/"

    def limits(self, call):
        return super().limits(call) | {"max_images": 3000, "max_bytes": 500_000_000}

    def sent_key(self, headers):
        return super().sent_key(headers) or headers.get("authorization", "").removeprefix("Bearer ")

    def error_details(self, kind):
        """A 429 for capacity carries no hint of when to retry."""
        return super().error_details(kind) if kind == "quota" else None

    def file(self, name):
        raise Rejected("invalid", "Vertex has no Files API.")


def check_thinking(call, thinking):
    only(thinking, "includeThoughts thinkingBudget thinkingLevel")
    level, budget = thinking.get("thinkingLevel"), thinking.get("thinkingBudget")
    call.effort = level.upper() if level else budget
    if level and (budget is not None or call.model.startswith("gemini-2")):
        raise Rejected("unsupported", param="thinking_level")
    if call.model.startswith("gemini-4") and call.effort in ("MINIMAL", 0):
        raise Rejected("invalid", "Thinking below level LOW is not supported for this model.")
