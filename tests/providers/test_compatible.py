"""The ways in which servers that speak Chat Completions differ."""

import pytest

from manyshot.providers.provider import Fault, ServerKind, Stop
from tests.loopback import scripted
from tests.loopback.wire import Response
from tests.providers.support import (
    COLOURS,
    ask,
    canned,
    failure_of,
    labels,
    schema_for,
    served,
)


def completion(content, **fields):
    return {"choices": [{"message": {"content": content}, "finish_reason": "stop"}], **fields}


def test_rejected_parameters_are_dropped_for_the_rest_of_the_run(caplog):
    rejected = ["temperature", "seed", "max_tokens", "response_format"]
    request = ask("blue", cap=77, schema=schema_for(COLOURS))
    with served("compatible", rejects=rejected) as (provider, server):
        assert labels(provider.send(request)) == labels(provider.send(request)) == ["blue"]
    assert [call.status for call in server.calls] == [400] * 4 + [200] * 2
    assert server.calls[-1].body["max_completion_tokens"] == 77
    assert caplog.text.count("does not accept temperature") == 1


def test_a_parameter_is_kept_when_dropping_it_did_not_help():
    with served("compatible", rejects=["seed", "messages"]) as (provider, server):
        assert failure_of(provider).fault is Fault.FATAL
        server.rejects = ()
        provider.send(ask())
    assert "seed" in server.calls[-1].body


def test_an_error_can_arrive_with_status_200():
    with served("compatible", faults=scripted("error_200")) as (provider, _):
        assert failure_of(provider).fault is Fault.TRANSIENT


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ({"error": {"code": 429, "message": "Slow down."}}, Fault.RATE_LIMITED),
        ({"choices": [{"error": {"code": 402, "message": "Pay."}}]}, Fault.FATAL),
        ({"error": "It broke."}, Fault.TRANSIENT),
        ({"choices": []}, Fault.TRANSIENT),
        (completion(42), Fault.TRANSIENT),
    ],
)
def test_an_error_inside_a_reply_goes_by_its_own_code(body, expected):
    with canned("compatible", Response(body)) as provider:
        assert failure_of(provider).fault is expected


@pytest.mark.parametrize(
    ("content", "text"),
    [
        ([{"type": "text", "text": "1|red|9"}], "1|red|9"),
        ("<think>Hm.</think>1|red|9", "<think>Hm.</think>1|red|9"),  # For the style to read.
        (None, ""),
    ],
)
def test_content_is_read_in_each_form(content, text):
    with canned("compatible", Response(completion(content))) as provider:
        reply = provider.send(ask())
    assert (reply.text, reply.stop) == (text, Stop.FINISHED)


@pytest.mark.parametrize("kind", [*ServerKind, None])
def test_a_reply_gives_away_its_server(kind):
    with served("compatible", program=kind) as (provider, _):
        assert provider.send(ask()).server is kind


def test_usage_of_zero_is_no_usage():
    usage = {"prompt_tokens": 0, "completion_tokens": 0}
    with canned("compatible", Response(completion("", usage=usage))) as provider:
        assert provider.send(ask()).usage is None


@pytest.mark.parametrize(
    ("host", "key", "plugins"),
    [
        ("127.0.0.1", "for-openrouter", [{"id": "context-compression", "enabled": False}]),
        ("127.0.0", "for-others", None),
    ],
)
def test_only_openrouter_gets_its_key_and_plugin_setting(monkeypatch, host, key, plugins):
    monkeypatch.setattr("manyshot.providers.profile.OPENROUTER_HOST", host)
    monkeypatch.setenv("OPENROUTER_API_KEY", "for-openrouter")
    monkeypatch.setenv("MANYSHOT_API_KEY", "for-others")
    with served("compatible", overrides={"api_key_env": None}, key=key) as (provider, server):
        provider.send(ask())
    assert server.calls[0].body.get("plugins") == plugins
