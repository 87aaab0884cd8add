"""Coloured squares to label, and ways to reach a provider on the loopback interface."""

import io
from contextlib import closing, contextmanager
from functools import cache

import pytest
from PIL import Image

from manyshot.core.prompt import Picture, Prompt
from manyshot.providers.model import Model, connect
from manyshot.providers.profile import profile_for
from manyshot.providers.provider import Request, RequestFailed
from tests import support
from tests.loopback import PixelReader, pixel_key, serve
from tests.loopback.wire import listen

MODELS = {name: model.partition(":")[2] for name, model in support.MODELS.items()}
HOSTED = tuple(name for name in MODELS if name != "compatible")
KEY, KEY_VARIABLE = "key-for-the-loopback-server", "LOOPBACK_KEY"
COLOURS = ("red", "green", "blue")


@cache
def square(colour, size=512):
    buffer = io.BytesIO()
    Image.new("RGB", (size, size), colour).save(buffer, "PNG")
    return Picture(buffer.getvalue(), "image/png", size, size)


def colour_reader():
    return PixelReader({pixel_key(io.BytesIO(square(name).data)): name for name in COLOURS})


def schema_for(labels):
    fields = {
        "id": {"type": "integer"},
        "label": {"type": "string", "enum": list(labels)},
        "confidence": {"type": "integer", "minimum": 0, "maximum": 100},
    }
    return _object({"answers": {"type": "array", "items": _object(fields)}})


def _object(fields):
    return {
        "type": "object",
        "properties": fields,
        "required": list(fields),
        "additionalProperties": False,
    }


def ask(*colours, shots=1, schema=None, cap=5000, **options):
    """A request for the colours of some squares, after `shots` examples of each colour."""
    form = "in JSON" if schema else "with one line each, <id>|<label>|<confidence 0-100>"
    prefix = [f"Label each numbered image red, green or blue. Answer {form}.\n"]
    for colour in COLOURS * shots:
        prefix += ["Example:", square(colour), f"Label: {colour}\n"]
    suffix = []
    for number, colour in enumerate(colours or ["red"], 1):
        suffix += [f"Image {number}:", square(colour)]
    return Request(Prompt(tuple(prefix), tuple(suffix), schema), cap, **options)


def labels(reply):
    return [line.split("|")[1].strip() for line in reply.text.strip().splitlines()]


def model_at(url, provider, model_id=None, *, timeout=10, api_key_env=KEY_VARIABLE, **overrides):
    model_id = model_id or MODELS[provider]
    profile = profile_for(provider, model_id, overrides, url)
    name = f"{provider}:{model_id}"
    return Model(name, provider, model_id, profile, None, url, api_key_env, timeout)


@contextmanager
def served(name, model_id=None, overrides=None, **settings):
    """Yield a provider and the loopback server that it talks to."""
    with (
        serve(name, colour_reader(), **{"key": KEY} | settings) as server,
        closing(connect(model_at(server.url, name, model_id, **overrides or {}))) as provider,
    ):
        yield provider, server


@contextmanager
def canned(name, response):
    """Yield a provider whose server gives one response to everything."""
    with listen(lambda request: response) as url, closing(connect(model_at(url, name))) as provider:
        yield provider


def failure_of(provider, request=None):
    with pytest.raises(RequestFailed) as raised:
        provider.send(request or ask())
    return raised.value
