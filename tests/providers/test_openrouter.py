"""OpenRouter's caching, routing and errors, with the loopback address as its host."""

import json
from dataclasses import replace

import pytest

from manyshot.core.options import ProviderOptions
from manyshot.core.prompt import Prompt
from manyshot.providers.model_choice import choose_model
from manyshot.providers.provider import Fault
from tests.loopback.wire import Response
from tests.providers.support import KEY, ask, canned, failure_of, served, square

CLAUDE = "anthropic/claude-haiku-5.5"


@pytest.fixture
def openrouter(monkeypatch):
    monkeypatch.setattr("manyshot.providers.profile.OPENROUTER_HOST", "127.0.0.1")
    monkeypatch.setenv("OPENROUTER_API_KEY", KEY)


@pytest.mark.parametrize(
    ("model", "caching", "least", "write_price"),
    [
        (CLAUDE, "breakpoint", 512, 5),
        ("anthropic/claude-sonnet-5:nitro", "breakpoint", 1024, 5),
        ("anthropic/claude-opus-4.7", "breakpoint", 2048, 5),
        ("anthropic/claude-haiku-4.5", "breakpoint", 4096, 5),
        ("~anthropic/claude-opus-latest", "breakpoint", 4096, 5),
        ("qwen/qwen3.6-plus", "breakpoint", 1024, 5),
        ("qwen/qwen3.5-plus-02-15", "automatic", 1024, 4),
        ("openai/gpt-6-luna", "automatic", 1024, 5),
    ],
)
def test_a_models_caching_depends_on_the_host(model, caching, least, write_price):
    def at(url):
        chosen = choose_model(ProviderOptions(f"compatible:{model}", None, url, "in=4,out=9"))
        return chosen.profile.caching, chosen.profile.min_cached_tokens, chosen.price.rates(1).write

    assert at("https://openrouter.ai/api/v1") == (caching, least, write_price)
    assert at("http://localhost:8000/v1") == ("automatic", 1024, 4)


@pytest.mark.parametrize("model", [CLAUDE, "qwen/qwen-plus"])
def test_the_prefix_is_cached_only_when_asked(openrouter, model):
    with served("compatible", model, openrouter=True) as (provider, server):
        plain = provider.send(ask()).usage
        first, second = (provider.send(ask(each, cache=True)).usage for each in ("red", "blue"))
    assert [call.breakpoint for call in server.calls] == [None, *[len(ask().prompt.prefix)] * 2]
    assert plain.cache_write_tokens == 0 < first.cache_write_tokens == second.cached_tokens


def test_the_mark_goes_on_the_last_text_of_the_prefix(openrouter):
    request = ask(cache=True)
    prompt = Prompt(("Label the images.", square("red")), request.prompt.suffix)
    with served("compatible", CLAUDE, openrouter=True) as (provider, server):
        provider.send(replace(request, prompt=prompt))
    assert server.calls[0].breakpoint == 1


@pytest.mark.parametrize("overrides", [{}, {"caching": "breakpoint"}])
def test_another_server_gets_the_mark_only_from_a_models_file(overrides):
    with served("compatible", "qwen/qwen-plus", overrides) as (provider, server):
        provider.send(ask(cache=True))
    assert ("cache_control" in str(server.calls[0].body)) == bool(overrides)
    assert "session_id" not in server.calls[0].body


def test_requests_with_one_prefix_share_a_session(openrouter):
    with served("compatible", openrouter=True, program="vLLM") as (provider, server):
        replies = [provider.send(each) for each in (ask("red"), ask("blue"), ask(shots=2))]
    first, second, other = (call.body["session_id"] for call in server.calls)
    assert first == second != other
    assert replies[0].server is None


def test_a_run_writes_the_cache_once_and_then_reads_it(openrouter, pets, tmp_path):
    models = tmp_path / "models.toml"
    models.write_text(f'[models.m]\nmodel = "compatible:{CLAUDE}"\nmin_cached_tokens = 1\n')
    with pets.served(openrouter=True) as server:
        result = pets.label(model="m", models=models, price="in=2,cached=0.1,out=10", batch_size=2)
    assert pets.is_right(result)
    assert sum(call.usage.written > 0 for call in server.calls) == 1
    assert server.calls[-1].usage.cached > 0


def test_the_providers_own_error_is_shown(openrouter):
    with served("compatible", openrouter=True, max_images=2) as (provider, _):
        failure = failure_of(provider)
    assert failure.fault is Fault.TOO_LARGE
    assert str(failure).endswith(
        "400: Provider returned error (from Upstream): At most 2 image(s) may be provided."
    )


@pytest.mark.parametrize("status", [200, 400])
@pytest.mark.parametrize("form", [str, lambda words: {"message": words}, json.dumps])
def test_the_key_is_hidden_in_the_providers_error(status, form):
    metadata = {"raw": form(f"Bad key {KEY}.")}
    body = {"error": {"message": "Provider returned error", "code": 400, "metadata": metadata}}
    with canned("compatible", Response(body, status)) as provider:
        assert str(failure_of(provider)).endswith("Provider returned error: Bad key [key].")
