"""How long and large a reply may be, and which requests go through a proxy."""

import gzip
import json
import socket
import sys
import threading
from contextlib import closing

import pytest

from manyshot.core.errors import InputError
from manyshot.providers.model import connect
from manyshot.providers.provider import Fault
from manyshot.providers.transport import MAX_REPLY_BYTES, is_loopback
from tests.loopback.wire import Response, listen
from tests.providers.support import ask, canned, failure_of, labels, model_at, served

ELSEWHERE = "http://models.invalid"  # Only ever named to a proxy that the test runs.


@pytest.fixture
def set_proxy(monkeypatch):
    def set_all(url):
        for variable in ("http_proxy", "https_proxy", "all_proxy"):
            monkeypatch.setenv(variable, url)
        monkeypatch.setenv("no_proxy", "")

    return set_all


@pytest.mark.parametrize("part", ["headers", "body"])
def test_the_timeout_bounds_a_reply_that_drips(name, part):
    with (
        listen(lambda request: Response({}, drips=part)) as url,
        closing(connect(model_at(url, name, timeout=0.3))) as provider,
    ):
        failure = failure_of(provider)
    assert (failure.fault, failure.maybe_billed) == (Fault.TRANSIENT, True)
    assert "did not answer in time" in str(failure)


@pytest.mark.parametrize("zipped", [False, True])
def test_a_huge_reply_is_not_read(name, zipped):
    body = b" " * (MAX_REPLY_BYTES + 1)
    headers = {"Content-Encoding": "gzip"} if zipped else {}
    with canned(name, Response(gzip.compress(body) if zipped else body, 200, headers)) as provider:
        failure = failure_of(provider)
    assert (failure.fault, failure.maybe_billed) == (Fault.TRANSIENT, True)
    assert "over 8 MB" in str(failure)


def test_a_compressed_reply_is_read(name):
    body = gzip.compress(json.dumps({"error": {"message": "Squeezed."}}).encode())
    with canned(name, Response(body, 400, {"Content-Encoding": "gzip"})) as provider:
        assert str(failure_of(provider)).endswith("400: Squeezed.")


@pytest.mark.parametrize("name", ["openai", "anthropic", "gemini"])
def test_a_batch_jobs_results_may_be_larger(name, monkeypatch):
    monkeypatch.setattr("manyshot.providers.transport.MAX_REPLY_BYTES", 2000)
    with served(name) as (provider, _):
        jobs = provider.batches
        job = jobs.submit([jobs.line(f"r{number}", ask(), {}) for number in range(20)], "tag")
        assert [labels(reply) for reply in jobs.results(job).values()] == [["red"]] * 20


@pytest.mark.parametrize("status", [200, 400])
def test_deep_json_gets_a_sentence(name, status):
    response = Response(b"", status)
    with canned(name, response) as provider:
        # Those just within the parser's reach overflow whatever walks them later.
        for depth in (*range(850, 1000, 10), 100_000):
            for opening, closing_ in ((b"[", b"]"), (b'{"a":', b"}"), (b'{"error":', b"}")):
                deep = opening * depth + b"1" + closing_ * depth
                response.body = b'{"candidates": 1, "error": %b}' % deep
                assert len(str(failure_of(provider))) < 400


def test_a_long_error_is_read_in_linear_time(name):
    """Nothing is timed: at this length a quadratic reader never ends."""
    response = Response({}, 400)
    with canned(name, response) as provider:
        for unit in (*' 7{|"*-.,', "up to 7", "cached content ", '"retryDelay": "7'):
            response.body = {"error": {"message": "x" + unit * (500_000 // len(unit))}}
            assert len(str(failure_of(provider))) < 400


@pytest.mark.parametrize("scheme", ["http", "socks5", "gopher"])
def test_a_request_for_loopback_takes_no_proxy(name, set_proxy, scheme):
    proxied = []
    with listen(lambda request: proxied.append(request) or Response({}, 502)) as proxy:
        set_proxy(proxy.replace("http", scheme))
        with served(name) as (provider, _):
            assert labels(provider.send(ask())) == ["red"]
    assert not proxied


def test_every_spelling_of_this_machine_is_loopback():
    here = ("localhost", "localhost.", "a.localhost", "127.8.9.1", "::1", "::ffff:127.0.0.1")
    assert all(map(is_loopback, (*here, "0.0.0.0")))
    assert not any(map(is_loopback, ("localhost.example", "127.0.0.1.example", "192.0.2.1")))


def test_a_request_for_another_host_takes_the_proxy(name, set_proxy):
    with listen(lambda request: Response({"error": request.headers["host"]}, 502)) as proxy:
        set_proxy(proxy)
        with closing(connect(model_at(ELSEWHERE, name))) as provider:
            assert str(failure_of(provider)).endswith("502: models.invalid.")


@pytest.mark.parametrize(
    ("scheme", "advice"), [("socks5", "pip install socksio"), ("socks4", "not of the form")]
)
def test_a_proxy_that_cannot_be_used_gets_a_sentence(name, set_proxy, monkeypatch, scheme, advice):
    monkeypatch.setitem(sys.modules, "socksio", None)
    set_proxy(f"{scheme}://me:secret@127.0.0.1:1")
    with pytest.raises(InputError, match=advice) as raised:
        connect(model_at(ELSEWHERE, name))
    assert "all_proxy" in str(raised.value)
    assert "secret" not in str(raised.value)


def test_a_proxy_that_does_not_speak_socks_gets_a_sentence(name, set_proxy):
    pytest.importorskip("socksio")

    def answer_in_http(listener):
        with listener.accept()[0] as connection:
            connection.recv(100)
            connection.sendall(b"HTTP/1.1 400 Bad Request\r\n\r\n")

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=answer_in_http, args=(listener,), daemon=True).start()
        set_proxy(f"socks5h://127.0.0.1:{listener.getsockname()[1]}")
        with closing(connect(model_at(ELSEWHERE, name))) as provider:
            failure = failure_of(provider)
    assert failure.fault is Fault.UNREACHABLE
    assert "does not speak SOCKS5" in str(failure)
