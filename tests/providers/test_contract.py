"""What every provider must do, on the loopback servers and on any live model that is named.

MANYSHOT_LIVE_MODELS=openai:gpt-6-luna,anthropic:claude-haiku-5-5 pytest tests/providers -m live
"""

import json
import os
from contextlib import closing
from dataclasses import replace

import pytest

from manyshot.providers.model import connect
from manyshot.providers.provider import Stop
from tests.loopback import serve
from tests.providers.support import (
    COLOURS,
    KEY,
    MODELS,
    ask,
    colour_reader,
    labels,
    model_at,
    schema_for,
)

LIVE = [
    pytest.param(name, marks=pytest.mark.live)
    for name in os.environ.get("MANYSHOT_LIVE_MODELS", "").replace(",", " ").split()
] or [
    pytest.param(
        "live", marks=[pytest.mark.live, pytest.mark.skip("MANYSHOT_LIVE_MODELS names no model")]
    )
]


@pytest.fixture(params=[*MODELS, *LIVE])
def model(request):
    if request.param in MODELS:
        with serve(request.param, colour_reader(), key=KEY) as server:
            yield model_at(server.url, request.param)
    else:
        provider, _, model_id = request.param.partition(":")
        url = os.environ.get("MANYSHOT_LIVE_BASE_URL") if provider == "compatible" else None
        yield model_at(url, provider, model_id, timeout=300, api_key_env=None)


@pytest.fixture
def provider(model):
    with closing(connect(model)) as provider:
        yield provider


def test_images_are_answered_in_their_order(provider):
    reply = provider.send(ask("blue", "red", "green"))
    assert reply.stop is Stop.FINISHED
    assert labels(reply) == ["blue", "red", "green"]


def test_a_prompt_needs_no_prefix(provider):
    request = ask("green", cache=True)
    prompt = replace(request.prompt, prefix=(), suffix=request.prompt.parts)
    assert labels(provider.send(replace(request, prompt=prompt))) == ["green"]


@pytest.mark.parametrize("extra_classes", [0, 1200])
def test_a_schema_gives_json_however_many_classes(provider, extra_classes):
    schema = schema_for([*COLOURS, *(f"class {n}" for n in range(extra_classes))])
    answers = json.loads(provider.send(ask("green", "blue", schema=schema)).text)["answers"]
    assert [(each["id"], each["label"].lower()) for each in answers] == [(1, "green"), (2, "blue")]


def test_the_output_cap_cuts_a_reply_off(provider):
    reply = provider.send(ask(*COLOURS * 6, cap=16))
    assert reply.stop is Stop.CUT_OFF
    assert reply.usage.output_tokens <= 16


def test_the_profile_predicts_an_images_tokens(model, provider):
    if model.profile.image_rule == "unknown":
        pytest.skip("image tokens depend on the model served")
    one, eleven = (provider.send(ask(*["red"] * n)).usage.input_tokens for n in (1, 11))
    assert (eleven - one) / 10 == pytest.approx(model.profile.image_tokens(512, 512), rel=0.1)


def test_nothing_is_written_to_the_cache_unless_asked(provider):
    assert provider.send(ask(shots=6)).usage.cache_write_tokens == 0


def test_the_examples_are_read_from_cache_whatever_queries_follow(model, provider):
    name = None
    if model.profile.caching == "resource" and provider.caches:
        name = provider.caches.create(ask(shots=8).prompt.prefix, 120).name
    try:
        provider.send(ask("red", shots=8, cache=True, cache_name=name))
        reply = provider.send(ask("blue", "green", shots=8, cache=True, cache_name=name))
    finally:
        if name:
            provider.caches.delete(name)
    assert labels(reply) == ["blue", "green"]
    assert 0.8 < reply.usage.cached_tokens / reply.usage.input_tokens < 1
    assert reply.usage.cache_write_tokens == 0
