"""Usage that is incomplete or absurd never passes for a true count."""

import math

import pytest

from manyshot.providers.provider import Stop
from tests.loopback import scripted
from tests.loopback.faults import misreport
from tests.loopback.wire import Response
from tests.providers.support import MODELS, ask, canned, labels, served

ABSURD = (math.inf, math.nan, 1e30, 10**400, -1, "many", True, [7])
WAYS = [(name, False) for name in MODELS] + [(n, True) for n in ("openai", "anthropic", "gemini")]
each_way = pytest.mark.parametrize(("name", "batched"), WAYS)


def reply_of(provider, batched):
    if not batched:
        return provider.send(ask())
    jobs = provider.batches
    return jobs.results(jobs.submit([jobs.line("one", ask(), {})], "tag"))["one"]


@each_way
def test_absurd_usage_is_none_with_one_warning(name, batched, caplog):
    with served(name) as (provider, server):
        honest = server.render
        for field in ("input", "output", "cached"):
            for count in ABSURD:
                server.render = honest
                misreport(server, **{field: count})
                reply = reply_of(provider, batched)
                assert (labels(reply), reply.usage) == (["red"], None), (field, count)
    assert caplog.text.count("cannot be right") == 1


@pytest.mark.parametrize("name", ["openai", "gemini", "compatible"])  # Anthropic's are added up.
def test_more_cached_than_input_is_absurd(name, caplog):
    with served(name) as (provider, server):
        misreport(server, cached=1_000_000)
        assert provider.send(ask()).usage is None
    assert "more cached tokens than input" in caplog.text


@each_way
def test_usage_is_whole_only_with_a_count_of_the_output(name, batched):
    with served(name, reasoning_tokens=5 * (name in ("gemini", "vertex"))) as (provider, server):
        assert reply_of(provider, batched).usage_is_whole
        for count in (0, None):
            misreport(server, output=count)
            reply = reply_of(provider, batched)
            assert not reply.usage_is_whole
            assert reply.usage.input_tokens == server.calls[-1].usage.prompt


@each_way
def test_usage_without_a_count_of_the_input_is_none(name, batched, caplog):
    with served(name) as (provider, server):
        misreport(server, input=None)
        assert reply_of(provider, batched).usage is None
    assert not caplog.text


def test_no_output_beside_no_text_is_whole_only_if_the_server_says_so(name):
    with served(name, faults=scripted("refusal", "refusal")) as (provider, server):
        reply = provider.send(ask())
        assert (reply.stop, reply.text, reply.usage_is_whole) == (Stop.REFUSED, "", True)
        misreport(server, output=None)
        assert not provider.send(ask()).usage_is_whole


@pytest.mark.parametrize("usage", [7, [1], {"prompt_tokens": 9, "prompt_tokens_details": "x"}])
def test_misshapen_usage_does_not_lose_the_answer(usage):
    body = {"choices": [{"message": {"content": "1|red|9"}}], "usage": usage}
    with canned("compatible", Response(body)) as provider:
        reply = provider.send(ask())
    assert (labels(reply), reply.usage) == (["red"], None)


def test_half_a_surrogate_pair_is_replaced():
    body = {"choices": [{"message": {"content": "1|red|9\n\ud83d"}}]}
    with canned("compatible", Response(body)) as provider:
        assert provider.send(ask()).text == "1|red|9\n?"
