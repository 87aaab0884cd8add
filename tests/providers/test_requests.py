"""What goes on the wire, and how usage and stop reasons come back."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from manyshot.core.summary import Usage
from manyshot.providers.provider import Fault, Stop
from manyshot.providers.wire import fit_schema
from tests.loopback import scripted
from tests.loopback.calls import walk
from tests.loopback.wire import Response
from tests.providers.support import (
    COLOURS,
    HOSTED,
    ask,
    canned,
    failure_of,
    labels,
    schema_for,
    served,
)


def values_of(field, call):
    return [block[field] for block in walk(call.body) if field in block]


def test_usage_is_what_the_server_bills(name):
    with served(name, overrides={"effort": "low"}, reasoning_tokens=40) as (provider, server):
        replies = [provider.send(ask(colour, shots=8, cache=True)) for colour in ("red", "blue")]
    billed = [call.usage for call in server.calls]
    assert [reply.usage for reply in replies] == [
        Usage(each.prompt, each.cached, each.written, each.output, 40) for each in billed
    ]
    assert billed[1].cached


def test_the_server_gets_the_parts_unchanged_and_stores_nothing(name):
    request = ask("blue")
    with served(name) as (provider, server):
        provider.send(request)
    (call,) = server.calls
    sent = [getattr(part, "data", part) for part in request.prompt.parts]
    assert [getattr(part, "data", part) for part in call.parts] == sent
    assert not call.stored


def test_threads_share_a_provider(name):
    colours = list(COLOURS * 4)
    with served(name) as (provider, _), ThreadPoolExecutor(4) as pool:
        replies = pool.map(lambda colour: provider.send(ask(colour)), colours)
        assert [labels(reply)[0] for reply in replies] == colours


@pytest.mark.parametrize("name", ["openai", "anthropic"])
def test_the_breakpoint_is_on_the_last_part_of_the_prefix(name):
    request = ask(shots=8, cache=True)
    with served(name) as (provider, server):
        reply = provider.send(request)
    assert list(server.calls[0].marks) == [len(request.prompt.prefix)]
    assert 0 < reply.usage.cache_write_tokens < reply.usage.input_tokens


@pytest.mark.parametrize(
    ("model", "thinking"),
    [
        ("claude-sonnet-5", "disabled"),
        ("claude-sonnet-5-5", "between_tools"),
        ("claude-sonnet-5-6", "adaptive"),
        ("claude-opus-5-5", "adaptive"),
        ("claude-fable-5-2", "adaptive"),
    ],
)
def test_each_claude_thinks_as_little_as_it_allows(model, thinking):
    with served("anthropic", model) as (provider, server):
        provider.send(ask())
    assert server.calls[0].body["thinking"] == {"type": thinking}


def test_an_older_openai_model_gets_no_breakpoint():
    with served("openai", "gpt-5.4") as (provider, server):
        provider.send(ask("red", shots=8, cache=True))
        assert provider.send(ask("blue", shots=8, cache=True)).usage.cached_tokens
    assert "prompt_cache_options" not in server.calls[0].body


@pytest.mark.parametrize("name", ["gemini", "vertex"])
def test_a_cache_resource_lasts_until_it_expires_or_is_deleted(name):
    now = [1e9]
    request = ask(shots=8)
    with served(name, clock=lambda: now[0]) as (provider, _):
        cache = provider.caches.create(request.prompt.prefix, 60)
        cached = ask(shots=8, cache=True, cache_name=cache.name)
        provider.caches.extend(cache.name, 600)
        now[0] += 300
        assert provider.send(cached).usage.cached_tokens == cache.tokens
        assert cache.tokens == pytest.approx(24 * 280, rel=0.05)
        provider.caches.delete(cache.name)
        provider.caches.delete(cache.name)
        assert failure_of(provider, cached).fault is Fault.CACHE_LOST

        cache = provider.caches.create(request.prompt.prefix, 60)
        now[0] += 61
        assert failure_of(provider, ask(cache_name=cache.name)).fault is Fault.CACHE_LOST


@pytest.mark.parametrize(
    ("name", "overrides", "field", "expected"),
    [
        ("openai", {}, "temperature", [0]),
        ("openai", {}, "service_tier", ["default"]),
        ("openai", {"effort": "high"}, "temperature", []),
        ("openai", {"effort": "high"}, "reasoning", [{"effort": "high"}]),
        ("openai", {"detail": "low"}, "detail", ["low"]),
        ("anthropic", {}, "thinking", [{"type": "disabled"}]),
        ("anthropic", {"effort": "high"}, "effort", ["high"]),
        ("anthropic", {"temperature": True}, "temperature", []),
        ("gemini", {}, "thinkingLevel", ["LOW"]),
        ("gemini", {}, "store", [False]),
        ("vertex", {"detail": "medium"}, "level", ["MEDIA_RESOLUTION_MEDIUM"]),
        ("vertex", {}, "seed", [7]),
        ("compatible", {}, "seed", [7]),
        ("compatible", {}, "temperature", [0]),
        ("compatible", {"effort": "none"}, "reasoning_effort", ["none"]),
    ],
)
def test_settings_reach_the_server(name, overrides, field, expected):
    with served(name, overrides=overrides) as (provider, server):
        provider.send(ask(shots=0, seed=7))
    assert values_of(field, server.calls[0]) == expected


@pytest.mark.parametrize("name", HOSTED)
def test_an_unknown_model_gets_no_optional_settings(name):
    with served(name, "brand-new") as (provider, server):
        assert labels(provider.send(ask("red"))) == ["red"]
    for field in ("temperature", "reasoning", "thinking", "thinkingConfig"):
        assert not values_of(field, server.calls[0])


@pytest.mark.parametrize(
    ("fault", "stop"),
    [("cut_off", Stop.CUT_OFF), ("empty_reasoning", Stop.CUT_OFF), ("refusal", Stop.REFUSED)],
)
def test_stop_reasons_are_normalised(name, fault, stop):
    with served(name, faults=scripted(fault)) as (provider, _):
        reply = provider.send(ask(*COLOURS))
    assert reply.stop is stop
    assert reply.usage.input_tokens


@pytest.mark.parametrize(
    ("name", "body"),
    [
        ("openai", {"status": "incomplete", "incomplete_details": {"reason": "new"}, "output": []}),
        ("anthropic", {"stop_reason": "schema_enforcement_failed", "content": []}),
        ("gemini", {"candidates": [{"finishReason": "NEW"}]}),
        ("compatible", {"choices": [{"finish_reason": "abort", "message": {}}]}),
    ],
)
def test_an_unknown_stop_reason_is_a_failure_and_usage_may_be_missing(name, body):
    with canned(name, Response(body)) as provider:
        reply = provider.send(ask())
    assert (reply.stop, reply.usage) == (Stop.FAILED, None)


def test_gemini_is_not_continued_and_its_thoughts_are_not_the_answer():
    parts = [{"text": "1|blue|5", "thought": True}, {"text": "1|re"}]
    candidate = {"content": {"parts": parts}, "finishReason": "CONTINUATION"}
    body = {"candidates": [candidate | {"continuationToken": "bW9yZQ=="}]}
    with canned("gemini", Response(body)) as provider:
        reply = provider.send(ask())
    assert (reply.text, reply.stop) == ("1|re", Stop.CUT_OFF)


def test_fitting_a_schema_drops_keywords_but_not_fields_of_the_same_name():
    schema = {"properties": {"minimum": {"minimum": 0}, "label": {"items": {"enum": ["a", "b"]}}}}
    fitted = fit_schema(schema, max_enum=1, unsupported=frozenset({"minimum"}))
    assert fitted == {"properties": {"minimum": {}, "label": {"items": {}}}}
    assert schema["properties"]["minimum"] == {"minimum": 0}


def test_a_small_enum_is_kept(name):
    with served(name) as (provider, server):
        provider.send(ask(schema=schema_for(COLOURS)))
    assert values_of("enum", server.calls[0]) == [list(COLOURS)]
