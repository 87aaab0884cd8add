import pytest

from manyshot import ModelError
from tests.loopback import examples, scripted
from tests.loopback.wire import Response
from tests.support import MODELS, PRICE, asked


@pytest.fixture
def many(collection):
    return collection(shots=25, edge=224)


@pytest.mark.parametrize("provider", MODELS)
def test_the_examples_are_paid_for_about_once(many, provider, caplog):
    with many.served(provider) as server:
        summary = many.label(batch_size=2, price=PRICE).summary
    assert all(call.usage.cached > 0.9 * call.usage.prompt for call in asked(server)[1:])
    assert summary["cached_share"] > 0.75
    assert summary["cost_usd"] == pytest.approx(server.bill, rel=0.01)
    assert "cached" not in caplog.text


@pytest.mark.parametrize("provider", ["openai", "anthropic"])
def test_the_breakpoint_follows_the_last_example(many, provider):
    with many.served(provider) as server:
        many.label(batch_size=6)
    call = server.calls[0]
    assert call.parts[call.breakpoint - 2] is examples(call)[-1][0]


@pytest.mark.parametrize("provider", ["openai", "anthropic", "gemini"])
@pytest.mark.parametrize(
    "options",
    [{}, {"batch_size": 3, "reshuffle": True}, {"batch_size": 6, "price": "in=1,write=3,out=1"}],
    ids=["one request", "reshuffled", "dear writes"],
)
def test_no_cache_is_written_when_it_cannot_pay_back(many, provider, options):
    with many.served(provider) as server:
        summary = many.label(**options).summary
    assert summary["cache_write_tokens"] == sum(call.usage.written for call in server.calls) == 0


def test_a_cache_resource_is_deleted_even_after_a_failure(many):
    with many.served("gemini", faults=scripted(None, "quota")) as server:
        summary = many.label(batch_size=3).summary
        assert summary["cache_write_tokens"] > 0
        assert not server.caches


def test_a_cache_resource_that_vanishes_is_made_again(many):
    def evict(call):
        if len(server.calls) == 2:
            server.caches.clear()

    with many.served("gemini", faults=evict) as server:
        assert many.is_right(many.label(batch_size=2, concurrency=1))
    assert server.calls[-1].usage.cached > 0


def test_a_cache_resource_is_kept_alive_through_a_long_run(many, monkeypatch):
    monkeypatch.setattr("manyshot.labelers.prompted.sending.caching.TERM_SECONDS", 2)
    with many.served("gemini", delay=0.4) as server:
        summary = many.label(batch_size=2, concurrency=1).summary
    assert summary["cache_write_tokens"] == server.calls[-1].usage.cached


def answer_with_error(server, method, status, words, times):
    """Fail the first calls to the cache endpoint with this method."""
    errors = [Response({"error": {"code": status, "message": words}}, status)] * times
    for index, endpoint in enumerate(server.endpoints):
        if endpoint.route[0] == method and "cachedContents" in endpoint.route[1]:

            def failing(*arguments, endpoint=endpoint):
                return errors.pop() if errors else endpoint(*arguments)

            failing.route = endpoint.route
            server.endpoints[index] = failing


def test_a_hiccup_in_keeping_a_cache_alive_does_not_pay_for_another(many, monkeypatch):
    monkeypatch.setattr("manyshot.labelers.prompted.sending.caching.TERM_SECONDS", 3)
    with many.served("gemini", delay=0.4) as server:
        answer_with_error(server, "PATCH", 503, "Try again later.", times=1)
        many.label(batch_size=2, concurrency=1)
    assert len(server.every_cache) == 1


def test_a_free_gemini_key_goes_on_without_a_cache(many, caplog):
    words = "TotalCachedContentStorageTokensPerModelFreeTier limit exceeded: limit=0"
    with many.served("gemini") as server:
        answer_with_error(server, "POST", 429, words, times=100)
        assert many.is_right(many.label(batch_size=2))
    assert "without a cache" in caplog.text


def test_a_gateway_that_keeps_losing_its_own_cache_is_given_up_on(pets):
    def lose(_):
        return Response({"error": {"message": "CachedContent not found"}}, 403)

    with pets.served("openai") as server:
        server.generate = lose
        with pytest.raises(ModelError, match="CachedContent"):
            pets.label()


def test_a_cache_that_misses_is_reported(many, caplog):
    with many.served("openai", min_cache_tokens=10**6):
        many.label(batch_size=2)
    assert "Only 0% of the second request's input tokens were cached" in caplog.text
