"""Every way a request can fail ends as one `RequestFailed` that says what to do next."""

import email.utils
import socket
import time
import traceback
from contextlib import closing

import pytest

from manyshot.providers.failures import classify, retry_after
from manyshot.providers.model import connect
from manyshot.providers.provider import Fault, RequestFailed, Stop
from tests.loopback import scripted
from tests.loopback.wire import Response
from tests.providers.support import KEY, ask, canned, failure_of, model_at, served


@pytest.mark.parametrize(
    ("fault", "expected", "maybe_billed"),
    [
        ("rate_limit", Fault.RATE_LIMITED, False),
        ("quota", Fault.FATAL, False),
        ("server_error", Fault.TRANSIENT, True),
        ("overloaded", Fault.TRANSIENT, False),
        ("drop", Fault.TRANSIENT, True),
        ("bad_image", Fault.REJECTED, False),
    ],
)
def test_a_fault_is_classified_and_not_retried(name, fault, expected, maybe_billed):
    with served(name, faults=scripted(fault)) as (provider, server):
        failure = failure_of(provider)
    assert (failure.fault, failure.maybe_billed) == (expected, maybe_billed)
    assert len(server.calls) == 1


@pytest.mark.parametrize("name", ["openai", "anthropic", "gemini", "compatible"])
def test_a_rate_limit_says_how_long_to_wait(name):
    with served(name, faults=scripted("rate_limit"), retry_after=7) as (provider, _):
        assert failure_of(provider).retry_after == 7


@pytest.mark.parametrize("limit", [{"max_images": 2}, {"max_bytes": 1000}, {"context": 100}])
def test_passing_a_limit_is_too_large(name, limit):
    with served(name, **limit) as (provider, _):
        assert failure_of(provider).fault is Fault.TOO_LARGE


def test_a_blocked_prompt_is_refused(name):
    with served(name, faults=scripted("blocked")) as (provider, _):
        try:
            outcome = provider.send(ask()).stop
        except RequestFailed as failure:
            outcome = failure.fault
    assert outcome in (Stop.REFUSED, Fault.REFUSED)


def test_a_wrong_key_is_fatal(name):
    with served(name, key="another-key") as (provider, _):
        assert failure_of(provider).fault is Fault.FATAL


@pytest.mark.parametrize(
    ("name", "setting"),
    [("openai", "reasoning"), ("anthropic", "thinking"), ("gemini", "thinkingConfig")],
)
def test_a_rejected_setting_is_not_blamed_on_an_image(name, setting):
    with served(name, rejects=[setting]) as (provider, _):
        assert failure_of(provider).fault is Fault.FATAL


def test_a_slow_reply_times_out(name):
    with served(name, overrides={"timeout": 0.2}, delay=30) as (provider, _):
        failure = failure_of(provider)
    assert (failure.fault, failure.maybe_billed) == (Fault.TRANSIENT, True)
    assert "did not answer in time" in str(failure)


def test_a_closed_port_is_unreachable(name):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{deaf.getsockname()[1]}"
        with closing(connect(model_at(f"http://me:secret@{address}", name))) as provider:
            failure = failure_of(provider)
    assert (failure.fault, failure.maybe_billed) == (Fault.UNREACHABLE, False)
    assert address in str(failure)
    assert "secret" not in str(failure)


@pytest.mark.parametrize(
    "body", [b"", b"<html>Sign in</html>", b"\xff\xfe\xfd", b"[1]", b"null", b'{"choices": [{"mes']
)
def test_a_malformed_reply_is_transient(name, body):
    with canned(name, Response(body)) as provider:
        failure = failure_of(provider)
    assert (failure.fault, failure.maybe_billed) == (Fault.TRANSIENT, True)


def test_a_proxys_error_page_is_quoted_in_one_short_line(name):
    page = b"<html>\n\x1b[31mBad gateway" + b" ..and more\n" * 500
    with canned(name, Response(page, 502)) as provider:
        failure = failure_of(provider)
    assert failure.fault is Fault.TRANSIENT
    assert "Bad gateway" in str(failure)
    assert str(failure).isprintable()
    assert len(str(failure)) < 400


def test_an_echoed_key_is_not_repeated(name):
    words = f"Incorrect key {KEY}, or {KEY[:7]}******{KEY[-6:]}."
    with canned(name, Response({"error": {"message": words}}, 401)) as provider:
        failure = failure_of(provider)
    assert str(failure).endswith("answered 401: Incorrect key [key], or [key].")
    assert KEY not in "".join(traceback.format_exception(failure))


def test_an_account_that_google_has_disabled_is_fatal():
    reply = {"candidates": [{"finishReason": "PUP_LIMITED_DISABLED"}]}
    with canned("gemini", Response(reply)) as provider:
        assert failure_of(provider).fault is Fault.FATAL


def test_openai_can_report_an_error_with_status_200():
    error = {"code": "image_content_policy_violation", "message": "No."}
    with canned("openai", Response({"status": "failed", "error": error})) as provider:
        assert failure_of(provider).fault is Fault.REFUSED


@pytest.mark.parametrize(
    ("status", "words", "expected"),
    [
        (429, "You exceeded your current quota. Please retry in 3s.", Fault.RATE_LIMITED),
        (429, "Request too large for gpt on tokens per min (TPM).", Fault.TOO_LARGE),
        (429, "Your prepayment credits are depleted. Please go to AI Studio.", Fault.FATAL),
        (429, "enforced_spend_limit_reached", Fault.FATAL),
        (429, "organization_usage_limit_exceeded", Fault.FATAL),
        (400, "You have reached your specified API usage limits.", Fault.FATAL),
        (400, "Your credit balance is too low.", Fault.FATAL),
        (400, "API key not valid. Please pass a valid API key.", Fault.FATAL),
        (404, "The model `x` does not exist.", Fault.FATAL),
        (500, "image input is not supported - hint: provide the mmproj", Fault.FATAL),
        (400, "'max_tokens' is too large. The maximum context length is 4096.", Fault.TOO_LARGE),
        (400, "Total image size is 50.56MB, over the limit.", Fault.TOO_LARGE),
        (403, "Your input was flagged by moderation.", Fault.REFUSED),
        (403, "CachedContent not found (or permission denied)", Fault.CACHE_LOST),
        (400, "Cache content 123 is expired.", Fault.CACHE_LOST),
        (400, "Something else.", Fault.REJECTED),
    ],
)
def test_the_words_of_an_error_decide_with_its_status(status, words, expected):
    assert classify(status, {"error": {"message": words}}) is expected


@pytest.mark.parametrize(
    ("headers", "expected"),
    [
        ({"retry-after": "2.5"}, 2.5),
        ({"retry-after": "1", "retry-after-ms": "250"}, 0.25),
        ({"retry-after": "Thu, 01 Jan 1970 00:00:00 GMT"}, 0),
        ({"retry-after": "soon"}, None),
        ({"retry-after": "nan"}, None),
        ({}, None),
    ],
)
def test_retry_after_is_read_in_each_form(headers, expected):
    assert retry_after(headers, {}) == expected


def test_retry_after_may_be_a_date():
    date = email.utils.formatdate(time.time() + 600, usegmt=True)
    assert retry_after({"retry-after": date}, {}) == pytest.approx(600, abs=60)
