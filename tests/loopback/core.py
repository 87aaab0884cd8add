"""What every provider does with a request: check it, answer it, cache it and bill it."""

import itertools
import math
import re
import threading
import time
from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace
from typing import ClassVar

from .cache import PromptCache
from .calls import Call, Rejected, Usage, text_tokens, walk
from .faults import ERRORS, FAULTS, spoil
from .wire import Response

PRICES = {"input": 2.0, "cached": 0.1, "written": 2.5, "output": 10.0, "storage": 1.0}


def route(method, pattern, *, checks_key=False):
    """Mark a method as an endpoint. It gets the request, then the pattern's groups."""

    def mark(handler):
        handler.route = method, pattern, checks_key
        return handler

    return mark


@dataclass(eq=False, repr=False)
class Server:
    """The fields are the settings, which a test may change while the server runs.

    A protocol adds routes and these methods: `sent_key(headers)`, `parse(call)`, `render(call)`,
    `error(rejected)`, `default_image_tokens(call, width, height, detail)` and `look_up(call)`.
    """

    reader: Callable
    key: str | None = "loopback-key"
    faults: Callable | None = None
    retry_after: float = 0.01
    delay: float = 0.0
    silent_cut: int | None = None
    rejects: Collection[str] = ()
    reasoning_tokens: int = 0
    max_concurrent: float = math.inf
    max_images: float | None = None  # None: the limit documented for the model.
    max_bytes: float | None = None
    context: float | None = None
    min_cache_tokens: float | None = None
    prices: dict = field(default_factory=dict)
    image_tokens: Callable | None = None
    clock: Callable = time.time
    answers_as: str | None = None
    turns_down: Callable | None = None

    base_path = ""
    write_premiums: ClassVar = {}  # By cache lifetime, as multiples of the write price.
    formats = ("image/png", "image/jpeg", "image/webp", "image/gif")

    def __post_init__(self):
        if unknown := self.prices.keys() - PRICES.keys():
            raise TypeError(f"No price is named {unknown}: the names are {list(PRICES)}.")
        self.origin = None
        self.calls, self.crashes = [], []
        self.every_cache, self.every_file, self.jobs = {}, {}, {}
        self.uploads = self.in_flight = self.peak_concurrency = 0
        self.prompt_cache = PromptCache()
        self.lock, self.closing = threading.RLock(), threading.Event()
        self.ids = itertools.count(1)
        members = (getattr(type(self), name) for name in dir(type(self)))
        self.endpoints = [member for member in members if hasattr(member, "route")]

    @property
    def url(self):
        return self.origin + self.base_path

    @property
    def bill(self):
        return sum(call.cost for call in self.calls)

    @property
    def caches(self):
        return self.unexpired(self.every_cache)

    @property
    def files(self):
        return self.unexpired(self.every_file)

    def unexpired(self, resources):
        now = self.clock()
        return {name: each for name, each in resources.copy().items() if each.expires > now}

    def price(self, name):
        """Dollars for one token."""
        return self.prices.get(name, PRICES[name]) / 1e6

    def limits(self, call):
        """The limits documented for the call's model, by the name of their setting."""
        return {}

    def limit(self, call, name):
        value = getattr(self, name)
        return self.limits(call).get(name, math.inf) if value is None else value

    def handle(self, request):
        try:
            for endpoint in self.endpoints:
                method, pattern, checks_key = endpoint.route
                if method == request.method and (match := re.fullmatch(pattern, request.path)):
                    if not checks_key:
                        self.check_key(request.headers)
                    reply = endpoint(self, request, *match.groups())
                    return reply if isinstance(reply, Response) else Response(reply)
            raise Rejected("not_found", f"There is no {request.method} {request.path}.")
        except Rejected as rejected:
            return self.error(rejected)
        except Exception as crash:  # A bug in the test or in here: serve() raises it on exit.
            self.crashes.append(crash)
            return self.error(Rejected("invalid", f"The loopback server crashed: {crash!r}"))

    def check_key(self, headers):
        if self.key and self.sent_key(headers) != self.key:
            raise Rejected("bad_key")

    def generate(self, request, model=""):
        """Answer a live request."""
        started = time.monotonic()
        with self.lock:
            self.in_flight += 1
            self.peak_concurrency = max(self.peak_concurrency, self.in_flight)
            crowded = self.in_flight > self.max_concurrent
        try:
            call = Call(request.json, request.headers, len(request.data), model=model)
            return self.run(call, started, crowded)
        finally:
            with self.lock:
                self.in_flight -= 1

    def run(self, call, started, crowded=False):
        call.started = started
        try:
            self.admit(call, crowded)
            response = self.answer(call)
        except Rejected as rejected:
            call.error, response = rejected.kind, self.error(rejected)
        call.status, call.ended = response.status, time.monotonic()
        return response

    def admit(self, call, crowded):
        try:
            self.check_key(call.headers)
            self.parse(call)
        except (KeyError, TypeError, AttributeError) as error:
            raise Rejected("invalid", f"A field is missing or mistyped: {error!r}") from error
        finally:
            self.calls.append(call)
        self.check_limits(call)
        if crowded:
            raise Rejected("rate_limit")
        if self.turns_down and (why := self.turns_down(call)):
            raise Rejected(*why)
        call.fault = self.faults(call) if self.faults else None
        assert call.fault in (None, *FAULTS), f"No fault is named {call.fault}."
        if call.fault in ERRORS:
            raise Rejected(call.fault)
        if call.batch and call.fault == "drop":
            raise Rejected("server_error")

    def check_limits(self, call):
        for name in self.rejects:
            if any(name in block for block in walk(call.body)):
                raise Rejected("unsupported", param=name)
        if call.bytes > (most := self.limit(call, "max_bytes")):
            raise Rejected("too_large", f"The request exceeds the maximum size of {most} bytes.")
        if len(call.pics) > (most := self.limit(call, "max_images")):
            raise Rejected("too_many_images", f"At most {most} image(s) may be provided.")
        if (tokens := self.kept(call).prompt_tokens) > (most := self.limit(call, "context")):
            raise Rejected("context", self.context_message.format(tokens=tokens, most=most))

    def add_image(self, call, pic, detail=None):
        if pic.mime not in self.formats:
            raise Rejected("bad_image")
        if self.image_tokens:
            call.add(pic, self.image_tokens(*pic.size))
        else:
            call.add(pic, self.default_image_tokens(call, *pic.size, detail))

    def kept(self, call):
        """The call as the model sees it: a silent cut drops the start of the prompt."""
        if self.silent_cut is None or sum(call.tokens) <= self.silent_cut:
            return call
        count = sum(total <= self.silent_cut for total in itertools.accumulate(call.tokens[::-1]))
        parts, tokens = (values[len(values) - count :] for values in (call.parts, call.tokens))
        padding = self.silent_cut - sum(tokens)
        return replace(
            call, parts=["", *parts], tokens=[padding, *tokens], schema_tokens=0, marks={}
        )

    def answer(self, call):
        seen, now = self.kept(call), self.clock()
        with self.lock:
            cached, written, entries = self.look_up(seen)
        call.usage = Usage(seen.prompt_tokens - cached - written, cached, written)
        try:
            self.write(call, self.reader(seen))
            body = self.render(call)
        except Exception:
            call.usage = Usage()
            raise
        call.cost = self.cost(call)
        if not call.batch:
            self.closing.wait(call.started + self.delay - time.monotonic())
        with self.lock:
            self.prompt_cache.keep(entries, now)
        return Response(body, 0 if call.fault == "drop" else 200)

    def write(self, call, text):
        """Set the reply and its tokens, within the output cap."""
        call.reply, call.stop = spoil(text, call.fault)
        cap, reasoning = call.cap, self.reasoning_tokens
        if call.fault == "empty_reasoning":
            cap = reasoning = cap or 1024
        if cap is not None and reasoning + max(1, text_tokens(call.reply)) > cap:
            reasoning = min(reasoning, cap)
            call.reply, call.stop = call.reply[: 4 * (cap - reasoning)], "length"
        call.usage.reasoning = reasoning
        call.usage.output = reasoning + text_tokens(call.reply)

    def cost(self, call):
        names = ("input", "cached", "written", "output")
        return sum(getattr(call.usage, name) * self.rate(call, name) for name in names)

    def rate(self, call, name):
        """Dollars for one of this call's tokens."""
        premium = self.write_premiums.get(call.marks.get(call.breakpoint), 1)
        return self.price(name) * (premium if name == "written" else 1) / (2 if call.batch else 1)
