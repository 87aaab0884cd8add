"""A generation request, free of any wire protocol."""

import base64
import hashlib
import io
import json
import math
from dataclasses import dataclass, field
from functools import lru_cache

from PIL import Image


class Rejected(Exception):
    """A request that gets an error. Each protocol has its own shape for each kind."""

    def __init__(self, kind, message="", param=None):
        super().__init__(message or kind)
        self.kind, self.message, self.param = kind, message, param


def pixel_key(path_or_image):
    """Hash an image's RGB pixels, so that it is recognised in any lossless format."""
    if not isinstance(path_or_image, Image.Image):
        with Image.open(path_or_image) as image:
            return pixel_key(image)
    rgb = path_or_image.convert("RGB")
    return hashlib.sha256(repr(rgb.size).encode() + rgb.tobytes()).hexdigest()[:24]


@dataclass(frozen=True)
class Pic:
    key: str
    size: tuple[int, int]
    mime: str = field(compare=False)
    data: bytes = field(compare=False, repr=False)

    @property
    def image(self):
        return Image.open(io.BytesIO(self.data)).convert("RGB")


@lru_cache(maxsize=16_384)
def decode(encoded):
    """Read an image from its bytes, or from base64 in either alphabet."""
    try:
        data = encoded if isinstance(encoded, bytes) else base64.urlsafe_b64decode(encoded)
        with Image.open(io.BytesIO(data)) as image:
            return Pic(pixel_key(image), image.size, image.get_format_mimetype(), data)
    except (OSError, ValueError) as error:
        raise Rejected("bad_image") from error


@dataclass
class Usage:
    """Tokens. The first four do not overlap, and each has its own price."""

    input: int = 0
    cached: int = 0
    written: int = 0
    output: int = 0
    reasoning: int = 0  # Part of the output.

    @property
    def prompt(self):
        return self.input + self.cached + self.written


@dataclass(eq=False)
class Call:
    body: dict = field(default_factory=dict, repr=False)
    headers: dict = field(default_factory=dict, repr=False)  # Names are in lower case.
    bytes: int = 0
    batch: bool = False

    model: str = ""
    parts: list = field(default_factory=list, repr=False)
    tokens: list = field(default_factory=list, repr=False)  # For each part.
    schema: dict | None = field(default=None, repr=False)
    schema_tokens: int = 0
    effort: object = None
    cap: int | None = None
    breakpoint: int | None = None
    marks: dict = field(default_factory=dict)  # Parts before a cache boundary: its lifetime.
    stored: bool = False

    fault: str | None = None
    error: str | None = None  # The kind of rejection.
    status: int | None = None  # None while in flight, and 0 for a dropped connection.
    reply: str = ""
    stop: str | None = None  # stop, length, refusal or blocked.
    usage: Usage = field(default_factory=Usage)
    cost: float = 0.0
    started: float = 0.0
    ended: float | None = None

    @property
    def pics(self):
        return [part for part in self.parts if isinstance(part, Pic)]

    @property
    def text(self):
        return "".join(part for part in self.parts if isinstance(part, str))

    @property
    def prompt_tokens(self):
        return self.schema_tokens + sum(self.tokens)

    def add_schema(self, schema):
        self.schema, self.schema_tokens = schema, text_tokens(json.dumps(schema))

    def mark(self, lifetime):
        """Put a cache boundary after the parts so far."""
        self.breakpoint = len(self.parts)
        self.marks[self.breakpoint] = lifetime

    def add(self, part, tokens=None):
        self.parts.append(part)
        self.tokens.append(text_tokens(part) if tokens is None else tokens)


def text_tokens(text):
    return math.ceil(len(text) / 4)


def patches(width, height, side):
    return math.ceil(width / side) * math.ceil(height / side)


def shrunk_patches(width, height, side, edge=math.inf, most=math.inf):
    """Count patches after shrinking an image to a longest edge and a number of patches."""
    scale = min(1, edge / max(width, height), math.sqrt(most * side * side / (width * height)))
    while (count := patches(round(width * scale) or 1, round(height * scale) or 1, side)) > most:
        scale *= 0.995
    return count


def walk(value):
    """Yield every object in a JSON value."""
    if isinstance(value, dict):
        yield value
        value = list(value.values())
    if isinstance(value, list):
        for child in value:
            yield from walk(child)


def blocks(content, text_type):
    """List a message's content, which may be a bare string or absent."""
    return [{"type": text_type, "text": content}] if isinstance(content, str) else content or []


def one_of(name, value, choices):
    """Reject a value that is given and is not among the space-separated choices."""
    if value is not None and value not in choices.split():
        raise Rejected("invalid", f"Invalid value for {name}: {value!r}.", name)
    return value


def only(block, names):
    """Reject a field that is not among the space-separated names."""
    for name in block.keys() - names.split():
        raise Rejected("unknown_field", param=name)
